//! Carries the plan out, as each device calls.

use std::time::Duration;

use idlegrid_common::JobId;
use idlegrid_common::protocol::{Draw, Duty, LONG_POLL, SyncRequest, WINDOW};
use idlegrid_leases::UNWANTED_LAUNCH_LIMIT;

use super::grants::{Allowance, Throttle};
use super::yields::SURE;
use super::{PLAN_EVERY, Posting, Spared};
use crate::Scheduler;
use crate::device::Device;
use crate::record::Effort;

/// A launch is taken to last twice the longest yet, but at most these seconds more; or before the first, these.
const LAUNCH_SLACK: f64 = 0.4;
const FIRST_LAUNCH: f64 = 1.0;
/// A launch and the one that is queued behind it are taken to last this many times that.
const QUEUED: f64 = 1.5;
/// Launches of up to so many seconds are short. An agent aims at one at most.
const SHORT_LAUNCH: f64 = 1.5;
/// A device that has power and work, and reports nothing for this long beyond what so many blocks should take,
/// has stalled. It then ranks last until it reports, or for this many times as long.
const STALL: (Duration, f64) = (Duration::from_secs(30), 4.0);
const STALL_LIFE: u32 = 20;
/// Under a cap, a device goes on for this long when a reply is late.
const GRACE: Duration = Duration::from_secs(1);

/// What is known of a device's power, and what it has been told.
pub(crate) struct Supply {
    draw: Option<Draw>,
    longest_launch: Duration,
    pub posting: Posting,
    /// The duty at which it finishes its leases if the plan no longer wants it.
    wanted: f64,
    /// What it was last told.
    duty: f64,
    /// The least that may have held up its latest reports, and until when the rests that that asked for may last.
    least_duty: (f64, Duration),
    /// Since when it has had power and work without a report, and until when it counts as stalled.
    awaited_since: Option<Duration>,
    stalled_until: Duration,
    /// A device that a cap keeps idle is left out of the lists of those that wait, or each offer would pass it.
    pub is_unlisted: bool,
}

impl Default for Supply {
    fn default() -> Self {
        let (draw, longest_launch, posting, awaited_since, stalled_until, is_unlisted) =
            Default::default();
        Self {
            draw,
            longest_launch,
            posting,
            wanted: 1.0,
            duty: 1.0,
            least_duty: (1.0, Duration::ZERO),
            awaited_since,
            stalled_until,
            is_unlisted,
        }
    }
}

impl Supply {
    pub fn take_news(&mut self, request: &SyncRequest) {
        self.draw = request.draw.map(Draw::believed);
        self.longest_launch = Duration::from(request.longest_launch).min(WINDOW);
    }

    pub(super) fn draw(&self) -> Draw {
        self.draw.unwrap_or(Draw::ASSUMED)
    }

    fn launch(&self) -> f64 {
        let longest = self.longest_launch.as_secs_f64();
        if longest > 0.0 { longest + longest.min(LAUNCH_SLACK) } else { FIRST_LAUNCH }
    }

    pub(super) fn throttle(&self) -> Throttle {
        Throttle { watts: self.draw().watts, launch: self.draw.map(|_| self.launch()) }
    }

    pub(super) fn post(&mut self, posting: Posting, now: Duration) {
        self.posting = posting;
        if posting.duty > 0.0 {
            self.wanted = posting.duty.min(1.0);
        }
        let duty = posting.duty.min(self.allowed());
        let Some(block_time) = posting.block_time.filter(|_| duty > 0.0 && !self.is_stalled(now))
        else {
            return self.awaited_since = None;
        };
        let waited = now - *self.awaited_since.get_or_insert(now);
        if waited.saturating_sub(STALL.0).as_secs_f64() * duty
            > STALL.1 * block_time.max(self.launch())
        {
            self.stalled_until = now + STALL_LIFE * waited;
        }
    }

    pub(super) fn is_stalled(&self, now: Duration) -> bool {
        now < self.stalled_until
    }

    /// The share of its time that the caps leave it.
    pub fn allowed(&self) -> f64 {
        self.posting.allowance.map_or(1.0, |allowance| allowance.duty)
    }

    /// How long its watts stay its own once it has been told to stop: for its launch, unless it has ended that by
    /// leaving, and for the rest that it owes.
    fn wind_down(&self, has_left: bool) -> Duration {
        let rest = if self.duty > 0.0 { self.launch() * (1.0 / self.duty - 1.0) } else { 0.0 };
        let launch = Duration::from_secs_f64(QUEUED * self.launch()).min(UNWANTED_LAUNCH_LIMIT);
        (launch * u32::from(!has_left) + Duration::from_secs_f64(rest.min(1e3))).min(WINDOW)
    }
}

impl Device {
    /// Whether its launches on a round are known to be short.
    pub(super) fn is_nimble(&self, job_id: JobId) -> bool {
        let usage = self.record(job_id).and_then(|record| record.usage);
        usage.is_some_and(|usage| usage.blocks as f64 >= SURE)
            && self.power.launch() <= SHORT_LAUNCH
    }

    /// Whether it has missed its call for so long that under a cap it has stopped.
    pub(super) fn is_silent(&self, now: Duration) -> bool {
        self.waiting.is_none() && now > self.answered_at + self.valid_for()
    }

    fn valid_for(&self) -> Duration {
        self.next_call * 5 / 4 + 2 * self.round_trip + GRACE
    }
}

impl Scheduler {
    fn is_capped(&self, device: &Device) -> bool {
        self.power.caps.cover(self.power.site(device.id.host))
    }

    /// Whether the plan lets a device have more of a round.
    pub(crate) fn has_power_for(&self, device: &Device, job_id: JobId) -> bool {
        let posting = &device.power.posting;
        (posting.round == Some(job_id) || !self.is_paced(job_id))
            && (posting.allowance.is_some_and(|it| it.duty > 0.0) || !self.is_capped(device))
    }

    /// As much of a capped device's allowance as others have let go of.
    fn permitted(&self, device: &Device) -> Allowance {
        let wanted = device.power.posting.allowance.unwrap_or_default();
        let room = self.power.reservations.room_for(device.id, self.power.site(device.id.host));
        match room + 1e-6 >= wanted.watts {
            _ if self.now < self.power.quiet_until => Allowance::default(),
            true => wanted,
            false if device.records.last().is_some_and(|&(job_id, _)| device.is_nimble(job_id)) => {
                device.power.throttle().within(room, wanted.awake_watts)
            }
            false => Allowance::default(),
        }
    }

    /// Whether a device could begin on a lease now.
    pub(crate) fn has_power(&self, device: &Device) -> bool {
        !self.is_capped(device) || self.permitted(device).duty > 0.0
    }

    /// Takes back the leases of a device that has been taken out, if a cap has no room for it, and returns whether
    /// it did. One that a deadline no longer needs keeps a moment's worth, and any checks.
    pub(crate) fn shed(&mut self, device: &mut Device) -> bool {
        let is_settled =
            device.leases.iter().all(|it| it.checks.is_empty() && it.granted_in.is_none());
        let Posting { allowance, round, .. } = device.power.posting;
        if let Some(job_id) =
            device.current_round().filter(|&job_id| self.is_paced(job_id) && round != Some(job_id))
            && allowance.is_some()
            && is_settled
        {
            self.give_notice(device, job_id);
        }
        let is_out = device.power.posting.spared() == Some(Spared::ByCap);
        // An agent that follows no duty stops only when it has nothing to do.
        let is_shed = self.is_capped(device)
            && (is_out || (device.power.draw.is_none() && !self.has_power(device)));
        for held in device.leases.extract_if(.., |_| is_shed) {
            self.change_round(held.lease.job_id, |round| round.release(device.voter, &held.open));
        }
        is_shed
    }

    /// The duty for a device that has been taken out, and is now answered, or kept waiting. It may
    /// bring the device's next call forward.
    pub(crate) fn reservation(&mut self, device: &mut Device) -> Option<Duty> {
        if !self.power.is_on() {
            device.power = Supply {
                draw: device.power.draw,
                longest_launch: device.power.longest_launch,
                ..Supply::default()
            };
            return None;
        }
        let Supply { posting, wanted, .. } = device.power;
        let is_paced = !posting.is_hurried
            && device.current_round().is_some_and(|job_id| self.is_paced(job_id));
        let mut duty = Duty {
            share: if is_paced { wanted } else { 1.0 },
            valid_for: None,
            stands_by: posting.stands_by,
        };
        if self.is_capped(device) {
            let allowance = self.permitted(device);
            if allowance.duty < 1.0 {
                // What the others leave changes often, and is heard of only in a reply.
                device.next_call = device.next_call.min(PLAN_EVERY.max(device.round_trip * 4));
            }
            let valid_for = device.valid_for();
            let heard = self.now + device.round_trip + device.power.wind_down(false);
            let reserved = match device.leases.is_empty() {
                false => (allowance.watts, heard + valid_for),
                true => (f64::from(posting.stands_by) * allowance.awake_watts, heard + LONG_POLL),
            };
            self.renew_reservation(device, heard, reserved);
            duty.share = duty.share.min(allowance.duty);
            duty.stands_by &= allowance.duty > 0.0;
            duty.valid_for = Some(valid_for.into());
        }
        if !device.leases.is_empty() && device.power.draw.is_some() {
            device.power.duty = duty.share;
            let (least, until) = device.power.least_duty;
            if duty.share <= least || device.progressed_at > until {
                device.power.least_duty = (duty.share, self.now + device.next_call + WINDOW);
            }
        }
        Some(duty)
    }

    /// For a device that has said that it is leaving.
    pub(crate) fn withdraw_reservation(&mut self, device: &Device) {
        if self.is_capped(device) {
            self.renew_reservation(
                device,
                self.now + device.power.wind_down(true),
                (0.0, self.now),
            );
        }
    }

    fn renew_reservation(&mut self, device: &Device, heard: Duration, reserved: (f64, Duration)) {
        self.power.reservations.renew(device.id, self.power.site(device.id.host), heard, reserved);
        if reserved.0 == 0.0 {
            self.replan_by(heard);
        }
    }

    /// Learns from a report, whose blocks came `stretch` times more slowly than it says that they were computed.
    pub(crate) fn take_yield(
        &mut self,
        device: &mut Device,
        job_id: JobId,
        effort: Effort,
        stretch: f64,
    ) {
        (device.power.awaited_since, device.power.stalled_until) = (None, Duration::ZERO);
        let seconds = effort.seconds * (stretch * device.power.least_duty.0).max(1.0);
        let effort = Effort { seconds, ..effort };
        let watts = device.power.draw().watts;
        if self
            .rounds
            .get_mut(&job_id)
            .is_some_and(|round| round.yields.measure(device.id, effort, watts))
        {
            self.replan_soon();
        }
    }
}
