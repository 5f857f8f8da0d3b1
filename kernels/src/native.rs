//! Runs the kernels that were compiled as C++, on a pool of threads.

use std::io;
use std::sync::{Arc, Mutex};

use idlegrid_common::Work;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::builtin::Builtin;
use crate::session::Launcher;
use crate::{Input, KernelError};

type Entry = unsafe extern "C" fn(u32, *const u32, *const [u32; 2], *mut f32, *const *const u8);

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
                items: u32,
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
        // Threads take one part at a time, so they all finish within one part of each other.
        let floats = out.len() / parts.len();
        let queue = Mutex::new(parts.iter().zip(out.chunks_exact_mut(floats)));
        let next = || queue.lock().ok()?.next();
        self.pool.broadcast(|_| {
            let inputs: Vec<_> = self.inputs.iter().map(|input| input.bytes().as_ptr()).collect();
            while let Some((part, out)) = next() {
                // SAFETY: `Builtin::for_work` checked the number of parameters and inputs and the
                // size of a part's output, and `Width::best` the instructions. Indices inside the
                // inputs are trusted, as a driver would trust them; see the crate's documentation.
                unsafe {
                    (self.entry)(
                        self.items,
                        self.params.as_ptr(),
                        part,
                        out.as_mut_ptr(),
                        inputs.as_ptr(),
                    )
                };
            }
        });
        Ok(())
    }
}
