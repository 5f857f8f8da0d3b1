//! Checks in with the server for as long as the agent runs, whether or not it works. The replies bring its site's
//! limits, its admin's questions, and releases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_client::http::CallError;
use idlegrid_common::Backoff;
use idlegrid_common::protocol::{
    AgentFacts, CheckIn, CheckInReply, Diagnosis, MAX_DIAGNOSIS_LOG_BYTES,
};
use idlegrid_common::task::platform;
use idlegrid_system::startup::Mode;
use tokio::time::{sleep, timeout};

use crate::control::Controller;
use crate::diagnosis::{self, LITTLE_DISK, log_lines};
use crate::folder::{LOG, OLD_LOG};
use crate::identity::Identity;
use crate::limits_file::StoredSite;
use crate::update::Updater;
use crate::{Priority, until};

/// The bounds of the time between two calls, whatever the server asks for.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// The wait after a call that was refused, as it is by a server of an earlier release.
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(600);

pub struct Management {
    pub controller: Arc<Controller>,
    /// How the system starts the agent.
    pub mode: Option<Mode>,
    /// Whether the agent exits once it has no work.
    pub is_temporary: bool,
}

impl Management {
    /// Never returns, unless the agent's folder cannot be read.
    pub async fn run(self) -> Result<()> {
        let controller = &self.controller;
        let activity = controller.activity.subscribe();
        until(&activity, |activity| activity.joined.is_some()).await;
        let joined = activity.borrow().joined.clone();
        let Some((_, connection)) = joined else { return Ok(()) };
        let identity = Identity::load(&controller.folder)?;
        let is_managed = identity.is_managed();
        let mut updater = Updater::new(Arc::clone(controller), Arc::clone(&connection), &identity);
        let mut backoff = Backoff::new(getrandom::u64()?);
        let mut diagnosis = None;
        loop {
            let call = CheckIn { facts: self.facts(&identity), diagnosis: diagnosis.take() };
            let wait = match connection.post::<CheckInReply>("agent/check-in", &call).await {
                Ok(reply) => {
                    backoff = Backoff::new(getrandom::u64()?);
                    let interval =
                        Duration::from(reply.next_call).clamp(SHORTEST_WAIT, LONGEST_WAIT);
                    if !self.is_temporary {
                        updater.on_reply(&call.facts, &reply, interval);
                    }
                    let limits = if is_managed { reply.limits } else { BTreeMap::new() };
                    let is_service = self.mode == Some(Mode::Service);
                    controller.set_site(StoredSite { limits, is_service });
                    if is_managed && reply.wants_diagnosis {
                        diagnosis = Some(self.diagnose().await);
                    }
                    let has_news = diagnosis.is_some() || self.facts(&identity) != call.facts;
                    if has_news { SHORTEST_WAIT } else { interval }
                }
                Err(CallError::Refused(..)) => WAIT_AFTER_REFUSAL,
                Err(_) => backoff.next_delay(),
            };
            sleep(SHORTEST_WAIT).await;
            timeout(wait.saturating_sub(SHORTEST_WAIT), updater.until_news()).await.ok();
        }
    }

    fn facts(&self, identity: &Identity) -> AgentFacts {
        let is_managed = identity.is_managed();
        let free = || fs4::available_space(self.controller.folder.path()).unwrap_or(u64::MAX);
        AgentFacts {
            platform: platform(),
            is_managed,
            is_temporary: self.is_temporary,
            update_key: identity.update_key,
            update: self.controller.update.report.borrow().clone(),
            own_limits: self.controller.contested_limits(),
            is_disk_low: is_managed && free() < LITTLE_DISK,
        }
    }

    async fn diagnose(&self) -> Diagnosis {
        let folder = &self.controller.folder;
        let limits = self.controller.limits.borrow().clone();
        let findings = diagnosis::findings(folder, Some(limits), self.mode, Priority::Lowest).await;
        let findings =
            findings.inspect_err(|error| tracing::warn!("`doctor` has failed: {error:#}"));
        let log = [OLD_LOG, LOG].map(|name| log_lines(folder, name)).concat().join("\n");
        let start = log.ceil_char_boundary(log.len().saturating_sub(MAX_DIAGNOSIS_LOG_BYTES));
        let whole_lines =
            log[start..].split_once('\n').filter(|_| start > 0).map_or(&log[start..], |it| it.1);
        Diagnosis { findings: findings.unwrap_or_default(), log: whole_lines.into() }
    }
}
