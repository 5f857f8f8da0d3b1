//! The secrets that were made a moment ago, so that a call whose reply was lost makes no second one.
//!
//! The database has only their hashes. They are kept here, in memory, and only if their call had an
//! `Idempotency-Key`.

use std::collections::VecDeque;
use std::time::Duration;

use idlegrid_api::Secret;
use idlegrid_common::Digest;
use tokio::sync::Mutex;
use tokio::time::Instant;

const LIFE: Duration = Duration::from_secs(600);
const MAX_KEPT: usize = 10_000;

#[derive(Default)]
pub struct RecentSecrets {
    /// Oldest first: a hash of each call, when it was made, and its reply.
    replies: Mutex<VecDeque<(Digest, Instant, Secret)>>,
}

impl RecentSecrets {
    /// The secret that an earlier `call` got, or else the one that `make` gives.
    pub async fn get_or_make(
        &self,
        call: Digest,
        make: impl Future<Output = anyhow::Result<Secret>>,
    ) -> anyhow::Result<Secret> {
        let mut replies = self.replies.lock().await;
        replies.retain(|(_, made_at, _)| made_at.elapsed() < LIFE);
        if let Some((.., secret)) = replies.iter().find(|(earlier, ..)| *earlier == call) {
            return Ok(secret.clone());
        }
        let secret = make.await?;
        if replies.len() == MAX_KEPT {
            replies.pop_front();
        }
        replies.push_back((call, Instant::now(), secret.clone()));
        Ok(secret)
    }
}
