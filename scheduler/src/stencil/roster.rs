//! Which devices are reserved for which stepped job.

use std::collections::{BTreeMap, BTreeSet};

use idlegrid_common::{DeviceId, JobId};

#[derive(Default)]
pub(crate) struct GangRoster {
    reserved: BTreeMap<DeviceId, JobId>,
    /// The stepped jobs that tried to form a gang, and found no device.
    lacking: BTreeSet<JobId>,
}

impl GangRoster {
    /// The job whose gang a device is in.
    pub fn job_of(&self, id: DeviceId) -> Option<JobId> {
        self.reserved.get(&id).copied()
    }

    pub fn reserve(&mut self, job_id: JobId, devices: impl Iterator<Item = DeviceId>) {
        self.reserved.extend(devices.map(|id| (id, job_id)));
    }

    pub fn release(&mut self, id: DeviceId) {
        self.reserved.remove(&id);
    }

    pub fn lacks_devices(&self, job_id: JobId) -> bool {
        self.lacking.contains(&job_id)
    }

    pub fn any_lacks_devices(&self) -> bool {
        !self.lacking.is_empty()
    }

    pub fn set_lacks_devices(&mut self, job_id: JobId, lacks_devices: bool) {
        if lacks_devices {
            self.lacking.insert(job_id);
        } else {
            self.lacking.remove(&job_id);
        }
    }

    #[cfg(test)]
    pub fn reserved(&self) -> impl Iterator<Item = (DeviceId, JobId)> {
        self.reserved.iter().map(|(&id, &job_id)| (id, job_id))
    }
}
