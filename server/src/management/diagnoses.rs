//! Asks a trusted PC's agent for `doctor`'s findings and its log. Only agents call, so the question goes with the
//! reply to its next check-in.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::HostDiagnosis;
use idlegrid_common::HostId;
use idlegrid_common::protocol::{
    Diagnosis, Finding, MAX_DIAGNOSIS_LOG_BYTES, plain_lines, plain_text,
};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::store::Store;

const MAX_FINDINGS: usize = 100;
const MAX_FINDING_BYTES: usize = 1000;

pub struct Diagnoses {
    store: Arc<Store>,
    /// The hosts that have been asked. Each token is cancelled once the answer is stored.
    wanted: Mutex<HashMap<HostId, CancellationToken>>,
}

impl Diagnoses {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, wanted: Mutex::default() }
    }

    /// Asks a host, waits up to `patience` for it, and returns its latest answer.
    pub async fn ask(&self, host: HostId, patience: Duration) -> Result<HostDiagnosis> {
        let answered = self.wanted().entry(host).or_default().clone();
        let fresh = timeout(patience, answered.cancelled()).await.is_ok();
        let (diagnosis, answered_ms) = self.store.diagnosis(host).await?.unzip();
        Ok(HostDiagnosis { diagnosis, answered_ms, fresh })
    }

    pub(super) fn is_wanted(&self, host: HostId) -> bool {
        self.wanted().contains_key(&host)
    }

    /// An answer for which nobody has asked is dropped.
    pub(super) async fn on_answer(
        &self,
        host: HostId,
        Diagnosis { findings, log }: Diagnosis,
    ) -> Result<()> {
        let Some(answered) = self.wanted().get(&host).cloned() else { return Ok(()) };
        let plain = |Finding { what, verdict, text }| Finding {
            what: plain_text(&what, MAX_FINDING_BYTES),
            verdict,
            text: plain_text(&text, MAX_FINDING_BYTES),
        };
        let findings = findings.into_iter().take(MAX_FINDINGS).map(plain).collect();
        let log = plain_lines(&log, MAX_DIAGNOSIS_LOG_BYTES);
        self.store.set_diagnosis(host, &Diagnosis { findings, log }).await?;
        self.wanted().remove(&host);
        answered.cancel();
        Ok(())
    }

    fn wanted(&self) -> MutexGuard<'_, HashMap<HostId, CancellationToken>> {
        self.wanted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
