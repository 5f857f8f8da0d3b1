//! `idlegrid serve`.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use idlegrid_api::Role;
use idlegrid_common::ByteSize;
use idlegrid_console::{Outcome, UsageError, note, say};
use idlegrid_server::{
    Authority, Config, Mailer, Places, Server, Timing, Transport, keep_files_private,
};
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::prelude::*;

use super::storage_flags::StorageFlags;
use crate::commands::join_advice::{join_commands, quoted};

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
const ADVANCED: &str = "Advanced";
const EMAIL: &str = "Email";
const LOG: &str = "Log";

#[derive(Args)]
#[command(
    after_help = "Each flag can be set in the environment too, as IDLEGRID_LISTEN and so on. A flag overrides the environment, and both override the configuration file."
)]
pub struct Serve {
    #[command(flatten)]
    storage: StorageFlags,
    /// Where to listen; 0.0.0.0:7600 lets other PCs in
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7600", display_order = 2)]
    listen: String,
    /// The address that goes into the join link, if other PCs know the server by another
    #[arg(long, value_name = "URL", display_order = 3)]
    public_url: Option<String>,
    /// Let anybody make an account, as a volunteer or as an owner
    #[arg(long, value_name = "ROLE", num_args = 0..=1, default_missing_value = "volunteer", value_parser = parse_signup_role, display_order = 4)]
    open_signup: Option<Role>,
    #[command(flatten)]
    encryption: Encryption,
    /// The mail server for notifications and alerts, as smtps://USER:PASSWORD@HOST or smtp://HOST:587
    #[arg(long, value_name = "URL", requires = "mail_from", hide_env_values = true, help_heading = EMAIL)]
    smtp: Option<String>,
    /// The address that those come from
    #[arg(long, value_name = "ADDRESS", requires = "smtp", help_heading = EMAIL)]
    mail_from: Option<String>,
    /// How lines of the log are written to stderr
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t = LogFormat::Text, help_heading = LOG)]
    log_format: LogFormat,
    /// error, warn, info, or debug, which has a line for every call
    #[arg(long, value_name = "LEVEL", default_value_t = Level::INFO, help_heading = LOG)]
    log_level: Level,
    /// Where the grid's other servers reach this one, if not where it listens
    #[arg(long, value_name = "HOST:PORT", help_heading = ADVANCED)]
    peer_address: Option<String>,
    /// The longest that working agents go without reporting; leases expire after five times this [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = parse_heartbeat, help_heading = ADVANCED)]
    heartbeat: Option<Duration>,
    /// The memory that it may use. A job that would take over half of it to prepare is refused
    /// [default: what the system allows it]
    #[arg(long, value_name = "SIZE", help_heading = ADVANCED)]
    memory: Option<ByteSize>,
    /// Start although the grid's files are not in the blob store. Jobs that need them fail
    #[arg(long, help_heading = ADVANCED)]
    accept_lost_blobs: bool,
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
    /// Get and renew a certificate from Let's Encrypt, and agree to its terms. It must reach this server on port 443
    #[arg(long, group = "transport", requires = "public_url")]
    acme: bool,
    /// An address to which the authority may write
    #[arg(long, value_name = "ADDRESS", requires = "acme")]
    acme_email: Option<String>,
    /// The ACME directory of another authority
    #[arg(long, value_name = "URL", requires = "acme")]
    acme_directory: Option<String>,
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
            None if flags.acme => Self::Acme(Authority {
                directory: flags.acme_directory.unwrap_or(LETS_ENCRYPT.into()),
                contact: flags.acme_email,
            }),
            None if flags.behind_proxy => Self::Proxied,
            None if flags.plain_http => Self::Plain,
            None => Self::Auto,
        }
    }
}

fn parse_signup_role(text: &str) -> Result<Role, &'static str> {
    text.parse().ok().filter(|&role| role != Role::Admin).ok_or("expected volunteer or owner")
}

fn parse_heartbeat(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=60.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.05 to 60")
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
        keep_files_private();
        let places = Places::from(self.storage);
        let data = places.data.clone();
        let has_public_url = self.public_url.is_some();
        let mailer = self.smtp.zip(self.mail_from).map(|(url, from)| Mailer::new(&url, &from));
        let config = Config {
            places,
            listen: self.listen,
            public_url: self.public_url,
            transport: self.encryption.into(),
            open_signup: self.open_signup,
            peer_address: self.peer_address,
            timing: self.heartbeat.map_or_else(Timing::default, Timing::with_heartbeat),
            memory: self.memory.map(|size| size.0),
            is_durable: true,
            takes_sleep_jobs: false,
            accepts_lost_blobs: self.accept_lost_blobs,
            mailer: mailer.transpose().map_err(|error| UsageError(format!("{error:#}")))?,
        };
        let server = Server::start(config, stop).await?;
        print_instructions(&server, &data)?;

        // A JSON log must have nothing but JSON in it.
        let warn = |advice: String| match self.log_format {
            LogFormat::Json => tracing::warn!("{advice}"),
            LogFormat::Text => note(advice),
        };
        let url = server.join_link.server.to_string();
        if server.address.ip().is_loopback() && !has_public_url {
            warn(format!(
                "Only this PC can reach that address. For others, add --listen 0.0.0.0:{}",
                server.address.port()
            ));
        } else if url.starts_with("http:") {
            warn("warning: passwords, tokens and files travel unencrypted".into());
        }
        server.run().await?;
        tracing::info!("stopped");
        Ok(Outcome { text: String::new(), json: json!({"server": url}) })
    }
}

/// Prints where a server that has started is, how to sign in to it, and how to add PCs.
///
/// Secret links are printed only on a terminal. Any other output may end up in a log, so it names the files
/// in the `data` folder that hold them.
fn print_instructions(server: &Server, data: &Path) -> Result<()> {
    say(format_args!(
        "Serving at {}; the admin token is in {}",
        server.join_link.server,
        data.join("admin.token").display()
    ));
    let is_terminal = std::io::stdout().is_terminal();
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
    let login = format!("idlegrid login --data {}", quoted(&data.to_string_lossy()));
    say(format_args!(
        "To be its admin in a terminal on this PC, and for a new link to the pages, run:\n\n    {login}\n    idlegrid open\n"
    ));
    if is_terminal {
        say(join_commands(&server.join_link.server, &server.join_link.to_string()));
    } else {
        say(format_args!("Below, LINK is the link in {}.", data.join("join.url").display()));
        say(join_commands(&server.join_link.server, "LINK"));
    }
    Ok(())
}
