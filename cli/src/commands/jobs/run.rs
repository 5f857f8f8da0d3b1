//! `idlegrid render` and `idlegrid run`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use idlegrid_console::Outcome;
use idlegrid_runner::flags::RenderFlags;
use idlegrid_runner::input::job_file;
use idlegrid_runner::private_grid::AgentFlags;
use idlegrid_runner::run::RunFlags;
use idlegrid_runner::tasks::CommandRun;
use tokio_util::sync::CancellationToken;

#[derive(Args)]
pub struct Render {
    /// A .glb, .gltf or .obj file, or a zip with one in it
    scene: PathBuf,
    #[command(flatten)]
    options: RenderFlags,
    #[command(flatten)]
    run: RunFlags,
}

#[derive(Args)]
pub struct Run {
    /// A job file; paths in it are relative to it
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    #[command(flatten)]
    run: RunFlags,
    /// Run a command's tasks as you, unconfined
    #[arg(long, help_heading = AgentFlags::HEADING)]
    no_sandbox: bool,
}

impl Render {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let (render, upload) = self.options.into_job(&self.scene).map_err(name_flag)?;
        self.run.run(render.into(), upload, stop).await.map_err(name_flag)
    }
}

impl Run {
    pub async fn run(self, is_json: bool, stop: CancellationToken) -> Result<Outcome> {
        let (spec, upload) = job_file::read(&self.job)?;
        if spec.kind.has_tasks() {
            let folder = job_file::folder_of(&self.job)?;
            let command =
                CommandRun { spec, folder, output: None, has_sandbox: !self.no_sandbox, is_json };
            return self.run.run_command(command, stop).await;
        }
        self.run.run(spec, upload, stop).await
    }
}

/// The error for a missing texture suggests the key `skip_missing`. Suggests the flag in its place.
fn name_flag(error: anyhow::Error) -> anyhow::Error {
    let message = format!("{error:#}");
    match message.rsplit_once("`skip_missing`") {
        Some((before, after)) => anyhow!("{before}--skip-missing{after}"),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use idlegrid_console::UsageError;

    use super::*;

    #[test]
    fn the_error_for_a_missing_file_names_the_flag() {
        #[derive(Parser)]
        struct Arguments {
            #[command(flatten)]
            options: RenderFlags,
        }
        let folder = tempfile::tempdir().unwrap();
        let scene = folder.path().join("s.obj");
        std::fs::write(&scene, "mtllib lost.mtl\nusemtl a\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
            .unwrap();
        let (spec, upload) = Arguments::parse_from(["render"]).options.into_job(&scene).unwrap();
        let error = idlegrid_jobs::prepare(spec.into(), &upload, folder.path()).err().unwrap();
        let message = name_flag(error.into()).to_string();
        assert!(message.ends_with("; --skip-missing draws the scene without"), "{message}");
        // Other errors keep their type, which decides the exit code.
        assert!(name_flag(UsageError("no".into()).into()).is::<UsageError>());
    }
}
