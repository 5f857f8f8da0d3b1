//! Computes single blocks of a built-in kind on one thread, to check a host's.

use std::sync::Arc;
use std::time::Instant;

use idlegrid_api::spec::JobKind;
use idlegrid_common::{BlockRange, Likeness};
use idlegrid_kernels::pathtrace::View;
use idlegrid_kernels::tiles::TileFormat;
use idlegrid_kernels::{
    Device, DeviceDescription, Input, KernelError, Place, Session, Slots, pathtrace,
};

use crate::kind::Prepared;
use crate::kinds::kind_of;

/// The most memory that a job may need, to be loaded beside all else that a server does.
const MAX_MEMORY: u64 = 1 << 30;
/// Where rounding alone changes a tile, a host's may be this many times as far from the referee's.
const SENSITIVITY_FACTOR: f64 = 4.0;

/// A job that is loaded into this process.
pub struct Referee {
    job: Arc<Prepared>,
    exact: Runner,
    /// The same job as a device that rounds otherwise would run it. It is loaded when it is first needed.
    perturbed: Option<Runner>,
}

struct Runner {
    session: Session,
    slots: Slots,
    is_perturbed: bool,
}

impl Referee {
    /// Whether the server can compute such a job. It never runs an owner's kernel.
    pub fn can_compute(kind: &JobKind, work: &idlegrid_common::Work) -> bool {
        kind_of(kind).server_can_compute() && work.needs.memory <= MAX_MEMORY
    }

    /// What it computes with.
    pub fn device() -> DeviceDescription {
        DeviceDescription::native(1)
    }

    /// The kernel trusts its inputs, so they must be ones that [`prepare`](crate::prepare) made.
    pub fn new(job: Arc<Prepared>) -> Result<Self, KernelError> {
        let session = job.load(&mut Device::open(Place::Native, 1, None)?)?;
        let exact = Runner { session, slots: Slots::new(&job.work), is_perturbed: false };
        Ok(Self { job, exact, perturbed: None })
    }

    /// The result of the block at `position`; `None` if it is not done by `deadline`.
    pub fn compute(
        &mut self,
        position: u64,
        deadline: Instant,
    ) -> Result<Option<Vec<u8>>, KernelError> {
        self.exact.compute(&self.job, position, deadline)
    }

    /// Judges a result from an unlike device that does not agree with the referee's `own`.
    ///
    /// Where two faces of a scene lie in one plane, rounding decides which of them each ray hits, and
    /// honest tiles can differ by any amount. So the referee renders the tile again with other rounding.
    /// If that does not agree with its own either, the host is not to blame.
    pub fn review(
        &mut self,
        position: u64,
        [own, hosts]: [&[u8]; 2],
        deadline: Instant,
    ) -> Result<Likeness, KernelError> {
        let format = TileFormat::of(&self.job.work);
        let Some((format, distance)) = format.and_then(|it| Some((it, it.distance(own, hosts)?)))
        else {
            return Ok(Likeness::Different);
        };
        let runner = match &mut self.perturbed {
            Some(runner) => runner,
            empty => empty.insert(Runner::perturbed(&self.job)?),
        };
        Ok(match runner.compute(&self.job, position, deadline)? {
            Some(again) if format.agree(own, &again) => Likeness::Different,
            Some(again)
                if format
                    .distance(own, &again)
                    .is_some_and(|it| distance <= SENSITIVITY_FACTOR * it) =>
            {
                Likeness::Close
            }
            _ => Likeness::Apart,
        })
    }
}

impl Runner {
    /// Runs a render on the build that fuses no products, with its camera moved by a few roundings.
    fn perturbed(job: &Prepared) -> Result<Self, KernelError> {
        let mut inputs = job.whole_inputs()?;
        let converted = pathtrace::first_layout::convert(&job.work, &mut inputs)?;
        let work = converted.unwrap_or_else(|| job.work.clone());
        // The second input is a still's frame.
        if let Some(frame) = inputs.get_mut(1) {
            nudge_frame(frame);
        }
        let session = Device::open_baseline(1)?.load(Arc::new(work), inputs)?;
        Ok(Self { session, slots: Slots::new(&job.work), is_perturbed: true })
    }

    fn compute(
        &mut self,
        job: &Prepared,
        position: u64,
        deadline: Instant,
    ) -> Result<Option<Vec<u8>>, KernelError> {
        for (slice, slot) in self.slots.assign(&job.work, BlockRange::new(position, position + 1)) {
            let mut bytes = job.slice(slice)?;
            if self.is_perturbed {
                nudge_frame(&mut bytes);
            }
            self.session.place(slice, slot, bytes)?;
        }
        let parts = u64::from(job.work.kernel().shape.parts);
        let mut result = Vec::new();
        for part in position * parts..(position + 1) * parts {
            if Instant::now() > deadline {
                return Ok(None);
            }
            result.extend_from_slice(self.session.launch(part..part + 1)?);
        }
        Ok(Some(result))
    }
}

fn nudge_frame(frame: &mut Input) {
    let header = &mut frame.as_mut()[..size_of::<pathtrace::Frame>()];
    nudge(&mut bytemuck::from_bytes_mut::<pathtrace::Frame>(header).view);
}

fn nudge(view: &mut View) {
    view.eye = view.eye.map(|along| along * (1.0 + 4.0 * f32::EPSILON));
    view.forward = view.forward.map(|along| along * (1.0 - 4.0 * f32::EPSILON));
}
