//! Reports a service's state to Windows's service manager, and receives its requests to stop.

use std::ffi::OsString;
use std::sync::{Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use windows_service::service::*;
use windows_service::service_control_handler::{self, ServiceControlHandlerResult};

type Stop = Box<dyn Fn() + Send>;

/// Passes state to `serve`, which Windows calls on a thread of its own with no context.
static HANDOVER: Mutex<Option<(Stop, mpsc::Receiver<()>)>> = Mutex::new(None);

pub struct ServiceHandle(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Drop for ServiceHandle {
    fn drop(&mut self) {
        if let Some((running, dispatcher)) = self.0.take() {
            drop(running);
            dispatcher.join().ok();
        }
    }
}

impl ServiceHandle {
    pub fn report_clean_exit(self) {
        if let Some((running, _)) = &self.0 {
            running.send(()).ok();
        }
    }

    pub fn start(stop: Stop) -> Self {
        windows_service::define_windows_service!(entry_point, serve);
        let (running, ended) = mpsc::channel();
        HANDOVER.lock().map(|mut handover| *handover = Some((stop, ended))).ok();
        // A process that is one service need not know its name.
        let dispatch = || windows_service::service_dispatcher::start("", entry_point).unwrap_or(());
        Self(Some((running, std::thread::spawn(dispatch))))
    }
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
    let status = |current_state, exit_code| ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state,
        controls_accepted: ServiceControlAccept::STOP | ServiceControlAccept::SHUTDOWN,
        exit_code,
        checkpoint: 0,
        wait_hint: Duration::ZERO,
        process_id: None,
    };
    manager.set_service_status(status(ServiceState::Running, ServiceExitCode::NO_ERROR)).ok();
    let code =
        ended.recv().map_or(ServiceExitCode::ServiceSpecific(1), |()| ServiceExitCode::NO_ERROR);
    manager.set_service_status(status(ServiceState::Stopped, code)).ok();
}
