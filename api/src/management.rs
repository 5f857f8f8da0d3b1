//! What an admin manages the PCs with: their limits, their diagnoses, releases of the agent, and alerts.

use std::collections::BTreeMap;

use idlegrid_common::HostId;
use idlegrid_common::protocol::{Diagnosis, Release, UpdateKey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::SiteName;

/// The limits that are set for trusted PCs. Each value is text, as `idlegrid-agent limits` takes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct FleetLimits {
    /// Those for every trusted PC.
    pub all: BTreeMap<String, String>,
    /// Those for each site, which override them.
    #[schema(value_type = BTreeMap<String, BTreeMap<String, String>>)]
    pub sites: BTreeMap<SiteName, BTreeMap<String, String>>,
}

impl FleetLimits {
    /// Those that a trusted PC in this site is sent.
    pub fn of(&self, site: Option<&SiteName>) -> BTreeMap<String, String> {
        let own = site.and_then(|site| self.sites.get(site)).cloned().unwrap_or_default();
        self.all.clone().into_iter().chain(own).collect()
    }
}

/// Changes some limits of trusted PCs. What is left out stays.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitsChange {
    /// The site; with null, every trusted PC.
    #[serde(default)]
    pub site: Option<SiteName>,
    /// The new values, such as `{"allow_programs": "true"}`. With null, a limit is no longer set.
    pub limits: BTreeMap<String, Option<String>>,
}

/// What a trusted PC's agent has said of itself.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostDiagnosis {
    /// Its latest answer; null if it has never given one.
    pub diagnosis: Option<Diagnosis>,
    /// When it gave that, in milliseconds since 1970 (UTC).
    pub answered_ms: Option<u64>,
    /// Whether that is its answer to this call. If not, it answers once it is in touch.
    pub fresh: bool,
}

/// The releases of the agent that a grid offers.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Releases {
    /// The key with which they must be signed, and which agents learn when they join.
    pub key: Option<UpdateKey>,
    /// The latest for each platform.
    pub releases: Vec<ReleaseStatus>,
}

/// A release, and how far it has spread.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReleaseStatus {
    /// The release.
    pub release: Release,
    /// The present wave, from 1.
    pub wave: u32,
    /// How many PCs have installed it.
    pub installed: u64,
    /// The PCs whose turn it is.
    pub installing: Vec<HostId>,
    /// Why no more PCs get it.
    pub halted: Option<String>,
}

/// Sets the key with which releases must be signed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyChange {
    /// The public key.
    pub key: UpdateKey,
    /// Whether it may replace another. Every PC must then join again before it takes a release.
    #[serde(default)]
    pub replace: bool,
}

/// Something that the admin should look into.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    /// Such as `missing/12`. It stays the same for as long as the alert lasts.
    pub id: String,
    /// What is wrong.
    pub text: String,
}
