//! Which devices the jobs want, and what is believed of each.

use std::collections::{BTreeMap, BTreeSet};

use idlegrid_common::JobId;

use super::Posting;
use super::caps::Room;
use super::grants::{Allowance, Seat, grant};
use super::model::Unit;
use super::yields::Estimate;
use crate::Scheduler;
use crate::device::{Device, Held};

/// A device that works is replaced only by one that is this much better, and not at all if others wait for it.
const INERTIA: f64 = 1.03;
const PINNED: f64 = 1e6;
/// The share of its rate that is believed of a device that has stalled.
const STALLED: f64 = 1e-3;

/// The devices that some job wants, in the order of their ids.
pub(super) struct Fleet<'a> {
    pub devices: Vec<&'a Device>,
    pub seats: Vec<Seat>,
    /// The caps at the moment, and each device's part of them.
    pub room: Room,
    pub allowances: Vec<Allowance>,
    pub postings: Vec<Posting>,
    /// The joules for a block of each round, on its median device.
    pub usual_costs: BTreeMap<JobId, Option<f64>>,
}

impl Scheduler {
    /// Whether a round has anything for a device to do, power aside.
    pub(super) fn is_wanted(&self, device: &Device, job_id: JobId) -> bool {
        self.is_able(device, job_id)
            && self.rounds.get(&job_id).is_some_and(|round| {
                round.is_running()
                    && (!round.free.is_empty()
                        || round.team.is_some()
                        || !round.stragglers.is_empty()
                        || device.current_round() == Some(job_id)
                        || round.has_work_for(device.voter))
            })
    }

    pub(super) fn survey(&self, rounds: &BTreeSet<JobId>, room: Room) -> Fleet<'_> {
        let mut devices = Vec::new();
        let mut seats = Vec::new();
        let mut postings = Vec::new();
        let mut usual_costs = BTreeMap::new();
        // The oldest job sets the order, so that it does not change with whose turn it is.
        for device in self.devices.values().filter(|device| !device.is_silent(self.now)) {
            let mut candidates = device.current_round().into_iter().chain(rounds.iter().copied());
            let Some(job_id) = candidates.find(|&job_id| self.is_wanted(device, job_id)) else {
                continue;
            };
            let usual = *usual_costs
                .entry(job_id)
                .or_insert_with(|| self.rounds[&job_id].yields.usual_cost());
            let estimate = self.estimate(device, job_id, usual);
            let unit = self.unit(device, estimate);
            seats.push(Seat {
                // Rounds are compared by their usual costs.
                unit: Unit { rate: unit.rate * usual.unwrap_or(1.0), ..unit },
                site: self.power.site(device.id.host),
                throttle: device.power.throttle(),
                is_sure: device.is_nimble(job_id),
            });
            devices.push(&**device);
            let has_work = !device.leases.is_empty() || !self.rounds[&job_id].free.is_empty();
            let block_time = usual.map_or(0.0, |_| 1.0 / estimate.rate);
            postings
                .push(Posting { block_time: has_work.then_some(block_time), ..Posting::default() });
        }
        let allowances = grant(&seats, &room, &room);
        Fleet { devices, seats, room, allowances, postings, usual_costs }
    }

    pub(super) fn estimate(
        &self,
        device: &Device,
        job_id: JobId,
        usual_cost: Option<f64>,
    ) -> Estimate {
        let round = &self.rounds[&job_id];
        let standing = self.power.relative_costs.get(&device.id).unwrap_or(&1.0);
        let guess = device.power.draw().watts / (usual_cost.unwrap_or(1.0) * standing);
        let blocks_for_each = round.ledger.blocks as f64 / self.devices.len() as f64;
        let estimate = round.yields.estimate(device.id, guess, blocks_for_each);
        match device.power.is_stalled(self.now) {
            true => Estimate { rate: STALLED * estimate.rate, hope: 1.0, hope_at_work: 1.0 },
            false => estimate,
        }
    }

    /// As it is ranked.
    pub(super) fn unit(
        &self,
        device: &Device,
        Estimate { rate, hope, hope_at_work }: Estimate,
    ) -> Unit {
        let is_last_check = |held: &Held| {
            !held.checks.is_empty()
                && self.rounds.get(&held.lease.job_id).is_some_and(|it| it.free.is_empty())
        };
        let is_awaited =
            self.teams.contains_key(&device.id) || device.leases.iter().any(is_last_check);
        let favour = match device.leases.is_empty() {
            _ if is_awaited => PINNED,
            false => INERTIA * hope_at_work,
            true => hope,
        };
        let draw = device.power.draw();
        Unit {
            id: device.id,
            rate: rate * favour,
            watts: draw.watts,
            awake_watts: draw.awake_watts,
        }
    }
}
