//! What `doctor` and `logs` show, on the PC or to its admin. It probes the PC itself, so it works whether or not an
//! agent is running.

use anyhow::Result;
use idlegrid_common::protocol::{Finding, Severity};
use idlegrid_common::{ByteSize, Programs};
use idlegrid_kernels::CPU_ADVICE;
use idlegrid_system::startup::Mode;
use tokio::sync::watch;

use crate::availability::{IdleMonitor, PauseReason};
use crate::control::ControlClient;
use crate::discovery::{Discovery, DiscoveryOptions};
use crate::executor::task::clearance::{Clearance, SlotOptions};
use crate::folder::{DataFolder, LIMITS};
use crate::identity::Identity;
use crate::limits_file::LimitsFile;
use crate::update::NO_KEY;
use crate::{DeviceChoice, Limits, Priority, discovery};

/// Below this, few jobs' inputs fit.
pub const LITTLE_DISK: u64 = 256 << 20;

/// Finds the devices in a temporary folder, so that no data folder is created.
pub async fn discover(limits: &Limits, priority: Priority) -> Result<Discovery> {
    let scratch = tempfile::tempdir()?;
    let kernel_cache = scratch.path().join("kernels");
    let secret = scratch.path().join("secret");
    std::fs::write(&secret, "")?;
    discovery::find(&DiscoveryOptions {
        limits: limits.clone(),
        priority,
        kernel_cache,
        secret,
        tests: &discovery::ADMISSION_TESTS,
    })
    .await
}

/// The lines of one of the log's files.
pub fn log_lines(folder: &DataFolder, name: &str) -> Vec<String> {
    let bytes = std::fs::read(folder.join(name)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect()
}

#[derive(Default)]
struct Checks(Vec<Finding>);

impl Checks {
    fn add(&mut self, what: &'static str, verdict: Severity, text: impl Into<String>) {
        self.0.push(Finding { what: what.into(), verdict, text: text.into() });
    }

    fn passed<T>(&mut self, what: &'static str, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.add(what, Severity::Problem, format!("{error:#}"))).ok()
    }
}

/// Checks all that the agent needs. `mode` is how the system starts it. A running agent passes the limits that are
/// `in_force`, which its flags may have changed.
pub async fn findings(
    folder: &DataFolder,
    in_force: Option<Limits>,
    mode: Option<Mode>,
    priority: Priority,
) -> Result<Vec<Finding>> {
    let mut checks = Checks::default();
    let limits =
        checks.passed("limits", LimitsFile::read(folder).and_then(|file| file.limits(folder)));
    if limits.is_some() {
        checks.add("limits", Severity::Ok, folder.join(LIMITS).display().to_string());
    }
    let limits = in_force.or(limits).unwrap_or_default();
    check_server(&mut checks, folder, &limits).await;
    if let Ok(free) = fs4::available_space(folder.path()) {
        let verdict = if free < LITTLE_DISK { Severity::Note } else { Severity::Ok };
        checks.add("disk", verdict, format!("{} free", ByteSize(free)));
    }
    match mode {
        Some(Mode::Login) => checks.add("start", Severity::Ok, "at login"),
        Some(Mode::Service) => checks.add("start", Severity::Ok, "as a service"),
        None => checks.add(
            "start",
            Severity::Note,
            "only by hand; `join LINK --start login` changes that",
        ),
    }
    match checks.passed("agent", ControlClient::find(folder).await) {
        Some(Some(ControlClient { status, .. })) => {
            checks.add("agent", Severity::Ok, format!("running, with release {}", status.release));
            let pause_reasons = status.holds.into_iter().map(|pause| (pause.reason, pause.text));
            check_idleness(&mut checks, status.idle_source, pause_reasons);
            for text in status.why.into_iter().chain(status.update.map(|update| update.to_string()))
            {
                checks.add("agent", Severity::Note, text);
            }
        }
        _ => {
            checks.add("agent", Severity::Note, "not running; use `start`");
            let idle_monitor = IdleMonitor::new(
                watch::channel(limits.clone()).1,
                watch::channel(Default::default()).1,
                watch::channel(Default::default()).1,
            );
            tokio::select! { never = idle_monitor.run() => match never {}, () = idle_monitor.wait_for_first_readings() => {} }
            let assessment = idle_monitor.assessment();
            let pause_reasons = assessment
                .pause_reasons
                .iter()
                .map(|pause: &PauseReason| (pause.name().into(), pause.to_string()));
            check_idleness(&mut checks, assessment.source.map(str::to_owned), pause_reasons);
        }
    }
    if let Some(Discovery { devices, notes, has_cpu_driver }) =
        checks.passed("devices", discover(&limits, priority).await)
    {
        let lent: Vec<_> = devices
            .iter()
            .filter(|device| limits.shares.of(device.label).0 > 0)
            .map(|device| &*device.description.name)
            .collect();
        match lent.is_empty() {
            true => checks.add(
                "devices",
                Severity::Problem,
                "the limits give every device a share of 0",
            ),
            false => checks.add("devices", Severity::Ok, lent.join(", ")),
        }
        // If owners' kernels are allowed, discovery has already added a note about this.
        if !has_cpu_driver && !limits.allow_custom && limits.device != DeviceChoice::Native {
            let text = format!(
                "to run owners' kernels, the CPU would need an OpenCL driver; {CPU_ADVICE}"
            );
            checks.add("devices", Severity::Note, text);
        }
        for note in notes {
            checks.add("devices", Severity::Note, note);
        }
    }
    check_programs(&mut checks, folder, &limits).await?;
    Ok(checks.0)
}

async fn check_server(checks: &mut Checks, folder: &DataFolder, limits: &Limits) {
    let Some(identity) = checks.passed("server", Identity::load(folder)) else { return };
    let host = identity.connection(watch::channel(limits.clone()).1).own_host().await;
    let Some(host) = checks.passed("server", host.map_err(Into::into)) else { return };
    checks.add(
        "server",
        Severity::Ok,
        format!("{} knows this PC as host {}", identity.server.url, host.id),
    );
    if host.outdated {
        let advice = "it has a later release; have its admin publish the agent, or run `start` with the new program";
        checks.add("server", Severity::Note, advice);
    }
    match identity.update_key {
        Some(key) => checks.add(
            "updates",
            Severity::Ok,
            format!("it takes releases that are signed with {key}"),
        ),
        None => checks.add("updates", Severity::Note, NO_KEY),
    }
}

/// Tries the sandbox for programs, if the limits allow them or WebAssembly.
async fn check_programs(checks: &mut Checks, folder: &DataFolder, limits: &Limits) -> Result<()> {
    if !limits.allow_programs && !limits.allow_custom {
        checks.add("programs", Severity::Ok, "not allowed");
        return Ok(());
    }
    let scratch = tempfile::tempdir()?;
    let options = SlotOptions {
        limits,
        lends_gpus: false,
        priority: Priority::Normal,
        is_trusted: Identity::load(folder).is_ok_and(|identity| identity.volunteer.is_none()),
        folder: scratch.path().join("tasks"),
        secret: scratch.path().join("secret"),
    };
    std::fs::write(&options.secret, "")?;
    let Clearance { programs, problem } = options.clearance().await?;
    let (verdict, text) = match &problem {
        _ if !limits.allow_programs => (Severity::Ok, "not allowed".into()),
        Some(why) => (Severity::Note, format!("they are refused: {why}")),
        None if limits.program_sandbox => (Severity::Ok, "they run in the sandbox".into()),
        None => {
            (Severity::Note, "they run with no sandbox, and can do all that this user can".into())
        }
    };
    checks.add("programs", verdict, text);
    if limits.allow_custom || programs == Programs::Runs {
        let place = if limits.program_sandbox && problem.is_none() {
            ", and in the sandbox"
        } else {
            " alone"
        };
        checks.add("wasm", Severity::Ok, format!("WebAssembly is confined by Wasmtime{place}"));
    }
    Ok(())
}

fn check_idleness(
    checks: &mut Checks,
    source: Option<String>,
    pause_reasons: impl Iterator<Item = (String, String)>,
) {
    if let Some(source) = source {
        checks.add("idleness", Severity::Ok, format!("it goes by {source}"));
    }
    for (reason, text) in pause_reasons {
        let verdict = if reason == "unknown" { Severity::Problem } else { Severity::Note };
        checks.add("idleness", verdict, format!("no work now, because {text}"));
    }
}
