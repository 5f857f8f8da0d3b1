//! Whose turn it is: owners get equal device time, which goes to their jobs of the highest
//! priority, equally again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use idlegrid_common::spec::Priority;
use idlegrid_common::{OwnerId, RoundId};

/// Device time in microseconds.
pub(crate) type Service = i64;

type Rank = (OwnerId, Reverse<Priority>);

#[derive(Default)]
pub(crate) struct Shares {
    /// An owner's account outlives their jobs, so that a stream of small ones earns no extra.
    owners: Accounts<OwnerId>,
    ranks: BTreeMap<Rank, Accounts<RoundId>>,
    rank_of: BTreeMap<RoundId, Rank>,
}

impl Shares {
    /// Enters a round, or moves it.
    pub fn place(&mut self, of: RoundId, owner: OwnerId, priority: Priority) {
        let rank = (owner, Reverse(priority));
        if self.rank_of.get(&of) != Some(&rank) {
            self.remove(of);
            self.rank_of.insert(of, rank);
            self.ranks.entry(rank).or_default().service.insert(of, Service::MIN);
        }
    }

    pub fn remove(&mut self, of: RoundId) {
        self.set_wanting(of, false, 0);
        if let Some(rank) = self.rank_of.remove(&of)
            && let Some(rounds) = self.ranks.get_mut(&rank)
        {
            rounds.service.remove(&of);
            if rounds.service.is_empty() {
                self.ranks.remove(&rank);
            }
        }
    }

    /// Says whether a round has blocks to lease. One that had none comes back at most `head_start`
    /// behind the others, rather than making up for lost time.
    pub fn set_wanting(&mut self, of: RoundId, wanting: bool, head_start: Service) {
        let Some(&rank) = self.rank_of.get(&of) else { return };
        self.ranks.entry(rank).or_default().set_wanting(of, wanting, head_start);
        let owner_wants = self.wanting_of(rank.0).next().is_some();
        self.owners.set_wanting(rank.0, owner_wants, head_start);
    }

    /// Adds to a round's service, and its owner's. A negative amount is a refund. Devices leave a
    /// round that is `lead` ahead, if they can.
    pub fn charge(&mut self, of: RoundId, amount: Service, lead: Service) {
        let Some(&rank) = self.rank_of.get(&of) else { return };
        self.ranks.entry(rank).or_default().charge(of, amount, lead);
        self.owners.charge(rank.0, amount, lead);
    }

    pub fn owner(&self, of: RoundId) -> Option<OwnerId> {
        self.rank_of.get(&of).map(|rank| rank.0)
    }

    /// The rounds that have blocks to lease, neediest first.
    pub fn wanting(&self) -> impl Iterator<Item = RoundId> {
        self.owners.wanting().flat_map(|owner| self.wanting_of(owner))
    }

    /// Whether `of` may have a device although `neediest` wants one: it does not rank lower, and is
    /// less than `lead` ahead.
    pub fn may_keep(&self, of: RoundId, neediest: RoundId, lead: Service) -> bool {
        let (Some(&rank), Some(&(other, _))) = (self.rank_of.get(&of), self.rank_of.get(&neediest))
        else {
            return false;
        };
        let rival = if rank.0 == other { Some(neediest) } else { self.wanting_of(rank.0).next() };
        self.owners.lead(rank.0, other) < lead
            && rival.is_none_or(|rival| match self.rank_of[&rival] {
                same if same == rank => self.ranks[&rank].lead(of, rival) < lead,
                unlike => rank < unlike,
            })
    }

    fn wanting_of(&self, owner: OwnerId) -> impl Iterator<Item = RoundId> {
        let ranks = self.ranks.range((owner, Reverse(Priority::HIGHEST))..);
        ranks.take_while(move |(rank, _)| rank.0 == owner).flat_map(|(_, rounds)| rounds.wanting())
    }
}

/// The service that each of some equals has had.
struct Accounts<K> {
    service: BTreeMap<K, Service>,
    /// Those that want a device, least served first.
    queue: BTreeSet<(Service, K)>,
    /// The service that all of those have reached. It never falls.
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
        // One that falls this far behind is one that devices cannot run. It earns no more credit,
        // and must not hold down the level at which newcomers start.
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
