//! Runs the kernels that were compiled as C++, on a pool of threads.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use idlegrid_common::Work;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::builtin::Builtin;
use crate::session::{IDLE, Launcher, part_words};
use crate::{Input, KernelError};

/// The C++ function of `DEFINE_ENTRY`, which runs a range of one part's work-items:
/// `(first, end, params, part, out, inputs)`.
pub(crate) type Entry =
    unsafe extern "C" fn(u32, u32, *const u32, *const u32, *mut u8, *const *const u8);

/// One kernel, compiled for each vector width.
pub(crate) struct Entries {
    pub baseline: Entry,
    #[cfg(target_arch = "x86_64")]
    pub avx2: Entry,
}

/// The [`Entries`] of one of the builds that `build.rs` lists.
macro_rules! entries {
    ($build:literal) => {
        Entries {
            baseline: entries!($build, "baseline"),
            #[cfg(target_arch = "x86_64")]
            avx2: entries!($build, "avx2"),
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

/// Which build of the kernels to run.
#[derive(Clone, Copy)]
pub(crate) enum VectorWidth {
    Baseline,
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl VectorWidth {
    /// The widest build that this CPU can run.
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
            Self::Baseline if cfg!(target_arch = "aarch64") => "neon",
            Self::Baseline => "baseline",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => "avx2",
        }
    }
}

pub(crate) struct Cpu {
    pool: Arc<ThreadPool>,
    width: VectorWidth,
}

impl Cpu {
    pub fn new(threads: usize, width: VectorWidth) -> io::Result<Self> {
        let pool =
            ThreadPoolBuilder::new().num_threads(threads).build().map_err(io::Error::other)?;
        Ok(Self { pool: Arc::new(pool), width })
    }

    pub fn load(&self, kernel: &Builtin, work: &Work, inputs: Vec<Input>) -> Box<dyn Launcher> {
        let entry = match self.width {
            VectorWidth::Baseline => kernel.native_for(work).baseline,
            #[cfg(target_arch = "x86_64")]
            VectorWidth::Avx2 => kernel.native_for(work).avx2,
        };
        Box::new(NativeLauncher {
            pool: Arc::clone(&self.pool),
            entry,
            params: work.kernel().params.clone(),
            items: work.kernel().shape.items,
            batch_items: kernel.batch_items,
            part_words: part_words(work),
            inputs,
            slots: HashMap::new(),
        })
    }
}

struct NativeLauncher {
    pool: Arc<ThreadPool>,
    entry: Entry,
    params: Vec<u32>,
    items: u32,
    batch_items: u32,
    part_words: usize,
    inputs: Vec<Input>,
    slots: HashMap<(usize, u32), Input>,
}

impl Launcher for NativeLauncher {
    fn place(&mut self, input: usize, slot: u32, slice: Input) -> Result<(), KernelError> {
        self.slots.insert((input, slot), slice);
        Ok(())
    }

    fn launch(
        &mut self,
        parts: &[u32],
        block_input: &[u8],
        out: &mut [u8],
    ) -> Result<(), KernelError> {
        let [input_bytes, part_bytes] =
            [block_input, out].map(|all| all.len() / (parts.len() / self.part_words));
        let batches = self.items.div_ceil(self.batch_items) as usize;
        let next = AtomicUsize::new(0);
        let out = AtomicPtr::new(out.as_mut_ptr());
        self.pool.broadcast(|_| {
            let mut inputs: Vec<_> =
                self.inputs.iter().map(|input| input.bytes().as_ptr()).collect();
            let params = self.params.as_ptr();
            let out = out.load(Ordering::Relaxed);
            // Each slice is passed as an input of its own, so the kernel always sees it in slot 0.
            let mut part = vec![0; self.part_words];
            loop {
                let batch = next.fetch_add(1, Ordering::Relaxed);
                let row = batch / batches;
                let first = (batch % batches) as u32 * self.batch_items;
                let words = parts.chunks_exact(self.part_words).nth(row);
                let Some(words) = words.filter(|words| words[0] != IDLE) else { break };
                part[..2].copy_from_slice(&words[..2]);
                let slices =
                    words[2..].iter().enumerate().map(|(input, &slot)| &self.slots[&(input, slot)]);
                inputs.splice(self.inputs.len().., slices.map(|slice| slice.bytes().as_ptr()));
                inputs.push(block_input[row * input_bytes..].as_ptr());
                let end = self.items.min(first + self.batch_items);
                // SAFETY: `Builtin::for_work` checked the number of parameters and inputs and the
                // size of a part's output, of which each item writes only its own share, and
                // `VectorWidth::best` checked the instructions. Indices inside the inputs are trusted, as
                // a driver would trust them; see the crate's documentation.
                unsafe {
                    let out = out.add(row * part_bytes);
                    (self.entry)(first, end, params, part.as_ptr(), out, inputs.as_ptr());
                }
            }
        });
        Ok(())
    }
}
