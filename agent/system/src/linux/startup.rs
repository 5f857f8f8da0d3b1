//! Starting through systemd, and through the desktop's autostart folder.
//!
//! At login there is a user unit, for its weights and restarts, and an autostart entry. The entry runs
//! `start`, which gives the unit the desktop's variables, or does without systemd.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::startup::{Entry, Mode, run_tool};
use crate::unix::{self, remove_entry, write_entry};
pub use crate::unix::{ServiceHandle, detach};

const ACCOUNT: &str = "idlegrid-agent";
const DESKTOP_VARIABLES: [&str; 4] =
    ["DISPLAY", "XAUTHORITY", "WAYLAND_DISPLAY", "XDG_SESSION_TYPE"];
/// The groups that own the GPUs.
const GPU_GROUPS: [&str; 2] = ["render", "video"];

pub fn service_data() -> PathBuf {
    "/var/lib/idlegrid-agent".into()
}

pub fn service_programs() -> PathBuf {
    "/usr/local/lib/idlegrid-agent".into()
}

fn configuration() -> Result<PathBuf> {
    dirs::config_dir().context("this user has no home folder")
}

fn autostart_file(entry: &Entry) -> Result<PathBuf> {
    Ok(configuration()?.join(format!("autostart/{}.desktop", entry.name)))
}

fn unit_file(entry: &Entry, mode: Mode) -> Result<PathBuf> {
    let folder = match mode {
        Mode::Login => configuration()?.join("systemd/user"),
        Mode::Service => "/etc/systemd/system".into(),
    };
    Ok(folder.join(format!("{}.service", entry.name)))
}

fn systemctl(mode: Mode, arguments: &[&str]) -> Result<()> {
    let whose = if mode == Mode::Login { "--user" } else { "--system" };
    run_tool("systemctl", &[&[whose], arguments].concat())
}

pub fn is_installed(entry: &Entry, mode: Mode) -> bool {
    let exists = |file: Result<PathBuf>| file.is_ok_and(|file| file.exists());
    exists(unit_file(entry, mode)) || (mode == Mode::Login && exists(autostart_file(entry)))
}

pub fn prepare_service(data: &Path) -> Result<()> {
    unix::require_root()?;
    let is_closed = ["/home", "/root", "/usr", "/etc", "/tmp", "/var/tmp"]
        .iter()
        .any(|top| data.starts_with(top));
    ensure!(!is_closed, "a service may not write in {}", data.display());
    systemctl(Mode::Service, &["show-environment"]).context("a service needs systemd")
}

pub fn install(entry: &Entry, mode: Mode) -> Result<()> {
    if mode == Mode::Login {
        write_entry(&autostart_file(entry)?, &autostart(entry)?)?;
        if systemctl(mode, &["show-environment"]).is_err() {
            return Ok(());
        }
    } else {
        make_account(&entry.data)?;
    }
    write_entry(&unit_file(entry, mode)?, &unit(entry, mode)?)?;
    systemctl(mode, &["daemon-reload"])?;
    systemctl(mode, &["enable", &entry.name])
}

fn make_account(data: &Path) -> Result<()> {
    let data = data.to_string_lossy();
    if run_tool("id", &[ACCOUNT]).is_err() {
        let arguments = ["--system", "--user-group", "--shell", "/usr/sbin/nologin", "-M", "-d"];
        run_tool("useradd", &[&arguments[..], &[&data, ACCOUNT]].concat())?;
    }
    for group in
        GPU_GROUPS.into_iter().filter(|group| run_tool("getent", &["group", group]).is_ok())
    {
        run_tool("usermod", &["-aG", group, ACCOUNT])?;
    }
    run_tool("chown", &["-hR", &format!("{ACCOUNT}:"), &data])
}

pub fn remove(entry: &Entry, mode: Mode) -> Result<()> {
    let unit = unit_file(entry, mode)?;
    if unit.exists() {
        // The manager may not be running, as over ssh; the link is then removed by hand.
        systemctl(mode, &["disable", "--now", &entry.name]).ok();
        let wanted = unit.with_file_name(format!("{}.wants", target(mode)));
        let own_folders = usize::from(mode == Mode::Login);
        remove_entry(&wanted.join(format!("{}.service", entry.name)), own_folders)?;
        remove_entry(&unit, 2 * own_folders)?;
        systemctl(mode, &["daemon-reload"]).ok();
    }
    match mode {
        Mode::Login => remove_entry(&autostart_file(entry)?, 1),
        // `userdel` fails, and the account stays, while another service uses it.
        Mode::Service => run_tool("userdel", &[ACCOUNT]).or(Ok(())),
    }
}

/// Starts the agent through systemd. Returns false if systemd does not manage it.
pub fn start(entry: &Entry, mode: Mode) -> Result<bool> {
    if mode == Mode::Login {
        if !unit_file(entry, mode)?.exists() || systemctl(mode, &["show-environment"]).is_err() {
            return Ok(false);
        }
        let is_remote = std::env::var_os("SSH_CONNECTION").is_some();
        let is_set = |name: &&str| !is_remote && std::env::var_os(name).is_some();
        for name in DESKTOP_VARIABLES.into_iter().filter(is_set) {
            systemctl(mode, &["import-environment", name])?;
        }
    }
    systemctl(mode, &["restart", &entry.name]).map(|()| true)
}

fn target(mode: Mode) -> &'static str {
    if mode == Mode::Login { "default.target" } else { "multi-user.target" }
}

fn unit(entry: &Entry, mode: Mode) -> Result<String> {
    let quote = |(at, word): (usize, &String)| {
        let word = word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
        // The program's own path has no variables expanded in it.
        format!("\"{}\"", if at == 0 { word } else { word.replace('$', "$$") })
    };
    let command =
        entry.command_line(&["run"])?.iter().enumerate().map(quote).collect::<Vec<_>>().join(" ");
    let place = match mode {
        Mode::Login => "Slice=background.slice\n".to_owned(),
        Mode::Service => {
            format!("User={ACCOUNT}\nProtectSystem=full\nProtectHome=read-only\nPrivateTmp=yes\n")
        }
    };
    // With `KillMode=mixed` only the agent gets SIGTERM, and it ends its own kernel processes.
    Ok(format!(
        "[Unit]\nDescription=Lends this PC to an idlegrid\n\n\
         [Service]\nExecStart={command}\nRestart=on-failure\nRestartSec=60\nKillMode=mixed\n\
         CPUWeight=1\nIOWeight=1\nOOMScoreAdjust=500\n{place}\n\
         [Install]\nWantedBy={}\n",
        target(mode)
    ))
}

fn autostart(entry: &Entry) -> Result<String> {
    // A backslash is escaped once for the quotes, and once more for the file.
    let escape = |c| match c {
        '\\' => r"\\\\".to_owned(),
        '"' | '`' | '$' => format!(r"\\{c}"),
        '%' => "%%".to_owned(),
        _ => c.to_string(),
    };
    let quote = |word: &String| format!("\"{}\"", word.chars().map(escape).collect::<String>());
    let command = entry.command_line(&["start"])?.iter().map(quote).collect::<Vec<_>>().join(" ");
    Ok(format!(
        "[Desktop Entry]\nType=Application\nName=idlegrid agent\n\
         Comment=Lends this PC to an idlegrid\nExec={command}\n"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_plain_word() {
        let entry = |data: &str| Entry {
            name: "n".into(),
            program: "/a b/agent".into(),
            prefix: Vec::new(),
            data: data.into(),
        };
        let odd = entry(r#"/é 5%/$x"\"#);
        let line = r#"ExecStart="/a b/agent" "run" "--data" "/é 5%%/$$x\"\\""#;
        assert!(unit(&odd, Mode::Login).unwrap().lines().any(|found| found == line));
        let line = r#"Exec="/a b/agent" "start" "--data" "/é 5%%/\\$x\\"\\\\""#;
        assert!(autostart(&odd).unwrap().lines().any(|found| found == line));
        assert!(unit(&entry("/a\nUser=root"), Mode::Service).is_err());
    }
}
