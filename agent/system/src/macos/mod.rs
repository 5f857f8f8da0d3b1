//! macOS.

mod frameworks;
mod network;
pub mod startup;

use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use core_foundation::base::{CFType, TCFType};
use core_foundation::boolean::CFBoolean;
use core_foundation::dictionary::{CFDictionary, CFDictionaryRef};
use core_foundation::number::CFNumber;
use core_foundation::string::CFString;

use self::frameworks::*;
use crate::{CpuTime, GpuUse, Logins, Screen, Sensor, Sensors, unix};

pub fn sensors() -> Sensors {
    // A daemon has no window server, and would see the keyboard as idle for ever.
    let (input, screen) = match session() {
        Some(_) => (vec![Sensor::new("macOS's events", input)], vec![Sensor::new("macOS", screen)]),
        None => (Vec::new(), Vec::new()),
    };
    Sensors {
        input,
        screen,
        logins: Sensor::new("the console's owner", logins),
        on_battery: Sensor::new("macOS's power sources", || {
            // SAFETY: it has no arguments.
            Ok(unsafe { IOPSGetTimeRemainingEstimate() } != TIME_UNLIMITED)
        }),
        metered: network::metered(),
        gpu: Sensor::new("macOS's GPU statistics", || Ok(gpu_uses())),
        gpu_temperature: Sensor::new("macOS", || Ok(None)),
    }
}

/// Takes over a dictionary that a function has made.
///
/// # Safety
/// It must be null, or the caller's to release.
unsafe fn owned(dictionary: CFDictionaryRef) -> Option<CFDictionary> {
    // SAFETY: the caller guarantees that a dictionary which is not null is its own to release.
    (!dictionary.is_null()).then(|| unsafe { CFDictionary::wrap_under_create_rule(dictionary) })
}

fn value(dictionary: &CFDictionary, key: &str) -> Option<CFType> {
    let found = dictionary.find(CFString::new(key).as_CFTypeRef())?;
    // SAFETY: these dictionaries hold Core Foundation's objects.
    Some(unsafe { CFType::wrap_under_get_rule(*found) })
}

fn number(dictionary: &CFDictionary, key: &str) -> Option<i64> {
    value(dictionary, key)?.downcast::<CFNumber>()?.to_i64()
}

fn session() -> Option<CFDictionary> {
    // SAFETY: a copy is the caller's.
    unsafe { owned(CGSessionCopyCurrentDictionary()) }
}

fn input() -> Result<Duration> {
    // SAFETY: it takes no pointer.
    let seconds = unsafe { CGEventSourceSecondsSinceLastEventType(HID_SYSTEM_STATE, ANY_INPUT) };
    Ok(Duration::try_from_secs_f64(seconds)?)
}

fn screen() -> Result<Screen> {
    let locked = value(&session().context("there is no desktop")?, "CGSSessionScreenIsLocked");
    let mut levels = std::ptr::null();
    // SAFETY: it leaves null, or writes a copy, which is the caller's.
    let levels = unsafe {
        IOPMCopyAssertionsStatus(&mut levels);
        owned(levels)
    };
    let is_held = |kind| levels.as_ref().and_then(|levels| number(levels, kind)) > Some(0);
    Ok(Screen {
        is_locked: locked.and_then(|locked| locked.downcast::<CFBoolean>()).is_some_and(bool::from),
        is_watched: is_held("PreventUserIdleDisplaySleep") || is_held("NoDisplaySleepAssertion"),
    })
}

fn logins() -> Result<Logins> {
    // Root owns the console while the login window is shown.
    let at_screen = Some(std::fs::metadata("/dev/console")?.uid()).filter(|&user| user != 0);
    Ok(Logins {
        anyone: at_screen.is_some() || !unix::login_records().is_empty(),
        own_desktop: at_screen == Some(unix::user()),
        is_locked: false,
        other_desktop: at_screen.is_some_and(|user| user != unix::user()),
    })
}

fn gpu_uses() -> Vec<GpuUse> {
    let mut gpus = 0;
    let mut uses = Vec::new();
    // SAFETY: the first call takes the matching dictionary over, each object is released once, and
    // the properties are a copy.
    unsafe {
        IOServiceGetMatchingServices(0, IOServiceMatching(c"IOAccelerator".as_ptr()), &mut gpus);
        while let gpu @ 1.. = IOIteratorNext(gpus) {
            let mut properties = std::ptr::null();
            IORegistryEntryCreateCFProperties(gpu, &mut properties, std::ptr::null(), 0);
            IOObjectRelease(gpu);
            let statistics = owned(properties)
                .and_then(|properties| value(&properties, "PerformanceStatistics")?.downcast());
            let percent = statistics.and_then(|all| number(&all, "Device Utilization %"));
            uses.extend(
                percent.map(|percent| GpuUse { process: None, load: percent as f32 / 100.0 }),
            );
        }
        IOObjectRelease(gpus);
    }
    uses
}

struct Assertion(u32);

impl Drop for Assertion {
    fn drop(&mut self) {
        // SAFETY: it takes no pointer.
        unsafe { IOPMAssertionRelease(self.0) };
    }
}

pub fn stay_awake() -> Result<Box<dyn Send>> {
    let kind = CFString::new("PreventUserIdleSystemSleep");
    let why = CFString::new("idlegrid");
    let kind = kind.as_concrete_TypeRef();
    let why = why.as_concrete_TypeRef();
    let mut id = 0;
    // SAFETY: the strings outlive the call, which writes only the id.
    let status = unsafe { IOPMAssertionCreateWithName(kind, ASSERTION_ON, why, &mut id) };
    ensure!(status == 0, "macOS refuses it (error {status:#x})");
    Ok(Box::new(Assertion(id)))
}

pub fn cpu_time() -> Result<CpuTime> {
    // SAFETY: it has no arguments. Each call adds a right to the port, so it is called only once.
    static HOST: LazyLock<u32> = LazyLock::new(|| unsafe { mach_host_self() });
    let mut counts = [0u32; 4];
    let mut length = libc::HOST_CPU_LOAD_INFO_COUNT;
    // SAFETY: it writes as many numbers as it is told of.
    let status = unsafe {
        libc::host_statistics(
            *HOST,
            libc::HOST_CPU_LOAD_INFO,
            counts.as_mut_ptr().cast(),
            &mut length,
        )
    };
    ensure!(status == 0, "macOS does not give it (error {status:#x})");
    let [user, system, idle, nice] = counts.map(u64::from);
    Ok(CpuTime { busy: unix::ticks(user + system + nice), idle: unix::ticks(idle) })
}

pub fn time_asleep() -> Duration {
    unix::clock_difference(libc::CLOCK_MONOTONIC_RAW, libc::CLOCK_UPTIME_RAW)
}

pub fn lower_agent() {
    lower(19);
}

/// Uses nice 20. The background class is lower still, but would leave an idle Mac's fast cores
/// unused.
pub fn lower_kernels() {
    lower(20);
    // SAFETY: it has no arguments.
    unsafe { libc::setsid() };
}

fn lower(niceness: i32) {
    // SAFETY: neither takes a pointer.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, niceness);
        setiopolicy_np(IOPOL_TYPE_DISK, IOPOL_SCOPE_PROCESS, IOPOL_THROTTLE);
    }
}
