//! How many parts go into one launch.

use std::time::Duration;

use idlegrid_common::{BlockShape, MAX_LAUNCH_PARTS, MAX_OUTPUT_BYTES, Work};

/// The target length of a launch: short enough to keep a desktop smooth and to stop at once, and
/// long enough to hide the gaps between launches.
pub const LAUNCH_TIME: Duration = Duration::from_millis(50);
/// A launch that nobody wants any more is taken to be stuck, and ended, once it is this old.
pub const UNWANTED_LAUNCH_LIMIT: Duration = Duration::from_secs(2);
/// The target length of a launch that is made in pieces, each of about `LAUNCH_TIME`.
const PIECEWISE_TIME: Duration = Duration::from_millis(500);
/// Cheap parts say little about the next ones, so launches grow by at most this factor.
const GROWTH: u64 = 4;
/// A GPU's compute unit hides its latencies behind up to this many work-groups.
const GROUPS_IN_A_UNIT: u64 = 16;
/// To fill a GPU, a launch may take this many times as long as the smallest one does, but no longer
/// than `FILLING_LIMIT`, since Windows resets a GPU after 2 s.
const FILLING_FACTOR: u32 = 2;
const FILLING_LIMIT: Duration = Duration::from_secs(1);
/// When each thread takes a whole part, threads idle for half a part on average at a launch's end.
/// To keep that small, launches last the first of these times, or up to the second if that gives
/// each thread `WAVES` parts. That is safe on a CPU, which has no watchdog and does not hold up the
/// screen.
const WAVES_TIME: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(1));
const WAVES: u64 = 32;
/// The most block input for one launch, unless a single block needs more. Tiles then stay in a
/// CPU's cache from step to step.
const MAX_INPUT_BYTES: usize = 2 << 20;

/// Sizes the launches of one job on one device.
pub struct LaunchSize {
    /// Fewer parts than this would leave some of the device idle, and take no less time.
    least: u64,
    /// The number of parts that is sure to fill the device. Between `least` and this, the time may
    /// or may not grow.
    full: u64,
    most: u64,
    largest: u64,
    is_in_waves: bool,
    target_time: Duration,
    /// What a launch takes however small it is.
    latency: Duration,
    /// Exponentially decaying sums of the parts and the times of recent launches.
    parts: f64,
    seconds: f64,
}

impl LaunchSize {
    /// For a device that runs `width` work-items at once.
    pub fn new(shape: BlockShape, width: u64) -> Self {
        let most = ((MAX_OUTPUT_BYTES / shape.part_bytes()) as u64).min(MAX_LAUNCH_PARTS);
        let least = width.div_ceil(shape.items.into()).clamp(1, most);
        Self {
            least,
            full: least,
            most,
            largest: least,
            is_in_waves: false,
            target_time: LAUNCH_TIME,
            latency: Duration::ZERO,
            parts: 0.0,
            seconds: 0.0,
        }
    }

    /// For a GPU on which `width` work-items are one work-group for each compute unit. A unit holds one
    /// such group or many, depending on its maker, so launches start there and grow while their time allows.
    pub fn for_gpu(shape: BlockShape, width: u64) -> Self {
        let full = Self::new(shape, width.saturating_mul(GROUPS_IN_A_UNIT)).least;
        Self { full, ..Self::new(shape, width) }
    }

    /// For a job whose launches the kernel process cuts into pieces, as it does with adaptive sampling.
    pub fn in_pieces(self) -> Self {
        Self { target_time: PIECEWISE_TIME, ..self }
    }

    /// Limits launches so that their block input (tiles or items) stays within `MAX_INPUT_BYTES`.
    pub fn within_input_limit(self, work: &Work) -> Self {
        let fitting = MAX_INPUT_BYTES.checked_div(work.kernel().row_bytes()[0]);
        let most = fitting.map_or(self.most, |parts| self.most.min(parts.max(1) as u64));
        Self { least: self.least.min(most), most, ..self }
    }

    /// For a CPU whose `threads` each take a whole part at a time, and whose parts may be long.
    pub fn in_waves(shape: BlockShape, threads: u64) -> Self {
        Self { is_in_waves: true, ..Self::new(shape, threads * u64::from(shape.items)) }
    }

    /// The size of the next launch.
    pub fn parts(&self) -> u64 {
        // With nothing measured this is NaN, which the cast turns into 0.
        let fitting = |time: Duration| (self.parts / self.seconds * time.as_secs_f64()) as u64;
        let filling = fitting((self.latency * FILLING_FACTOR).min(FILLING_LIMIT)).min(self.full);
        let mut parts = fitting(self.target_time).max(filling);
        if self.is_in_waves {
            parts = fitting(WAVES_TIME.0).max(fitting(WAVES_TIME.1).min(WAVES * self.least));
            parts -= parts % self.least;
        }
        parts.min(self.largest * GROWTH).clamp(self.least, self.most)
    }

    /// Learns from a launch that has ended.
    pub fn measure(&mut self, parts: u64, busy: Duration) {
        self.parts = 0.7 * self.parts + parts as f64;
        self.seconds = 0.7 * self.seconds + busy.as_secs_f64();
        self.largest = self.largest.max(parts);
        self.latency = if parts <= self.least { busy } else { self.latency.min(busy) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes that a device settles on if a launch costs `fixed` plus `each` for a part.
    fn sizes(width: u64, fixed: Duration, each: Duration) -> Vec<u64> {
        let mut size = LaunchSize::new(BlockShape::summed(16, 64, 3), width);
        let launch = |_| {
            let parts = size.parts();
            size.measure(parts, fixed + each * parts as u32);
            parts
        };
        (0..30).map(launch).collect()
    }

    #[test]
    fn launches_grow_fourfold_to_fifty_milliseconds() {
        let sizes = sizes(128, Duration::ZERO, Duration::from_micros(390));
        assert_eq!((&sizes[..5], sizes[29]), (&[2, 8, 32, 128, 128][..], 128));
    }

    #[test]
    fn threads_that_take_whole_parts_get_the_same_number_each() {
        for (each, expected) in [(1, 249), (7, 96), (70, 12), (5000, 3)] {
            let mut size = LaunchSize::in_waves(BlockShape::summed(1, 8, 1), 3);
            (0..30).for_each(|_| {
                size.measure(size.parts(), Duration::from_millis(each * size.parts()))
            });
            assert_eq!(size.parts(), expected);
        }
    }

    /// The parts and the time of each launch on a GPU whose 96 units each run `held` work-items at
    /// once, in a `wave` of time.
    fn gpu_launches(held: u64, wave: Duration) -> Vec<(u64, Duration)> {
        let mut size = LaunchSize::for_gpu(BlockShape::summed(16, 64, 3), 96 * 64);
        let launch = |_| {
            let parts = size.parts();
            let time = wave.mul_f64((parts as f64 * 64.0 / (96 * held) as f64).max(1.0));
            size.measure(parts, time);
            (parts, time)
        };
        (0..30).map(launch).collect()
    }

    #[test]
    fn a_gpu_whose_units_hold_little_gets_short_launches_from_the_first() {
        for (wave, longest) in [(15, 50), (90, 210), (700, 1000)] {
            let launches = gpu_launches(56, Duration::from_millis(wave));
            assert!(launches.iter().all(|it| it.1.as_millis() <= longest), "{launches:?}");
        }
    }

    #[test]
    fn a_gpu_whose_units_hold_much_is_filled_however_long_a_work_item_takes() {
        for wave in [80, 400] {
            let launches = gpu_launches(1024, Duration::from_millis(wave));
            assert!(launches[12..].iter().all(|it| it.0 == 96 * 16), "{launches:?}");
        }
    }
}
