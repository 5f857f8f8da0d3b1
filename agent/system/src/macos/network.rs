//! Whether the connection is metered, which macOS tells only by calling back.

use std::ffi::c_void;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use block2::{DynBlock, RcBlock};

use crate::Sensor;

type Object = *mut c_void;

#[link(name = "Network", kind = "framework")]
unsafe extern "C" {
    fn nw_path_monitor_create() -> Object;
    fn nw_path_monitor_set_queue(monitor: Object, queue: Object);
    fn nw_path_monitor_set_update_handler(monitor: Object, handler: &DynBlock<dyn Fn(Object)>);
    fn nw_path_monitor_start(monitor: Object);
    fn nw_path_is_expensive(path: Object) -> bool;
    fn nw_path_is_constrained(path: Object) -> bool;
    fn dispatch_get_global_queue(class: isize, flags: usize) -> Object;
}

static IS_METERED: AtomicBool = AtomicBool::new(false);
static MONITOR: Once = Once::new();

/// Counts a path as metered if it is expensive, as a phone's hotspot is, or constrained, as in Low
/// Data Mode.
pub fn metered() -> Sensor<bool> {
    MONITOR.call_once(|| {
        let handler = RcBlock::new(|path: Object| {
            // SAFETY: the path lives until the handler returns.
            let is_metered = unsafe { nw_path_is_expensive(path) || nw_path_is_constrained(path) };
            IS_METERED.store(is_metered, Ordering::Relaxed);
        });
        // SAFETY: the monitor copies the handler, and is never released.
        unsafe {
            let monitor = nw_path_monitor_create();
            nw_path_monitor_set_queue(monitor, dispatch_get_global_queue(0, 0));
            nw_path_monitor_set_update_handler(monitor, &handler);
            nw_path_monitor_start(monitor);
        }
    });
    Sensor::new("macOS's network monitor", || Ok(IS_METERED.load(Ordering::Relaxed)))
}
