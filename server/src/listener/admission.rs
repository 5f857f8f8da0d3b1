//! Limits the number of unauthenticated connections. A connection is unauthenticated until a request on it
//! shows a valid secret. At the limit, a new one evicts an older one.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::keep_alive::KeepAlive;

const MAX_UNAUTHENTICATED_CONNECTIONS: usize = 1024;
/// The size of the budget of [`UnauthenticatedConnections::take_accept_delay`].
const MAX_ACCEPT_DELAYS: u32 = 200;

/// A caller's address as limits count it. An IPv6 address is cut to its /64, since one subscriber has a
/// whole /64.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Origin(pub IpAddr);

impl From<IpAddr> for Origin {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        })
    }
}

/// The open connections that have not authenticated.
#[derive(Clone, Default)]
pub struct UnauthenticatedConnections(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Each origin's connections by their numbers, so oldest first, with when each was opened and the token that
    /// closes it.
    by_origin: HashMap<Origin, BTreeMap<u64, (Instant, CancellationToken)>>,
    /// How many connections `by_origin` has in all.
    count: usize,
    /// How many connections have ever been opened, which is the number of the latest.
    opened: u64,
    /// The accept delays that have been taken and not yet earned back.
    delays_taken: u32,
}

/// The origin and the caller of one connection. Every request on it has this as an extension.
pub struct ConnectionInfo {
    pub origin: Origin,
    pub(super) close: CancellationToken,
    number: u64,
    keep_alive: Arc<KeepAlive>,
    unauthenticated: UnauthenticatedConnections,
    /// The hash of the latest valid secret, and the permit that counts this connection against that caller's
    /// limit.
    caller: Mutex<Option<(idlegrid_common::Digest, Box<dyn Any + Send>)>>,
}

impl UnauthenticatedConnections {
    /// Registers a new connection. At the limit, it first evicts another.
    pub fn admit(&self, origin: Origin, keep_alive: Arc<KeepAlive>) -> ConnectionInfo {
        if self.state().count >= MAX_UNAUTHENTICATED_CONNECTIONS {
            self.evict_one(Duration::ZERO);
        }
        let mut state = self.state();
        let close = CancellationToken::new();
        state.opened += 1;
        state.count += 1;
        let number = state.opened;
        state.by_origin.entry(origin).or_default().insert(number, (Instant::now(), close.clone()));
        ConnectionInfo {
            origin,
            close,
            number,
            keep_alive,
            unauthenticated: self.clone(),
            caller: Mutex::default(),
        }
    }

    /// Whether to wait a moment before admitting a connection that would evict another.
    ///
    /// A fleet that reconnects all at once only needs time to authenticate. Delays come from a budget, to
    /// which each connection that authenticates returns one, so a flood causes few.
    pub fn take_accept_delay(&self) -> bool {
        let mut state = self.state();
        let delays = state.count >= MAX_UNAUTHENTICATED_CONNECTIONS
            && state.delays_taken < MAX_ACCEPT_DELAYS;
        state.delays_taken += u32::from(delays);
        delays
    }

    /// Closes the oldest connection of the origin that has the most, unless it is younger than `least_age`.
    pub fn evict_one(&self, least_age: Duration) {
        let mut state = self.state();
        let oldest = state.by_origin.iter().filter_map(|(&origin, own)| {
            let (&number, &(opened, _)) = own.first_key_value()?;
            Some((own.len(), number, origin, opened))
        });
        let victim = oldest.max_by_key(|&(count, number, ..)| (count, std::cmp::Reverse(number)));
        let victim = victim.filter(|(.., opened)| opened.elapsed() >= least_age);
        if let Some(close) = victim.and_then(|(_, number, origin, _)| state.remove(origin, number))
        {
            close.cancel();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn remove(&mut self, origin: Origin, number: u64) -> Option<CancellationToken> {
        let own = self.by_origin.get_mut(&origin)?;
        let (_, close) = own.remove(&number)?;
        if own.is_empty() {
            self.by_origin.remove(&origin);
        }
        self.count -= 1;
        Some(close)
    }
}

impl ConnectionInfo {
    /// The info for one request that another server has forwarded over this connection. That server limits
    /// the caller's own connection.
    pub fn forwarded(&self, origin: Origin) -> Self {
        UnauthenticatedConnections::default().admit(origin, Arc::clone(&self.keep_alive))
    }

    /// Asks for the connection to stay open while its agent is silent, or waits for work. Returns whether
    /// there is room for that.
    pub fn keep_open(&self) -> bool {
        self.keep_alive.is_granted()
    }

    /// Counts the connection as that of the caller with this secret, if `allow` returns a permit. The caller
    /// can change, because a proxy sends many callers' requests over one connection.
    pub fn authenticate<T: Send + 'static, E>(
        &self,
        secret: idlegrid_common::Digest,
        allow: impl FnOnce() -> Result<T, E>,
    ) -> Result<(), E> {
        let mut caller = self.caller.lock().unwrap_or_else(PoisonError::into_inner);
        if caller.as_ref().is_none_or(|(known, _)| *known != secret) {
            *caller = Some((secret, Box::new(allow()?)));
            let mut state = self.unauthenticated.state();
            if state.remove(self.origin, self.number).is_some() {
                state.delays_taken = state.delays_taken.saturating_sub(1);
            }
        }
        Ok(())
    }

    pub(super) fn is_unauthenticated(&self) -> bool {
        self.caller.lock().unwrap_or_else(PoisonError::into_inner).is_none()
    }
}

impl Drop for ConnectionInfo {
    fn drop(&mut self) {
        self.unauthenticated.state().remove(self.origin, self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::listener::keep_alive::KeptConnections;

    #[test]
    fn a_flood_from_one_network_cuts_only_its_own_oldest_connections() {
        let unauthenticated = UnauthenticatedConnections::default();
        let origin = |text: &str| Origin::from(text.parse::<IpAddr>().unwrap());
        let admit = |origin| unauthenticated.admit(origin, KeptConnections::new().candidate());
        let other = admit(origin("2001:db8:1::1"));
        let known = admit(origin("2001:db8::1"));
        known.authenticate(idlegrid_common::Digest::of(b""), || Ok::<_, ()>(())).unwrap();
        let flood: Vec<_> = (0..2000).map(|n| admit(origin(&format!("2001:db8::{n}")))).collect();
        assert!(!other.close.is_cancelled() && !known.close.is_cancelled());
        assert_eq!(
            flood.iter().position(|info| !info.close.is_cancelled()),
            Some(2000 - (MAX_UNAUTHENTICATED_CONNECTIONS - 1))
        );
        assert_eq!(unauthenticated.state().count, MAX_UNAUTHENTICATED_CONNECTIONS);

        let delays =
            || std::iter::from_fn(|| unauthenticated.take_accept_delay().then_some(())).count();
        assert_eq!([delays(), delays()], [MAX_ACCEPT_DELAYS as usize, 0]);
        other.authenticate(idlegrid_common::Digest::of(b""), || Ok::<_, ()>(())).unwrap();
        assert_eq!(delays(), 0, "there is room");
        let _newcomer = admit(other.origin);
        assert_eq!(delays(), 1);
    }
}
