//! How soon a scene of millions of triangles is ready for its first chunk.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use idlegrid_agent::DeviceChoice;
use idlegrid_api::JobState;
use idlegrid_api::spec::{RenderSpec, Size};
use idlegrid_console::{Outcome, count_parser};
use idlegrid_files::Upload;
use idlegrid_render::demo;
use idlegrid_runner::private_grid::{AgentFlags, PrivateGrid};
use serde_json::json;

#[derive(Args)]
pub struct Import {
    /// About how many triangles the scene has, all in one mesh
    #[arg(long, value_name = "N", default_value_t = 5_000_000, value_parser = count_parser(16_000_000))]
    triangles: usize,
}

impl Import {
    pub async fn run(self) -> Result<Outcome> {
        let upload = Upload::of_file("ring.glb", demo::dense_scene(self.triangles).into())?;
        let spec = RenderSpec::new("ring.glb", Some(Size { width: 64, height: 64 }), 1).into();
        let grid = PrivateGrid::start(AgentFlags {
            device: Some(DeviceChoice::Native),
            ..AgentFlags::default()
        })
        .await?;
        let mut activity = grid.activity[0].clone();
        let began = Instant::now();
        let leased =
            async { Ok(activity.wait_for(|now| now.leases > 0).await.map(|_| began.elapsed())?) };
        let (mut job, ready) = tokio::try_join!(grid.client.submit(&spec, &upload), leased)?;
        while !job.state.is_final() {
            job = grid.client.wait(job.id, Duration::from_secs(1)).await?;
        }
        let ready = ready.as_secs_f64();
        let drawn = began.elapsed().as_secs_f64();
        grid.stop().await;
        ensure!(job.state == JobState::Done, "the scene was not drawn");
        Ok(Outcome {
            text: format!(
                "From submission: {ready:.1} s to the first lease, and {drawn:.1} s to a tiny picture"
            ),
            json: json!({"lease_seconds": ready, "picture_seconds": drawn}),
        })
    }
}
