//! `idlegrid serve`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use idlegrid_agent::process::{Outcome, note, say};
use idlegrid_common::JoinLink;
use idlegrid_server::{Config, Server, Timing};
use serde_json::json;
use tokio_util::sync::CancellationToken;

#[derive(Args)]
pub struct Serve {
    /// The folder for the tokens, and by default the database and the files
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Where to listen; 0.0.0.0:7600 lets other PCs in
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7600")]
    listen: String,
    /// The address that goes into the join link, if other PCs know the server by another
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// postgres://USER:PASSWORD@HOST/NAME or sqlite:FILE [default: SQLite in the data folder]
    #[arg(long, value_name = "URL", env = "IDLEGRID_DATABASE", hide_env_values = true)]
    database: Option<String>,
    /// The folder for uploads and results, as a path or file:// URL [default: in the data folder]
    #[arg(long, value_name = "URL")]
    blobs: Option<String>,
    /// The longest that working agents go without reporting; leases expire after five times this [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = heartbeat)]
    heartbeat: Option<Duration>,
}

fn heartbeat(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=60.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.05 to 60")
}

/// The commands that lend a PC to the grid.
pub fn join_commands(link: &JoinLink) -> String {
    let link = link.to_string();
    // Brackets round an IPv6 address are a pattern to a shell. Every shell understands double quotes.
    let quote = if link.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/.-_".contains(&byte))
    {
        ""
    } else {
        "\""
    };
    format!(
        "To lend a PC of your own to this grid whenever it is idle, run on it:\n\n    \
         idlegrid agent join {quote}{link}{quote}\n\nOr to have it work at once, until Ctrl-C:\n\n    \
         idlegrid agent run --when always --join {quote}{link}{quote}\n"
    )
}

impl Serve {
    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let Self { data, listen, public_url, database, blobs, heartbeat } = self;
        let (token_file, is_proxied) = (data.join("admin.token"), public_url.is_some());
        let timing = heartbeat.map_or_else(Timing::default, Timing::with_heartbeat);
        let server = Server::start(
            Config {
                data,
                listen,
                public_url,
                database,
                blobs,
                timing,
                is_durable: true,
                takes_sleep_jobs: false,
            },
            stop,
        )
        .await?;

        let url = server.join_link.server.clone();
        say(format_args!("Serving at {url}; the admin token is in {}", token_file.display()));
        say(join_commands(&server.join_link));
        if server.address.ip().is_loopback() && !is_proxied {
            note(format_args!(
                "Only this PC can reach that address. For others, add --listen 0.0.0.0:{}",
                server.address.port()
            ));
        } else if url.starts_with("http:") {
            note(
                "Tokens and scenes travel unencrypted. Beyond a network that you trust, put an HTTPS proxy in front.",
            );
        }
        server.run().await?;
        tracing::info!("stopped");
        Ok(Outcome { text: String::new(), json: json!({"server": url}) })
    }
}
