//! The releases of the agent that the grid offers, and the key with which they must be signed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::{KeyChange, Releases};
use idlegrid_client::signing;
use idlegrid_common::Digest;
use idlegrid_common::protocol::{AgentFacts, Release, UpdateKey};
use tokio::sync::Mutex;

use super::rollout::{Report, Rollout};
use crate::api_error::ApiError;
use crate::store::{Host, Store, now_ms};

const KEY_SETTING: &str = "update_key";
/// A wave waits for a PC for this many heartbeats, which by default is half an hour.
const PATIENCE_HEARTBEATS: u32 = 360;

pub struct ReleaseManager {
    store: Arc<Store>,
    patience: Duration,
    /// Locked while a change is stored, so that the store and this copy agree.
    state: Mutex<State>,
}

struct State {
    key: Option<UpdateKey>,
    by_platform: BTreeMap<String, (Release, Rollout)>,
}

impl ReleaseManager {
    pub(super) async fn load(store: Arc<Store>, heartbeat: Duration) -> Result<Self> {
        let releases = store.releases().await?.into_iter();
        let by_platform = releases.map(|it: (Release, _)| (it.0.platform.clone(), it)).collect();
        let state = Mutex::new(State { key: store.setting(KEY_SETTING).await?, by_platform });
        Ok(Self { store, patience: heartbeat * PATIENCE_HEARTBEATS, state })
    }

    pub async fn key(&self) -> Option<UpdateKey> {
        self.state.lock().await.key
    }

    pub async fn list(&self) -> Releases {
        let state = self.state.lock().await;
        let status =
            |(release, rollout): &(Release, Rollout)| rollout.status(release.clone(), now_ms());
        Releases { key: state.key, releases: state.by_platform.values().map(status).collect() }
    }

    /// Whether a blob is the program of a release.
    pub async fn has_program(&self, digest: Digest) -> bool {
        self.state.lock().await.by_platform.values().any(|(release, _)| release.digest == digest)
    }

    pub async fn set_key(&self, KeyChange { key, replace }: KeyChange) -> Result<(), ApiError> {
        let mut state = self.state.lock().await;
        if state.key.is_some_and(|known| known != key) && !replace {
            return Err(ApiError::Conflict(
                "key: the grid has another, and with a new one every PC must join again before it takes a release; \
                 `replace` (--replace) does it anyway"
                    .into(),
            ));
        }
        self.store.set_setting(KEY_SETTING, &key).await?;
        state.key = Some(key);
        Ok(())
    }

    /// Offers a release, in place of any for its platform. Its program must be in the blob store.
    pub async fn publish(&self, release: Release) -> Result<(), ApiError> {
        let mut state = self.state.lock().await;
        let no_key = || {
            ApiError::Conflict(
                "the grid has no update key; `idlegrid releases key FILE` makes one".into(),
            )
        };
        signing::verify(&release, state.key.ok_or_else(no_key)?)
            .map_err(|error| ApiError::BadJob(format!("signature: {error}")))?;
        if state.by_platform.get(&release.platform).is_none_or(|(known, _)| *known != release) {
            self.store.set_release(&release, &Rollout::default()).await?;
            state.by_platform.insert(release.platform.clone(), (release, Rollout::default()));
        }
        Ok(())
    }

    /// Stops offering a platform's release. The PCs that have installed it keep it.
    pub async fn withdraw(&self, platform: &str) -> Result<(), ApiError> {
        let mut state = self.state.lock().await;
        state.by_platform.get(platform).ok_or_else(|| no_release(platform))?;
        self.store.remove_release(platform).await?;
        state.by_platform.remove(platform);
        Ok(())
    }

    /// Lets a halted rollout go on.
    pub async fn resume(&self, platform: &str) -> Result<(), ApiError> {
        let mut state = self.state.lock().await;
        let (_, rollout) =
            state.by_platform.get_mut(platform).ok_or_else(|| no_release(platform))?;
        let mut resumed = rollout.clone();
        resumed.resume(now_ms());
        self.store.set_rollout(platform, &resumed).await?;
        *rollout = resumed;
        Ok(())
    }

    /// Returns the release that a host is offered, and whether it is its turn to install it.
    pub(super) async fn on_check_in(
        &self,
        host: &Host,
        facts: &AgentFacts,
    ) -> Result<(Option<Release>, bool)> {
        let mut state = self.state.lock().await;
        let Some((release, rollout)) = state.by_platform.get_mut(&facts.platform) else {
            return Ok((None, false));
        };
        let update = facts.update.as_ref().filter(|update| update.digest == release.digest);
        let report = Report {
            host: host.id,
            is_trusted: host.is_trusted(),
            stage: update.map(|update| update.stage),
            cause: update.and_then(|update| update.cause.as_deref()),
        };
        let mut next = rollout.clone();
        let may_install = next.on_report(report, now_ms(), self.patience.as_millis() as u64);
        if next != *rollout {
            self.store.set_rollout(&facts.platform, &next).await?;
            *rollout = next;
        }
        let own = host.release.as_deref().and_then(|own| own.parse().ok());
        let is_offered = !rollout.is_halted_for(host.is_trusted())
            && own.is_none_or(|own: semver::Version| own < release.version);
        Ok((is_offered.then(|| release.clone()), may_install))
    }
}

fn no_release(platform: &str) -> ApiError {
    ApiError::NotFound(format!("the grid has no release for {platform:?}"))
}
