//! What agents and the server say to each other.
//!
//! Only agents call. Every call is safe to repeat, unknown fields are ignored, and times are
//! durations, so that no two clocks need agree.

mod check_in;
pub mod checks;
mod exchange;
mod host;
mod power;
mod release;
mod telemetry;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::check_in::*;
pub use self::exchange::*;
pub use self::host::*;
pub use self::power::*;
pub use self::release::*;
pub use self::telemetry::*;
use crate::task::Item;
use crate::task::blender::Version;
use crate::{Abilities, BlockRange, DeviceIndex, Digest, JobId, LeaseId, Packed, RangeSet, Work};

/// The version that this release speaks.
pub const VERSION: u32 = 2;
/// The most CPUs and GPUs that a host may have. The higher device indices are its slots.
pub const MAX_DEVICES: usize = 32;
/// The most slots that a host may have. A slot is a device that runs one task at a time.
pub const MAX_SLOTS: usize = 256 - MAX_DEVICES;
/// The most of a running task's log that a call carries.
pub const MAX_LIVE_LOG_BYTES: usize = 4096;
/// The most entries in any list of a [`SyncRequest`].
pub const MAX_ENTRIES: usize = 256;
/// The most ranges in all of its sets. A single lease may have every other tile of a plate.
pub const MAX_RANGES: usize = 2 * MAX_ENTRIES * MAX_ENTRIES;
/// The most of a failure's message that is kept.
pub const MAX_FAILURE_BYTES: usize = 4000;
/// A device that has left may take up a suspended task again for this long.
pub const LONGEST_SUSPENSION: Duration = Duration::from_secs(1800);
/// The longest that the server keeps a call waiting for work.
pub const LONG_POLL: Duration = Duration::from_secs(25);

/// How often an agent that rests says so again.
pub const REST_REPEAT: Duration = Duration::from_secs(300);

/// Where a grid may have several servers, this header of each reply numbers the one that leads.
pub const TERM_HEADER: &str = "idlegrid-term";

/// A duration in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Micros(pub u64);

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Micros> for Duration {
    fn from(micros: Micros) -> Self {
        Self::from_micros(micros.0)
    }
}

/// The `driver` of a slot that runs only WebAssembly.
const WASI_PLATFORM: &str = "WebAssembly";
/// Comes before each version of Blender in the `driver` of a slot.
const BLENDER_MARK: &str = ", Blender ";

/// What a device is. Devices that agree in `name` and `driver` are one arithmetic class.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DeviceInfo {
    /// Its number on its host.
    pub index: DeviceIndex,
    /// Its model.
    pub name: String,
    /// The OpenCL driver and its version, or the native build and its vector width; and a hash of all else
    /// that decides how it rounds, the kernels' sources included.
    pub driver: String,
}

impl DeviceInfo {
    /// The slot with this `number`, from 0, on a host that has `count`. Its driver is this program's platform,
    /// followed by the Blenders that it can run.
    pub fn of_slot(number: usize, count: usize, blenders: &[Version]) -> Self {
        let blenders: String = blenders.iter().map(|it| format!("{BLENDER_MARK}{it}")).collect();
        Self {
            index: DeviceIndex((MAX_DEVICES + number) as u8),
            name: crate::words::count(count, "task slot"),
            driver: crate::task::platform() + &blenders,
        }
    }

    /// Such a slot on a host that runs no other programs than WebAssembly.
    pub fn of_wasi_slot(number: usize, count: usize) -> Self {
        Self { driver: WASI_PLATFORM.into(), ..Self::of_slot(number, count, &[]) }
    }

    /// If it is a slot, the Blenders that are installed for it.
    pub fn blenders(&self) -> impl Iterator<Item = Version> {
        self.driver.split(BLENDER_MARK).skip(1).filter_map(|version| version.parse().ok())
    }

    /// If it is a slot for native programs, its host's platform and number of slots.
    pub fn slots(&self) -> Option<(&str, u64)> {
        let is_native = self.index.is_slot() && self.driver != WASI_PLATFORM;
        let count: u64 = self.name.split(' ').next().filter(|_| is_native)?.parse().ok()?;
        Some((self.driver.split(BLENDER_MARK).next()?, count.min(MAX_SLOTS as u64)))
    }
}

/// A chunk lent to one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    /// Its id.
    pub id: LeaseId,
    /// The job that the blocks belong to.
    pub job_id: JobId,
    /// The chunk as it was granted.
    pub ranges: RangeSet,
}

/// A device's one call: finished blocks, what it still holds, and the wish for more. It is sent as
/// a frame whose payload is the results of `reports`, one after another.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SyncRequest {
    /// The protocol version.
    pub version: u32,
    /// Which device calls.
    pub device: DeviceInfo,
    /// What it can run.
    #[serde(default)]
    pub abilities: Abilities,
    /// For a CPU that runs built-in kernels natively, the OpenCL device through which it runs owners'.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom_device: Option<DeviceInfo>,
    /// A random number that is new each time the agent starts, and the same for all its devices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<u64>,
    /// A random number that is new each time the device starts, or comes back after leaving.
    pub run: u64,
    /// How many replies this device has had in this run. A retry therefore repeats the number.
    pub call: u64,
    /// Every lease that it holds or reports on. The server frees any other.
    pub claims: Vec<Claim>,
    /// Finished blocks.
    pub reports: Vec<Report>,
    /// Leases that it could not finish.
    pub failures: Vec<Failure>,
    /// Jobs whose inputs it has at hand.
    pub loaded: Vec<JobId>,
    /// Whether it wants another lease.
    pub wants_work: bool,
    /// Whether this is its last call; all that it holds is handed back.
    pub leaving: bool,
    /// How long its recent calls took, not counting any wait for work.
    pub round_trip: Micros,
    /// How long its latest call without results took; 0 if there has been none.
    #[serde(default)]
    pub latency: Micros,
    /// The bytes a second of its recent downloads; 0 if it does not know.
    #[serde(default)]
    pub bandwidth: u64,
    /// What it has done for each job, if that has changed since its last call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub usage: Vec<Usage>,
    /// The slices of each input that its host has, if they have changed or the server has asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cache_inventories: Vec<CacheInventory>,
    /// The power that it draws.
    #[serde(default)]
    pub draw: Draw,
    /// The longest of its recent launches, within which it cannot rest.
    #[serde(default)]
    pub longest_launch: Micros,
    /// For a CPU whose host allows programs but cannot run them, why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program_problem: Option<String>,
    /// The task that a slot is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<RunningTask>,
    /// Whether the reply may have `short_grants`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_short_grants: bool,
}

impl SyncRequest {
    /// The device's claim to a lease.
    pub fn claim(&self, lease: LeaseId) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.lease.id == lease)
    }
}

/// How a task that has not ended is doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RunningTask {
    /// Its lease, which must be among the claims.
    pub lease: LeaseId,
    /// Its position in its job.
    pub position: u64,
    /// How long it has run.
    pub time: Micros,
    /// The bytes of memory that it uses now.
    pub memory: u64,
    /// The last 4 KiB of its standard output and error, as they came.
    pub log: String,
}

/// A lease that a device says it was granted.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Claim {
    /// The lease, unchanged.
    pub lease: Lease,
    /// The server's signature over the lease and the host.
    pub mac: Digest,
    /// The blocks that it means to report in later calls. The rest are handed back.
    pub open: RangeSet,
}

/// Finished blocks of one lease.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    /// The lease, which must be among the claims.
    pub lease: LeaseId,
    /// The blocks.
    pub range: BlockRange,
    /// How long the device spent computing them, or fetching their slices if that was longer.
    pub busy: Micros,
    /// How much of the payload is their results.
    pub bytes: u32,
    /// How their launches varied. Without it they count as one launch.
    #[serde(default)]
    pub paces: Paces,
}

/// The seconds that a block took, sampled once for each launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Paces {
    /// How many samples.
    pub launches: u64,
    /// Their sum.
    pub sum: f64,
    /// The sum of their squares.
    pub squares: f64,
}

impl Paces {
    /// One launch of `blocks` blocks.
    pub fn of_launch(blocks: u64, busy: Duration) -> Self {
        let pace = busy.as_secs_f64() / blocks.max(1) as f64;
        Self { launches: 1, sum: pace, squares: pace * pace }
    }

    /// Takes in more samples.
    pub fn add(&mut self, more: Self) {
        self.launches = self.launches.saturating_add(more.launches);
        self.sum += more.sum;
        self.squares += more.squares;
    }
}

/// Why a device gave up a lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    /// The lease, which must be among the claims.
    pub lease: LeaseId,
    /// The cause, for the job's owner to read.
    pub message: String,
    /// The blocks of the launch that crashed or hung, if it was a launch.
    #[serde(default)]
    pub range: Option<BlockRange>,
    /// Whether it was the kernel's build that failed.
    #[serde(default)]
    pub in_build: bool,
    /// Whether the job's program cannot run on this host at all, so that the host is not to get the job again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cannot_run: bool,
}

/// The answer to a [`SyncRequest`]. It is sent only once the reports are durable.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SyncReply {
    /// The protocol version.
    pub version: u32,
    /// One for each report, in order.
    pub receipts: Vec<Receipt>,
    /// What is still wanted of each claim. A claim that is missing here is cancelled.
    pub kept: Vec<Kept>,
    /// New leases.
    pub grants: Vec<Grant>,
    /// More new leases, of jobs on which the call has a claim. Their work and label are those of the claimed lease.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub short_grants: Vec<ShortGrant>,
    /// The longest that the device should wait before it calls again.
    pub next_call: Micros,
    /// How long the server kept this call waiting for work.
    pub waited: Micros,
    /// Another agent has this host's identity too, so this one gets no work until it has its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_copy: bool,
    /// The device is to look through its cache, and send its `cache_inventories` with its next call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wants_inventory: bool,
    /// What the power budget asks of the device from now on. If absent, the device is not limited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duty: Option<Duty>,
}

impl SyncReply {
    /// Moves the grants of `claimed` jobs to `short_grants`, unless they have items.
    pub fn shorten_grants(&mut self, claimed: &[JobId]) {
        let can_be_short = |grant: &mut Grant| {
            claimed.contains(&grant.lease.job_id)
                && grant.items.is_empty()
                && grant.tasks.is_empty()
        };
        let short = self.grants.extract_if(.., can_be_short);
        self.short_grants.extend(short.map(|Grant { lease, mac, .. }| ShortGrant { lease, mac }));
    }

    /// Moves `short_grants` back to `grants`, given an `earlier` grant of each job. One with no earlier grant is
    /// dropped, and the server frees it when it is not claimed.
    pub fn expand_grants<'a>(&mut self, earlier: impl Fn(JobId) -> Option<&'a Grant>) {
        for ShortGrant { lease, mac } in self.short_grants.drain(..) {
            if let Some(Grant { work, label, .. }) = earlier(lease.job_id) {
                let work = Arc::clone(work);
                let label = label.clone();
                let items = Packed::default();
                self.grants.push(Grant { lease, mac, work, label, items, tasks: Vec::new() });
            }
        }
    }
}

/// A new lease of a job whose work the device has.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ShortGrant {
    /// The lease.
    pub lease: Lease,
    /// The signature to show when claiming it.
    pub mac: Digest,
}

/// What became of a report. Every answer is final: the report is not to be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    /// Stored, and the accepted attempt for at least one of its blocks.
    Accepted,
    /// Stored, but each of its blocks already had an accepted attempt.
    Duplicate,
    /// Its job has ended.
    JobOver,
    /// It has the wrong size, or no genuine lease covers it.
    #[serde(other)]
    Refused,
}

/// The part of a claimed lease that is still the device's to compute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Kept {
    /// The lease.
    pub lease: LeaseId,
    /// Its blocks that are still wanted.
    pub ranges: RangeSet,
}

/// A new lease, with all that is needed to compute it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Grant {
    /// The lease.
    pub lease: Lease,
    /// The signature to show when claiming it.
    pub mac: Digest,
    /// The job's program and inputs.
    pub work: Arc<Work>,
    /// What the volunteer is told of the job.
    #[serde(default)]
    pub label: Label,
    /// For a spawning job, the item of each of the lease's blocks, lowest first.
    #[serde(default, skip_serializing_if = "Packed::is_empty")]
    pub items: Packed,
    /// For a job of tasks, the item of each of the lease's blocks, lowest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Item>,
}

impl Grant {
    /// The item of the task at `position`.
    pub fn item(&self, position: u64) -> Option<&Item> {
        let before = self.lease.ranges.within(BlockRange::new(0, position)).map(BlockRange::len);
        self.tasks.get(before.sum::<u64>() as usize)
    }
}

/// What a job is, and whose.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Label {
    /// Its kind and size. It names none of the owner's files.
    pub what: String,
    /// Its owner.
    pub owner: String,
}

/// Cuts `text` to at most `bytes` and blanks its control characters, so that what another machine
/// wrote is safe to store, log and print.
pub fn plain_text(text: &str, bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(bytes)];
    kept.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Like [`plain_text`], but keeps line breaks, as a compiler's log needs.
pub fn plain_lines(text: &str, bytes: usize) -> String {
    let lines = text[..text.floor_char_boundary(bytes)].lines();
    lines.map(|line| plain_text(line, bytes)).collect::<Vec<_>>().join("\n")
}

/// Indents every line after the first, so that in a log none is mistaken for a new entry.
pub fn indented(text: &str) -> String {
    text.replace('\n', "\n    ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_from_a_later_release_is_understood() {
        let json = r#"{"version":3,"receipts":["accepted","pending"],"kept":[],"grants":[],
                       "next_call":5,"waited":0,"novelty":{"a":1}}"#;
        let reply: SyncReply = serde_json::from_str(json).unwrap();
        assert_eq!(reply.receipts, [Receipt::Accepted, Receipt::Refused]);
    }

    #[test]
    fn plain_text_has_no_escapes_and_no_half_characters() {
        assert_eq!(plain_text("a\x1b[2J\0é", 7), "a [2J ");
        assert_eq!(plain_lines("a\r\nb\rc\x1b\n", 99), "a\nb c ");
    }
}
