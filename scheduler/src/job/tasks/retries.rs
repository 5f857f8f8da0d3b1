//! Tasks that have failed, and should be tried on another host.

use std::collections::BTreeMap;
use std::time::Duration;

use idlegrid_common::{BlockRange, HostId, RangeSet};

use crate::blocks::block;

/// A failed task is kept from its host for this long. The other hosts may be busy for hours.
const AVOIDED_FOR: Duration = Duration::from_secs(20);
/// The most tasks that are remembered, since every lease looks through them.
const MOST: usize = 4096;

/// For each such task, the host on which it last failed, and until when that host is avoided.
#[derive(Default)]
pub(crate) struct Retries(BTreeMap<u64, (HostId, Duration)>);

impl Retries {
    pub fn add(&mut self, position: u64, host: HostId, now: Duration) {
        if self.0.len() < MOST {
            self.0.insert(position, (host, now + AVOIDED_FOR));
        }
    }

    /// Forgets tasks that have their results.
    pub fn forget(&mut self, range: BlockRange) {
        self.0.extract_if(range.start..range.end, |_, _| true).for_each(drop);
    }

    /// Those of the `free` tasks that have lately failed on a host.
    pub fn to_avoid(&self, host: HostId, free: &RangeSet, now: Duration) -> RangeSet {
        let own =
            self.0.iter().filter(|&(_, &(failed_on, until))| failed_on == host && until > now);
        own.map(|(&position, _)| block(position)).filter(|&task| free.covers(task)).collect()
    }
}
