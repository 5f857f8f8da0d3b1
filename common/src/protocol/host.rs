//! The calls that are about a host, and not about its work.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::UpdateKey;
use crate::HostId;

/// Enrols a host. The agent makes up its own secret, so that a repeated call finds the same host.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct JoinRequest {
    /// The protocol version.
    pub version: u32,
    /// The PC's name, for people to recognise it by.
    pub name: String,
    /// The bearer token that the host will use from now on: 32 to 128 letters and digits.
    pub secret: String,
    /// Whether the host is a browser's tab. That is never trusted, whatever its link.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_tab: bool,
    /// With a public link, what to call the new volunteer. By default the server makes a name up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volunteer: Option<String>,
}

/// Asks for a new host, from an agent whose identity was copied from another PC.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SplitRequest {
    /// The `instance` of its calls.
    pub instance: u64,
    /// The new host.
    pub host: JoinRequest,
}

/// The answer to a [`JoinRequest`].
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct JoinReply {
    /// The protocol version.
    pub version: u32,
    /// The host's id.
    pub host: HostId,
    /// Who lends it; `None` if it is trusted.
    #[serde(default)]
    pub volunteer: Option<String>,
    /// The key with which the grid's releases are signed, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update_key: Option<UpdateKey>,
    /// If a public link has just made the volunteer's account, their own join link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_link: Option<String>,
}

/// Tells the server that an agent runs, and why it asks for no work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct RestRequest {
    /// The reason.
    pub why: Rest,
}

/// Why an agent does not work. It says nothing of what the PC is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rest {
    /// Somebody, or another program, uses the PC.
    InUse,
    /// Its volunteer has paused it.
    Paused,
    /// The PC is on its battery.
    Battery,
    /// The connection is metered.
    Metered,
    /// It is outside its hours.
    Hours,
    /// The PC is too hot.
    Heat,
    /// Something that its `status` command names.
    #[serde(other)]
    Other,
}
