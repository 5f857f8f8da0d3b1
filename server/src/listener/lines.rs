//! Whose each connection is. Until a call on it shows a good secret it is an unauthenticated caller's, and unauthenticated callers
//! make way for each other.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

const MAX_UNAUTHENTICATED_CONNECTIONS: usize = 1024;
/// The most pauses that can be saved up. See [`UnauthenticatedConnections::earns_pause`].
const MAX_PAUSES: u32 = 200;

/// Where calls come from, as far as limits go: one subscriber has a whole /64 of IPv6.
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

#[derive(Clone, Default)]
pub struct UnauthenticatedConnections(Arc<Mutex<Crowd>>);

#[derive(Default)]
struct Crowd {
    /// Each origin's connections, oldest first, and how to cut them.
    lines: HashMap<Origin, BTreeMap<u64, CancellationToken>>,
    count: usize,
    opened: u64,
    /// Pauses that have been taken, and not yet earned back.
    paused: u32,
}

/// One connection. Every call on it carries this.
pub struct ConnectionInfo {
    pub origin: Origin,
    pub(super) cut: CancellationToken,
    number: u64,
    unauthenticated_connections: UnauthenticatedConnections,
    /// The hash of the latest good secret, and what that caller's allowance has given for the connection.
    holder: Mutex<Option<(idlegrid_common::Digest, Box<dyn Any + Send>)>>,
}

impl UnauthenticatedConnections {
    pub fn admit(&self, origin: Origin) -> ConnectionInfo {
        if self.crowd().count >= MAX_UNAUTHENTICATED_CONNECTIONS {
            self.evict_one();
        }
        let mut crowd = self.crowd();
        let cut = CancellationToken::new();
        (crowd.opened, crowd.count) = (crowd.opened + 1, crowd.count + 1);
        let number = crowd.opened;
        crowd.lines.entry(origin).or_default().insert(number, cut.clone());
        ConnectionInfo {
            origin,
            cut,
            number,
            unauthenticated_connections: self.clone(),
            holder: Mutex::default(),
        }
    }

    /// Whether a newcomer should wait a moment rather than push another out. A fleet that returns at once
    /// only needs time to show its secrets. Each that does earns one pause, so a flood gets few.
    pub fn earns_pause(&self) -> bool {
        let mut crowd = self.crowd();
        let pauses = crowd.count >= MAX_UNAUTHENTICATED_CONNECTIONS && crowd.paused < MAX_PAUSES;
        crowd.paused += u32::from(pauses);
        pauses
    }

    /// Cuts the oldest connection of the origin that has the most.
    pub fn evict_one(&self) {
        let mut crowd = self.crowd();
        let oldest = crowd
            .lines
            .iter()
            .filter_map(|(&origin, own)| Some((own.len(), *own.first_key_value()?.0, origin)));
        let victim = oldest.max_by_key(|&(count, number, _)| (count, std::cmp::Reverse(number)));
        if let Some(cut) = victim.and_then(|(_, number, origin)| crowd.remove(origin, number)) {
            cut.cancel();
        }
    }

    fn crowd(&self) -> MutexGuard<'_, Crowd> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Crowd {
    fn remove(&mut self, origin: Origin, number: u64) -> Option<CancellationToken> {
        let own = self.lines.get_mut(&origin)?;
        let cut = own.remove(&number)?;
        if own.is_empty() {
            self.lines.remove(&origin);
        }
        self.count -= 1;
        Some(cut)
    }
}

impl ConnectionInfo {
    /// For one call that another server has passed on, and whose connection is that server's to bound.
    pub fn forwarded(origin: Origin) -> Self {
        UnauthenticatedConnections::default().admit(origin)
    }

    /// Counts the connection as that of the secret's holder, if `allow` lets it. A proxy sends the calls
    /// of many down one.
    pub fn authenticate<T: Send + 'static, E>(
        &self,
        secret: idlegrid_common::Digest,
        allow: impl FnOnce() -> Result<T, E>,
    ) -> Result<(), E> {
        let mut holder = self.holder.lock().unwrap_or_else(PoisonError::into_inner);
        if holder.as_ref().is_none_or(|(known, _)| *known != secret) {
            *holder = Some((secret, Box::new(allow()?)));
            let mut crowd = self.unauthenticated_connections.crowd();
            if crowd.remove(self.origin, self.number).is_some() {
                crowd.paused = crowd.paused.saturating_sub(1);
            }
        }
        Ok(())
    }

    pub(super) fn is_unauthenticated(&self) -> bool {
        self.holder.lock().unwrap_or_else(PoisonError::into_inner).is_none()
    }
}

impl Drop for ConnectionInfo {
    fn drop(&mut self) {
        self.unauthenticated_connections.crowd().remove(self.origin, self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_network_cuts_only_its_own_oldest_connections() {
        let unauthenticated_connections = UnauthenticatedConnections::default();
        let origin = |text: &str| Origin::from(text.parse::<IpAddr>().unwrap());
        let other = unauthenticated_connections.admit(origin("2001:db8:1::1"));
        let known = unauthenticated_connections.admit(origin("2001:db8::1"));
        known.authenticate(idlegrid_common::Digest::of(b""), || Ok::<_, ()>(())).unwrap();
        let flood: Vec<_> = (0..2000)
            .map(|n| unauthenticated_connections.admit(origin(&format!("2001:db8::{n}"))))
            .collect();
        assert!(!other.cut.is_cancelled() && !known.cut.is_cancelled());
        assert_eq!(
            flood.iter().position(|line| !line.cut.is_cancelled()),
            Some(2000 - (MAX_UNAUTHENTICATED_CONNECTIONS - 1))
        );
        assert_eq!(unauthenticated_connections.crowd().count, MAX_UNAUTHENTICATED_CONNECTIONS);

        let pauses = || {
            std::iter::from_fn(|| unauthenticated_connections.earns_pause().then_some(())).count()
        };
        assert_eq!([pauses(), pauses()], [MAX_PAUSES as usize, 0]);
        other.authenticate(idlegrid_common::Digest::of(b""), || Ok::<_, ()>(())).unwrap();
        assert_eq!(pauses(), 0, "there is room");
        let _newcomer = unauthenticated_connections.admit(other.origin);
        assert_eq!(pauses(), 1);
    }
}
