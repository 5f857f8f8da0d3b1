//! What an owner is told of how a job was checked.

use idlegrid_common::HostId;
use idlegrid_common::words::{count, whole};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How far a job's result can be believed. All counts but that of hosts are of blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Checking {
    /// Confirmed by another volunteer, a trusted host or the server.
    pub checked: u64,
    /// The checked blocks that the server computed itself.
    pub by_server: u64,
    /// Not confirmed, and from trusted hosts.
    pub trusted: u64,
    /// Not confirmed, and from volunteers.
    pub unchecked: u64,
    /// Due to be checked, and accepted by the owner without that.
    pub skipped: u64,
    /// The blocks whose results differ, with no majority. The owner accepted the first to arrive.
    pub disputed: u64,
    /// Computed again, because their host was found wrong.
    pub redone: u64,
    /// Volunteers' hosts of whose blocks none was confirmed.
    pub unchecked_hosts: u64,
    /// The chance that the least checked of the volunteers' hosts would have been caught, had it
    /// spoiled a tenth of its blocks.
    pub odds: f64,
}

/// One host's part in a job that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Contribution {
    /// The host.
    pub host: HostId,
    /// Who lends it.
    pub volunteer: String,
    /// Whether it is one of the admin's own.
    pub trusted: bool,
    /// The blocks of the result that are its own.
    pub blocks: u64,
    /// The blocks that somebody else confirmed.
    pub checked: u64,
    /// Others' blocks that it confirmed.
    pub vouched: u64,
    /// What it earned, in 10^9 operations.
    pub credit: f64,
    /// It has been found wrong, in this job or a later one, and not all of its blocks here were checked.
    pub flagged: bool,
}

/// How a job that is done was checked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckReport {
    /// The share of its blocks that were confirmed, from 0 to 1.
    pub share: f64,
    /// The figures in a sentence or two.
    pub summary: String,
    /// The figures.
    #[serde(flatten)]
    pub counts: Checking,
}

impl Checking {
    /// The figures, put into words.
    pub fn report(self) -> CheckReport {
        let Self { checked, by_server, trusted, unchecked, redone, odds, .. } = self;
        let blocks = checked + trusted + unchecked;
        let share = checked as f64 / blocks.max(1) as f64;
        let mut summary = match (checked, checked - by_server) {
            (0, _) if unchecked == 0 => "Every block came from a trusted host.".to_owned(),
            (0, _) => format!("None of its {} was checked.", count(blocks, "block")),
            (_, by_hosts) => format!(
                "{} of {} ({:.1} %) {} checked: {} by other hosts and {} by the server.",
                whole(checked),
                count(blocks, "block"),
                100.0 * share,
                if checked == 1 { "was" } else { "were" },
                whole(by_hosts),
                whole(by_server)
            ),
        };
        if checked > 0 && unchecked > 0 {
            let percent = (odds * 1e4).floor().min(9999.0) / 100.0;
            summary += &format!(
                " A host that spoiled one block in ten had at least a {percent} % chance of being caught."
            );
        }
        if redone > 0 {
            let blocks = count(redone, "block");
            summary += &format!(" {blocks} of hosts that were found wrong had to be done again.");
        }
        CheckReport { share, summary, counts: self }
    }

    /// What its owner should be told without asking.
    pub fn warnings(self) -> impl Iterator<Item = String> {
        let Self { skipped, disputed, unchecked_hosts, .. } = self;
        let skipped = (skipped > 0).then(|| {
            format!(
                "{} due to be checked had to be accepted without that; hosts with no checked block: \
                 {unchecked_hosts}",
                count(skipped, "block")
            )
        });
        let disputed = (disputed > 0).then(|| {
            let blocks = count(disputed, "block");
            format!("hosts disagree on {blocks}, with no majority, so the result may be wrong")
        });
        skipped.into_iter().chain(disputed)
    }
}
