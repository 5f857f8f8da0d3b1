//! The list of kernels that are compiled into the binary.
//!
//! Each has the signature `(params, parts, out, inputs..., sliced inputs...)` and runs over two
//! dimensions: the items of a part, and the parts of the launch. For each part, `parts` holds its
//! block, its number, and a slot of each sliced input. A kernel with a block input has that as one
//! more argument, and gets the number of the step in place of the part's.

use idlegrid_common::{Features, Work};

use crate::native::{Entries, entries};
use crate::{Form, KernelError, custom, heat, mandelbrot, matmul, pathtrace};

pub(crate) struct Builtin {
    /// Its name in a [`Work`]. The number changes with the layout of its arguments.
    pub name: &'static str,
    /// The `__kernel` function.
    pub function: &'static str,
    source: &'static str,
    native: Entries,
    /// How many work-items a native thread claims at a time. With few, threads wait little for each
    /// other at the end of a launch; with many, data that the items share stays in the cache.
    pub batch_items: u32,
    /// Whether each block starts from data of its own, as a stencil's tile does.
    has_block_input: bool,
    /// Whether a job's parameters and buffers are the ones that the kernel will access.
    fits: fn(&Work) -> bool,
}

macro_rules! builtin {
    ($name:expr, $function:literal, $build:literal, $batch_items:literal, $fits:expr $(, $wider:tt)?) => {
        Builtin {
            name: $name,
            function: $function,
            source: include_str!(concat!(env!("OUT_DIR"), "/", $build, ".cl")),
            native: entries!($build $(, $wider)?),
            batch_items: $batch_items,
            has_block_input: false,
            fits: $fits,
        }
    };
}

const STAGED_SOURCE: &str = include_str!(concat!(env!("OUT_DIR"), "/pathtrace_staged.cl"));
static MATTE_ENTRIES: Entries = entries!("pathtrace_matte", avx512);

static BUILTINS: &[Builtin] = &[
    builtin!(pathtrace::KERNEL, "pathtrace", "pathtrace", 32, fits_pathtrace, avx512),
    builtin!(matmul::KERNEL_F32, "matmul", "matmul_f32", 32, fits_matmul, avx512),
    builtin!(matmul::KERNEL_F64, "matmul", "matmul_f64", 32, fits_matmul, avx512),
    builtin!(mandelbrot::KERNEL_F32, "mandelbrot", "mandelbrot_f32", 8, fits_mandelbrot),
    builtin!(mandelbrot::KERNEL_F64, "mandelbrot", "mandelbrot_f64", 8, fits_mandelbrot),
    Builtin {
        has_block_input: true,
        ..builtin!(heat::KERNEL_F32, "heat", "heat_f32", 32, heat::fits)
    },
    Builtin {
        has_block_input: true,
        ..builtin!(heat::KERNEL_F64, "heat", "heat_f64", 32, heat::fits)
    },
];

/// The names of the kernels that this release can run on a real device. Whether an agent accepts
/// owners' kernels is reported separately.
pub fn features() -> Features {
    BUILTINS
        .iter()
        .map(|kernel| kernel.name)
        .chain([custom::KERNEL, pathtrace::EXTENDED, pathtrace::first_layout::KERNEL])
        .collect()
}

/// How many parameters, whole inputs and sliced inputs a job has.
fn counts(work: &Work) -> [usize; 3] {
    [work.kernel().params.len(), work.inputs.len(), work.sliced.len()]
}

fn fits_pathtrace(work: &Work) -> bool {
    pathtrace::Params::of(work).is_some_and(|params| params.fit(work))
}

fn fits_matmul(work: &Work) -> bool {
    let shape = work.kernel().shape;
    counts(work)[1..] == [0, 2]
        && work.kernel().params.get(1..3) == Some(&[shape.items, shape.parts])
        && shape.part_bytes() == shape.items as usize * matmul::ROWS * matmul::STRIP_BYTES
}

fn fits_mandelbrot(work: &Work) -> bool {
    counts(work) == [2, 1, 0] && work.kernel().shape == mandelbrot::SHAPE
}

impl Builtin {
    /// The kernel that `work` names. Fails if there is none, or if the job's arguments do not fit
    /// it.
    pub fn for_work(work: &Work) -> Result<&'static Self, KernelError> {
        let found = BUILTINS.iter().find(|kernel| kernel.name == work.kernel().name);
        let kernel = found.ok_or_else(|| KernelError::UnknownKernel(work.kernel().name.clone()))?;
        if !(kernel.fits)(work) || work.block_input().is_some() != kernel.has_block_input {
            let mismatch = format!("the job's arguments do not fit {}", kernel.name);
            return Err(KernelError::Mismatch(mismatch));
        }
        Ok(kernel)
    }

    /// The kernel's OpenCL source, with the features that `work` does not use compiled out.
    pub fn source_for(&self, work: &Work, form: Form) -> String {
        let Some(params) = pathtrace::Params::of(work) else { return self.source.into() };
        let source = if form == Form::Staged { STAGED_SOURCE } else { self.source };
        format!("#define FEATURES {}u\n{source}", params.build_features())
    }

    /// The native build that has the features that `work` uses.
    pub fn native_for(&self, work: &Work) -> &Entries {
        if is_matte(work) { &MATTE_ENTRIES } else { &self.native }
    }
}

/// Whether a job is a render that the native build for matte scenes can run.
pub(crate) fn is_matte(work: &Work) -> bool {
    pathtrace::Params::of(work).is_some_and(|it| it.build_features() & !pathtrace::MATTE_BUILD == 0)
}
