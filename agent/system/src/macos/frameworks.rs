//! The functions of macOS that are called, and their constants.

use std::ffi::{c_char, c_int, c_void};

use core_foundation::dictionary::CFDictionaryRef;
use core_foundation::string::CFStringRef;

pub const HID_SYSTEM_STATE: i32 = 1;
pub const ANY_INPUT: u32 = !0;
pub const ASSERTION_ON: u32 = 255;
/// What `IOPSGetTimeRemainingEstimate` returns on mains.
pub const TIME_UNLIMITED: f64 = -2.0;
pub const IOPOL_TYPE_DISK: c_int = 0;
pub const IOPOL_SCOPE_PROCESS: c_int = 0;
pub const IOPOL_THROTTLE: c_int = 3;

#[link(name = "CoreGraphics", kind = "framework")]
unsafe extern "C" {
    pub fn CGEventSourceSecondsSinceLastEventType(state: i32, kind: u32) -> f64;
    pub fn CGSessionCopyCurrentDictionary() -> CFDictionaryRef;
}

#[link(name = "IOKit", kind = "framework")]
unsafe extern "C" {
    pub fn IOPSGetTimeRemainingEstimate() -> f64;
    pub fn IOPMCopyAssertionsStatus(levels: *mut CFDictionaryRef) -> c_int;
    pub fn IOPMAssertionCreateWithName(
        kind: CFStringRef,
        level: u32,
        name: CFStringRef,
        id: *mut u32,
    ) -> c_int;
    pub fn IOPMAssertionRelease(id: u32) -> c_int;
    pub fn IOServiceMatching(class: *const c_char) -> CFDictionaryRef;
    pub fn IOServiceGetMatchingServices(
        port: u32,
        matching: CFDictionaryRef,
        found: *mut u32,
    ) -> c_int;
    pub fn IOIteratorNext(iterator: u32) -> u32;
    pub fn IOObjectRelease(object: u32) -> c_int;
    pub fn IORegistryEntryCreateCFProperties(
        entry: u32,
        properties: *mut CFDictionaryRef,
        allocator: *const c_void,
        options: u32,
    ) -> c_int;
}

unsafe extern "C" {
    pub fn mach_host_self() -> u32;
    pub fn setiopolicy_np(kind: c_int, scope: c_int, policy: c_int) -> c_int;
}
