//! Releases of the agent, which an admin signs and agents install.

use std::fmt;
use std::str::FromStr;

use semver::Version;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Digest;

/// The largest program that can be published.
pub const MAX_RELEASE_BYTES: u64 = 1 << 30;

/// The Ed25519 public key by which agents check releases, as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(into = "String", try_from = "String")]
#[schema(value_type = String, pattern = "^[0-9a-f]{64}$")]
pub struct UpdateKey(pub [u8; 32]);

impl fmt::Display for UpdateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for UpdateKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = blake3::Hash::from_hex(text.trim());
        bytes.map(|bytes| Self(bytes.into())).map_err(|_| "an update key has 64 hexadecimal digits")
    }
}

impl From<UpdateKey> for String {
    fn from(key: UpdateKey) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for UpdateKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// The agent's program for one platform.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Release {
    /// Such as `1.2.0`.
    #[schema(value_type = String)]
    pub version: Version,
    /// Such as `windows-x86_64`.
    pub platform: String,
    /// The hash of the program.
    pub digest: Digest,
    /// Its size.
    pub bytes: u64,
    /// The Ed25519 signature of the other four, in Base64.
    pub signature: String,
}

impl Release {
    /// What is signed. It has the version and the platform, so that a server cannot pass one program off as another.
    pub fn signed_text(&self) -> String {
        let Self { version, platform, digest, bytes, .. } = self;
        format!("idlegrid agent release\n{version}\n{platform}\n{digest}\n{bytes}\n")
    }
}

/// How far an agent has got with a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UpdateStage {
    /// It waits for the PC's user to agree.
    Asking,
    /// It waits for its turn, downloads the release, or lets its tasks end.
    Waiting,
    /// It is about to start the release, or runs it on trial.
    Trying,
    /// The release has passed its trial.
    Installed,
    /// The release has failed its trial, and the agent has gone back.
    RolledBack,
    /// It will not install the release.
    #[serde(other)]
    Refused,
}

/// What an agent says of a release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UpdateReport {
    /// The release's version.
    #[schema(value_type = String)]
    pub version: Version,
    /// The hash of its program.
    pub digest: Digest,
    /// How far the agent has got.
    pub stage: UpdateStage,
    /// Why it has got no further.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl fmt::Display for UpdateReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = match self.stage {
            UpdateStage::Asking => "waits for the PC's user to agree",
            UpdateStage::Waiting => "waits to be installed",
            UpdateStage::Trying => "is on trial",
            UpdateStage::Installed => "is installed",
            UpdateStage::RolledBack => "was rolled back",
            UpdateStage::Refused => "is refused",
        };
        write!(f, "release {} {stage}", self.version)?;
        self.cause.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}
