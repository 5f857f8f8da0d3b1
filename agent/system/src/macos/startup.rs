//! Starting through launchd: as a launch agent, or as a daemon.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::startup::{Entry, Mode, run_tool};
use crate::unix::{self, remove_entry, write_entry};
pub use crate::unix::{ServiceHandle, detach};

/// The account that macOS keeps for daemons.
const ACCOUNT: &str = "daemon";

pub fn service_data() -> PathBuf {
    "/Library/Application Support/idlegrid-agent".into()
}

pub fn service_programs() -> PathBuf {
    "/usr/local/libexec/idlegrid-agent".into()
}

fn file(entry: &Entry, mode: Mode) -> Result<PathBuf> {
    let folder = match mode {
        Mode::Login => {
            dirs::home_dir().context("this user has no home folder")?.join("Library/LaunchAgents")
        }
        Mode::Service => "/Library/LaunchDaemons".into(),
    };
    Ok(folder.join(format!("{}.plist", entry.name)))
}

fn domain(mode: Mode) -> String {
    if mode == Mode::Login { format!("gui/{}", unix::user()) } else { "system".into() }
}

pub fn is_installed(entry: &Entry, mode: Mode) -> bool {
    file(entry, mode).is_ok_and(|file| file.exists())
}

pub fn prepare_service(_: &Path) -> Result<()> {
    unix::require_root()
}

pub fn install(entry: &Entry, mode: Mode) -> Result<()> {
    let escape = |word: &str| word.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let command_line = entry.command_line(&["run"])?;
    let command: String =
        command_line.iter().map(|word| format!("<string>{}</string>", escape(word))).collect();
    let mut account = String::new();
    if mode == Mode::Service {
        run_tool("chown", &["-RP", ACCOUNT, &entry.data.to_string_lossy()])?;
        account = format!("<key>UserName</key><string>{ACCOUNT}</string>\n");
    }
    // The type is `Interactive` because the agent sets its own priority. With any other, launchd
    // would throttle it on an idle Mac.
    let list = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<plist version=\"1.0\"><dict>\n\
         <key>Label</key><string>{}</string>\n<key>ProgramArguments</key><array>{command}</array>\n\
         <key>RunAtLoad</key><true/>\n<key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>\n\
         <key>ThrottleInterval</key><integer>60</integer>\n\
         <key>ProcessType</key><string>Interactive</string>\n{account}</dict></plist>\n",
        entry.name
    );
    write_entry(&file(entry, mode)?, &list)
}

pub fn remove(entry: &Entry, mode: Mode) -> Result<()> {
    // This fails if the job is not loaded, which does no harm.
    run_tool("launchctl", &["bootout", &format!("{}/{}", domain(mode), entry.name)]).ok();
    remove_entry(&file(entry, mode)?, 0)
}

/// Starts the agent through launchd. Returns false if launchd cannot, as while the user has no
/// desktop.
pub fn start(entry: &Entry, mode: Mode) -> Result<bool> {
    let domain = domain(mode);
    let file = file(entry, mode)?;
    let started = run_tool("launchctl", &["bootstrap", &domain, &file.to_string_lossy()])
        .or_else(|_| run_tool("launchctl", &["kickstart", &format!("{domain}/{}", entry.name)]));
    if mode == Mode::Login { Ok(started.is_ok()) } else { started.map(|()| true) }
}
