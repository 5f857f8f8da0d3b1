//! Decides which PCs install a release, and when. It does no I/O, and reads no clock.
//!
//! A release spreads in waves. A wave begins once every PC of the one before has installed it, and the first PC that
//! rolls it back halts the rollout. Volunteers' PCs have waves of their own, since anybody may join as a volunteer and
//! report what they like.

use std::collections::BTreeMap;

use idlegrid_api::ReleaseStatus;
use idlegrid_common::HostId;
use idlegrid_common::protocol::{Release, UpdateStage};
use serde::{Deserialize, Serialize};

const FIRST_WAVE: u64 = 2;
const WAVE_GROWTH: u64 = 3;
const LARGEST_WAVE: u64 = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    trusted: Waves,
    volunteers: Waves,
}

/// What a PC says of the release.
#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub host: HostId,
    pub is_trusted: bool,
    pub stage: Option<UpdateStage>,
    /// Why it has rolled the release back.
    pub cause: Option<&'a str>,
}

impl Rollout {
    /// Takes how far a PC has got, and returns whether it may go on. Its turn is overdue after `patience_ms`.
    pub fn on_report(&mut self, report: Report, now_ms: u64, patience_ms: u64) -> bool {
        let is_halted = self.is_halted_for(report.is_trusted);
        let waves = if report.is_trusted { &mut self.trusted } else { &mut self.volunteers };
        match report.stage {
            Some(UpdateStage::Waiting | UpdateStage::Trying) if is_halted => false,
            Some(UpdateStage::Waiting) => waves.take_turn(report.host, false, now_ms, patience_ms),
            Some(UpdateStage::Trying) => waves.take_turn(report.host, true, now_ms, patience_ms),
            _ => {
                waves.end_turn(report);
                false
            }
        }
    }

    /// A trusted PC's rollback halts it for all, and a volunteer's only for volunteers.
    pub fn is_halted_for(&self, is_trusted: bool) -> bool {
        self.trusted.halted.is_some() || (!is_trusted && self.volunteers.halted.is_some())
    }

    /// Lets it go on after a rollback, or after PCs have fallen silent.
    pub fn resume(&mut self, now_ms: u64) {
        for waves in [&mut self.trusted, &mut self.volunteers] {
            waves.halted = None;
            waves.turns.retain(|_, turn| now_ms < turn.overdue_ms);
        }
    }

    pub fn status(&self, release: Release, now_ms: u64) -> ReleaseStatus {
        let Self { trusted, volunteers } = self;
        let for_volunteers = || Some(volunteers.why_halted(now_ms)? + "; trusted PCs still get it");
        ReleaseStatus {
            release,
            wave: trusted.past_waves.max(volunteers.past_waves) + 1,
            installed: trusted.installed + volunteers.installed,
            installing: trusted.turns.keys().chain(volunteers.turns.keys()).copied().collect(),
            halted: trusted.why_halted(now_ms).or_else(for_volunteers),
        }
    }
}

/// How far the release has spread among PCs of one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Waves {
    /// How many waves have ended.
    past_waves: u32,
    /// How many PCs have installed it, in all and in the present wave.
    installed: u64,
    installed_in_wave: u64,
    /// The PCs whose turn it is.
    turns: BTreeMap<HostId, Turn>,
    /// Says which PC has rolled it back.
    halted: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Turn {
    /// After this time, the others no longer wait for the PC. It may be switched off, or have a long task.
    overdue_ms: u64,
    is_trying: bool,
}

impl Waves {
    /// Returns whether it is this PC's turn, which it becomes if the wave has room.
    fn take_turn(&mut self, host: HostId, is_trying: bool, now_ms: u64, patience_ms: u64) -> bool {
        if let Some(turn) = self.turns.get_mut(&host) {
            if is_trying && !turn.is_trying {
                turn.overdue_ms = now_ms + patience_ms;
            }
            turn.is_trying = is_trying;
        } else if self.make_room(now_ms) {
            self.turns.insert(host, Turn { overdue_ms: now_ms + patience_ms, is_trying });
        }
        self.turns.contains_key(&host)
    }

    /// Only a PC whose turn it is counts.
    fn end_turn(&mut self, Report { host, stage, cause, .. }: Report) {
        match self.turns.remove(&host).and(stage) {
            Some(UpdateStage::Installed) => {
                self.installed += 1;
                self.installed_in_wave += 1;
            }
            Some(UpdateStage::RolledBack) if self.halted.is_none() => {
                let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
                self.halted = Some(format!("host {host} has rolled it back{cause}"));
            }
            _ => {}
        }
    }

    /// Why no more PCs get it: one has rolled it back, or the whole first wave has fallen silent on trial.
    fn why_halted(&self, now_ms: u64) -> Option<String> {
        let silent =
            self.turns.iter().filter(|(_, turn)| turn.is_trying && turn.overdue_ms <= now_ms);
        let silent: Vec<_> = silent.map(|(host, _)| host.to_string()).collect();
        let is_stuck = self.installed == 0 && silent.len() as u64 >= FIRST_WAVE;
        let stuck = || {
            format!("hosts {} have started it, and have not passed its trial", silent.join(" and "))
        };
        self.halted.clone().or_else(|| is_stuck.then(stuck))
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

    /// Has these hosts report one stage, and returns those that may go on. Those from 100 on are volunteers'.
    fn report(
        rollout: &mut Rollout,
        hosts: impl IntoIterator<Item = u64>,
        stage: UpdateStage,
        now: u64,
    ) -> Vec<u64> {
        let of = |host| Report {
            host: HostId(host),
            is_trusted: host < 100,
            stage: Some(stage),
            cause: None,
        };
        hosts.into_iter().filter(|&host| rollout.on_report(of(host), now, PATIENCE)).collect()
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
        assert_eq!((rollout.trusted.installed, &rollout.trusted.halted), (0, &None));
        report(rollout, [1], RolledBack, 0);
        assert!(report(rollout, 2..=110, Waiting, 2 * PATIENCE).is_empty());
    }

    #[test]
    fn volunteers_neither_hasten_nor_halt_the_trusted_pcs() {
        let rollout = &mut Rollout::default();
        report(rollout, 100..=101, Waiting, 0);
        report(rollout, 100..=101, Installed, 0);
        report(rollout, [102], Waiting, 0);
        report(rollout, [102], RolledBack, 0);
        assert_eq!(report(rollout, 1..=110, Waiting, 0), [1, 2]);
    }

    #[test]
    fn a_first_wave_that_falls_silent_halts_it_until_it_is_resumed() {
        let rollout = &mut Rollout::default();
        report(rollout, 1..=2, Trying, 0);
        assert_eq!(rollout.trusted.why_halted(PATIENCE - 1), None);
        assert!(rollout.trusted.why_halted(PATIENCE).unwrap().starts_with("hosts 1 and 2"));
        assert!(report(rollout, 3..=10, Waiting, PATIENCE).is_empty());
        rollout.resume(PATIENCE);
        assert_eq!(report(rollout, 3..=10, Waiting, PATIENCE), [3, 4]);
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
