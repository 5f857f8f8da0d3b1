//! Fair sharing. Owners get equal device time. An owner's time is divided equally among their jobs
//! of the highest priority.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use idlegrid_api::spec::Priority;
use idlegrid_common::{JobId, OwnerId};

/// Device time in microseconds.
pub(super) type Service = i64;

type Rank = (OwnerId, Reverse<Priority>);

#[derive(Default)]
pub(super) struct FairShare {
    /// An owner's account outlives their jobs, so that a stream of small jobs earns no extra time.
    owners: Accounts<OwnerId>,
    ranks: BTreeMap<Rank, Accounts<JobId>>,
    rank_of: BTreeMap<JobId, Rank>,
}

impl FairShare {
    /// Adds a job, or moves it to another owner or priority.
    pub fn place(&mut self, job_id: JobId, owner: OwnerId, priority: Priority) {
        let rank = (owner, Reverse(priority));
        if self.rank_of.get(&job_id) != Some(&rank) {
            self.remove(job_id);
            self.rank_of.insert(job_id, rank);
            self.ranks.entry(rank).or_default().service.insert(job_id, Service::MIN);
        }
    }

    pub fn remove(&mut self, job_id: JobId) {
        self.set_wanting(job_id, false, 0);
        if let Some(rank) = self.rank_of.remove(&job_id)
            && let Some(jobs) = self.ranks.get_mut(&rank)
        {
            jobs.service.remove(&job_id);
            if jobs.service.is_empty() {
                self.ranks.remove(&rank);
            }
        }
    }

    /// Sets whether a job has blocks to lease. A job that had none comes back at most `head_start`
    /// behind the others, and does not make up for lost time.
    pub fn set_wanting(&mut self, job_id: JobId, wanting: bool, head_start: Service) {
        let Some(&rank) = self.rank_of.get(&job_id) else { return };
        self.ranks.entry(rank).or_default().set_wanting(job_id, wanting, head_start);
        let owner_wants = self.wanting_of(rank.0).next().is_some();
        self.owners.set_wanting(rank.0, owner_wants, head_start);
    }

    /// Adds to the service of a job and of its owner. A negative amount is a refund. `lead` is how
    /// far ahead a job may get before devices leave it.
    pub fn charge(&mut self, job_id: JobId, amount: Service, lead: Service) {
        let Some(&rank) = self.rank_of.get(&job_id) else { return };
        self.ranks.entry(rank).or_default().charge(job_id, amount, lead);
        self.owners.charge(rank.0, amount, lead);
    }

    pub fn owner(&self, job_id: JobId) -> Option<OwnerId> {
        self.rank_of.get(&job_id).map(|rank| rank.0)
    }

    /// Whether two jobs have the same owner, and the first has the higher priority.
    pub fn outranks(&self, job_id: JobId, other: JobId) -> bool {
        let ranks = self.rank_of.get(&job_id).zip(self.rank_of.get(&other));
        ranks.is_some_and(|(own, other)| own.0 == other.0 && own < other)
    }

    /// The jobs that have blocks to lease, neediest first.
    pub fn wanting(&self) -> impl Iterator<Item = JobId> {
        self.owners.wanting().flat_map(|owner| self.wanting_of(owner))
    }

    /// Whether `job_id` may have a device although `neediest` wants one: it does not rank lower,
    /// and is less than `lead` ahead.
    pub fn may_keep(&self, job_id: JobId, neediest: JobId, lead: Service) -> bool {
        let (Some(&rank), Some(&(other, _))) =
            (self.rank_of.get(&job_id), self.rank_of.get(&neediest))
        else {
            return false;
        };
        let rival = if rank.0 == other { Some(neediest) } else { self.wanting_of(rank.0).next() };
        self.owners.lead(rank.0, other) < lead
            && rival.is_none_or(|rival| match self.rank_of[&rival] {
                same if same == rank => self.ranks[&rank].lead(job_id, rival) < lead,
                unlike => rank < unlike,
            })
    }

    fn wanting_of(&self, owner: OwnerId) -> impl Iterator<Item = JobId> {
        let ranks = self.ranks.range((owner, Reverse(Priority::HIGHEST))..);
        ranks.take_while(move |(rank, _)| rank.0 == owner).flat_map(|(_, jobs)| jobs.wanting())
    }
}

/// The service that each of some peers has had: the owners, or the jobs of one owner and priority.
struct Accounts<K> {
    service: BTreeMap<K, Service>,
    /// The peers that want a device, least served first.
    queue: BTreeSet<(Service, K)>,
    /// The service that every peer in `queue` has reached. It never falls.
    level: Service,
}

impl<K> Default for Accounts<K> {
    fn default() -> Self {
        Self { service: BTreeMap::new(), queue: BTreeSet::new(), level: 0 }
    }
}

impl<K: Copy + Ord> Accounts<K> {
    fn set_wanting(&mut self, key: K, wanting: bool, head_start: Service) {
        let service = self.service.entry(key).or_insert(Service::MIN);
        if !wanting {
            self.queue.remove(&(*service, key));
        } else if !self.queue.contains(&(*service, key)) {
            *service = (*service).max(self.level.saturating_sub(head_start));
            self.queue.insert((*service, key));
        }
    }

    fn charge(&mut self, key: K, amount: Service, lead: Service) {
        let Some(service) = self.service.get_mut(&key) else { return };
        let was_wanting = self.queue.remove(&(*service, key));
        *service = service.saturating_add(amount);
        if was_wanting {
            self.queue.insert((*service, key));
        }
        let (service, floor) = (*service, service.saturating_sub(2 * lead));
        // A peer falls this far behind only if devices cannot run it. It earns no more credit, and
        // must not hold down the level at which newcomers start.
        if let Some(&(_, laggard)) = self.queue.first().filter(|&&(least, _)| least < floor) {
            self.queue.pop_first();
            self.queue.insert((floor, laggard));
            self.service.insert(laggard, floor);
        }
        self.level = self.level.max(self.queue.first().map_or(service, |&(least, _)| least));
    }

    fn wanting(&self) -> impl Iterator<Item = K> {
        self.queue.iter().map(|&(_, key)| key)
    }

    fn lead(&self, key: K, other: K) -> Service {
        let service = |key| self.service.get(&key).copied().unwrap_or(Service::MIN);
        service(key).saturating_sub(service(other))
    }
}
