//! Traces single paths of the path tracer on the calling thread, to measure their cost and
//! brightness.

use std::ops::Range;

use idlegrid_common::Work;

use crate::builtin::{Builtin, is_matte};
use crate::native::VectorWidth;
use crate::{Input, KernelError, pathtrace};

/// The probe in `native/pathtrace.cpp`. It takes
/// `(params, inputs, x, y, first sample, paths, shaded, summed radiance)`, and returns the number
/// of rays.
type ProbeFn = unsafe extern "C" fn(
    *const u32,
    *const *const u8,
    u32,
    u32,
    u32,
    u32,
    bool,
    *mut [f32; 3],
) -> u32;

macro_rules! probe {
    ($build:literal) => {
        match VectorWidth::usual() {
            VectorWidth::Baseline => probe!($build, "baseline"),
            #[cfg(target_arch = "x86_64")]
            VectorWidth::Avx2 | VectorWidth::Avx512 => probe!($build, "avx2"),
        }
    };
    ($build:literal, $width:literal) => {{
        unsafe extern "C" {
            #[link_name = concat!("idlegrid_", $build, "_", $width, "_probe")]
            fn probe(
                _: *const u32,
                _: *const *const u8,
                _: u32,
                _: u32,
                _: u32,
                _: u32,
                _: bool,
                _: *mut [f32; 3],
            ) -> u32;
        }
        probe as ProbeFn
    }};
}

/// One frame of a render, loaded into this process.
pub struct PathProbe {
    params: Vec<u32>,
    inputs: Vec<Input>,
    probe: ProbeFn,
}

impl PathProbe {
    /// `inputs` are the job's whole inputs, then one slice of any sliced input. They must come from
    /// this program's own scene compiler, because the indices in them are not checked.
    pub fn new(work: &Work, mut inputs: Vec<Input>) -> Result<Self, KernelError> {
        let complete = inputs.len() == work.inputs.len() + work.sliced.len();
        let converted = pathtrace::first_layout::convert(work, &mut inputs)?;
        let work = converted.as_ref().unwrap_or(work);
        let probe = match Builtin::for_work(work)?.name {
            pathtrace::KERNEL if complete && is_matte(work) => probe!("pathtrace_matte"),
            pathtrace::KERNEL if complete => probe!("pathtrace"),
            other => return Err(KernelError::Mismatch(format!("cannot follow paths of {other}"))),
        };
        Ok(Self { params: work.kernel().params.clone(), inputs, probe })
    }

    /// The number of rays in these samples of a pixel. Lights are sampled only if `shaded` is set.
    pub fn rays(&self, pixel: [u32; 2], samples: Range<u32>, shaded: bool) -> u32 {
        self.trace(pixel, samples, shaded, &mut [0.0; 3])
    }

    /// The mean radiance of these samples of a pixel.
    pub fn radiance(&self, pixel: [u32; 2], samples: Range<u32>) -> [f32; 3] {
        let mut sums = [0.0; 3];
        self.trace(pixel, samples.clone(), true, &mut sums);
        sums.map(|sum| sum / samples.len() as f32)
    }

    fn trace(
        &self,
        [x, y]: [u32; 2],
        samples: Range<u32>,
        shaded: bool,
        sums: &mut [f32; 3],
    ) -> u32 {
        let inputs = [&self.inputs[0], &self.inputs[self.inputs.len() - 1]]
            .map(|input| input.bytes().as_ptr());
        let params = self.params.as_ptr();
        let paths = samples.len() as u32;
        // SAFETY: the function writes only to `sums`, and uses the pixel only to aim the camera.
        // `new` checked the number of parameters and inputs, and `VectorWidth::usual` that the CPU
        // has the instructions. Indices inside the inputs are trusted.
        unsafe { (self.probe)(params, inputs.as_ptr(), x, y, samples.start, paths, shaded, sums) }
    }
}
