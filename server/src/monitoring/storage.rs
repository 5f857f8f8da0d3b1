//! Watches the database and the blob store: how full they are, and whether they are still this grid's.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idlegrid_api::Storage;
use idlegrid_common::ByteSize;
use tokio::time::{Instant, sleep};

use crate::background::Spawner;
use crate::blobs::Blobs;
use crate::identity::{BlobStoreLost, Identity};
use crate::store::{DatabaseGone, Store};

const WARN_EVERY: Duration = Duration::from_secs(3600);
/// A disk is nearly full if less than its size divided by this is free, and also less than `PLENTY` bytes.
const LOW_DIVISOR: u64 = 10;
const PLENTY: u64 = 50 << 30;

pub struct StorageMonitor {
    pub store: Arc<Store>,
    pub blobs: Blobs,
    pub identity: Identity,
}

impl StorageMonitor {
    pub async fn usage(&self) -> Result<Storage> {
        let (disk, free) = self.blobs.disk()?;
        Ok(Storage { disk, free, warning: self.disk_warning(), ..self.store.storage().await? })
    }

    /// A warning if the blobs' disk, or that of an SQLite database, is nearly full.
    pub fn disk_warning(&self) -> Option<String> {
        let database = self.store.database_file().and_then(|file| fs4::statvfs(file).ok());
        let database = database.map(|disk| (disk.total_space(), disk.available_space()));
        self.blobs.disk().into_iter().chain(database).find_map(|(size, free)| warning(size, free))
    }

    /// Stops the server if its database or its blob store is no longer its own, and logs a warning while a disk is
    /// nearly full.
    pub async fn run(self: Arc<Self>, spawner: Spawner, lease_timeout: Duration) {
        let mut warned_at: Option<Instant> = None;
        loop {
            let checked = self.store.check_file().and(self.identity.check(&self.blobs).await);
            if let Some(error) = checked
                .err()
                .filter(|error| error.is::<DatabaseGone>() || error.is::<BlobStoreLost>())
            {
                return spawner.abort(error.to_string());
            }
            if warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY)
                && let Some(warning) = self.disk_warning()
            {
                tracing::warn!("{warning}");
                warned_at = Some(Instant::now());
            }
            sleep(lease_timeout.min(Duration::from_secs(10))).await;
        }
    }
}

fn warning(size: u64, free: u64) -> Option<String> {
    (free < (size / LOW_DIVISOR).min(PLENTY)).then(|| {
        format!(
            "the server's disk has only {} of {} free. Delete jobs, or have old ones deleted with \
             `idlegrid settings --keep-days` or `--history-days`",
            ByteSize(free),
            ByteSize(size)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::warning;

    #[test]
    fn the_admin_is_warned_at_a_tenth_of_the_disk_unless_that_is_plenty() {
        let is_warned = |size: u64, free: u64| warning(size << 30, free << 30).is_some();
        assert_eq!(
            [is_warned(100, 11), is_warned(100, 9), is_warned(4000, 60)],
            [false, true, false]
        );
    }
}
