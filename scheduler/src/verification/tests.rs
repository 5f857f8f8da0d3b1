//! A verifier and one ledger, with no scheduler.

use std::time::Duration;

use idlegrid_common::{Abilities, DeviceId, LeaseId, Likeness, Needs, SplitMix64};

use super::*;
use crate::fleet::{Classes, Device, Workers};

const JOB: JobId = JobId(1);
const ALL: BlockRange = BlockRange { start: 0, end: 4 };

/// A job of four blocks under `quorum`. Hosts 1 to 3 are each lent by a different volunteer.
struct Quorum {
    verifier: Verifier,
    ledger: Ledger,
}

fn voter(host: u64) -> Voter {
    Voter::Volunteer(AccountId(host))
}

impl Quorum {
    fn new(server_can_compute: bool) -> Self {
        let mut verifier = Verifier::new(Duration::from_secs(25));
        for host in 1..=3 {
            let standing = Standing { volunteer: Some(AccountId(host)), ..Standing::default() };
            verifier.load_standing(HostId(host), standing);
        }
        let checks = Checks { verify: Verify::Quorum, server_can_compute, ..Checks::none() };
        let timers = Timers::new(Duration::ZERO, Duration::ZERO);
        Self { verifier, ledger: Ledger::new(JOB, ALL.len(), 1, checks, timers) }
    }

    /// A host delivers every block, as the attempt with its own number. Host 1's is the accepted one.
    fn deliver(&mut self, host: u64) {
        let all_if = |is_so: bool| if is_so { ALL.into() } else { RangeSet::default() };
        let delivery = Delivery {
            id: AttemptId(host),
            host: HostId(host),
            range: ALL,
            accepted: all_if(host == 1),
            checks: all_if(host != 1),
            is_void: false,
            unpaid: Default::default(),
        };
        self.verifier.record(&mut self.ledger, &[delivery], Duration::ZERO);
    }

    /// Answers every comparison that the ledger asks for, and returns the actions that follow.
    fn compare(&mut self, likeness: impl Fn(Comparison) -> Likeness) -> Vec<Action> {
        for action in self.ledger.take_actions().unwrap() {
            let Action::Compare(asked) = action else { panic!("{action:?}") };
            self.ledger.on_compared(asked, &[(asked.range, likeness(asked))]);
        }
        self.ledger.take_actions().unwrap_or_default()
    }

    /// Polls with only host 1 online.
    fn poll(&mut self, seconds: u64) -> Option<Duration> {
        let mut classes = Classes::default();
        classes.join(&Device::new(Device::of_host(1).id, voter(1), Abilities::default()));
        let checkers =
            Checkers { classes: &classes, needs: &Needs::default(), workers: &Workers::default() };
        let now = Duration::from_secs(seconds);
        self.verifier.poll(&mut self.ledger, checkers, now, &mut SplitMix64::new(0))
    }
}

#[test]
fn a_result_is_checked_by_another_volunteer_and_its_author_is_then_credited() {
    let mut job = Quorum::new(false);
    job.deliver(1);
    assert!(!job.ledger.has_check_for(voter(1)) && !job.ledger.is_settled());
    assert_eq!(job.ledger.pick_checks(voter(2), 10), ALL.into());
    job.deliver(2);
    assert_eq!(job.compare(|_| Likeness::Same), []);
    assert!(job.ledger.is_settled());
    let credited = Standing { passed: 4, ..job.verifier.standing(HostId(1)) };
    assert_eq!(job.verifier.reward(&job.ledger), [Verdict::Rated(HostId(1), credited)]);
}

#[test]
fn a_check_that_nobody_can_do_stalls_the_job_until_it_is_waived() {
    let mut job = Quorum::new(false);
    job.deliver(1);
    assert!(job.poll(2).is_some());
    assert_eq!(job.ledger.stall(), Some(Stall::Unchecked(4)));
    job.ledger.waive();
    assert!(job.ledger.is_settled());
}

#[test]
fn a_result_that_the_server_contradicts_is_revoked_and_is_a_strike_unless_hardware_may_explain_it()
{
    let host = HostId(1);
    for (likeness, penalty) in [
        (Likeness::Different, Action::Strike { host, blocks: 1 }),
        (Likeness::Apart, Action::Overrule(host)),
    ] {
        let mut job = Quorum::new(true);
        job.deliver(1);
        job.poll(0);
        let blocks = BlockRange::new(0, 1);
        let actions = job.compare(|_| likeness);
        let [Action::Store(Verdict::Revoked { blocks: revoked, .. }), last] = &actions[..] else {
            panic!("{actions:?}");
        };
        assert_eq!((revoked.len(), last), (blocks.len(), &penalty));
        job.ledger.distrust(host);
        assert!(job.ledger.accepted().is_empty(), "its other results are revoked too");
    }
}

#[test]
fn two_strikes_are_quarantine_until_a_pardon() {
    let mut verifier = Quorum::new(false).verifier;
    assert!(!verifier.strike(HostId(1), 1).is_quarantined());
    assert!(verifier.strike(HostId(1), 1).is_quarantined());
    verifier.load_standing(HostId(1), Standing::default());
    assert!(verifier.standing(HostId(1)).is_quarantined(), "a stored standing is older");
    verifier.pardon(HostId(1));
    let Standing { strikes, mismatches, .. } = verifier.standing(HostId(1));
    assert_eq!((strikes, mismatches), (0, 2));
}

#[test]
fn of_two_offers_in_a_batch_only_the_first_is_accepted_and_paid() {
    let job = Quorum::new(false);
    let mut judge = BatchJudge::default();
    let judged = [1, 2].map(|host| {
        let device: DeviceId = Device::of_host(host).id;
        let offer = Offer {
            job_id: JOB,
            range: ALL,
            device,
            lease: LeaseId(host),
            retriable: Default::default(),
        };
        let Judgement { accepted, earned, .. } = judge.judge(&job.ledger, offer, voter(host), None);
        (accepted.len(), earned)
    });
    assert_eq!(judged, [(4, 4), (0, 0)]);
}
