//! Starting through the user's Run key, which needs no administrator, or as a service.

use std::ffi::OsString;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use windows_registry::CURRENT_USER;
use windows_service::service::*;
use windows_service::service_manager::{ServiceManager, ServiceManagerAccess};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::Console::*;
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW};

pub use super::service::ServiceHandle;
use crate::startup::{Entry, Mode, run_tool};

const RUN_KEY: &str = r"Software\Microsoft\Windows\CurrentVersion\Run";
const ACCOUNT: &str = r"NT AUTHORITY\LocalService";
/// Grants for LocalService, SYSTEM and Administrators, by SID so that they work in any language.
const MAY_USE_DATA: [&str; 3] =
    ["*S-1-5-19:(OI)(CI)M", "*S-1-5-18:(OI)(CI)F", "*S-1-5-32-544:(OI)(CI)F"];

fn folder(variable: &str, usual: &str) -> PathBuf {
    PathBuf::from(std::env::var_os(variable).unwrap_or(usual.into())).join("idlegrid-agent")
}

pub fn service_data() -> PathBuf {
    folder("ProgramData", r"C:\ProgramData")
}

pub fn service_programs() -> PathBuf {
    folder("ProgramFiles", r"C:\Program Files")
}

fn service(entry: &Entry, access: ServiceAccess) -> Result<Service> {
    let manager = ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CONNECT)?;
    Ok(manager.open_service(&entry.name, access)?)
}

pub fn is_installed(entry: &Entry, mode: Mode) -> bool {
    match mode {
        Mode::Login => CURRENT_USER.open(RUN_KEY).and_then(|key| key.get_type(&entry.name)).is_ok(),
        Mode::Service => service(entry, ServiceAccess::QUERY_STATUS).is_ok(),
    }
}

fn manager() -> Result<ServiceManager> {
    let manager =
        ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CREATE_SERVICE);
    manager.context("only an administrator can set up a service")
}

/// Any user can create a folder in ProgramData, so an existing one is given to the administrators.
pub fn prepare_service(data: &Path) -> Result<()> {
    manager()?;
    std::fs::create_dir_all(data)?;
    let data = &*data.to_string_lossy();
    run_tool("icacls", &[data, "/setowner", "*S-1-5-32-544", "/T", "/L"])?;
    run_tool("icacls", &[data, "/reset", "/T", "/L"])?;
    run_tool("icacls", &[&[data, "/inheritance:r", "/grant:r"][..], &MAY_USE_DATA].concat())
}

pub fn install(entry: &Entry, mode: Mode) -> Result<()> {
    if mode == Mode::Login {
        // No path has a quote, and backslashes are plain unless one follows.
        let quote =
            |word: &String| format!("\"{word}{}\"", if word.ends_with('\\') { "\\" } else { "" });
        let command = entry
            .command_line(&["start", "--no-wait"])?
            .iter()
            .map(quote)
            .collect::<Vec<_>>()
            .join(" ");
        // A console program that Windows starts gets a window, unless it has a console with none.
        let system = std::env::var("SystemRoot").unwrap_or(r"C:\Windows".into());
        let command = format!(r"{system}\System32\conhost.exe --headless {command}");
        return Ok(CURRENT_USER.create(RUN_KEY)?.set_string(&entry.name, command)?);
    }
    let manager = manager()?;
    let info = ServiceInfo {
        name: entry.name.clone().into(),
        display_name: entry.name.clone().into(),
        service_type: ServiceType::OWN_PROCESS,
        start_type: ServiceStartType::AutoStart,
        error_control: ServiceErrorControl::Normal,
        executable_path: entry.program.clone(),
        launch_arguments: entry
            .command_line(&["run", "--service"])?
            .drain(1..)
            .map(OsString::from)
            .collect(),
        dependencies: Vec::new(),
        account_name: Some(ACCOUNT.into()),
        account_password: None,
    };
    let service =
        manager.create_service(&info, ServiceAccess::CHANGE_CONFIG | ServiceAccess::START)?;
    let restart =
        ServiceAction { action_type: ServiceActionType::Restart, delay: Duration::from_secs(60) };
    // Restart after a failure exit too, and not only after a crash. Wine lacks this call.
    service.set_failure_actions_on_non_crash_failures(true).ok();
    Ok(service.update_failure_actions(ServiceFailureActions {
        reset_period: ServiceFailureResetPeriod::Never,
        reboot_msg: None,
        command: None,
        actions: Some(vec![restart]),
    })?)
}

pub fn remove(entry: &Entry, mode: Mode) -> Result<()> {
    if mode == Mode::Login {
        return Ok(CURRENT_USER.create(RUN_KEY)?.remove_value(&entry.name)?);
    }
    service(entry, ServiceAccess::DELETE)
        .context("only an administrator can remove a service")?
        .delete()?;
    // Windows removes the service only once its process has ended and every handle is closed.
    for _ in (0..100).take_while(|_| is_installed(entry, mode)) {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// Starts the agent if it is a service, and returns whether it is.
pub fn start(entry: &Entry, mode: Mode) -> Result<bool> {
    if mode == Mode::Service {
        service(entry, ServiceAccess::START)?.start::<&str>(&[])?;
    }
    Ok(mode == Mode::Service)
}

/// Makes a process outlive the terminal, with a hidden console that its children share.
pub fn detach(command: &mut Command) {
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP);
    // Keep the new process from inheriting this one's pipes, or whoever reads them would wait for
    // ever.
    for stream in [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE] {
        // SAFETY: neither takes a pointer, and a bad handle is only an error.
        unsafe { SetHandleInformation(GetStdHandle(stream), HANDLE_FLAG_INHERIT, 0) };
    }
}
