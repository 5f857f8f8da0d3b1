//! The online devices, grouped into classes by their abilities. A job never has to look at the
//! devices that cannot run it, however many they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{Abilities, DeviceId, DeviceIndex, HostId, Lack, Needs};

use super::{Device, Voter, next_after};
use crate::Obstacle;

/// Orders waiting devices: the lowest is offered work first.
pub(crate) type QueuePosition = (Duration, DeviceId);

#[derive(Default)]
struct Class {
    online: BTreeSet<DeviceId>,
    /// The devices with a call that waits for work.
    waiting: BTreeSet<QueuePosition>,
    /// The waiting devices that a power cap leaves nothing. They are not in `waiting`.
    capped: BTreeSet<DeviceId>,
    /// How many online devices each voter has.
    voters: BTreeMap<Voter, u64>,
    /// The devices in `waiting`, by voter.
    waiting_voters: BTreeSet<(Voter, DeviceId)>,
}

#[derive(Default)]
pub(crate) struct Classes(BTreeMap<Abilities, Class>);

impl Classes {
    /// Returns whether the device is the first of its class.
    pub fn join(&mut self, device: &Device) -> bool {
        let class = self.0.entry(device.abilities.clone()).or_default();
        class.online.insert(device.id);
        *class.voters.entry(device.voter).or_default() += 1;
        class.online.len() == 1
    }

    /// Returns whether the device was the last of its class.
    pub(super) fn leave(&mut self, &Device { id, ref abilities, voter, .. }: &Device) -> bool {
        let Some(class) = self.0.get_mut(abilities) else { return true };
        class.online.remove(&id);
        match class.voters.get_mut(&voter) {
            Some(devices @ 2..) => *devices -= 1,
            _ => _ = class.voters.remove(&voter),
        }
        let was_last = class.online.is_empty();
        if was_last {
            self.0.remove(abilities);
        }
        was_last
    }

    /// Lists a waiting device: as capped out, or else as available for work.
    pub(super) fn list(&mut self, device: &Device) {
        let Some(class) = self.0.get_mut(&device.abilities) else { return };
        if device.is_capped_out {
            class.capped.insert(device.id);
        } else {
            class.waiting.insert(device.queue_position());
            class.waiting_voters.insert((device.voter, device.id));
        }
    }

    pub(super) fn unlist(&mut self, device: &Device) {
        let Some(class) = self.0.get_mut(&device.abilities) else { return };
        class.capped.remove(&device.id);
        class.waiting.remove(&device.queue_position());
        class.waiting_voters.remove(&(device.voter, device.id));
    }

    /// Why a device with these abilities may not have a job; `None` if it may. A GPU may have a job that
    /// prefers CPUs only while no CPU can take it.
    pub fn refusal(&self, abilities: &Abilities, needs: &Needs) -> Option<Obstacle> {
        let has_cpu = || {
            self.0.iter().any(|(other, class)| {
                !other.gpu && other.meets(needs) && class.online.len() > class.capped.len()
            })
        };
        let lack = abilities.lack(needs).map(Obstacle::Lacks);
        lack.or_else(|| {
            (abilities.gpu && needs.cpu_first && has_cpu()).then_some(Obstacle::CpuFirst)
        })
    }

    /// Whether there is no [refusal](Self::refusal).
    pub fn admits(&self, abilities: &Abilities, needs: &Needs) -> bool {
        self.refusal(abilities, needs).is_none()
    }

    /// The voters that have a device which can run a job. A voter may be listed several times.
    pub fn voters(&self, needs: &Needs) -> impl Iterator<Item = Voter> {
        self.meeting(needs).flat_map(|class| class.voters.keys().copied())
    }

    /// How many voters can run a job. The count is exact if they are few, and otherwise a lower
    /// bound.
    pub fn voter_count(&self, needs: &Needs) -> u64 {
        const FEW: usize = 32;
        let most = self.meeting(needs).map(|class| class.voters.len()).max().unwrap_or(0);
        (if most < FEW { self.voters(needs).collect::<BTreeSet<_>>().len() } else { most }) as u64
    }

    /// The next voter after `last` that has a waiting device which can run a job, and that device.
    pub fn next_voter(&self, needs: &Needs, last: Option<Voter>) -> Option<(Voter, DeviceId)> {
        let end = DeviceId { host: HostId(u64::MAX), index: DeviceIndex(u8::MAX) };
        let last = last.map(|voter| (voter, end));
        self.meeting(needs).filter_map(|class| next_after(&class.waiting_voters, last)).min()
    }

    /// The abilities of each class that is online.
    pub fn abilities(&self) -> impl Iterator<Item = &Abilities> {
        self.0.keys()
    }

    /// How many devices can run a job.
    pub fn able(&self, needs: &Needs) -> u64 {
        self.meeting(needs).map(|class| class.online.len() as u64).sum()
    }

    /// The devices that lack nothing that a job needs.
    pub fn able_devices(&self, needs: &Needs) -> impl Iterator<Item = DeviceId> {
        let able = self.0.iter().filter(|(abilities, _)| abilities.meets(needs));
        able.flat_map(|(_, class)| class.online.iter().copied())
    }

    /// The next waiting device after `last` that can run a job.
    pub fn next_waiting(
        &self,
        needs: &Needs,
        last: Option<QueuePosition>,
    ) -> Option<QueuePosition> {
        self.meeting(needs).filter_map(|class| next_after(&class.waiting, last)).min()
    }

    /// How many devices lack each thing that a job needs. Only the first lack of each device counts.
    pub fn lacks(&self, needs: &Needs) -> BTreeMap<Lack, u64> {
        let mut lacks = BTreeMap::new();
        for (abilities, class) in &self.0 {
            if let Some(lack) = abilities.lack(needs) {
                *lacks.entry(lack).or_default() += class.online.len() as u64;
            }
        }
        lacks
    }

    fn meeting(&self, needs: &Needs) -> impl Iterator<Item = &Class> {
        self.0.iter().filter(|(abilities, _)| self.admits(abilities, needs)).map(|(_, class)| class)
    }
}
