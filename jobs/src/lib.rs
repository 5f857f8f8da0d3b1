//! The kinds of job. Each turns an upload into a kernel's inputs, and blocks into an output file.
//!
//! [`prepare`] and [`Assembly`] are the two ends, and pick the module for a job's kind. A job can
//! reach only the files of its [`Upload`], and large ones are handled a piece at a time.

pub mod array;
mod assembly;
mod compare;
mod kinds;
mod plan;
mod preview;
mod referee;

use std::io;
use std::path::Path;
use std::sync::Arc;

use idlegrid_api::spec::{JobKind, JobSpec};
use idlegrid_api::{ArraySummary, HeatMap};
use idlegrid_common::{Digest, SliceId, Work};
use idlegrid_files::{Content, Result, Upload};
use idlegrid_kernels::{Device, Input, KernelError, Session};

use self::array::ArrayReader;
use self::kinds::{heat, mandelbrot, matmul, plate, render, sleep};
pub use assembly::Assembly;
pub use kernel::spawning::SpawnedTree;
pub use kinds::kernel;
pub use preview::{Preview, shrink_png};
pub use referee::Referee;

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
}

/// Checks a job's files and builds its kernel's inputs, large ones in `drafts`. It may take seconds.
///
/// It has threads of its own, so that no other job's import or output queues behind its tasks.
pub fn prepare(spec: JobSpec, upload: &Upload, drafts: &Path) -> Result<Prepared> {
    let threads = rayon::ThreadPoolBuilder::new().build().map_err(io::Error::other)?;
    threads.install(|| plan_and_prepare(spec, upload, drafts))
}

fn plan_and_prepare(mut spec: JobSpec, upload: &Upload, drafts: &Path) -> Result<Prepared> {
    let reader = ArrayReader::new(upload, drafts);
    let plan = match &mut spec.kind {
        JobKind::Render(render) => render::plan(render, upload, drafts)?,
        JobKind::Kernel(kernel) => kernel::plan(kernel, &reader)?,
        JobKind::Stepped(stepped) => kernel::stepped::plan(stepped, &reader)?,
        JobKind::Spawning(spawning) => kernel::spawning::plan(spawning, &reader)?,
        JobKind::Heat(heat) => heat::plan(heat, &reader)?,
        JobKind::Matmul(matmul) => matmul::plan(matmul, &reader)?,
        JobKind::Mandelbrot(picture) => mandelbrot::plan(picture)?,
        JobKind::Sleep(sleep) => sleep::plan(sleep, upload)?,
    };
    Ok(Prepared { arrays: reader.into_summaries(), ..plan.prepare(spec)? })
}

impl Prepared {
    /// One of its files.
    pub fn file(&self, digest: Digest) -> io::Result<&Content> {
        let place = self.work.files().position(|file| file == digest);
        place.and_then(|place| self.files.get(place)).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Loads it onto a device of this process, with no grid and no sandbox.
    pub fn load(&self, device: &mut Device) -> Result<Session, KernelError> {
        device.load(Arc::new(self.work.clone()), self.whole_inputs()?)
    }

    fn whole_inputs(&self) -> io::Result<Vec<Input>> {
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

/// About how many operations a job takes, on any device. It is what its blocks are paid by.
pub fn operations(job: &Prepared) -> f64 {
    match &job.spec.kind {
        JobKind::Render(spec) => {
            render::operations(spec, job.files.first().map_or(0, |scene| scene.length))
        }
        JobKind::Kernel(spec) => {
            spec.iterations as f64 * spec.operations.unwrap_or(kernel::USUAL_OPERATIONS)
        }
        JobKind::Stepped(_) | JobKind::Heat(_) => heat::OPERATIONS * plate::updates(&job.work),
        JobKind::Spawning(spec) => spec.max_blocks as f64 * kernel::USUAL_OPERATIONS,
        JobKind::Matmul(_) => matmul::operations(&job.work),
        JobKind::Mandelbrot(spec) => mandelbrot::operations(spec),
        JobKind::Sleep(_) => 0.0,
    }
}

/// What each part of a picture costs, from a short trial. `files` are the first two of `work.files()`.
pub fn heat_map(spec: &JobSpec, work: &Work, files: &[Content]) -> Result<Option<HeatMap>> {
    Ok(match &spec.kind {
        JobKind::Render(_) => Some(render::heat_map(work, files)?),
        JobKind::Mandelbrot(picture) => Some(mandelbrot::heat_map(picture)),
        _ => None,
    })
}

/// For a render, how many tiles its picture has across and down.
pub fn tiles(work: &Work) -> Option<[u32; 2]> {
    let size = render::size_of(work)?;
    Some([size.width, size.height].map(|side| side.div_ceil(idlegrid_kernels::pathtrace::TILE)))
}

/// Names the block at `position` for the job's owner.
pub fn name_block(spec: &JobSpec, work: &Work, position: u64) -> String {
    let block = work.order.block_at(position);
    let place = match &spec.kind {
        JobKind::Render(render) => render::place_of(render, work, block),
        JobKind::Kernel(kernel) => kernel::place_of(kernel, work, block),
        JobKind::Matmul(_) => matmul::place_of(work, block),
        JobKind::Mandelbrot(picture) => Some(mandelbrot::place_of(picture, block)),
        JobKind::Stepped(_) | JobKind::Heat(_) => plate::place_of(work, position),
        JobKind::Spawning(_) | JobKind::Sleep(_) => None,
    };
    format!("block {block}{}", place.map(|place| format!(" ({place})")).unwrap_or_default())
}
