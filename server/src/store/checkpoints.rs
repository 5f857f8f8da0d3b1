//! Copies SQLite's write-ahead log into the database in the background, while the server is busy.
//!
//! Otherwise SQLite does that within a commit, and every call waits for it. In a large fleet the pages are
//! scattered over the whole file, and take long to write.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Store;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A server that has had this many transactions since the last look is busy.
const BUSY_TRANSACTIONS: u64 = 20;
/// Copies what it can without waiting for anybody.
const CHECKPOINT: &str = "PRAGMA wal_checkpoint(PASSIVE)";

/// Runs until it is dropped. On Postgres it does nothing.
pub async fn run_checkpoints(store: Arc<Store>) {
    let mut seen = 0;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let before = std::mem::replace(&mut seen, store.writer.transactions());
        if store.writer.file().is_some()
            && seen - before >= BUSY_TRANSACTIONS
            && let Err(error) = checkpoint(&store).await
        {
            tracing::debug!("SQLite will have to make its next checkpoint itself: {error:#}");
        }
    }
}

async fn checkpoint(store: &Store) -> Result<()> {
    // Each round copies what was written during the one before, so each is shorter.
    for _ in 0..2 {
        sqlx::raw_sql(CHECKPOINT).execute(&store.readers).await?;
    }
    // The log starts again only once all of it has been copied, so no commit may come during the last round.
    store.writer.run_alone(CHECKPOINT).await
}
