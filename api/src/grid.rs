//! The grid as a whole: what it tells anybody, and what its admin sets.

use std::collections::BTreeMap;

use idlegrid_common::task::blender::Version;
use idlegrid_common::{Digest, InstallLines};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Expected, Role, given};
use crate::spec::{Hosts, KindName};

/// What anybody may know of a grid.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GridInfo {
    /// What its admin says that it computes.
    pub about: String,
    /// The server's release.
    pub release: String,
    /// The address in its links, with any fingerprint.
    pub address: String,
    /// What anybody may become without an invitation.
    pub open_signup: Option<Role>,
    /// Which hosts are given a new job that does not say.
    #[serde(default)]
    pub hosts: Hosts,
    /// The kinds of job that it takes.
    #[serde(default)]
    #[schema(value_type = Vec<KindName>)]
    pub kinds: Vec<String>,
    /// The agents that came with the server, and the files in the folder `downloads` of its data folder.
    pub builds: Vec<Build>,
    /// The lines that install one of those.
    #[serde(default)]
    pub install: InstallLines,
}

/// A build of the agent that the server offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Build {
    /// Its file's name.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    /// If it is the agent's program itself, and no archive or installer, its platform, such as `linux-x86_64`.
    #[serde(default)]
    pub platform: Option<String>,
}

/// What an admin sets while the server runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GridSettings {
    /// What the grid computes, for anybody to read.
    #[schema(max_length = 2000)]
    pub about: String,
    /// A job is deleted this many days after it ends; with null, never.
    #[schema(required, minimum = 0.00001, maximum = 36_500)]
    pub keep_days: Option<f64>,
    /// Its attempts and its timeline are deleted this many days after it ends, and its result is kept. Without
    /// it, they last as long as the job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.00001, maximum = 36_500)]
    pub history_days: Option<f64>,
    /// Which hosts are given a new job that does not say.
    #[serde(default)]
    pub hosts: Hosts,
    /// What a job's `notify` may name: the starts of webhooks' URLs, email addresses, and `@DOMAIN` for all of a
    /// domain's addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_notify: Vec<String>,
    /// The webhooks and email addresses that are told of each new alert.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alert: Vec<String>,
    /// A trusted PC counts as missing after this many hours of silence. Without it, after 24.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.00001, maximum = 36_500)]
    pub missing_hours: Option<f64>,
}

/// How an account can be told of its jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notifications {
    /// What a job's `notify` may name, as in the grid's `allow_notify`. A webhook's path is shown as `…`.
    pub allowed: Vec<String>,
    /// Whether the server can send email.
    pub sends_email: bool,
    /// The key with which the webhooks of the account's jobs are signed, in the form of Standard Webhooks.
    pub secret: String,
}

/// The PCs of one system and processor that run programs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Platform {
    /// Such as `linux-x86_64`.
    pub name: String,
    /// How many tasks its trusted PCs can run at once.
    pub trusted_slots: u64,
    /// How many its volunteers' PCs can.
    pub volunteer_slots: u64,
    /// How many PCs are trusted.
    pub trusted_hosts: u64,
    /// How many are volunteers'.
    pub volunteer_hosts: u64,
    /// On how many PCs each version of Blender is installed.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub blenders: BTreeMap<Version, u64>,
}

/// A Blender that the grid sends to the PCs that lack it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BlenderCopy {
    /// Such as `4.5`.
    #[schema(value_type = String)]
    pub version: Version,
    /// Such as `linux-x86_64`.
    pub platform: String,
    /// The hash of a `.tar.gz` with its files.
    pub archive: Digest,
    /// The path of its program within that.
    pub program: String,
}

/// A change of some of the grid's settings. What is left out stays.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SettingsChange {
    /// What the grid computes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(max_length = 2000)]
    pub about: Option<String>,
    /// The days for which jobs are kept; with null, for ever.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>, minimum = 0.00001, maximum = 36_500)]
    pub keep_days: Option<Option<f64>>,
    /// The days for which jobs' histories are kept; with null, as long as the jobs.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>, minimum = 0.00001, maximum = 36_500)]
    pub history_days: Option<Option<f64>>,
    /// Which hosts are given a new job that does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Hosts>,
    /// What a job's `notify` may name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_notify: Option<Vec<String>>,
    /// Who is told of each new alert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert: Option<Vec<String>>,
    /// The hours after which a silent PC counts as missing; with null, 24.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>, minimum = 0.00001, maximum = 36_500)]
    pub missing_hours: Option<Option<f64>>,
    /// The values that the caller last saw.
    #[serde(skip_serializing_if = "Expected::is_empty")]
    pub expect: Expected,
}

impl From<GridSettings> for SettingsChange {
    fn from(
        GridSettings { about, keep_days, history_days, hosts, allow_notify, alert, missing_hours }: GridSettings,
    ) -> Self {
        Self {
            about: Some(about),
            keep_days: Some(keep_days),
            history_days: Some(history_days),
            hosts: Some(hosts),
            allow_notify: Some(allow_notify),
            alert: Some(alert),
            missing_hours: Some(missing_hours),
            expect: Expected::default(),
        }
    }
}

impl GridSettings {
    /// These settings after a change.
    pub fn with(self, change: SettingsChange) -> Self {
        Self {
            about: change.about.unwrap_or(self.about),
            keep_days: change.keep_days.unwrap_or(self.keep_days),
            history_days: change.history_days.unwrap_or(self.history_days),
            hosts: change.hosts.unwrap_or(self.hosts),
            allow_notify: change.allow_notify.unwrap_or(self.allow_notify),
            alert: change.alert.unwrap_or(self.alert),
            missing_hours: change.missing_hours.unwrap_or(self.missing_hours),
        }
    }
}

/// What the server stores, in bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Storage {
    /// How many jobs there are.
    pub jobs: u64,
    /// Uploads, and the inputs made from them, as quotas count them.
    pub files: u64,
    /// The results of blocks, as quotas count them. Output files take about as much again.
    pub results: u64,
    /// The size of the disk that holds the blobs, or with S3 their cache.
    pub disk: u64,
    /// What is free of it.
    pub free: u64,
    /// What the admin should do something about.
    #[serde(default)]
    pub warning: Option<String>,
}
