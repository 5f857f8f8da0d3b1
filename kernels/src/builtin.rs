//! The list of kernels that are compiled into the binary.
//!
//! Each has the signature `(params, parts, out, inputs...)` and runs over two dimensions: the items
//! of a part, and the parts of the launch. `parts` holds a block and a part number for each.

use idlegrid_common::Work;

use crate::native::{self, Entries};
use crate::{KernelError, pathtrace};

pub(crate) struct Builtin {
    /// Its name in a [`Work`]. The number changes with the layout of its arguments.
    pub name: &'static str,
    /// The `__kernel` function.
    pub function: &'static str,
    pub source: &'static str,
    pub native: Entries,
    params: usize,
    inputs: usize,
    items: u32,
    floats: u32,
}

static BUILTINS: [Builtin; 1] = [Builtin {
    name: pathtrace::KERNEL,
    function: "pathtrace",
    source: include_str!(concat!(env!("OUT_DIR"), "/pathtrace.cl")),
    native: native::PATHTRACE,
    params: size_of::<pathtrace::Params>() / size_of::<u32>(),
    inputs: 1,
    items: pathtrace::TILE * pathtrace::TILE,
    floats: 3,
}];

impl Builtin {
    /// The kernel that `work` names, if `work` gives it the buffers that it will touch.
    pub fn for_work(work: &Work, inputs: usize) -> Result<&'static Self, KernelError> {
        work.check().map_err(|error| KernelError::Mismatch(error.to_string()))?;
        let found = BUILTINS.iter().find(|kernel| kernel.name == work.kernel);
        let kernel = found.ok_or_else(|| KernelError::UnknownKernel(work.kernel.clone()))?;
        let given = (work.params.len(), inputs, work.shape.items, work.shape.floats);
        if given != (kernel.params, kernel.inputs, kernel.items, kernel.floats) {
            return Err(KernelError::Mismatch(format!(
                "the job's arguments do not fit {}",
                kernel.name
            )));
        }
        Ok(kernel)
    }
}
