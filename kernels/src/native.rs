//! Runs the kernels that were compiled as C++, on a pool of threads.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use idlegrid_common::Work;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::builtin::Builtin;
use crate::pathtrace::Params;
use crate::session::Launcher;
use crate::{Input, KernelError};

/// Threads take this many work-items at a time, so at a launch's end they wait little for each other.
const ITEMS_AT_A_TIME: u32 = 8;

type Entry =
    unsafe extern "C" fn(u32, u32, *const u32, *const [u32; 2], *mut f32, *const *const u8);

/// One kernel, compiled for each vector width.
pub(crate) struct Entries {
    baseline: Entry,
    #[cfg(target_arch = "x86_64")]
    avx2: Entry,
}

macro_rules! entry {
    ($symbol:ident) => {{
        unsafe extern "C" {
            fn $symbol(
                first_item: u32,
                end_item: u32,
                params: *const u32,
                part: *const [u32; 2],
                out: *mut f32,
                inputs: *const *const u8,
            );
        }
        $symbol
    }};
}

pub(crate) const PATHTRACE: Entries = Entries {
    baseline: entry!(idlegrid_pathtrace_baseline),
    #[cfg(target_arch = "x86_64")]
    avx2: entry!(idlegrid_pathtrace_avx2),
};

/// Which build of the kernels to run.
#[derive(Clone, Copy)]
pub(crate) enum Width {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Width {
    /// The widest that this CPU can run.
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") {
                return Self::Avx2;
            }
        }
        Self::Baseline
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => "avx2",
        }
    }
}

pub(crate) struct Cpu {
    pool: Arc<ThreadPool>,
    width: Width,
}

impl Cpu {
    pub fn new(threads: usize, width: Width) -> io::Result<Self> {
        let pool =
            ThreadPoolBuilder::new().num_threads(threads).build().map_err(io::Error::other)?;
        Ok(Self { pool: Arc::new(pool), width })
    }

    pub fn load(&self, kernel: &Builtin, work: &Work, inputs: Vec<Input>) -> Box<dyn Launcher> {
        let entry = match self.width {
            Width::Baseline => kernel.native.baseline,
            #[cfg(target_arch = "x86_64")]
            Width::Avx2 => kernel.native.avx2,
        };
        let (params, items) = (work.params.clone(), work.shape.items);
        Box::new(Loaded { pool: Arc::clone(&self.pool), entry, params, items, inputs })
    }
}

struct Loaded {
    pool: Arc<ThreadPool>,
    entry: Entry,
    params: Vec<u32>,
    items: u32,
    inputs: Vec<Input>,
}

impl Launcher for Loaded {
    fn launch(&mut self, parts: &[[u32; 2]], out: &mut [f32]) -> Result<(), KernelError> {
        let (floats, turns) =
            (out.len() / parts.len(), self.items.div_ceil(ITEMS_AT_A_TIME) as usize);
        let (next, out) = (AtomicUsize::new(0), AtomicPtr::new(out.as_mut_ptr()));
        self.pool.broadcast(|_| {
            let inputs: Vec<_> = self.inputs.iter().map(|input| input.bytes().as_ptr()).collect();
            let (params, out) = (self.params.as_ptr(), out.load(Ordering::Relaxed));
            loop {
                let turn = next.fetch_add(1, Ordering::Relaxed);
                let (row, first) = (turn / turns, (turn % turns) as u32 * ITEMS_AT_A_TIME);
                let Some(part) = parts.get(row) else { break };
                let end = self.items.min(first + ITEMS_AT_A_TIME);
                // SAFETY: `Builtin::for_work` checked the number of parameters and inputs and the
                // size of a part's output, of which each item writes only its own share, and
                // `Width::best` checked the instructions. Indices inside the inputs are trusted, as
                // a driver would trust them; see the crate's documentation.
                unsafe {
                    (self.entry)(first, end, params, part, out.add(row * floats), inputs.as_ptr())
                };
            }
        });
        Ok(())
    }
}

type Follow = unsafe extern "C" fn(*const Params, *const u8, u32, u32, u32, u32, bool) -> u32;

macro_rules! follow {
    ($symbol:ident) => {{
        unsafe extern "C" {
            fn $symbol(
                params: *const Params,
                input: *const u8,
                x: u32,
                y: u32,
                first_sample: u32,
                paths: u32,
                shaded: bool,
            ) -> u32;
        }
        $symbol
    }};
}

/// Follows single paths of the path tracer on the calling thread, to learn what they cost.
pub struct PathFollower {
    params: Params,
    input: Input,
    follow: Follow,
}

impl PathFollower {
    /// `input` must be a scene that this process has compiled, since its indices are trusted.
    pub fn new(params: Params, input: Input) -> Self {
        let follow: Follow = match Width::best() {
            Width::Baseline => follow!(idlegrid_pathtrace_baseline_follow),
            #[cfg(target_arch = "x86_64")]
            Width::Avx2 => follow!(idlegrid_pathtrace_avx2_follow),
        };
        Self { params, input, follow }
    }

    /// How many rays these samples of a pixel follow. Unless `shaded`, no light is sampled.
    pub fn rays(&self, [x, y]: [u32; 2], samples: Range<u32>, shaded: bool) -> u32 {
        let (input, paths) = (self.input.bytes().as_ptr(), samples.len() as u32);
        // SAFETY: it writes nothing, the pixel only aims the camera, and `Width::best` checked the
        // instructions. Indices inside the input are trusted; see `new`.
        unsafe { (self.follow)(&self.params, input, x, y, samples.start, paths, shaded) }
    }
}
