//! Decides which PCs install a release, and when. It does no I/O, and reads no clock.
//!
//! A release spreads in waves. A wave begins once every PC of the one before has installed it, and the first PC that
//! rolls it back halts the rollout.

use std::collections::BTreeMap;

use idlegrid_common::HostId;
use idlegrid_common::protocol::UpdateStage;
use serde::{Deserialize, Serialize};

const FIRST_WAVE: u64 = 2;
const WAVE_GROWTH: u64 = 3;
const LARGEST_WAVE: u64 = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// How many waves have ended.
    pub past_waves: u32,
    /// How many PCs have installed it, in all and in the present wave.
    pub installed: u64,
    installed_in_wave: u64,
    /// The PCs whose turn it is.
    pub turns: BTreeMap<HostId, Turn>,
    /// Why no more PCs get it.
    pub halted: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// After this time, the others no longer wait for the PC. It may be switched off, or have a long task.
    overdue_ms: u64,
    is_trying: bool,
}

impl Rollout {
    /// Takes how far a PC has got, and returns whether it may go on. Its turn is overdue after `patience_ms`.
    pub fn on_stage(
        &mut self,
        host: HostId,
        stage: Option<UpdateStage>,
        now_ms: u64,
        patience_ms: u64,
    ) -> bool {
        match stage {
            Some(stage @ (UpdateStage::Waiting | UpdateStage::Trying)) => {
                let is_trying = stage == UpdateStage::Trying;
                if let Some(turn) = self.turns.get_mut(&host) {
                    turn.is_trying = is_trying;
                } else if self.halted.is_none() && self.make_room(now_ms) {
                    self.turns.insert(host, Turn { overdue_ms: now_ms + patience_ms, is_trying });
                }
            }
            _ if self.turns.remove(&host).is_none() => {}
            Some(UpdateStage::Installed) => {
                self.installed += 1;
                self.installed_in_wave += 1;
            }
            Some(UpdateStage::RolledBack) => {
                _ = self.halted.get_or_insert(format!("host {host} has rolled it back"))
            }
            _ => {}
        }
        self.halted.is_none() && self.turns.contains_key(&host)
    }

    /// Begins the next wave if this one has ended, and returns whether the wave has room for one more PC.
    fn make_room(&mut self, now_ms: u64) -> bool {
        // Until the release has worked somewhere, it may be why a PC that tries it is silent.
        let is_awaited =
            |turn: &&Turn| now_ms < turn.overdue_ms || (turn.is_trying && self.installed == 0);
        let awaited = self.turns.values().filter(is_awaited).count() as u64;
        if awaited == 0 && self.installed_in_wave > 0 {
            self.past_waves += 1;
            self.installed_in_wave = 0;
        }
        let size = WAVE_GROWTH
            .saturating_pow(self.past_waves)
            .saturating_mul(FIRST_WAVE)
            .min(LARGEST_WAVE);
        awaited + self.installed_in_wave < size
    }
}

#[cfg(test)]
mod tests {
    use super::UpdateStage::*;
    use super::*;

    const PATIENCE: u64 = 100;

    /// Has these hosts report one stage, and returns those that may go on.
    fn report(
        rollout: &mut Rollout,
        hosts: impl IntoIterator<Item = u64>,
        stage: UpdateStage,
        now: u64,
    ) -> Vec<u64> {
        hosts
            .into_iter()
            .filter(|&host| rollout.on_stage(HostId(host), Some(stage), now, PATIENCE))
            .collect()
    }

    #[test]
    fn a_wave_begins_only_once_all_of_the_last_have_installed() {
        let rollout = &mut Rollout::default();
        assert_eq!(report(rollout, 1..=10, Waiting, 0), [1, 2]);
        report(rollout, [1], Installed, 1);
        assert_eq!(report(rollout, 2..=10, Waiting, 1), [2]);
        report(rollout, [2], Installed, 2);
        assert_eq!(report(rollout, 3..=10, Waiting, 2), [3, 4, 5, 6, 7, 8]);
    }

    #[test]
    fn a_rollback_halts_it_and_only_a_pc_whose_turn_it_is_counts() {
        let rollout = &mut Rollout::default();
        report(rollout, 1..=2, Waiting, 0);
        report(rollout, [7], Installed, 0);
        report(rollout, [8], RolledBack, 0);
        assert_eq!((rollout.installed, &rollout.halted), (0, &None));
        report(rollout, [1], RolledBack, 0);
        assert!(report(rollout, 2..=10, Waiting, 2 * PATIENCE).is_empty());
    }

    #[test]
    fn silence_holds_the_others_up_only_while_the_release_could_be_its_cause() {
        let rollout = &mut Rollout::default();
        report(rollout, [1], Trying, 0);
        report(rollout, [2], Waiting, 0);
        assert_eq!(report(rollout, 3..=10, Waiting, PATIENCE), [3]);
        report(rollout, [3], Installed, PATIENCE);
        assert_eq!(report(rollout, 4..=20, Waiting, PATIENCE).len(), 6);
    }
}
