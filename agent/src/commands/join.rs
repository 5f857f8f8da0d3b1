//! `join`: all of the set-up, in one command.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use idlegrid_api::spec::Owner;
use idlegrid_common::JoinLink;
use idlegrid_common::protocol::plain_text;
use idlegrid_console::{Outcome, UsageError, note};
use idlegrid_system::startup::{self, Mode};
use serde_json::json;
use tokio::sync::watch;

use super::flags::LimitFlags;
use super::install::Installation;
use super::leave;
use crate::control::{ControlClient, Status};
use crate::folder::{DataFolder, LIMITS};
use crate::identity::{Identity, Joining};
use crate::limits_file::LimitsFile;
use idlegrid_limits::{Bounded, LimitsText};

/// How long `join` retries a server that does not answer.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_NAME_BYTES: usize = 100;
const MAX_LINK_BYTES: usize = 500;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Join {
    /// The link that the server printed
    link: JoinLink,
    /// Ask nothing, and take the suggested answers: keep the PC awake while it computes, and start at login
    #[arg(short, long)]
    yes: bool,
    /// How the agent is started from now on
    #[arg(long, value_enum, value_name = "HOW")]
    start: Option<Start>,
    /// With a public link, your name on the leaderboard [default: one that the server makes up]
    #[arg(long)]
    name: Option<Owner>,
    #[command(flatten)]
    limits: LimitFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Start {
    /// Now, and whenever you log in
    Login,
    /// Now, and whenever the PC starts; needs an administrator
    Service,
    /// Only by `start` or `run`
    Manual,
}

impl Join {
    pub fn is_for_service(&self) -> bool {
        self.start == Some(Start::Service)
    }

    pub async fn run(self, folder: &DataFolder, installation: &Installation) -> Result<Outcome> {
        let given = self.limits.changes()?;
        let was_there = folder.path().exists();
        if self.is_for_service() {
            // The folder is handed over to the service's account.
            let is_shared = folder.entries().any(|(_, is_own)| !is_own);
            ensure!(
                !is_shared,
                UsageError(format!(
                    "a service needs a folder of its own, and {} holds other files",
                    folder.path().display()
                ))
            );
            startup::prepare_service(folder.path())?;
        }
        let mut file = LimitsFile::read(folder)?;
        if self.is_for_service() {
            file.own.set("when", "logged-out")?;
        }
        let mut file = file.with(&given)?;
        let before = Identity::load(folder).ok();
        let limits = watch::channel(file.limits(folder)?).1;
        let was_running = ControlClient::stop(folder).await?;
        let lock = folder.lock()?;
        let volunteer = self.name.as_ref().map(Owner::to_string);
        let joining = Joining {
            link: self.link.clone(),
            volunteer,
            renews_consent: true,
            patience: PATIENCE,
        };
        let joined = Identity::join(folder, joining, limits, drop).await;
        drop(lock);
        if joined.is_err() && !was_there {
            leave::wipe(folder)?;
        } else if joined.is_err() && was_running {
            installation.start().await?;
        }
        let identity = joined?;
        let is_managed = identity.is_managed();
        let Identity { server, host, volunteer, own_link, .. } = identity;
        let whose = volunteer.map_or("trusted as one of its admin's own PCs".into(), |name| {
            format!("lent by {}", plain_text(&name, MAX_NAME_BYTES))
        });
        note(format_args!("Joined {} as host {host}, {whose}.", server.url));
        if is_managed {
            note(
                "Its admin can set its limits and what it runs, read its log, and update it. You can set stricter limits.",
            );
        }
        if let Some(link) = own_link {
            let link = plain_text(&link, MAX_LINK_BYTES);
            note(format_args!(
                "Keep this link of your own. It shows your credit in a browser, and joins more PCs:\n\n    {link}\n"
            ));
        }
        if let Some(old) = before.filter(|old| (&old.server.url, old.host) != (&server.url, host)) {
            note(format_args!("It no longer works as host {} of {}.", old.host, old.server.url));
        }
        file.write(folder)?;

        let prompter =
            Prompter { yes: self.yes, is_interactive: !self.yes && io::stdin().is_terminal() };
        // Do not ask about limits that a flag or an earlier answer has changed.
        let usual = LimitsText::default().values();
        let changed = file
            .own
            .values()
            .into_iter()
            .filter(|value| !usual.contains(value))
            .map(|(key, _)| key);
        let settled: Vec<_> = changed.chain(given.iter().map(|(key, _)| key.clone())).collect();
        let is_open = |key: &str| settled.iter().all(|set| !set.starts_with(key));
        if is_open("shares") && prompter.is_interactive {
            let question =
                "How hard may it work while the PC is idle? Less is quieter. 1 to 100 % [100]";
            let Bounded::<1, 100>(share) =
                ask(question, "100", |answer| answer.trim_end_matches('%').parse().ok()).await?;
            ["shares.cpu", "shares.gpu"]
                .iter()
                .try_for_each(|key| file.own.set(key, &share.to_string()))?;
        }
        for (key, question, suggested) in [
            ("keep_awake", "Keep the PC awake while it computes on mains?", true),
            (
                "allow_custom",
                "Also run OpenCL kernels and WebAssembly that the grid's users wrote, in a sandbox?",
                false,
            ),
            (
                "allow_programs",
                "Also run any program that the grid's users send, in a sandbox?",
                false,
            ),
        ] {
            if is_open(key) {
                let answer = prompter.confirm(question, suggested).await?;
                file.own.set(key, &answer.to_string())?;
                // Somebody's "no" holds against the site's limits. One that nobody has typed does not.
                if is_managed && prompter.is_interactive && !answer {
                    file.own.set_kept(key, true)?;
                }
            }
        }
        file.write(folder)?;
        let mode = match self.start {
            Some(Start::Login) => Some(Mode::Login),
            Some(Start::Service) => Some(Mode::Service),
            Some(Start::Manual) => None,
            None if installation.mode().is_some() => installation.mode(),
            None => prompter
                .confirm("Start now, and whenever you log in?", true)
                .await?
                .then_some(Mode::Login),
        };
        match mode {
            Some(mode) => {
                installation.install(mode).context("it has joined, but will not start by itself")?
            }
            None => installation.remove()?,
        }
        if mode.is_some() && file.limits(folder)?.route().uses_environment_proxy(&server) {
            note(
                "warning: an agent that the system starts does not see this shell's proxy; if it needs that, give --proxy",
            );
        }
        let status = match mode.is_some() || was_running {
            true => installation.start().await?,
            false => Status::of_stopped(folder),
        };
        let limits = folder.join(LIMITS);
        let text = format!(
            "{status}\n\nWhile it runs, `open` shows its page and `pause 1h` pauses it.\nIts limits are in {}",
            limits.display()
        );
        Ok(Outcome { text, json: json!(status) })
    }
}

struct Prompter {
    yes: bool,
    /// Whether there is a terminal to ask on. If not, and without `yes`, every answer is no.
    is_interactive: bool,
}

impl Prompter {
    async fn confirm(&self, question: &str, suggested: bool) -> Result<bool> {
        if !self.is_interactive {
            return Ok(self.yes && suggested);
        }
        let (hint, default) = if suggested { ("Y/n", "y") } else { ("y/N", "n") };
        let read = |answer: &str| match answer {
            "y" | "yes" => Some(true),
            "n" | "no" => Some(false),
            _ => None,
        };
        ask(&format!("{question} [{hint}]"), default, read).await
    }
}

/// Repeats a question until `read` accepts the answer.
async fn ask<T>(question: &str, default: &str, read: impl Fn(&str) -> Option<T>) -> Result<T> {
    loop {
        write!(io::stderr(), "{question} ")?;
        let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?.transpose()?;
        ensure!(line.is_some(), "there was no answer; it has joined, and `start` starts it");
        let answer = line.unwrap_or_default().trim().to_lowercase();
        if let Some(answer) = read(if answer.is_empty() { default } else { &answer }) {
            return Ok(answer);
        }
        note(format_args!("{answer:?} is not one of the answers. Enter alone takes {default}."));
    }
}
