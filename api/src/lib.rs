//! What the REST API tells owners and scripts.

mod accounts;
mod checking;
mod expected;
mod grid;
mod history;
mod hosts;
mod later_release;
mod management;
mod partial;
mod power;
mod reason;
pub mod spec;
mod tasks;

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::accounts::*;
pub use self::checking::{CheckReport, Checking, Contribution};
pub use self::expected::Expected;
pub use self::grid::*;
pub use self::history::*;
pub use self::hosts::*;
pub use self::management::*;
pub use self::partial::PartialResult;
pub use self::power::*;
pub use self::reason::{Cause, Reason};
pub use self::tasks::*;
use idlegrid_common::protocol::DeviceInfo;
use idlegrid_common::{BlockRange, Digest, HostId, JobId, RangeSet, Scalar};

use crate::spec::{Deadline, Hosts, JobSpec, Priority};

/// The header in which a caller may give a job's `uid`.
pub const JOB_HEADER: &str = "idlegrid-job";
/// The most that one submission may upload, and the largest result.
pub const MAX_UPLOAD_BYTES: u64 = 256 << 30;

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    /// No device has started on it.
    Queued,
    /// Its blocks are being computed.
    Running,
    /// It keeps its stored blocks, and gets no device until it is resumed.
    Paused,
    /// Its result can be downloaded.
    Done,
    /// It ended without a result; `error` says why.
    Failed,
    /// Its owner stopped it.
    Cancelled,
}

impl JobState {
    /// Whether the state will never change again.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Paused)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A job and how far it has come.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    /// Its id.
    pub id: JobId,
    /// What tells it from any other job with the same id, as there can be after a restore. A call about the job
    /// that has this in the header `Idlegrid-Job` gets 410 if the id is now another's.
    #[serde(default)]
    pub uid: String,
    /// Its name, or else its main file and its size.
    #[serde(default)]
    pub name: String,
    /// Where it stands.
    pub state: JobState,
    /// The share of its blocks that are durably stored, from 0 to 1.
    pub progress: f64,
    /// How many blocks it has.
    pub blocks: u64,
    /// How its tasks stand, if its blocks are tasks.
    #[serde(default)]
    pub tasks: Option<TaskCounts>,
    /// The time left at the measured rates, once there are any.
    pub seconds_left: Option<f64>,
    /// How many devices are working on it.
    pub devices: u64,
    /// What was asked for, with the priority that it has now.
    #[serde(
        deserialize_with = "later_release::read_spec",
        serialize_with = "later_release::write_spec"
    )]
    pub spec: JobSpec,
    /// Which hosts may be given it.
    #[serde(default)]
    pub hosts: Hosts,
    /// Whether it has all its results, and waits for a check that nobody is there to do. Its owner may then
    /// accept them as they are.
    #[serde(default)]
    pub awaits_check: bool,
    /// What its files use that is not drawn, and any reason to doubt its result.
    pub warnings: Vec<String>,
    /// What was read of each of its arrays and tables.
    #[serde(default, deserialize_with = "later_release::known_entries")]
    pub arrays: Vec<ArraySummary>,
    /// How it was checked, once it is done.
    #[serde(default)]
    pub checking: Option<CheckReport>,
    /// Whether a host that gave unchecked blocks to its result has been found wrong.
    #[serde(default)]
    pub flagged: bool,
    /// Why it failed.
    pub error: Option<String>,
    /// What the connected devices lack, if none of them can run or check it, or why its results cannot be stored.
    #[serde(default)]
    pub obstacle: Option<String>,
    /// Why no device is computing it, whenever it has not ended and none is: the texts of its `reasons`.
    #[serde(default)]
    pub waiting: Option<String>,
    /// Each thing that keeps devices from it, while it is `waiting`.
    #[serde(default)]
    pub reasons: Vec<Reason>,
    /// Its time against the ideal, once it is done.
    #[serde(default)]
    pub finish: Option<Finish>,
    /// Its deadline, if it has one.
    #[serde(default)]
    pub due: Option<Due>,
    /// What has been drawn for it, lost and repeated work included.
    #[serde(default)]
    pub energy: Energy,
    /// Once it is done: the least energy with which its devices could have done it, over what they drew.
    #[serde(default)]
    pub oead: Option<f64>,
    /// The formats of its result, the default first.
    #[serde(default, deserialize_with = "later_release::known_entries")]
    pub formats: Vec<Format>,
    /// What has gone wrong on devices since a block was last stored.
    pub trouble: Option<Trouble>,
    /// When it was submitted, in milliseconds since 1970 (UTC).
    pub submitted_ms: u64,
    /// When it ended, in milliseconds since 1970 (UTC).
    pub ended_ms: Option<u64>,
    /// When it will be deleted, if the grid keeps jobs only for a time.
    #[serde(default)]
    pub expires_ms: Option<u64>,
}

impl JobStatus {
    /// Whether it has its whole result. A job with a failed task has failed, and has a result for every task all the same.
    pub fn has_result(&self) -> bool {
        self.state == JobState::Done
            || (self.spec.kind.is_command() && self.state.is_final() && self.progress >= 1.0)
    }
}

/// What was read of an array or a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ArraySummary {
    /// Its file.
    pub file: String,
    /// The type of its numbers.
    #[serde(rename = "type")]
    pub scalar: Scalar,
    /// Its length along each axis. A table has rows and columns.
    pub shape: Vec<u64>,
    /// The names of the columns that were read, up to 64, if it has a heading.
    pub columns: Vec<String>,
    /// What was left out, or taken for granted.
    pub remarks: Vec<String>,
}

impl fmt::Display for ArraySummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths: Vec<_> = self.shape.iter().map(u64::to_string).collect();
        let shape = if lengths.is_empty() { "1".into() } else { lengths.join(" x ") };
        write!(f, "{}: {shape} {}", self.file, self.scalar)?;
        if !self.columns.is_empty() {
            write!(f, ", under the heading {}", self.columns.join(", "))?;
        }
        self.remarks.iter().try_for_each(|remark| write!(f, "; {remark}"))
    }
}

/// What can be changed of a job that has not ended. What is left out stays.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct JobChange {
    /// Its new priority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<Priority>,
    /// Its new deadline, counted from now; with null, none.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "8h")]
    pub deadline: Option<Option<Deadline>>,
    /// With `any`, volunteers' hosts may be given it from now on. That cannot be undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Hosts>,
    /// The values that the caller last saw.
    #[serde(skip_serializing_if = "Expected::is_empty")]
    pub expect: Expected,
}

/// What a job was made from. Submitting this spec with these files as `stored` makes the same job again.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct JobInputs {
    /// Its spec, with its name if it was given one.
    pub spec: JobSpec,
    /// The files that came with it, in the order of their names.
    pub files: Vec<InputFile>,
}

/// A file that came with a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct InputFile {
    /// Its path within the job.
    pub name: String,
    /// The BLAKE3 hash of its contents.
    pub digest: Digest,
    /// Its size.
    pub bytes: u64,
}

/// Tells a field that is null from one that is left out.
fn given<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

/// How much of a file the server has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileStatus {
    /// How many of its bytes, counted from its start.
    pub bytes: u64,
    /// Whether it is whole and checked, so that a job can name it.
    pub stored: bool,
}

/// A file that has been sent ahead, wholly or in part, and that no job uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Upload {
    /// The BLAKE3 hash of its contents.
    pub digest: Digest,
    /// What it counts for against its account's storage.
    pub bytes: u64,
    /// Whether it is whole.
    pub stored: bool,
    /// When it was sent, in milliseconds since 1970 (UTC).
    pub sent_ms: u64,
}

/// Leases that devices gave up. Their blocks are leased again.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Trouble {
    /// How many.
    pub failures: u32,
    /// On how many different devices.
    pub devices: u32,
    /// The host, device and cause of the latest.
    pub latest: String,
}

/// One device's stored result for some blocks.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    /// Its number; later attempts have higher ones.
    pub id: u64,
    /// The blocks that were computed.
    pub range: BlockRange,
    /// Those of them for which this is the accepted attempt.
    pub accepted: RangeSet,
    /// The host that computed them.
    pub host: HostId,
    /// The device that did.
    pub device: DeviceInfo,
    /// How long it says that took.
    pub busy_seconds: f64,
}

/// A frame of an animation that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Frame {
    /// Its number.
    pub number: u32,
    /// The hash of its PNG.
    pub png: Digest,
    /// The hash of its EXR.
    pub exr: Digest,
    /// From Blender, the hash of its file in the job's third format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other: Option<Digest>,
    /// From Blender, the hash of a zip of the other files that its render has written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zip: Option<Digest>,
}

impl Frame {
    /// The hash of its file in one of its job's formats.
    pub fn digest(&self, format: Format) -> Option<Digest> {
        match format {
            Format::Png => Some(self.png),
            Format::Exr => Some(self.exr),
            Format::Zip => self.zip,
            _ => self.other,
        }
    }
}

/// Part of a list.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    /// The entries.
    pub items: Vec<T>,
    /// The `cursor` that gives the next page, if there is one.
    pub next: Option<u64>,
}

/// The file format of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// sRGB, 8 bits a channel.
    Png,
    /// Linear radiance, as 32-bit floats.
    Exr,
    /// A NumPy array.
    Npy,
    /// The same array as text, a row to a line.
    Csv,
    /// An archive of what a command's tasks have returned and printed, or of the other files that Blender has written.
    Zip,
    /// An animation as an H.264 video.
    Mp4,
    /// JPEG, from Blender.
    #[serde(alias = "jpeg")]
    Jpg,
    /// TIFF, from Blender.
    #[serde(alias = "tiff")]
    Tif,
    /// WebP, from Blender.
    Webp,
    /// BMP, from Blender.
    Bmp,
    /// Targa, from Blender.
    Tga,
}

impl Format {
    /// The value of `Content-Type`.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Exr => "image/x-exr",
            Self::Npy => "application/octet-stream",
            Self::Csv => "text/csv",
            Self::Zip => "application/zip",
            Self::Mp4 => "video/mp4",
            Self::Jpg => "image/jpeg",
            Self::Tif => "image/tiff",
            Self::Webp => "image/webp",
            Self::Bmp => "image/bmp",
            Self::Tga => "image/x-tga",
        }
    }
}

/// The format's name, which is also its file ending.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The body of every error (`application/problem+json`).
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// The name of the HTTP status.
    pub title: String,
    /// The HTTP status.
    pub status: u16,
    /// The cause, and what to do about it.
    pub detail: String,
}
