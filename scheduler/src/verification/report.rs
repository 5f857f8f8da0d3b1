//! How much of a job was checked, and by whom.

use std::collections::BTreeMap;

use idlegrid_api::Checking;
use idlegrid_common::{BlockRange, HostId};

use super::Ledger;
use super::votes::{CheckLevel, Outcome};
use crate::fleet::Voter;

/// The odds of catching a cheat are given for one that spoils one block in this many.
const CHEAT_RARITY: u64 = 10;

/// What verification has found in a job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    /// The totals for the whole job.
    pub checking: Checking,
    /// The figures of each host that delivered anything.
    pub hosts: BTreeMap<HostId, HostFindings>,
}

/// One host's part in a job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HostFindings {
    /// How many blocks have its attempt as the accepted one.
    pub blocks: u64,
    /// How many of its blocks another voter has confirmed.
    pub checked: u64,
    /// How many blocks of other hosts it has confirmed.
    pub vouched: u64,
}

impl Ledger {
    /// Sums up the votes. The cost is linear in the number of runs.
    pub fn findings(&self) -> Findings {
        let mut hosts = BTreeMap::new();
        for (&host, author) in &self.authors {
            hosts.insert(
                host,
                HostFindings { blocks: author.given.len(), ..HostFindings::default() },
            );
        }
        let mut checking = Checking { redone: self.redone, odds: 1.0, ..Checking::default() };
        // Only blocks that were drawn count towards the odds.
        let mut sampled = BTreeMap::<HostId, u64>::new();
        for (range, votes) in self.runs_in(BlockRange::new(0, self.blocks())) {
            let Some(own) = votes.accepted() else { continue };
            let blocks = range.len();
            match votes.outcome() {
                Outcome::Confirmed => {
                    checking.checked += blocks;
                    *sampled.entry(own.host).or_default() +=
                        blocks * u64::from(votes.level != CheckLevel::No);
                    for vote in &votes.votes {
                        match hosts.get_mut(&vote.host).filter(|_| vote.voter != Voter::Server) {
                            Some(host) if vote.is_accepted => host.checked += blocks,
                            Some(host) => host.vouched += blocks,
                            None => checking.by_server += blocks,
                        }
                    }
                }
                Outcome::Unsettled | Outcome::Tied | Outcome::Outvoted => {
                    checking.disputed += blocks
                }
                _ if votes.level == CheckLevel::Required => checking.skipped += blocks,
                _ => {}
            }
        }
        for (host, found) in hosts.iter().filter(|(_, found)| found.blocks > 0) {
            if let Voter::Trusted(_) = self.authors[host].voter {
                checking.trusted += found.blocks - found.checked;
                continue;
            }
            checking.unchecked += found.blocks - found.checked;
            checking.unchecked_hosts += u64::from(found.checked == 0);
            let sampled = sampled.get(host).copied().unwrap_or(0);
            checking.odds = checking.odds.min(odds_of_catching(found.blocks, sampled));
        }
        Findings { checking, hosts }
    }
}

/// The chance that a random sample of a cheat's blocks includes one that it spoiled.
fn odds_of_catching(blocks: u64, sample: u64) -> f64 {
    let sound = blocks - blocks.div_ceil(CHEAT_RARITY);
    let each = |drawn: u64| sound.saturating_sub(drawn) as f64 / (blocks - drawn) as f64;
    // After a thousand draws, the chance of a miss is lost in the rounding.
    1.0 - (0..sample.min(1000)).map(each).product::<f64>()
}

#[cfg(test)]
mod tests {
    use super::odds_of_catching;

    #[test]
    fn the_odds_are_those_of_drawing_without_putting_back() {
        assert_eq!(odds_of_catching(5000, 0), 0.0);
        assert_eq!(odds_of_catching(10, 10), 1.0);
        assert!((odds_of_catching(10, 3) - 0.3).abs() < 1e-12);
        assert!((odds_of_catching(1 << 24, 70) - (1.0 - 0.9f64.powi(70))).abs() < 1e-6);
    }
}
