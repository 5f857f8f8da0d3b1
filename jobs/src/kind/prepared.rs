//! A job whose files have been read, and that is ready to be leased.

use std::io;
use std::sync::Arc;

use idlegrid_api::ArraySummary;
use idlegrid_api::spec::JobSpec;
use idlegrid_common::{Digest, SliceId, Work};
use idlegrid_files::Content;
use idlegrid_kernels::{Device, Input, KernelError, Session};

use super::PreparedTasks;

/// A job that is ready to be leased.
pub struct Prepared {
    /// The spec, with its defaults filled in.
    pub spec: JobSpec,
    /// What devices are told.
    pub work: Work,
    /// The contents of `work.files()`.
    pub files: Vec<Content>,
    /// Its cost map, if it has one: what each block should cost, by position in `work.order`. That
    /// of an animation has one frame's blocks, and stands for every frame.
    pub costs: Option<Vec<u32>>,
    /// What was left out or simplified.
    pub warnings: Vec<String>,
    /// What was read of each of its arrays.
    pub arrays: Vec<ArraySummary>,
    /// Present if its blocks are tasks.
    pub tasks: Option<PreparedTasks>,
}

impl Prepared {
    /// A job with these contents of `work.files()`, and nothing else.
    pub fn new(spec: JobSpec, work: Work, files: Vec<Content>) -> Self {
        Self {
            spec,
            work,
            files,
            costs: None,
            warnings: Vec::new(),
            arrays: Vec::new(),
            tasks: None,
        }
    }

    /// One of its files.
    pub fn file(&self, digest: Digest) -> io::Result<&Content> {
        let place = self.work.files().position(|file| file == digest);
        place.and_then(|place| self.files.get(place)).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Loads it onto a device of this process, with no grid and no sandbox.
    pub fn load(&self, device: &mut Device) -> Result<Session, KernelError> {
        device.load(Arc::new(self.work.clone()), self.whole_inputs()?)
    }

    /// Reads the inputs that every block needs.
    pub(crate) fn whole_inputs(&self) -> io::Result<Vec<Input>> {
        let whole = self.files.iter().take(self.work.inputs.len());
        whole.map(|file| Input::read(file.length, file.open(0)?)).collect()
    }

    /// Reads one of its slices.
    pub fn slice(&self, SliceId { input, number }: SliceId) -> io::Result<Input> {
        let slices = &self.work.sliced[input];
        let bytes = slices.bytes_of(number);
        Input::read(bytes.end - bytes.start, self.file(slices.file)?.open(bytes.start)?)
    }
}
