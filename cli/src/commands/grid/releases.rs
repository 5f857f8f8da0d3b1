//! `idlegrid releases`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use idlegrid_api::{HostStatus, KeyChange, ReleaseStatus};
use idlegrid_client::rest::{Client, Method};
use idlegrid_client::signing::SigningKey;
use idlegrid_common::protocol::{MAX_RELEASE_BYTES, Release};
use idlegrid_common::{decode_text, words};
use idlegrid_console::{Outcome, note};
use idlegrid_files::Content;
use idlegrid_runner::flags::RemoteFlags;
use idlegrid_runner::terminal::listing;
use serde_json::json;

#[derive(Args)]
pub struct Releases {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Subcommand)]
enum Action {
    /// List them, and how far each has spread (the default)
    List,
    /// Give the grid the public half of a key for signing. PCs learn it when they join
    Key {
        /// The private key, which is made if the file is not there. Keep it off the server
        file: PathBuf,
        /// Replace another key. Every PC must then join again
        #[arg(long)]
        replace: bool,
    },
    /// Sign builds of idlegrid-agent here, and have the PCs install them in waves
    Publish {
        /// One program for each platform
        #[arg(value_name = "PROGRAM", required = true)]
        programs: Vec<PathBuf>,
        /// The private key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
    /// Let a release go on that a rollback has halted
    Resume {
        /// Such as windows-x86_64
        #[arg(value_parser = parse_platform)]
        platform: String,
    },
    /// Stop offering a release. PCs that have it keep it
    Withdraw {
        /// Such as windows-x86_64
        #[arg(value_parser = parse_platform)]
        platform: String,
    },
}

fn parse_platform(text: &str) -> Result<String> {
    idlegrid_api::spec::check_platform("platform", text)?;
    Ok(text.into())
}

impl Releases {
    pub async fn run(self) -> Result<Outcome> {
        let client = self.remote.require_client()?;
        match self.action.unwrap_or(Action::List) {
            Action::List => {}
            Action::Key { file, replace } => set_key(&client, &file, replace).await?,
            Action::Publish { programs, key } => {
                publish(&client, &programs, &read_key(&key)?).await?
            }
            Action::Resume { platform } => {
                client.post(&format!("releases/{platform}/resume"), &()).await?
            }
            Action::Withdraw { platform } => client.delete(&format!("releases/{platform}")).await?,
        }
        let all: idlegrid_api::Releases = client.get("releases").await?;
        let key = match all.key {
            Some(key) => format!("Releases must be signed with {key}"),
            None => "The grid has no update key; `idlegrid releases key FILE` makes one".into(),
        };
        let heading = ["platform", "release", "installed", "state"];
        let text = format!(
            "{key}\n{}",
            listing(heading, all.releases.iter().map(row), "None is published")
        );
        Ok(Outcome { text, json: json!(all) })
    }
}

fn row(
    ReleaseStatus { release, wave, installed, installing, halted }: &ReleaseStatus,
) -> [String; 4] {
    let state = match halted {
        Some(why) => format!("halted, since {why}"),
        None if installing.is_empty() => "offered".into(),
        None => format!("wave {wave}, with {} to go", words::count(installing.len() as u64, "PC")),
    };
    [release.platform.clone(), release.version.to_string(), installed.to_string(), state]
}

fn read_key(file: &Path) -> Result<SigningKey> {
    let read = || SigningKey::from_pem(&decode_text(&fs::read(file)?));
    read().with_context(|| format!("cannot use {} as the key", file.display()))
}

async fn set_key(client: &Client, file: &Path, replace: bool) -> Result<()> {
    if !file.exists() {
        let known = client.get::<idlegrid_api::Releases>("releases").await?.key;
        ensure!(
            known.is_none() || replace,
            "{} is not there, and the grid has a key already; --replace makes a new one",
            file.display()
        );
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut new = options
            .write(true)
            .create_new(true)
            .open(file)
            .with_context(|| format!("cannot write {}", file.display()))?;
        new.write_all(SigningKey::generate_pem()?.as_bytes()).and_then(|()| new.sync_all())?;
        note(format_args!(
            "Made {}. Whoever has it can run anything on the PCs, so keep it safe, and off the server.",
            file.display()
        ));
    }
    let key = read_key(file)?.public()?;
    client
        .send::<idlegrid_api::Releases>(Method::PUT, "update-key", &KeyChange { key, replace })
        .await?;
    let hosts: Vec<HostStatus> = client.get_all("hosts").await?;
    let lacks_key = |host: &&HostStatus| {
        host.left_ms.is_none() && host.agent.as_ref().is_some_and(|it| it.update_key != Some(key))
    };
    if let lacking @ 1.. = hosts.iter().filter(lacks_key).count() as u64 {
        note(format_args!(
            "warning: {} joined without this key, and must join again to be updated",
            words::count(lacking, "PC")
        ));
    }
    Ok(())
}

/// Signs all the programs before it publishes any.
async fn publish(client: &Client, programs: &[PathBuf], key: &SigningKey) -> Result<()> {
    let mut signed: Vec<(Release, Content)> = Vec::new();
    for path in programs {
        let sign = || {
            ensure!(path.metadata()?.len() <= MAX_RELEASE_BYTES, "it is too large");
            let program = fs::read(path)?;
            let release = key.sign(&program)?;
            ensure!(
                signed.iter().all(|(other, _)| other.platform != release.platform),
                "another program is for {} too",
                release.platform
            );
            Ok((release, program.into()))
        };
        signed.push(sign().with_context(|| format!("cannot publish {}", path.display()))?);
    }
    let known = client.get::<idlegrid_api::Releases>("releases").await?.key;
    ensure!(
        known.is_none_or(|known| key.public().is_ok_and(|own| own == known)),
        "the key is not the one that the grid's PCs have learnt"
    );
    for (release, program) in signed {
        client
            .upload(&format!("release {} for {}", release.version, release.platform), &program)
            .await?;
        client.post("releases", &release).await?;
    }
    Ok(())
}
