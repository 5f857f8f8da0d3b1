//! The fleet, and those who lend it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use idlegrid_common::protocol::{AgentFacts, DeviceInfo, Draw};
use idlegrid_common::{HostId, JobId, words};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Energy, Expected, Reason, given};
use crate::spec::{KindName, Owner, SiteName};

/// A PC that has joined.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostStatus {
    /// Its id.
    pub id: HostId,
    /// What it calls itself, or what an admin has called it.
    pub name: String,
    /// Its agent's release, as last seen.
    pub release: Option<String>,
    /// Whether that is older than the server's.
    pub outdated: bool,
    /// What its agent last said of itself.
    #[serde(default)]
    pub agent: Option<AgentFacts>,
    /// The blocks for which its attempt is the accepted one.
    pub blocks: u64,
    /// What has become of all the blocks that it has sent.
    #[serde(default)]
    pub sent: SentBlocks,
    /// What it has earned in jobs that have ended, in 10^9 operations.
    #[serde(default)]
    pub credit: f64,
    /// What it has drawn for the grid.
    #[serde(default)]
    pub energy: Energy,
    /// The site whose cap it counts towards.
    #[serde(default)]
    pub site: Option<SiteName>,
    /// Who lends it.
    #[serde(default)]
    pub volunteer: String,
    /// What its word is worth.
    #[serde(default)]
    pub trust: Trust,
    /// Its wrong blocks that count against it.
    #[serde(default)]
    pub strikes: u64,
    /// The host whose data folder it began as a copy of.
    pub copy_of: Option<HostId>,
    /// When it joined, in milliseconds since 1970 (UTC).
    pub joined_ms: u64,
    /// When it left, in milliseconds since 1970 (UTC).
    pub left_ms: Option<u64>,
    /// What it is doing.
    #[serde(default)]
    pub state: HostState,
    /// Why it is not working: the text of its `reason`.
    #[serde(default)]
    pub why: Option<String>,
    /// Why it is not working, and what would help.
    #[serde(default)]
    pub reason: Option<Reason>,
    /// Its devices that have ever called.
    #[serde(default)]
    pub devices: Vec<DeviceStatus>,
    /// When it was last heard from, in milliseconds since 1970 (UTC); after a restart of the server, to within ten minutes.
    #[serde(default)]
    pub seen_ms: Option<u64>,
}

/// The blocks that a host has sent, checks and copies included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SentBlocks {
    /// The blocks for which it has its credit.
    pub paid: u64,
    /// The blocks that will be paid when their jobs end.
    pub pending: u64,
    /// The blocks that earn nothing: they were revoked, had been sent before, or were not asked for.
    pub refused: u64,
}

impl fmt::Display for SentBlocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [paid, pending, refused] = [self.paid, self.pending, self.refused].map(words::whole);
        write!(f, "{paid} paid, {pending} pending, {refused} refused")
    }
}

/// How closely `spot` checks a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    /// Very lightly: it is one of the admin's own.
    #[default]
    Trusted,
    /// By a sample of at least 70 blocks.
    Proven,
    /// It has been wrong twice, and gets no work until an admin pardons it.
    Quarantined,
    /// By a sample of at least 100 blocks.
    #[serde(other)]
    New,
}

impl fmt::Display for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a host is doing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum HostState {
    /// A device of it holds a lease.
    Working,
    /// It asks for work, and gets none.
    Waiting,
    /// Its agent runs, and leaves the PC to its user.
    Resting,
    /// It is given no work until it is enabled again.
    Disabled,
    /// It is given no work until an admin pardons it.
    Quarantined,
    /// It has left, or was removed.
    Left,
    /// It was in touch shortly before the server started, and has had too little time to call since.
    Unknown,
    /// Its agent is not heard from.
    #[default]
    #[serde(other)]
    Offline,
}

impl fmt::Display for HostState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// In a reply, a state of a later release passes for `offline`. A word that somebody typed must not.
impl FromStr for HostState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = Self::ALL.map(|state| state.to_string());
        let place = names.iter().position(|name| name == text);
        place
            .map(|place| Self::ALL[place])
            .ok_or_else(|| format!("a host is {}, and not {text:?}", names.join(", ")))
    }
}

impl HostState {
    /// Every one.
    pub const ALL: [Self; 8] = [
        Self::Working,
        Self::Waiting,
        Self::Resting,
        Self::Disabled,
        Self::Quarantined,
        Self::Left,
        Self::Unknown,
        Self::Offline,
    ];
}

/// One device of a host, as last seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DeviceStatus {
    /// What it is.
    #[serde(flatten)]
    pub info: DeviceInfo,
    /// How fast it has lately computed, by its own timing, in 10^9 operations a second.
    pub speed: Option<f64>,
    /// What it draws. Its speed over these watts is its work for a joule.
    #[serde(default)]
    pub draw: Option<Draw>,
    /// The job that it works on.
    #[serde(default)]
    pub job: Option<JobId>,
    /// What keeps it from a job that has work, while it is online and idle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// For a CPU whose host allows programs but cannot run them, why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program_problem: Option<String>,
}

/// What can be changed of a host. What is left out stays.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct HostChange {
    /// Its name, which then stays whatever the PC calls itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Owner>,
    /// Whether it is kept from all work. It stays joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled: Option<bool>,
    /// Its site; with null, none.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<SiteName>)]
    pub site: Option<Option<SiteName>>,
    /// The values that the caller last saw.
    #[serde(skip_serializing_if = "Expected::is_empty")]
    pub expect: Expected,
}

/// The whole fleet in figures.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct FleetStatus {
    /// How many hosts are in each state, for those that any is in.
    pub hosts: BTreeMap<HostState, u64>,
    /// The devices that are working or waiting.
    pub devices: u64,
    /// Accepted work over the latest ten seconds that devices have reported on, in 10^9 operations a second.
    #[serde(default)]
    pub speed: f64,
    /// When the first of `throughput` begins, in milliseconds since 1970 (UTC).
    pub start_ms: u64,
    /// How long each lasts.
    pub step_ms: u64,
    /// Accepted work, oldest first, in 10^9 operations a second.
    pub throughput: Vec<f64>,
}

/// What somebody who lends PCs is told.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Lending {
    /// Their name.
    pub name: String,
    /// What their hosts have earned, in 10^9 operations.
    pub credit: f64,
    /// What their hosts have drawn for the grid.
    #[serde(default)]
    pub energy: Energy,
    /// Whether the leaderboard names them.
    pub listed: bool,
    /// Their first 100 hosts that have not left.
    pub hosts: Vec<HostStatus>,
    /// The 100 people with the most credit, of those who are listed.
    pub leaders: Vec<Leader>,
    /// The kinds of the grid's latest 1,000 jobs.
    pub kinds: Vec<KindCount>,
}

/// A row of the leaderboard.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Leader {
    /// Who.
    pub name: String,
    /// What their hosts have earned, in 10^9 operations.
    pub credit: f64,
    /// How many hosts they have.
    pub hosts: u64,
}

/// A count of the jobs of one kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct KindCount {
    /// The kind.
    #[schema(value_type = KindName)]
    pub kind: String,
    /// How many.
    pub jobs: u64,
}

/// What a volunteer chooses.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LendingChange {
    /// Whether the leaderboard names them.
    pub listed: bool,
}

/// Makes a volunteer's account, through a public link.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewVolunteer {
    /// Their name on the leaderboard. By default the server makes one up.
    #[serde(default)]
    pub name: Option<Owner>,
}
