//! The native builds of a kernel, one for each set of vector instructions, and the choice among them.

use std::time::Duration;

/// How often each of two builds is timed. The shortest time counts, since other programs only add to it.
const TIMING_ROUNDS: usize = 4;
/// A wider build must be this many times as fast to be chosen, because it may lower the CPU's clock.
const WIDER_MUST_GAIN: f64 = 1.05;

/// The C++ function of `DEFINE_ENTRY`, which runs a range of one part's work-items:
/// `(first, end, params, part, out, inputs)`.
pub(crate) type Entry =
    unsafe extern "C" fn(u32, u32, *const u32, *const u32, *mut u8, *const *const u8);

/// One kernel, compiled for each vector width.
pub(crate) struct Entries {
    pub baseline: Entry,
    #[cfg(target_arch = "x86_64")]
    pub avx2: Entry,
    #[cfg(target_arch = "x86_64")]
    pub avx512: Option<Entry>,
}

impl Entries {
    /// The build for `width`, if the kernel has one.
    pub fn get(&self, width: VectorWidth) -> Option<Entry> {
        match width {
            VectorWidth::Baseline => Some(self.baseline),
            #[cfg(target_arch = "x86_64")]
            VectorWidth::Avx2 => Some(self.avx2),
            #[cfg(target_arch = "x86_64")]
            VectorWidth::Avx512 => self.avx512,
        }
    }
}

/// The [`Entries`] of one of the builds that `build.rs` lists. Add `avx512` if it compiles that too.
macro_rules! entries {
    ($build:literal) => {
        Entries {
            baseline: entries!($build, "baseline"),
            #[cfg(target_arch = "x86_64")]
            avx2: entries!($build, "avx2"),
            #[cfg(target_arch = "x86_64")]
            avx512: None,
        }
    };
    ($build:literal, avx512) => {
        Entries {
            #[cfg(target_arch = "x86_64")]
            avx512: Some(entries!($build, "avx512")),
            ..entries!($build)
        }
    };
    ($build:literal, $width:literal) => {{
        #[allow(unsafe_code, reason = "declares a kernel that was compiled as C++")]
        unsafe extern "C" {
            #[link_name = concat!("idlegrid_", $build, "_", $width)]
            fn entry(_: u32, _: u32, _: *const u32, _: *const u32, _: *mut u8, _: *const *const u8);
        }
        entry
    }};
}
pub(crate) use entries;

/// A set of vector instructions that kernels are built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VectorWidth {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// This gives the same bits as `Avx2`, and is faster on only some of the CPUs that have it.
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl VectorWidth {
    /// The builds that are worth running on this CPU, narrowest first. All give the same bits, and
    /// every kernel has the first.
    pub fn candidates() -> &'static [Self] {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") {
                let has_avx512 = has!("avx512f")
                    && has!("avx512vl")
                    && has!("avx512dq")
                    && has!("avx512bw")
                    && has!("avx512cd");
                return if has_avx512 { &[Self::Avx2, Self::Avx512] } else { &[Self::Avx2] };
            }
        }
        &[Self::Baseline]
    }

    /// The build that names this CPU's class. A wider one gives the same bits.
    pub fn usual() -> Self {
        Self::candidates()[0]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline if cfg!(target_arch = "aarch64") => "neon",
            Self::Baseline => "baseline",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => "avx512",
        }
    }
}

/// Times two builds in turns, and returns the wider if it is clearly faster.
pub(super) fn faster_of<T: Copy>(narrow: T, wide: T, mut time: impl FnMut(T) -> Duration) -> T {
    let mut narrow_time = Duration::MAX;
    let mut wide_time = Duration::MAX;
    for _ in 0..TIMING_ROUNDS {
        narrow_time = narrow_time.min(time(narrow));
        wide_time = wide_time.min(time(wide));
    }
    if wide_time.mul_f64(WIDER_MUST_GAIN) < narrow_time { wide } else { narrow }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The choice if the builds' runs take these many microseconds.
    fn choice(narrow: [u64; TIMING_ROUNDS], wide: [u64; TIMING_ROUNDS]) -> &'static str {
        let mut times = [narrow.into_iter(), wide.into_iter()];
        faster_of("narrow", "wide", |build| {
            Duration::from_micros(times[usize::from(build == "wide")].next().unwrap())
        })
    }

    #[test]
    fn the_wider_build_is_chosen_only_if_its_best_time_is_clearly_shorter() {
        assert_eq!(choice([100; 4], [90, 900, 900, 900]), "wide");
        assert_eq!(choice([100; 4], [98; 4]), "narrow");
        assert_eq!(choice([900, 900, 100, 900], [120; 4]), "narrow");
    }
}
