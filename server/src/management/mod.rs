//! Manages the PCs through their agents' check-ins: their sites' `limits`, their `diagnoses`, and `releases` of the
//! agent, each with its `rollout`. `alerts` tells the admin what needs attention.

mod alerts;
mod diagnoses;
mod limits;
mod releases;
mod rollout;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use idlegrid_common::protocol::{AgentFacts, CheckIn, CheckInReply, UpdateStage, plain_text};
use idlegrid_common::{Digest, HostId};

pub use self::alerts::Alerts;
use self::diagnoses::Diagnoses;
use self::limits::LimitsCache;
pub use self::releases::ReleaseManager;
use crate::store::{Host, Store};

/// The heartbeats between two check-ins of a PC that is managed or is updating, and of any other.
const FREQUENT_HEARTBEATS: u32 = 2;
const RARE_HEARTBEATS: u32 = 60;
/// A large fleet checks in less often, so that it makes about one call in this time.
const TIME_PER_HOST: Duration = Duration::from_millis(10);
const MAX_TEXT_BYTES: usize = 500;
const MAX_NAME_BYTES: usize = 50;
const MAX_OWN_LIMITS: usize = 100;

pub struct Management {
    pub limits: LimitsCache,
    pub diagnoses: Diagnoses,
    pub releases: Arc<ReleaseManager>,
    store: Arc<Store>,
    heartbeat: Duration,
    /// The hash of the facts that are stored for each host that has checked in.
    stored_facts: Mutex<HashMap<HostId, Digest>>,
}

impl Management {
    pub async fn load(store: Arc<Store>, heartbeat: Duration) -> Result<Self> {
        Ok(Self {
            limits: LimitsCache::load(Arc::clone(&store)).await?,
            diagnoses: Diagnoses::new(Arc::clone(&store)),
            releases: Arc::new(ReleaseManager::load(Arc::clone(&store), heartbeat).await?),
            store,
            heartbeat,
            stored_facts: Mutex::default(),
        })
    }

    pub async fn on_check_in(
        &self,
        host: &Host,
        CheckIn { facts, diagnosis }: CheckIn,
    ) -> Result<CheckInReply> {
        let facts = believed(host, facts);
        let hosts = self.store_facts(host.id, &facts).await?;
        if let Some(diagnosis) = diagnosis {
            self.diagnoses.on_answer(host.id, diagnosis).await?;
        }
        let (release, may_install) = self.releases.on_check_in(host, &facts).await?;
        let is_on_trial =
            facts.update.as_ref().is_some_and(|update| update.stage == UpdateStage::Trying);
        let interval = match (may_install || is_on_trial, facts.is_managed) {
            (true, _) => self.heartbeat * FREQUENT_HEARTBEATS,
            (false, true) => (self.heartbeat * FREQUENT_HEARTBEATS).max(TIME_PER_HOST * hosts),
            (false, false) => (self.heartbeat * RARE_HEARTBEATS).max(TIME_PER_HOST * hosts),
        };
        Ok(CheckInReply {
            next_call: interval.into(),
            limits: if facts.is_managed {
                self.limits.of(host.site.as_ref()).await
            } else {
                Default::default()
            },
            release,
            may_install,
            wants_diagnosis: facts.is_managed && self.diagnoses.is_wanted(host.id),
        })
    }

    /// Stores a host's facts if they have changed. Returns how many hosts have checked in.
    async fn store_facts(&self, host: HostId, facts: &AgentFacts) -> Result<u32> {
        let stored = || self.stored_facts.lock().unwrap_or_else(PoisonError::into_inner);
        let hash = Digest::of(&serde_json::to_vec(facts)?);
        if stored().get(&host) != Some(&hash) {
            self.store.set_agent_facts(host, facts).await?;
            stored().insert(host, hash);
        }
        Ok(stored().len() as u32)
    }
}

/// A host's facts, cut to what is safe to store and show.
fn believed(host: &Host, mut facts: AgentFacts) -> AgentFacts {
    facts.is_managed &= host.is_trusted();
    facts.platform = plain_text(&facts.platform, MAX_NAME_BYTES);
    facts.own_limits = facts
        .own_limits
        .iter()
        .take(MAX_OWN_LIMITS)
        .map(|key| plain_text(key, MAX_NAME_BYTES))
        .collect();
    facts.update.take_if(|update| update.version.to_string().len() > MAX_NAME_BYTES);
    if let Some(cause) = facts.update.as_mut().and_then(|update| update.cause.as_mut()) {
        *cause = plain_text(cause, MAX_TEXT_BYTES);
    }
    facts
}
