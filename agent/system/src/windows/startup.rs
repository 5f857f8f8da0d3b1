//! Starting through the user's Run key, which needs no administrator, or as a service.

use std::ffi::OsString;
use std::os::windows::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use windows_registry::CURRENT_USER;
use windows_service::service::*;
use windows_service::service_control_handler::{self, ServiceControlHandlerResult};
use windows_service::service_manager::{ServiceManager, ServiceManagerAccess};
use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::Console::*;
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW};

use crate::startup::{Entry, Mode, tool};

const RUN_KEY: &str = r"Software\Microsoft\Windows\CurrentVersion\Run";
const ACCOUNT: &str = r"NT AUTHORITY\LocalService";
/// That account, the system and the administrators, in any language.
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

pub fn install(entry: &Entry, mode: Mode) -> Result<()> {
    if mode == Mode::Login {
        // No path has a quote, and backslashes are plain unless one follows.
        let quote =
            |word: &String| format!("\"{word}{}\"", if word.ends_with('\\') { "\\" } else { "" });
        let command = entry.words(&["start"])?.iter().map(quote).collect::<Vec<_>>().join(" ");
        return Ok(CURRENT_USER.create(RUN_KEY)?.set_string(&entry.name, command)?);
    }
    let manager =
        ServiceManager::local_computer(None::<&str>, ServiceManagerAccess::CREATE_SERVICE)
            .context("only an administrator can set up a service")?;
    let data = entry.data.to_string_lossy();
    tool("icacls", &[&[&*data, "/inheritance:r", "/grant:r"][..], &MAY_USE_DATA].concat())?;
    let info = ServiceInfo {
        name: entry.name.clone().into(),
        display_name: entry.name.clone().into(),
        service_type: ServiceType::OWN_PROCESS,
        start_type: ServiceStartType::AutoStart,
        error_control: ServiceErrorControl::Normal,
        executable_path: entry.program.clone(),
        launch_arguments: entry
            .words(&["run", "--service"])?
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
    // It is gone once its process and every handle are.
    for _ in (0..100).take_while(|_| is_installed(entry, mode)) {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// Returns whether it is a service.
pub fn start(entry: &Entry, mode: Mode) -> Result<bool> {
    if mode == Mode::Service {
        service(entry, ServiceAccess::START)?.start::<&str>(&[])?;
    }
    Ok(mode == Mode::Service)
}

/// Makes a process outlive the terminal, with a hidden console that its children share.
pub fn detach(command: &mut Command) {
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP);
    // Or it would hold this process's pipes open, and whoever reads them would wait for ever.
    for stream in [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE] {
        // SAFETY: neither takes a pointer, and a bad handle is only an error.
        unsafe { SetHandleInformation(GetStdHandle(stream), HANDLE_FLAG_INHERIT, 0) };
    }
}

type Stop = Box<dyn Fn() + Send>;

/// For the service's own thread, to which Windows passes nothing.
static HANDOVER: Mutex<Option<(Stop, mpsc::Receiver<()>)>> = Mutex::new(None);

pub struct Running(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((running, dispatcher)) = self.0.take() {
            drop(running);
            dispatcher.join().ok();
        }
    }
}

pub fn report_running(stop: Stop) -> Running {
    windows_service::define_windows_service!(entry_point, serve);
    let (running, ended) = mpsc::channel();
    HANDOVER.lock().map(|mut handover| *handover = Some((stop, ended))).ok();
    // A process that is one service need not know its name.
    let dispatch = || windows_service::service_dispatcher::start("", entry_point).unwrap_or(());
    Running(Some((running, std::thread::spawn(dispatch))))
}

fn serve(_: Vec<OsString>) {
    let Some((stop, ended)) = HANDOVER.lock().ok().and_then(|mut handover| handover.take()) else {
        return;
    };
    let obey = move |control| {
        if matches!(control, ServiceControl::Stop | ServiceControl::Shutdown) {
            stop();
        }
        ServiceControlHandlerResult::NoError
    };
    let Ok(manager) = service_control_handler::register("", obey) else { return };
    let status = |current_state| ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state,
        controls_accepted: ServiceControlAccept::STOP | ServiceControlAccept::SHUTDOWN,
        exit_code: ServiceExitCode::NO_ERROR,
        checkpoint: 0,
        wait_hint: Duration::ZERO,
        process_id: None,
    };
    manager.set_service_status(status(ServiceState::Running)).ok();
    ended.recv().ok();
    manager.set_service_status(status(ServiceState::Stopped)).ok();
}
