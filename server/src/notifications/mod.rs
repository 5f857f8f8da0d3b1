//! Tells webhooks and email addresses that a job has ended or is stuck, and the admin of alerts.

mod address;
mod email;
mod webhook;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use idlegrid_api::{Alert, JobState, JobStatus, Notifications};
use idlegrid_common::protocol::plain_text;
use idlegrid_common::{AccountId, Digest, JobId, words};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use self::address::Address;
pub use self::address::check_allowed;
pub use self::email::Mailer;
use crate::background::retry;
use crate::dispatch::Dispatcher;
use crate::jobs::Statuses;
use crate::settings::SettingsCache;
use crate::store::{Notification, ROOT, Store, now_ms};

/// A job counts as stuck after this many heartbeats, which by default is ten minutes.
const STUCK_HEARTBEATS: u32 = 120;
const LOOK_HEARTBEATS: u32 = 6;
/// The first retry comes after a heartbeat, and each later one after twice as long. By default they span about a day.
const MAX_RETRIES: u64 = 14;
const SENT_AT_ONCE: u32 = 32;
const SEND_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CAUSE_BYTES: usize = 500;
const NO_EMAIL: &str = "the server sends no email, since it was started without --smtp";

pub struct Notifier {
    pub store: Arc<Store>,
    pub dispatcher: Arc<Dispatcher>,
    pub statuses: Arc<Statuses>,
    pub settings: Arc<SettingsCache>,
    pub mailer: Option<Mailer>,
    /// The key from which each account's key for webhooks is derived.
    pub key: Digest,
    /// The address of the grid's pages.
    pub public_url: String,
}

impl Notifier {
    pub fn describe(&self, account: AccountId) -> Notifications {
        Notifications {
            allowed: self
                .settings
                .get()
                .allow_notify
                .iter()
                .map(|entry| address::without_secret(entry))
                .collect(),
            sends_email: self.mailer.is_some(),
            secret: webhook::secret(self.key_of(account)),
        }
    }

    fn key_of(&self, account: AccountId) -> Digest {
        self.key.keyed([account.0])
    }

    /// Reads an address, and refuses one that may not be told, or cannot be.
    pub fn admit(&self, text: &str) -> Result<Address, String> {
        let address: Address = text.parse()?;
        if !self.settings.get().allow_notify.iter().any(|allowed| address.is_within(allowed)) {
            return Err(format!(
                "the grid's admin has not allowed {address}; `idlegrid notifications` lists what is"
            ));
        } else if matches!(address, Address::Email(_)) && self.mailer.is_none() {
            return Err(NO_EMAIL.into());
        }
        Ok(address)
    }

    /// Refuses an address for alerts that cannot be told.
    pub fn check_alert_address(&self, text: &str) -> Result<(), String> {
        match text.parse()? {
            Address::Email(_) if self.mailer.is_none() => Err(NO_EMAIL.into()),
            _ => Ok(()),
        }
    }

    /// Sends one message about new alerts. A webhook's is signed with the key of the first admin's account.
    pub async fn send_alerts(&self, address: &str, alerts: &[Alert]) -> Result<()> {
        let text = alerts.iter().map(|alert| &*alert.text).collect::<Vec<_>>().join("\n");
        let page = format!("{}/#/fleet", self.public_url.trim_end_matches('/'));
        let sending = async {
            match address.parse().map_err(anyhow::Error::msg)? {
                Address::Email(to) => {
                    let subject =
                        format!("idlegrid: {}", words::count(alerts.len() as u64, "new alert"));
                    self.mailer
                        .as_ref()
                        .context(NO_EMAIL)?
                        .send(to, &subject, format!("{text}\n\n{page}\n"))
                        .await
                }
                Address::Webhook(url) => {
                    let body = json!({"type": "grid.alert", "text": text, "data": {"alerts": alerts, "page": page}});
                    webhook::send(
                        url,
                        self.key_of(ROOT),
                        &format!("alert-{}", now_ms()),
                        body.to_string(),
                    )
                    .await
                }
            }
        };
        timeout(SEND_TIMEOUT, sending).await.context("there was no answer")?
    }

    /// Sends each notification when it is due.
    pub async fn send_all(self: Arc<Self>) {
        let mut changes = self.dispatcher.job_changes.subscribe();
        loop {
            let next =
                retry("read the notifications", || self.store.next_notifications(SENT_AT_ONCE))
                    .await;
            let now = now_ms();
            let due = next.iter().filter(|it| it.due_ms <= now);
            join_all(due.map(|it| retry("send a notification", || self.try_once(it)))).await;
            let wait = next
                .first()
                .map_or(Duration::MAX, |it| Duration::from_millis(it.due_ms.saturating_sub(now)));
            timeout(wait, changes.changed()).await.ok();
        }
    }

    /// Notes each job that has been stuck for long.
    pub async fn watch_for_stuck_jobs(self: Arc<Self>) {
        let heartbeat = self.dispatcher.timing().heartbeat;
        // Since when each has been stuck; `None` once that has been noted.
        let mut stuck = HashMap::<JobId, Option<Instant>>::new();
        loop {
            sleep(heartbeat * LOOK_HEARTBEATS).await;
            let jobs: Vec<_> = {
                let state = self.dispatcher.state();
                state
                    .jobs
                    .values()
                    .filter(|job| !job.stored.spec.notify.is_empty())
                    .map(|job| job.stored.clone())
                    .collect()
            };
            let before = std::mem::take(&mut stuck);
            for job in jobs {
                let status = self.statuses.describe(job).await;
                if !is_stuck(&status) {
                    continue;
                }
                let mut since = before.get(&status.id).copied().unwrap_or(Some(Instant::now()));
                if since.take_if(|since| since.elapsed() >= heartbeat * STUCK_HEARTBEATS).is_some()
                {
                    retry("note a stuck job", || self.store.notify_stuck(status.id)).await;
                    self.dispatcher.job_changes.send_replace(());
                }
                stuck.insert(status.id, since);
            }
        }
    }

    /// Fails only if the store does.
    async fn try_once(&self, notification: &Notification) -> Result<()> {
        let mut retry_ms = None;
        if let Some(mut job) = self.store.job(notification.job).await? {
            let status = self.statuses.describe(job.clone()).await;
            let sending = timeout(SEND_TIMEOUT, self.send(notification, job.account, &status));
            match sending.await.unwrap_or_else(|_| Err(anyhow!("there was no answer"))) {
                Ok(()) => {}
                Err(error) if notification.failures < MAX_RETRIES => {
                    tracing::warn!(
                        "a notification of job {} will be sent again: {error:#}",
                        job.id
                    );
                    let delay = self.dispatcher.timing().heartbeat * (1 << notification.failures);
                    retry_ms = Some(now_ms() + delay.as_millis() as u64);
                }
                Err(error) => {
                    let cause = plain_text(&format!("{error:#}"), MAX_CAUSE_BYTES);
                    job.warnings.push(format!("a notification could not be sent: {cause}"));
                    self.store.set_warnings(job.id, &job.warnings).await?;
                }
            }
        }
        self.store.reschedule_notification(notification, retry_ms).await
    }

    async fn send(
        &self,
        notification: &Notification,
        account: AccountId,
        job: &JobStatus,
    ) -> Result<()> {
        let Notification { address, event, .. } = notification;
        let (what, cause) = match job.state {
            _ if event == "stuck" && !is_stuck(job) => return Ok(()),
            JobState::Done => ("is done", None),
            JobState::Failed => ("has failed", job.error.as_ref()),
            JobState::Cancelled => ("was cancelled", None),
            _ => ("is stuck", job.obstacle.as_ref().or(job.waiting.as_ref())),
        };
        let summary = format!("Job {} ({}) {what}", job.id, plain_text(&job.name, MAX_CAUSE_BYTES));
        let text = cause.map_or(summary.clone(), |cause| {
            format!("{summary}: {}", plain_text(cause, MAX_CAUSE_BYTES))
        });
        let page = format!("{}/#/jobs/{}", self.public_url.trim_end_matches('/'), job.id);
        // The admin may have withdrawn the address since the job was submitted.
        match self.admit(address).map_err(anyhow::Error::msg)? {
            Address::Email(to) => {
                self.mailer
                    .as_ref()
                    .context("there is no mail server")?
                    .send(to, &summary, format!("{text}\n\n{page}\n"))
                    .await
            }
            Address::Webhook(url) => {
                let data = json!({"id": job.id, "uid": job.uid, "name": job.name, "state": job.state, "cause": cause, "page": page});
                let body = json!({"type": format!("job.{event}"), "text": text, "data": data});
                webhook::send(
                    url,
                    self.key_of(account),
                    &format!("{}-{event}", job.uid),
                    body.to_string(),
                )
                .await
            }
        }
    }
}

/// Whether nothing computes a job, and that will not change until somebody acts.
fn is_stuck(job: &JobStatus) -> bool {
    !job.reasons.is_empty() && !job.reasons.iter().any(|reason| reason.cause.is_expected())
}
