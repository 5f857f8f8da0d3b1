//! How much of the server one caller may take up. Admins and their own PCs are limited only in memory.

use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota};
use idlegrid_common::{AccountId, HostId};

use crate::api_error::ApiError;
use crate::listener::Origin;
use crate::store::Person;
use crate::tally::{Share, Tally};

/// A host has up to 32 devices, each with a call and a few downloads.
const HOST_CONNECTIONS: u64 = 128;
/// An account has so many, and more for each host of its quota.
const OWN_CONNECTIONS: u64 = 64;
const CONNECTIONS_PER_HOST: u64 = 8;
const UPLOADS: Limit = Limit { each: 8, all: 128 };
const UNAUTHENTICATED_DOWNLOADS: Limit = Limit { each: 32, all: 512 };
const UPLOAD_TRIES: u32 = 600;
const UPLOAD_PAUSE: Duration = Duration::from_millis(100);
/// The bytes of agents' calls that are in memory.
const FRAME_BYTES: Limit = Limit { each: 128 << 20, all: 512 << 20 };
/// Keys that have not been used for a while are dropped after this many checks.
const SWEEP_EVERY: u64 = 4096;

struct Limit {
    each: u64,
    all: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    Host(HostId),
    Account(AccountId),
    Unauthenticated(Origin),
    Trusted,
    Everybody,
}

/// A burst of events for each key, and then a steady trickle.
pub struct Rate<K: Clone + Eq + Hash> {
    limiter: DefaultKeyedRateLimiter<K>,
    checks: AtomicU64,
    complaint: &'static str,
}

impl<K: Clone + Eq + Hash> Rate<K> {
    pub fn new(burst: u32, then_one_in: Duration, complaint: &'static str) -> Self {
        let quota = Quota::with_period(then_one_in).unwrap_or(Quota::per_second(NonZeroU32::MAX));
        let quota = quota.allow_burst(NonZeroU32::MIN.saturating_add(burst - 1));
        Self {
            limiter: DefaultKeyedRateLimiter::keyed(quota),
            checks: AtomicU64::new(0),
            complaint,
        }
    }

    pub fn check(&self, key: &K) -> Result<(), ApiError> {
        if self.checks.fetch_add(1, Ordering::Relaxed).is_multiple_of(SWEEP_EVERY) {
            self.limiter.retain_recent();
        }
        let refuse = |early: governor::NotUntil<_>| {
            ApiError::TooMany(self.complaint, early.wait_time_from(self.limiter.clock().now()))
        };
        self.limiter.check_key(key).map_err(refuse)
    }
}

pub struct Allowances {
    pub calls: Rate<Holder>,
    pub downloads: Rate<HostId>,
    /// These two are writes to the database that cost a caller nothing.
    pub new_hosts: Rate<AccountId>,
    pub upgrades: Rate<HostId>,
    /// Lines in the log, for calls that fail and for others.
    pub log_lines: Rate<bool>,
    connections: Tally<Holder>,
    uploads: Tally<Holder>,
    frames: Tally<Holder>,
}

/// Memory for one agent's call.
pub struct FrameRoom([Option<(Share<Holder>, u64)>; 2]);

impl Default for Allowances {
    fn default() -> Self {
        let (connections, uploads, frames) = Default::default();
        Self {
            calls: Rate::new(
                500,
                Duration::from_millis(10),
                "a caller may make 100 calls a second",
            ),
            downloads: Rate::new(
                5000,
                Duration::from_millis(1),
                "a host may start 1,000 downloads a second",
            ),
            new_hosts: Rate::new(
                2000,
                Duration::from_secs(60),
                "this account has had too many new hosts",
            ),
            upgrades: Rate::new(
                5,
                Duration::from_secs(600),
                "this host changes its release too often",
            ),
            log_lines: Rate::new(1000, Duration::from_millis(50), "too many lines"),
            connections,
            uploads,
            frames,
        }
    }
}

impl Allowances {
    pub fn count_call(&self, person: &Person) -> Result<(), ApiError> {
        person.scope().map_or(Ok(()), |account| self.calls.check(&Holder::Account(account)))
    }

    /// For a connection on which anybody fetches a build.
    pub fn unauthenticated_download(&self, origin: Origin) -> Result<[Share<Holder>; 2], ApiError> {
        let own =
            self.connections.take(Holder::Unauthenticated(origin), UNAUTHENTICATED_DOWNLOADS.each);
        let shares =
            own.zip(self.connections.take(Holder::Everybody, UNAUTHENTICATED_DOWNLOADS.all));
        shares.map(Into::into).ok_or(busy("too many builds are being fetched"))
    }

    /// For a connection of an account, or of one of its hosts.
    pub fn connection(
        &self,
        person: &Person,
        host: Option<HostId>,
    ) -> Result<Vec<Share<Holder>>, ApiError> {
        let shared = (
            Holder::Account(person.id),
            OWN_CONNECTIONS + CONNECTIONS_PER_HOST * person.quotas.hosts,
        );
        let own = host.map(|host| (Holder::Host(host), HOST_CONNECTIONS));
        let shares = own
            .into_iter()
            .chain([shared])
            .map(|(holder, limit)| self.connections.take(holder, limit));
        shares.collect::<Option<_>>().ok_or(busy("this caller has too many connections open"))
    }

    /// For as long as an upload lasts. It waits for a turn, since few scripts would send a file twice.
    pub async fn upload(&self, person: &Person) -> Result<Option<[Share<Holder>; 2]>, ApiError> {
        let Some(account) = person.scope() else { return Ok(None) };
        for _ in 0..UPLOAD_TRIES {
            let own = self.uploads.take(Holder::Account(account), UPLOADS.each);
            if let Some(shares) = own.zip(self.uploads.take(Holder::Everybody, UPLOADS.all)) {
                return Ok(Some(shares.into()));
            }
            tokio::time::sleep(UPLOAD_PAUSE).await;
        }
        Err(busy("too many uploads are under way"))
    }

    /// Trusted hosts have as much room as all volunteers, and none of theirs.
    pub fn frame(&self, volunteer: Option<AccountId>) -> FrameRoom {
        let share = |holder, limit| (self.frames.empty_share(holder), limit);
        let own = volunteer.map(|account| share(Holder::Account(account), FRAME_BYTES.each));
        let all = share(volunteer.map_or(Holder::Trusted, |_| Holder::Everybody), FRAME_BYTES.all);
        FrameRoom([own, Some(all)])
    }
}

impl FrameRoom {
    pub fn grow(&mut self, bytes: usize) -> Result<(), ApiError> {
        let fits =
            self.0.iter_mut().flatten().all(|(share, limit)| share.grow(bytes as u64, *limit));
        if fits { Ok(()) } else { Err(busy("too many large results are arriving at once")) }
    }
}

pub fn busy(cause: &'static str) -> ApiError {
    ApiError::TooMany(cause, Duration::ZERO)
}
