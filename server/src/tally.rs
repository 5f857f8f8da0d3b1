//! Counts how much of a scarce resource each holder has. A reservation is given back when it is dropped.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How much each holder has now.
pub struct Tally<K>(Arc<Mutex<HashMap<K, u64>>>);

pub struct Reservation<K: Eq + Hash> {
    tally: Tally<K>,
    holder: K,
    amount: u64,
}

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Copy + Eq + Hash> Tally<K> {
    /// Reserves one more for a holder, unless it has `limit` already.
    pub fn take(&self, holder: K, limit: u64) -> Option<Reservation<K>> {
        let mut reservation = self.empty_reservation(holder);
        reservation.grow(1, limit).then_some(reservation)
    }

    pub fn empty_reservation(&self, holder: K) -> Reservation<K> {
        Reservation { tally: Self(Arc::clone(&self.0)), holder, amount: 0 }
    }
}

impl<K> Tally<K> {
    fn held(&self) -> MutexGuard<'_, HashMap<K, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Copy + Eq + Hash> Reservation<K> {
    /// Reserves `amount` more. Returns false, and takes nothing, if the holder would then have more than `limit` in all.
    pub fn grow(&mut self, amount: u64, limit: u64) -> bool {
        let mut held = self.tally.held();
        let total = held.get(&self.holder).copied().unwrap_or(0) + amount;
        if total <= limit {
            held.insert(self.holder, total);
            self.amount += amount;
        }
        total <= limit
    }
}

impl<K: Eq + Hash> Drop for Reservation<K> {
    fn drop(&mut self) {
        let mut held = self.tally.held();
        if let Some(total) = held.get_mut(&self.holder) {
            *total -= self.amount;
            if *total == 0 {
                held.remove(&self.holder);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_at_its_limit_waits_for_its_own_reservations_and_hinders_no_other() {
        let tally = Tally::default();
        let mut first = tally.take('a', 3).unwrap();
        assert!(first.grow(2, 3) && !first.grow(1, 3));
        assert!(tally.take('a', 3).is_none() && tally.take('b', 3).is_some());
        drop(first);
        assert!(tally.held().is_empty());
    }
}
