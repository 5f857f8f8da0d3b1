//! The devices that are online, by what they can run. A job then never looks at those that cannot
//! run it, however many they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{Abilities, DeviceId, DeviceIndex, HostId, Lack, Needs};

use crate::device::Device;
use crate::dispatch::next_after;
use crate::verification::Voter;

/// A waiting device's turn: lower goes first.
pub(crate) type PlaceInLine = (Duration, DeviceId);

#[derive(Default)]
struct Class {
    online: u64,
    /// Those with a call that waits for work.
    waiting: BTreeSet<PlaceInLine>,
    /// Those that a power cap leaves nothing.
    capped: BTreeSet<DeviceId>,
    /// Those online and those that wait, by voter.
    voters: BTreeMap<Voter, u64>,
    waiting_voters: BTreeSet<(Voter, DeviceId)>,
}

#[derive(Default)]
pub(crate) struct Classes(BTreeMap<Abilities, Class>);

impl Classes {
    pub fn join(&mut self, device: &Device) {
        let class = self.0.entry(device.abilities.clone()).or_default();
        class.online += 1;
        *class.voters.entry(device.voter).or_default() += 1;
    }

    pub fn leave(&mut self, &Device { ref abilities, voter, .. }: &Device) {
        let Some(class) = self.0.get_mut(abilities) else { return };
        class.online -= 1;
        match class.voters.get_mut(&voter) {
            Some(devices @ 2..) => *devices -= 1,
            _ => _ = class.voters.remove(&voter),
        }
        if class.online == 0 {
            self.0.remove(abilities);
        }
    }

    pub fn set_waiting(&mut self, device: &Device, is_waiting: bool) {
        let Some(class) = self.0.get_mut(&device.abilities) else { return };
        let place = device.place_in_line();
        let member = (device.voter, device.id);
        class.capped.remove(&device.id);
        if is_waiting {
            class.waiting.insert(place);
            class.waiting_voters.insert(member);
        } else {
            class.waiting.remove(&place);
            class.waiting_voters.remove(&member);
        }
    }

    /// For a waiting device that is not listed as one. It counts as capped until `set_waiting`.
    pub fn set_capped(&mut self, device: &Device) {
        if let Some(class) = self.0.get_mut(&device.abilities) {
            class.capped.insert(device.id);
        }
    }

    /// Whether a device with these abilities may have a job, given the others that are online.
    pub fn admits(&self, abilities: &Abilities, needs: &Needs) -> bool {
        let has_cpu = || {
            self.0.iter().any(|(other, class)| {
                !other.gpu && other.meets(needs) && class.online > class.capped.len() as u64
            })
        };
        abilities.meets(needs) && !(abilities.gpu && needs.cpu_first && has_cpu())
    }

    /// Whether any device with these abilities is online.
    pub fn has(&self, abilities: &Abilities) -> bool {
        self.0.contains_key(abilities)
    }

    /// The voters with a device that has what it takes. One may come several times.
    pub fn voters(&self, needs: &Needs) -> impl Iterator<Item = Voter> {
        self.meeting(needs).flat_map(|class| class.voters.keys().copied())
    }

    /// How many there are: exactly if they are few, and otherwise at least.
    pub fn voter_count(&self, needs: &Needs) -> u64 {
        const FEW: usize = 32;
        let most = self.meeting(needs).map(|class| class.voters.len()).max().unwrap_or(0);
        (if most < FEW { self.voters(needs).collect::<BTreeSet<_>>().len() } else { most }) as u64
    }

    /// A waiting device of the voter that comes after `last`.
    pub fn next_voter(&self, needs: &Needs, last: Option<Voter>) -> Option<(Voter, DeviceId)> {
        let end = DeviceId { host: HostId(u64::MAX), index: DeviceIndex(u8::MAX) };
        let last = last.map(|voter| (voter, end));
        self.meeting(needs).filter_map(|class| next_after(&class.waiting_voters, last)).min()
    }

    /// Each kind that is online.
    pub fn abilities(&self) -> impl Iterator<Item = &Abilities> {
        self.0.keys()
    }

    /// How many devices have what it takes.
    pub fn able(&self, needs: &Needs) -> u64 {
        self.meeting(needs).map(|class| class.online).sum()
    }

    /// Of those, the one that waits next after `last`.
    pub fn next_waiting(&self, needs: &Needs, last: Option<PlaceInLine>) -> Option<PlaceInLine> {
        self.meeting(needs).filter_map(|class| next_after(&class.waiting, last)).min()
    }

    /// How many devices lack what. It is empty if any lacks nothing.
    pub fn lacks(&self, needs: &Needs) -> BTreeMap<Lack, u64> {
        let mut lacks = BTreeMap::new();
        for (abilities, class) in &self.0 {
            let Some(lack) = abilities.lack(needs) else { return BTreeMap::new() };
            *lacks.entry(lack).or_default() += class.online;
        }
        lacks
    }

    fn meeting(&self, needs: &Needs) -> impl Iterator<Item = &Class> {
        self.0.iter().filter(|(abilities, _)| self.admits(abilities, needs)).map(|(_, class)| class)
    }
}
