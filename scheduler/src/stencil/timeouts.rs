//! When an epoch is called off although nobody has left. A whole team waits for its slowest member, and other jobs
//! wait for the team.

use std::time::Duration;

use idlegrid_common::protocol::Usage;
use idlegrid_common::{DeviceId, JobId};

use super::team::{Member, Stage, Team};
use crate::Scheduler;
use crate::record::sane_rate;

/// An epoch is given this many times what the one before would suggest.
const OVERDUE: u32 = 4;
/// Holding a team up costs it far more than leaving does, and counts as so many breaks.
const STALL_BREAKS: u32 = 4;
/// A sample is mapped afresh once it has been measured, if its epoch has more rounds than this.
const LONG_SAMPLE: usize = 8;

/// Each doubles whenever it has run out, so that a job whose epochs are just that slow still ends.
pub(crate) struct Patience {
    /// For a team in which nobody gets on,
    stall: Duration,
    /// and for one that keeps a needier job waiting.
    turn: Duration,
    /// When any member last got on, and the longest that that has taken in this epoch.
    advanced_at: Duration,
    longest_quiet: Duration,
}

impl Patience {
    pub const FIRST: Self = Self {
        stall: Duration::from_secs(30),
        turn: Duration::from_secs(600),
        advanced_at: Duration::ZERO,
        longest_quiet: Duration::ZERO,
    };

    pub fn begin_epoch(&mut self, now: Duration) {
        (self.advanced_at, self.longest_quiet) = (now, Duration::ZERO);
    }

    pub fn on_advance(&mut self, now: Duration) {
        self.longest_quiet = self.longest_quiet.max(now - self.advanced_at);
        self.advanced_at = now;
    }

    /// An epoch that has ended shows how much is needed.
    pub fn end_epoch(&mut self) {
        self.stall = Self::FIRST.stall.max(2 * self.longest_quiet);
    }
}

impl Member {
    /// The rounds that its tiles have taken, on average.
    fn rounds(&self) -> f64 {
        self.computed.0 / self.lease.as_ref().map_or(1.0, |lease| lease.ranges.len() as f64)
    }
}

impl Team {
    /// `new` is what a member has done since it last said.
    pub fn on_usage(&mut self, id: DeviceId, new: Usage, now: Duration) {
        let Some(member) = self.members.get_mut(&id).filter(|member| member.is_granted) else {
            return;
        };
        member.computed.0 += new.blocks as f64;
        member.computed.1 += Duration::from(new.computing).as_secs_f64();
        if new.blocks > 0 || new.fetched > 0 {
            self.patience.on_advance(now);
        }
    }

    /// The member that the others wait for.
    fn laggard(&self) -> Option<(DeviceId, f64)> {
        let is_busy = |member: &Member| {
            member
                .lease
                .as_ref()
                .is_some_and(|it| !it.ranges.intersection(&self.pending).is_empty())
        };
        let busy = self.members.iter().filter(|(_, member)| is_busy(member));
        busy.map(|(&id, member)| (id, member.rounds())).min_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn mind(&mut self, now: Duration) {
        let rounds = self.tiling.supersteps_of(self.epoch).len();
        let elapsed = now - self.began;
        if self.is_sample
            && rounds > LONG_SAMPLE
            && self.members.values().all(|it| it.rounds() >= 2.0)
        {
            // After a restart nothing is known, and the short epochs are long past.
            let speed =
                |(&id, it): (&DeviceId, &Member)| (id, sane_rate(it.computed.0 / it.computed.1));
            self.speeds = self.members.iter().map(speed).collect();
            (self.work, self.stage) = (Some(vec![1.0; self.map.len()]), Stage::Broken);
            return;
        }
        let usual = self.round_time.map(|each| each.saturating_mul(rounds as u32));
        let is_stalled = now - self.patience.advanced_at > self.patience.stall;
        let late =
            usual.filter(|usual| elapsed > usual.saturating_mul(OVERDUE) + self.patience.stall);
        let laggard = (is_stalled || late.is_some()).then(|| self.laggard()).flatten();
        let Some((laggard, done)) = laggard else { return };
        let left = elapsed.as_secs_f64() * (rounds as f64 - done) / done;
        if is_stalled || late.is_some_and(|usual| left > 2.0 * usual.as_secs_f64()) {
            self.patience.stall = self.patience.stall.saturating_mul(1 + u32::from(is_stalled));
            self.round_time = None;
            self.speeds.remove(&laggard);
            self.break_for(laggard, STALL_BREAKS);
        }
    }
}

impl Scheduler {
    /// Calls off a round's epoch, if beginning it again is the lesser harm.
    pub(super) fn mind(&mut self, job_id: JobId) {
        let now = self.now;
        let Some(team) = self.team(job_id).filter(|team| team.stage == Stage::Running) else {
            return;
        };
        team.mind(now);
        let member =
            team.members.keys().next().copied().filter(|_| now - team.began > team.patience.turn);
        if member
            .and_then(|id| self.devices.get(&id))
            .is_some_and(|device| !self.has_right(device, job_id))
            && let Some(team) = self.team(job_id)
        {
            (team.stage, team.patience.turn) =
                (Stage::Broken, team.patience.turn.saturating_mul(2));
        }
    }
}
