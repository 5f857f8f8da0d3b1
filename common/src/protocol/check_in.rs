//! The call by which a running agent is managed: it learns its site's limits and any new release, and answers its
//! admin's questions. The agent makes it whether or not it is working.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Micros, Release, UpdateKey, UpdateReport};

/// The most of an agent's log that a [`Diagnosis`] has.
pub const MAX_DIAGNOSIS_LOG_BYTES: usize = 24 << 10;

/// What an agent says of itself. It seldom changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct AgentFacts {
    /// Such as `linux-x86_64`.
    pub platform: String,
    /// Whether it takes its site's limits, and answers for `doctor` and its log. Only a trusted PC does.
    pub is_managed: bool,
    /// Whether it exits once it has no work, as in a slot of a batch system.
    pub is_temporary: bool,
    /// The key that it learnt when it joined.
    pub update_key: Option<UpdateKey>,
    /// What has become of the latest release that it was offered.
    pub update: Option<UpdateReport>,
    /// The keys of its site's limits for which the PC has values of its own.
    pub own_limits: Vec<String>,
    /// Whether it is managed, and its disk is nearly full.
    pub is_disk_low: bool,
}

/// An agent's call.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckIn {
    /// What it says of itself.
    pub facts: AgentFacts,
    /// The answer to the last reply's `wants_diagnosis`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Diagnosis>,
}

/// The server's answer to a [`CheckIn`].
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckInReply {
    /// When to call again.
    pub next_call: Micros,
    /// For a trusted PC, its site's limits, each as it is typed.
    #[serde(default)]
    pub limits: BTreeMap<String, String>,
    /// A release for its platform that is later than its own.
    #[serde(default)]
    pub release: Option<Release>,
    /// Whether it is this agent's turn to install that.
    #[serde(default)]
    pub may_install: bool,
    /// Whether an admin waits for its [`Diagnosis`].
    #[serde(default)]
    pub wants_diagnosis: bool,
}

/// What a PC's own `doctor` and `logs` commands show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// What `doctor` has found.
    pub findings: Vec<Finding>,
    /// The end of the agent's log.
    pub log: String,
}

/// One line of `doctor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    /// What was checked, such as `devices`.
    pub what: String,
    /// How that went.
    pub verdict: Severity,
    /// What was found.
    pub text: String,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// All is well.
    Ok,
    /// The agent cannot work.
    Problem,
    /// The agent works, but could do more.
    #[serde(other)]
    Note,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let verdict = match self.verdict {
            Severity::Ok => "ok",
            Severity::Problem => "problem",
            Severity::Note => "note",
        };
        write!(f, "{verdict:<9}{:<10}{}", self.what, self.text)
    }
}
