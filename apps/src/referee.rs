//! Computes single blocks of a built-in kind on one thread, to check a host's.

use std::sync::Arc;
use std::time::Instant;

use idlegrid_common::BlockRange;
use idlegrid_common::spec::JobKind;
use idlegrid_kernels::{Device, DeviceDescription, KernelError, Place, Session, Slots};

use crate::Prepared;

/// The most memory that a job may need, to be loaded beside all else that a server does.
const MAX_MEMORY: u64 = 1 << 30;

/// A job that is loaded into this process.
pub struct Referee {
    job: Arc<Prepared>,
    session: Session,
    slots: Slots,
}

impl Referee {
    /// Whether it can compute such a job. It never runs an owner's kernel.
    pub fn can_compute(kind: &JobKind, work: &idlegrid_common::Work) -> bool {
        !matches!(kind, JobKind::Kernel(_) | JobKind::Sleep(_))
            && work.fed.is_none()
            && work.needs.memory <= MAX_MEMORY
    }

    /// What it computes with.
    pub fn device() -> DeviceDescription {
        DeviceDescription::native(1)
    }

    /// The kernel trusts its inputs, so they must be ones that [`prepare`](crate::prepare) made.
    pub fn new(job: Arc<Prepared>) -> Result<Self, KernelError> {
        let session = job.load(&mut Device::open(Place::Native, 1, None)?)?;
        Ok(Self { slots: Slots::new(&job.work), job, session })
    }

    /// The result of the block at `position`; `None` if it is not done by `deadline`.
    pub fn compute(
        &mut self,
        position: u64,
        deadline: Instant,
    ) -> Result<Option<Vec<u8>>, KernelError> {
        let (work, mut result) = (&self.job.work, Vec::new());
        for (slice, slot) in self.slots.assign(work, BlockRange::new(position, position + 1)) {
            self.session.place(slice, slot, self.job.slice(slice)?)?;
        }
        let parts = u64::from(work.shape.parts);
        for part in position * parts..(position + 1) * parts {
            if Instant::now() > deadline {
                return Ok(None);
            }
            result.extend_from_slice(self.session.launch(part..part + 1)?);
        }
        Ok(Some(result))
    }
}
