//! A store for a test's fleet, in which a result is a number: 0 if it is right.

use idlegrid_common::{AccountId, AttemptId, BlockRange, HostId, JobId, Likeness};

use crate::{Comparison, Delivery, Judgement, Offer, Standing, Verdict};

/// A host's result for the block at a position.
pub type Behaviour = fn(u64) -> u64;

struct Attempt {
    offer: Offer,
    delivery: Delivery,
    earned: u64,
    behaviour: Behaviour,
}

pub struct TestStore {
    /// Indexed by host, as `behaviours` is.
    pub standings: Vec<Standing>,
    pub behaviours: Vec<Behaviour>,
    /// The likeness of results that differ.
    pub mismatch: Likeness,
    attempts: Vec<Attempt>,
}

impl TestStore {
    pub fn new(volunteers: &[Option<u64>]) -> Self {
        let standing =
            |id: &Option<u64>| Standing { volunteer: id.map(AccountId), ..Standing::default() };
        Self {
            standings: volunteers.iter().map(standing).collect(),
            behaviours: vec![|_| 0; volunteers.len()],
            mismatch: Likeness::Different,
            attempts: Vec::new(),
        }
    }

    /// Stores an attempt. Returns `None` if it is stored already.
    pub fn append(
        &mut self,
        offer: Offer,
        Judgement { accepted, checks, earned, unpaid, .. }: Judgement,
    ) -> Option<Delivery> {
        let key = |offer: &Offer| (offer.device.host, offer.lease, offer.range);
        if self.attempts.iter().rev().any(|attempt| key(&attempt.offer) == key(&offer)) {
            return None;
        }
        let id = AttemptId(self.attempts.len() as u64);
        let host = offer.device.host;
        let delivery =
            Delivery { id, host, range: offer.range, accepted, checks, is_void: false, unpaid };
        let behaviour = self.behaviours[host.0 as usize];
        self.attempts.push(Attempt { offer, delivery: delivery.clone(), earned, behaviour });
        Some(delivery)
    }

    fn of(&self, job_id: JobId) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(move |attempt| attempt.offer.job_id == job_id)
    }

    pub fn deliveries(&self, job_id: JobId) -> Vec<Delivery> {
        self.of(job_id).map(|attempt| attempt.delivery.clone()).collect()
    }

    pub fn earned(&self, job_id: JobId, host: HostId) -> u64 {
        self.of(job_id).filter(|own| own.delivery.host == host).map(|own| own.earned).sum()
    }

    /// How many blocks of a job's result are wrong.
    pub fn wrong(&self, job_id: JobId) -> usize {
        let in_one = |own: &Attempt| {
            let accepted = own.delivery.accepted.iter().flat_map(|range| range.start..range.end);
            accepted.filter(|&at| (own.behaviour)(at) != 0).count()
        };
        self.of(job_id).map(in_one).sum()
    }

    pub fn compare(&self, asked: Comparison) -> Vec<(BlockRange, Likeness)> {
        let result = |id: Option<AttemptId>, at| {
            id.map_or(0, |id| (self.attempts[id.0 as usize].behaviour)(at))
        };
        let mut runs: Vec<(BlockRange, Likeness)> = Vec::new();
        for at in asked.range.start..asked.range.end {
            let is_same = result(Some(asked.attempt), at) == result(asked.other, at);
            let likeness = if is_same { Likeness::Same } else { self.mismatch };
            match runs.last_mut() {
                Some((run, last)) if *last == likeness => run.end += 1,
                _ => runs.push((BlockRange::new(at, at + 1), likeness)),
            }
        }
        runs
    }

    pub fn apply(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Revoked { job_id, host, blocks, .. } => {
                let is_its =
                    |own: &&mut Attempt| (own.offer.job_id, own.delivery.host) == (job_id, host);
                for Attempt { delivery, earned, .. } in self.attempts.iter_mut().filter(is_its) {
                    delivery.accepted = delivery.accepted.difference(&blocks);
                    (delivery.is_void, *earned) = (true, delivery.accepted.len());
                }
            }
            Verdict::Struck(host, standing) | Verdict::Rated(host, standing) => {
                self.standings[host.0 as usize] = standing;
            }
        }
    }
}
