//! The devices that are online, by what they can run. A job then never looks at those that cannot
//! run it, however many they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use idlegrid_common::{Abilities, DeviceId, Lack, Needs};

use crate::dispatch::next_after;

/// A waiting device's turn: lower goes first.
pub(crate) type PlaceInLine = (Duration, DeviceId);

#[derive(Default)]
struct Class {
    online: u64,
    /// Those with a call that waits for work.
    waiting: BTreeSet<PlaceInLine>,
}

#[derive(Default)]
pub(crate) struct Classes(BTreeMap<Abilities, Class>);

impl Classes {
    pub fn join(&mut self, abilities: Abilities) {
        self.0.entry(abilities).or_default().online += 1;
    }

    pub fn leave(&mut self, abilities: Abilities) {
        if let Some(class) = self.0.get_mut(&abilities) {
            class.online -= 1;
            if class.online == 0 {
                self.0.remove(&abilities);
            }
        }
    }

    pub fn set_waiting(&mut self, abilities: Abilities, place: PlaceInLine, is_waiting: bool) {
        self.0.get_mut(&abilities).map(|class| match is_waiting {
            true => class.waiting.insert(place),
            false => class.waiting.remove(&place),
        });
    }

    /// How many devices have what it takes.
    pub fn able(&self, needs: &Needs) -> u64 {
        self.meeting(needs).map(|class| class.online).sum()
    }

    /// Of those, the one that waits next after `last`.
    pub fn next_waiting(&self, needs: &Needs, last: Option<PlaceInLine>) -> Option<PlaceInLine> {
        self.meeting(needs).filter_map(|class| next_after(&class.waiting, last)).min()
    }

    /// How many devices lack what. It is empty if any lacks nothing.
    pub fn lacks(&self, needs: &Needs) -> BTreeMap<Lack, u64> {
        let mut lacks = BTreeMap::new();
        for (abilities, class) in &self.0 {
            let Some(lack) = abilities.lack(needs) else { return BTreeMap::new() };
            *lacks.entry(lack).or_default() += class.online;
        }
        lacks
    }

    fn meeting(&self, needs: &Needs) -> impl Iterator<Item = &Class> {
        self.0.iter().filter(|(abilities, _)| abilities.meets(needs)).map(|(_, class)| class)
    }
}
