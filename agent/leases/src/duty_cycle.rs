//! Keeps a device to its share of the time, by sleeping after each launch.

use std::time::Duration;

use idlegrid_common::protocol::{Duty, WINDOW};

/// A smaller share counts as 0, since the sleeps would be too long for any use.
const LEAST_SHARE: f64 = 1e-3;
/// Under a power cap, a device sleeps before its first launch, as if after a launch at least this
/// long.
const MIN_FIRST_LAUNCH: Duration = Duration::from_millis(500);
/// The recorded longest launch shrinks by this factor with each launch.
const DECAY: f64 = 0.9997;

/// When a device may launch. It computes for the volunteer's share of the time, multiplied by the
/// grid's duty.
pub struct DutyCycle {
    own_share: f64,
    duty: f64,
    /// When a duty under a power cap expires; `Duration::MAX` if there is no cap.
    valid_until: Duration,
    stands_by: bool,
    /// Under a power cap, a sleep is not cut short when the duty rises, since the server counts on
    /// the energy that it saves.
    sleep_required_until: Duration,
    /// The lowest duty since the latest launch ended.
    lowest_duty: f64,
    /// When the latest launch ended, and how long it took.
    latest: (Duration, Duration),
    pub(super) longest: Duration,
}

impl Default for DutyCycle {
    fn default() -> Self {
        Self {
            own_share: 1.0,
            duty: 1.0,
            lowest_duty: 1.0,
            valid_until: Duration::MAX,
            stands_by: false,
            sleep_required_until: Duration::ZERO,
            latest: (Duration::ZERO, Duration::ZERO),
            longest: Duration::ZERO,
        }
    }
}

impl DutyCycle {
    /// Sets the share of the time that the volunteer allows, from 0 to 1.
    pub fn set_own_share(&mut self, share: f64) {
        self.own_share = share.clamp(LEAST_SHARE, 1.0);
    }

    pub(super) fn on_reply(&mut self, now: Duration, duty: Option<Duty>, was_idle: bool) {
        let begins = was_idle || self.is_stopped(now);
        self.duty = duty.map_or(1.0, |duty| duty.share.clamp(0.0, 1.0));
        let valid_for = duty.and_then(|duty| duty.valid_for);
        self.valid_until = now.saturating_add(valid_for.map_or(Duration::MAX, Duration::from));
        self.stands_by = duty.is_some_and(|duty| duty.stands_by);
        if valid_for.is_none() {
            self.sleep_required_until = Duration::ZERO;
        } else if begins && self.sleep_required_until <= now {
            // Another device may just have used the same part of the power budget, so sleep before
            // the first launch.
            self.require_sleep(self.longest.max(MIN_FIRST_LAUNCH), self.duty, now);
        }
        self.lowest_duty = if begins { self.duty } else { self.lowest_duty.min(self.duty) };
    }

    fn require_sleep(&mut self, busy: Duration, duty: f64, now: Duration) {
        if self.valid_until < Duration::MAX && duty >= LEAST_SHARE {
            self.sleep_required_until = now + busy.div_f64(duty).saturating_sub(busy).min(WINDOW);
        }
    }

    /// Records a launch that has ended `now`. Returns its time plus the sleep that the volunteer's
    /// share requires.
    pub(super) fn on_launch(&mut self, busy: Duration, now: Duration) -> Duration {
        self.latest = (now, busy);
        self.longest = busy.max(self.longest.mul_f64(DECAY));
        let lowest = std::mem::replace(&mut self.lowest_duty, self.duty);
        self.require_sleep(busy, lowest, now);
        busy.div_f64(self.own_share)
    }

    /// Whether the next launch may be queued behind the running one, which is so only if no sleep
    /// comes between them.
    pub fn may_queue(&self) -> bool {
        self.own_share * self.duty >= 1.0
    }

    /// The share of the time for which the device may compute now.
    pub fn share(&self, now: Duration) -> f64 {
        if self.is_stopped(now) { 0.0 } else { self.own_share * self.duty }
    }

    /// Whether nothing may start until the server says otherwise.
    pub fn is_stopped(&self, now: Duration) -> bool {
        self.duty < LEAST_SHARE || now >= self.valid_until
    }

    /// If the device must sleep now, when that sleep ends.
    pub fn sleeping_until(&self, now: Duration) -> Option<Duration> {
        let (ended, busy) = self.latest;
        let whole = busy.div_f64(self.own_share * self.duty.max(LEAST_SHARE));
        let until = ended + whole.saturating_sub(busy);
        let until = if self.may_queue() {
            self.sleep_required_until
        } else {
            until.max(self.sleep_required_until)
        };
        (until > now && !self.is_stopped(now)).then_some(until)
    }

    /// Whether the grid would have the PC kept awake although it has no work.
    pub fn stands_by(&self) -> bool {
        self.stands_by
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn duty(share: f64, valid_for: Option<Duration>) -> Option<Duty> {
        Some(Duty { share, valid_for: valid_for.map(Into::into), stands_by: false })
    }

    #[test]
    fn both_shares_apply_and_only_the_volunteers_sleeps_are_reported() {
        let mut duty_cycle = DutyCycle::default();
        duty_cycle.set_own_share(0.5);
        duty_cycle.on_reply(Duration::ZERO, duty(0.25, None), false);
        let [mut now, mut worked, mut reported] = [Duration::ZERO; 3];
        for busy in [3, 48, 51, 900, 6].map(Duration::from_millis) {
            now += busy;
            worked += busy;
            reported += duty_cycle.on_launch(busy, now);
            now = duty_cycle.sleeping_until(now).unwrap();
        }
        assert_eq!((now, reported), (worked * 8, worked * 2));
        duty_cycle.on_launch(SECOND, now);
        duty_cycle.set_own_share(1.0);
        duty_cycle.on_reply(now, None, false);
        assert_eq!((duty_cycle.sleeping_until(now), duty_cycle.may_queue()), (None, true));
    }

    #[test]
    fn under_a_cap_a_sleep_comes_first_and_is_not_cut_short() {
        let mut duty_cycle = DutyCycle::default();
        let long = Some(60 * SECOND);
        duty_cycle.on_launch(SECOND, SECOND);
        duty_cycle.on_reply(10 * SECOND, duty(0.25, long), true);
        assert_eq!(duty_cycle.sleeping_until(10 * SECOND), Some(13 * SECOND));
        duty_cycle.on_launch(SECOND, 14 * SECOND);
        duty_cycle.on_reply(15 * SECOND, duty(1.0, long), false);
        assert_eq!(duty_cycle.sleeping_until(15 * SECOND), Some(17 * SECOND));
        duty_cycle.on_reply(16 * SECOND, None, false);
        assert_eq!(duty_cycle.sleeping_until(16 * SECOND), None);
    }

    #[test]
    fn a_duty_under_a_cap_runs_out() {
        let mut duty_cycle = DutyCycle::default();
        duty_cycle.on_reply(SECOND, duty(1.0, Some(SECOND)), false);
        assert_eq!([SECOND, 2 * SECOND].map(|now| duty_cycle.is_stopped(now)), [false, true]);
        duty_cycle.on_reply(SECOND, duty(-3.0, Some(Duration::MAX)), false);
        assert!(duty_cycle.is_stopped(SECOND));
    }
}
