//! Who uses the GPUs, by the counters that Task Manager shows.

use std::collections::HashMap;
use std::ptr::{null, null_mut};

use anyhow::{Result, ensure};
use windows_sys::Win32::System::Performance::*;
use windows_sys::core::w;

use crate::{GpuUse, Sensor};

struct Counter {
    query: PDH_HQUERY,
    counter: PDH_HCOUNTER,
}

// SAFETY: a query's handles belong to no thread.
unsafe impl Send for Counter {}

impl Drop for Counter {
    fn drop(&mut self) {
        // SAFETY: the query is not used again.
        unsafe { PdhCloseQuery(self.query) };
    }
}

pub fn load() -> Sensor<Vec<GpuUse>> {
    Sensor::connected("Windows's GPU counters", open, |counter| Ok(read(counter)))
}

fn open() -> Result<Counter> {
    let mut made = Counter { query: null_mut(), counter: null_mut() };
    let path = w!(r"\GPU Engine(*)\Utilization Percentage");
    // SAFETY: each writes only a handle.
    let is_open = unsafe {
        PdhOpenQueryW(null(), 0, &mut made.query) == 0
            && PdhAddEnglishCounterW(made.query, path, 0, &mut made.counter) == 0
    };
    ensure!(is_open, "Windows has no counters for its GPUs");
    Ok(made)
}

/// The first reading is empty, as a rate needs two.
fn read(counter: &Counter) -> Vec<GpuUse> {
    let mut bytes = 0;
    let mut count = 0;
    let mut loads = HashMap::<u32, f32>::new();
    // SAFETY: the first call gives the size that the second fills. The names lie in the same buffer,
    // and end in a zero.
    unsafe {
        PdhCollectQueryData(counter.query);
        let counter = counter.counter;
        PdhGetFormattedCounterArrayW(counter, PDH_FMT_DOUBLE, &mut bytes, &mut count, null_mut());
        let room = (bytes as usize).div_ceil(size_of::<PDH_FMT_COUNTERVALUE_ITEM_W>());
        let mut items = vec![PDH_FMT_COUNTERVALUE_ITEM_W::default(); room];
        let start = items.as_mut_ptr();
        if PdhGetFormattedCounterArrayW(counter, PDH_FMT_DOUBLE, &mut bytes, &mut count, start) != 0
        {
            return Vec::new();
        }
        for item in (0..count as usize).map(|at| *start.add(at)) {
            let name = (0..).map(|at| *item.szName.add(at)).take_while(|&unit| unit != 0);
            // Such as `pid_812_luid_..._engtype_3D`.
            let name = String::from_utf16_lossy(&name.collect::<Vec<_>>());
            if let Some(process) = name.split('_').nth(1).and_then(|number| number.parse().ok()) {
                let load = loads.entry(process).or_default();
                *load = load.max(item.FmtValue.Anonymous.doubleValue as f32 / 100.0);
            }
        }
    }
    loads.into_iter().map(|(process, load)| GpuUse { process: Some(process), load }).collect()
}
