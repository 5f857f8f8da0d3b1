//! Who uses the GPUs. Drivers other than NVIDIA's count each client's time in `/proc`.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::{GpuUse, Sensor, nvidia};

/// Two readings further apart than this say little about now.
const STALE: Duration = Duration::from_secs(30);

/// The counter of each client and engine.
type Counters = HashMap<(String, String), Counter>;

#[derive(Clone, Copy)]
struct Counter {
    process: u32,
    /// For how long the engine has worked for the client: in nanoseconds, or in cycles if there is a `clock`.
    busy: u64,
    /// The GPU's own count of cycles, which Intel's `xe` driver gives.
    clock: Option<u64>,
}

pub fn load() -> Sensor<Vec<GpuUse>> {
    let mut before = (Instant::now(), Counters::new());
    Sensor::new("the GPUs' drivers", move || {
        let (then, earlier) = std::mem::replace(&mut before, (Instant::now(), counters()));
        let mut uses = nvidia_uses(&nvidia::run_smi(&["pmon", "-c", "1", "-s", "u"]));
        if before.0 - then < STALE {
            uses.extend(compare(&earlier, &before.1, before.0 - then));
        }
        Ok(uses)
    })
}

/// Parses `nvidia-smi pmon`. Its first columns are the GPU, the process, the type, and the
/// percentage of time or a hyphen.
fn nvidia_uses(table: &str) -> Vec<GpuUse> {
    let read = |line: &str| {
        let mut cells = line.split_whitespace();
        let process = Some(cells.nth(1)?.parse().ok()?);
        Some(GpuUse { process, load: cells.nth(1)?.parse::<f32>().ok()? / 100.0 })
    };
    table.lines().filter_map(read).collect()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn counters() -> Counters {
    let mut counters = Counters::new();
    for folder in entries("/proc") {
        let process = folder.file_name().and_then(|name| name.to_str()?.parse().ok());
        let Some(process) = process else { continue };
        let is_gpu =
            |file: &PathBuf| fs::read_link(file).is_ok_and(|to| to.starts_with("/dev/dri"));
        for file in entries(folder.join("fd")).filter(is_gpu) {
            let properties = folder.join("fdinfo").join(file.file_name().unwrap_or_default());
            count(&fs::read_to_string(properties).unwrap_or_default(), process, &mut counters);
        }
    }
    counters
}

/// Adds the counters in one `fdinfo` file. A client that has several descriptors is counted once.
fn count(properties: &str, process: u32, counters: &mut Counters) {
    let properties = || properties.lines().filter_map(|line| line.split_once(':'));
    let client: String = properties()
        .filter(|(key, _)| matches!(*key, "drm-pdev" | "drm-client-id"))
        .map(|(_, value)| value)
        .collect();
    let clock_of = |engine: &str| {
        let (_, cycles) =
            properties().find(|(key, _)| key.strip_prefix("drm-total-cycles-") == Some(engine))?;
        cycles.trim().parse().ok()
    };
    for (key, value) in properties() {
        let clock = key.strip_prefix("drm-cycles-").and_then(clock_of);
        let nanoseconds = value.strip_suffix(" ns").filter(|_| key.starts_with("drm-engine-"));
        if let Some(Ok(busy)) = nanoseconds.or(clock.map(|_| value)).map(|it| it.trim().parse()) {
            counters.insert((client.clone(), key.to_owned()), Counter { process, busy, clock });
        }
    }
}

/// Each process's load between two readings, which is that of its busiest engine.
fn compare(earlier: &Counters, later: &Counters, span: Duration) -> Vec<GpuUse> {
    let mut loads = HashMap::<u32, f32>::new();
    for (key, now) in later {
        let before = earlier.get(key).unwrap_or(now);
        let cycles = now.clock.zip(before.clock).map(|(now, before)| now.saturating_sub(before));
        let whole = cycles.unwrap_or(span.as_nanos() as u64).max(1);
        let load = loads.entry(now.process).or_default();
        *load = load.max((now.busy.saturating_sub(before.busy) as f64 / whole as f64) as f32);
    }
    loads.into_iter().map(|(process, load)| GpuUse { process: Some(process), load }).collect()
}

pub fn obstacle() -> Option<String> {
    let is_for_computing = |node: &PathBuf| node.to_string_lossy().contains("renderD");
    let nodes = entries("/dev/dri").filter(is_for_computing);
    let unreadable =
        nodes.chain(["/dev/kfd", "/dev/nvidiactl"].map(PathBuf::from)).find(|node| {
            let opened = fs::File::options().read(true).write(true).open(node);
            opened.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        })?;
    Some(format!(
        "this user may not open the GPU at {}; add it to that file's group (usually with `usermod -aG \
         render,video USER`) and log in again",
        unreadable.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_counts_once_with_its_busiest_engine() {
        let read = |graphics: u64, copy: u64| {
            let properties = format!(
                "pos:\t0\ndrm-client-id:\t7\ndrm-pdev:\t0000:03:00.0\ndrm-engine-gfx:\t{graphics} ns\n\
                 drm-engine-dma:\t{copy} ns\ndrm-engine-capacity-video:\t2\n"
            );
            let mut counters = Counters::new();
            (0..2).for_each(|_| count(&properties, 42, &mut counters));
            counters
        };
        let uses = compare(&read(5, 0), &read(1_500_000_005, 100), Duration::from_secs(2));
        assert_eq!(uses, [GpuUse { process: Some(42), load: 0.75 }]);
    }

    #[test]
    fn intels_xe_driver_counts_in_cycles_of_its_own_clock() {
        let read = |busy: u64, clock: u64| {
            let properties = format!(
                "drm-client-id:\t3\ndrm-cycles-rcs:\t{busy}\ndrm-total-cycles-rcs:\t{clock}\n"
            );
            let mut counters = Counters::new();
            count(&properties, 42, &mut counters);
            counters
        };
        let uses = compare(&read(100, 7000), &read(350, 8000), Duration::from_secs(2));
        assert_eq!(uses, [GpuUse { process: Some(42), load: 0.25 }]);
    }

    #[test]
    fn nvidias_headings_and_blanks_are_passed_over() {
        let table = "# gpu  pid  type  sm  mem\n# Idx  #  C/G  %  %\n0  811  G  -  -  Xorg\n0  90  C+G  50  9  a game\n";
        assert_eq!(nvidia_uses(table), [GpuUse { process: Some(90), load: 0.5 }]);
    }
}
