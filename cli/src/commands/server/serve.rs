//! `idlegrid serve`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use idlegrid_api::Role;
use idlegrid_common::ByteSize;
use idlegrid_console::{Outcome, note, say};
use idlegrid_server::{Config, Places, Server, Timing, Transport, keep_files_private};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::prelude::*;

use crate::commands::serve_config::PlaceFlags;

/// Said wherever one is shown.
pub const TRUSTED_LINK: &str = "This link is trusted: its PCs get every job, and are hardly checked, so never give it to a volunteer.";

#[derive(Args)]
#[command(
    after_help = "Each flag can be set in the environment too, as IDLEGRID_LISTEN and so on. A flag overrides that, and that the file."
)]
pub struct Serve {
    #[command(flatten)]
    places: PlaceFlags,
    /// Where to listen; 0.0.0.0:7600 lets other PCs in
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7600")]
    listen: String,
    /// The address that goes into the join link, if other PCs know the server by another
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Where the grid's other servers reach this one, if not where it listens
    #[arg(long, value_name = "HOST:PORT")]
    peer_address: Option<String>,
    /// The longest that working agents go without reporting; leases expire after five times this [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = heartbeat)]
    heartbeat: Option<Duration>,
    /// The memory that it may use. A job that would take over half of it to prepare is refused
    /// [default: what the system allows it]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// Let anybody make an account, as a volunteer or as an owner
    #[arg(long, value_name = "ROLE", num_args = 0..=1, default_missing_value = "volunteer", value_parser = open_role)]
    open_signup: Option<Role>,
    /// Start although the grid's files are not in the blob store. Jobs that need them fail
    #[arg(long)]
    accept_lost_blobs: bool,
    /// How lines of the log are written to stderr
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
    /// error, warn, info, or debug, which has a line for every call
    #[arg(long, value_name = "LEVEL", default_value_t = Level::INFO)]
    log_level: Level,
    #[command(flatten)]
    encryption: Encryption,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Encryption (by default none on loopback, and --tls anywhere else)")]
#[group(skip)]
struct Encryption {
    /// Make a certificate, and put its fingerprint in every link
    #[arg(long, group = "transport")]
    tls: bool,
    /// Use this certificate chain, in PEM; it is read again when it changes
    #[arg(long, value_name = "FILE", group = "transport", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Leave TLS to a reverse proxy, and believe its X-Forwarded-For
    #[arg(long, group = "transport", requires = "public_url")]
    behind_proxy: bool,
    /// Send passwords, tokens and files unencrypted, even beyond this PC
    #[arg(long, group = "transport")]
    plain_http: bool,
}

impl From<Encryption> for Transport {
    fn from(flags: Encryption) -> Self {
        match flags.tls_cert.zip(flags.tls_key) {
            Some((chain, key)) => Self::Given(chain, key),
            None if flags.tls => Self::Generated,
            None if flags.behind_proxy => Self::Proxied,
            None if flags.plain_http => Self::Plain,
            None => Self::Auto,
        }
    }
}

fn open_role(text: &str) -> Result<Role, &'static str> {
    text.parse().ok().filter(|&role| role != Role::Admin).ok_or("expected volunteer or owner")
}

fn heartbeat(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=60.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.05 to 60")
}

/// The commands that lend a PC to the grid.
pub fn join_commands(link: &str) -> String {
    let link = quoted(link);
    format!(
        "To lend a PC of your own to this grid whenever it is idle, run on it:\n\n    \
         idlegrid agent join {link}\n\nOr to have it work at once, until Ctrl-C:\n\n    \
         idlegrid agent run --when always --join {link}\n\n{TRUSTED_LINK}\n\
         For a volunteer, use `idlegrid links create NAME --for VOLUNTEER`.\n"
    )
}

/// Brackets round an IPv6 address are a pattern to a shell. Every shell understands double quotes.
fn quoted(word: &str) -> String {
    let is_plain =
        word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/.-_".contains(&byte));
    if is_plain { word.to_owned() } else { format!("\"{word}\"") }
}

impl Serve {
    pub fn start_log(&self) {
        if self.log_format == LogFormat::Text {
            return idlegrid_console::log_to_stderr(self.log_level);
        }
        let lines =
            tracing_subscriber::fmt::layer().json().flatten_event(true).with_span_list(false);
        let lines =
            lines.with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        tracing_subscriber::registry()
            .with(lines)
            .with(idlegrid_console::log_filter(self.log_level))
            .init();
    }

    pub async fn run(self, stop: CancellationToken) -> Result<Outcome> {
        let Self {
            places,
            listen,
            public_url,
            peer_address,
            heartbeat,
            memory,
            open_signup,
            encryption,
            log_format,
            accept_lost_blobs,
            ..
        } = self;
        keep_files_private();
        let places = Places::from(places);
        let data = &places.data;
        let login = format!("idlegrid login --data {}", quoted(&data.to_string_lossy()));
        let link_file = data.join("join.url");
        let token_file = data.join("admin.token");
        let is_proxied = public_url.is_some();
        let timing = heartbeat.map_or_else(Timing::default, Timing::with_heartbeat);
        let server = Server::start(
            Config {
                places,
                listen,
                public_url,
                transport: encryption.into(),
                open_signup,
                peer_address,
                timing,
                memory: memory.map(|size| size.0),
                is_durable: true,
                takes_sleep_jobs: false,
                accepts_lost_blobs: accept_lost_blobs,
            },
            stop,
        )
        .await?;

        let url = server.join_link.server.to_string();
        say(format_args!("Serving at {url}; the admin token is in {}", token_file.display()));
        let is_terminal = std::io::stdout().is_terminal();
        // Anywhere else this is somebody's log, where no secret belongs.
        if !is_terminal && server.is_new && server.is_leading() {
            say(format_args!(
                "A link that opens its pages as the admin, once within an hour, is in {}.\n",
                server.save_sign_in_link()?.display()
            ));
        } else if is_terminal && server.is_leading() {
            let path = server.sign_in_path()?;
            let public = &server.join_link.server.url;
            say(format_args!(
                "Open its pages as the admin with this link, which works once within an hour:\n\n    {public}{path}\n"
            ));
            if server.local.url != *public {
                say(format_args!("Or, on this PC:\n\n    {}{path}\n", server.local.url));
            }
        }
        say(format_args!(
            "To be its admin in a terminal on this PC, and for a new link to the pages, run:\n\n    {login}\n    idlegrid open\n"
        ));
        if is_terminal {
            say(join_commands(&server.join_link.to_string()));
        } else {
            say(format_args!("Below, LINK is the link in {}.", link_file.display()));
            say(join_commands("LINK"));
        }
        let tell = |advice: String| {
            if log_format == LogFormat::Json { tracing::warn!("{advice}") } else { note(advice) }
        };
        if server.address.ip().is_loopback() && !is_proxied {
            tell(format!(
                "Only this PC can reach that address. For others, add --listen 0.0.0.0:{}",
                server.address.port()
            ));
        } else if url.starts_with("http:") {
            tell("warning: passwords, tokens and files travel unencrypted".into());
        }
        server.run().await?;
        tracing::info!("stopped");
        Ok(Outcome { text: String::new(), json: json!({"server": url}) })
    }
}
