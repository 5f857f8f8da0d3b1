//! Notices that several agents share one identity, as they do when a disk is cloned.
//!
//! Each start of an agent is an *instance*, with a random id. A new instance is usually a restart. But if an
//! earlier instance keeps calling, those that came after it are copies.

use std::collections::HashMap;

use idlegrid_common::{DeviceIndex, HostId};

/// How many instances of one host are remembered: a large room of PCs from one image.
const MAX_INSTANCES: usize = 256;

#[derive(Default)]
pub struct Copies(HashMap<HostId, Vec<Instance>>);

struct Instance {
    id: u64,
    is_copy: bool,
    /// The devices that have called since the newest instance came, one bit each. A device's first such
    /// call proves nothing, as it may have been on its way when its agent died.
    late_callers: u64,
}

impl Copies {
    /// Records a call, and returns whether its instance is known to be a copy.
    pub fn on_call(&mut self, host: HostId, id: u64, device: DeviceIndex) -> bool {
        let instances = self.0.entry(host).or_default();
        let Some(at) = instances.iter().position(|instance| instance.id == id) else {
            if instances.len() == MAX_INSTANCES {
                instances.remove(0);
            }
            for instance in instances.iter_mut() {
                instance.late_callers = 0;
            }
            instances.push(Instance { id, is_copy: false, late_callers: 0 });
            return false;
        };
        let caller = &mut instances[at];
        let bit = 1u64.wrapping_shl(device.0.into());
        let is_copy = caller.is_copy;
        let is_alive = caller.late_callers & bit != 0;
        caller.late_callers |= bit;
        if is_alive {
            for later in &mut instances[at + 1..] {
                later.is_copy = true;
            }
        }
        is_copy
    }

    pub fn is_copy(&self, host: HostId, id: u64) -> bool {
        self.0
            .get(&host)
            .into_iter()
            .flatten()
            .any(|instance| instance.id == id && instance.is_copy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The instances that are told that they are copies, given each call's instance and device.
    fn told(calls: &[(u64, u8)]) -> Vec<u64> {
        let mut copies = Copies::default();
        let is_told = |&&(id, device): &&_| copies.on_call(HostId(1), id, DeviceIndex(device));
        calls.iter().filter(is_told).map(|call| call.0).collect()
    }

    #[test]
    fn a_restart_is_no_copy_even_if_the_dead_agents_last_calls_come_late() {
        assert_eq!(
            told(&[(1, 0), (1, 0), (1, 1), (2, 0), (1, 0), (1, 1), (2, 0), (2, 0)]).len(),
            0
        );
    }

    #[test]
    fn the_earliest_agent_that_lives_keeps_the_identity() {
        let calls = [9, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1].map(|id| (id, 0));
        assert_eq!(told(&calls), [2, 3]);
    }
}
