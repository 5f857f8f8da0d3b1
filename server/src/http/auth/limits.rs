//! Limits on the calls, connections and memory of each caller. Admins and trusted hosts are limited only in memory.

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
use crate::tally::{Reservation, Tally};

/// A host has up to 32 devices, each with a call and a few downloads.
const HOST_CONNECTIONS: u64 = 128;
/// An account may have this many connections, and `CONNECTIONS_PER_HOST` more for each host of its quota.
const OWN_CONNECTIONS: u64 = 64;
const CONNECTIONS_PER_HOST: u64 = 8;
const UPLOADS: Limit = Limit { each: 8, all: 128 };
const UNAUTHENTICATED_DOWNLOADS: Limit = Limit { each: 32, all: 512 };
const UPLOAD_TRIES: u32 = 600;
const UPLOAD_PAUSE: Duration = Duration::from_millis(100);
/// The bytes of agents' calls that are in memory.
const FRAME_BYTES: Limit = Limit { each: 128 << 20, all: 512 << 20 };
/// A rate limiter drops its idle keys once in this many checks.
const SWEEP_EVERY: u64 = 4096;

/// A limit for each caller, and one for all of them together.
struct Limit {
    each: u64,
    all: u64,
}

/// Whom something is counted against.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum LimitKey {
    Host(HostId),
    Account(AccountId),
    Unauthenticated(Origin),
    Trusted,
    Everybody,
}

/// Allows each key a burst of events, and after that one event in each period.
pub struct RateLimiter<K: Clone + Eq + Hash> {
    limiter: DefaultKeyedRateLimiter<K>,
    checks: AtomicU64,
    message: &'static str,
}

impl<K: Clone + Eq + Hash> RateLimiter<K> {
    pub fn new(burst: u32, period: Duration, message: &'static str) -> Self {
        let quota = Quota::with_period(period).unwrap_or(Quota::per_second(NonZeroU32::MAX));
        let quota = quota.allow_burst(NonZeroU32::MIN.saturating_add(burst - 1));
        Self { limiter: DefaultKeyedRateLimiter::keyed(quota), checks: AtomicU64::new(0), message }
    }

    pub fn check(&self, key: &K) -> Result<(), ApiError> {
        if self.checks.fetch_add(1, Ordering::Relaxed).is_multiple_of(SWEEP_EVERY) {
            self.limiter.retain_recent();
        }
        let refuse = |early: governor::NotUntil<_>| {
            ApiError::TooMany(self.message, early.wait_time_from(self.limiter.clock().now()))
        };
        self.limiter.check_key(key).map_err(refuse)
    }
}

pub struct Limits {
    pub calls: RateLimiter<LimitKey>,
    pub downloads: RateLimiter<HostId>,
    /// Enrolling a host writes to the database, at no cost to the caller.
    pub new_hosts: RateLimiter<AccountId>,
    /// The accounts that public links make.
    pub new_volunteers: RateLimiter<Origin>,
    /// What a volunteer's agent says of itself is stored whenever it changes.
    pub check_ins: RateLimiter<HostId>,
    /// A change of a host's release also writes to the database.
    pub upgrades: RateLimiter<HostId>,
    /// Lines in the log. The key is whether the call failed, so that neither sort crowds out the other.
    pub log_lines: RateLimiter<bool>,
    connections: Tally<LimitKey>,
    uploads: Tally<LimitKey>,
    frames: Tally<LimitKey>,
}

/// The memory reserved for one agent's call: a reservation and its limit, for the account and for all callers.
pub struct FrameMemory([Option<(Reservation<LimitKey>, u64)>; 2]);

impl Default for Limits {
    fn default() -> Self {
        Self {
            calls: RateLimiter::new(
                500,
                Duration::from_millis(10),
                "a caller may make 100 calls a second",
            ),
            downloads: RateLimiter::new(
                5000,
                Duration::from_millis(1),
                "a host may start 1,000 downloads a second",
            ),
            new_hosts: RateLimiter::new(
                2000,
                Duration::from_secs(60),
                "this account has had too many new hosts",
            ),
            new_volunteers: RateLimiter::new(
                60,
                Duration::from_secs(600),
                "too many volunteers have come from this address",
            ),
            check_ins: RateLimiter::new(
                200,
                Duration::from_secs(5),
                "this host checks in too often",
            ),
            upgrades: RateLimiter::new(
                5,
                Duration::from_secs(600),
                "this host changes its release too often",
            ),
            log_lines: RateLimiter::new(1000, Duration::from_millis(50), "too many lines"),
            connections: Tally::default(),
            uploads: Tally::default(),
            frames: Tally::default(),
        }
    }
}

impl Limits {
    pub fn count_call(&self, person: &Person) -> Result<(), ApiError> {
        person.scope().map_or(Ok(()), |account| self.calls.check(&LimitKey::Account(account)))
    }

    /// Reserves a connection on which an unauthenticated caller downloads a build.
    pub fn unauthenticated_download(
        &self,
        origin: Origin,
    ) -> Result<[Reservation<LimitKey>; 2], ApiError> {
        let own = self
            .connections
            .take(LimitKey::Unauthenticated(origin), UNAUTHENTICATED_DOWNLOADS.each);
        let reservations =
            own.zip(self.connections.take(LimitKey::Everybody, UNAUTHENTICATED_DOWNLOADS.all));
        reservations.map(Into::into).ok_or(busy("too many builds are being fetched"))
    }

    /// Reserves a connection for an account, or for one of its hosts.
    pub fn connection(
        &self,
        person: &Person,
        host: Option<HostId>,
    ) -> Result<Vec<Reservation<LimitKey>>, ApiError> {
        let shared = (
            LimitKey::Account(person.id),
            OWN_CONNECTIONS + CONNECTIONS_PER_HOST * person.quotas.hosts,
        );
        let own = host.map(|host| (LimitKey::Host(host), HOST_CONNECTIONS));
        let reservations = own
            .into_iter()
            .chain([shared])
            .map(|(holder, limit)| self.connections.take(holder, limit));
        reservations.collect::<Option<_>>().ok_or(busy("this caller has too many connections open"))
    }

    /// Reserves a slot for an upload. It waits up to a minute for one, because few scripts retry a refused upload.
    pub async fn upload(
        &self,
        person: &Person,
    ) -> Result<Option<[Reservation<LimitKey>; 2]>, ApiError> {
        let Some(account) = person.scope() else { return Ok(None) };
        for _ in 0..UPLOAD_TRIES {
            let own = self.uploads.take(LimitKey::Account(account), UPLOADS.each);
            if let Some(reservations) = own.zip(self.uploads.take(LimitKey::Everybody, UPLOADS.all))
            {
                return Ok(Some(reservations.into()));
            }
            tokio::time::sleep(UPLOAD_PAUSE).await;
        }
        Err(busy("too many uploads are under way"))
    }

    /// An empty reservation for a frame. Trusted hosts have a pool of their own, as large as that of all volunteers.
    pub fn frame(&self, volunteer: Option<AccountId>) -> FrameMemory {
        let reservation = |holder, limit| (self.frames.empty_reservation(holder), limit);
        let own =
            volunteer.map(|account| reservation(LimitKey::Account(account), FRAME_BYTES.each));
        let all = reservation(
            volunteer.map_or(LimitKey::Trusted, |_| LimitKey::Everybody),
            FRAME_BYTES.all,
        );
        FrameMemory([own, Some(all)])
    }
}

impl FrameMemory {
    pub fn grow(&mut self, bytes: usize) -> Result<(), ApiError> {
        let fits = self
            .0
            .iter_mut()
            .flatten()
            .all(|(reservation, limit)| reservation.grow(bytes as u64, *limit));
        if fits { Ok(()) } else { Err(busy("too many large results are arriving at once")) }
    }
}

pub fn busy(cause: &'static str) -> ApiError {
    ApiError::TooMany(cause, Duration::ZERO)
}
