//! Checks the rows against each other, and the blobs against the rows.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use serde::Serialize;

use super::{Report, open_grid};
use crate::Places;
use crate::store::{Store, while_pinned};

/// A younger blob does not count as unused, because the row that refers to it may be about to be stored.
const MIN_UNUSED_AGE: Duration = Duration::from_secs(3600);

/// How thoroughly blobs are checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Check that each blob exists.
    Presence,
    /// Read each blob, and check its hash.
    Contents,
}

/// Blobs that no row refers to. A crash can leave them, and they are not a fault.
#[derive(Debug, Serialize)]
pub struct UnusedBlobs {
    /// How many there are.
    pub blobs: usize,
    /// Their size.
    pub bytes: u64,
}

/// Checks a grid. With `cleans`, it marks the unused blobs as orphans. The server then deletes each that is
/// still unused.
pub fn fsck(
    places: &Places,
    depth: Depth,
    cleans: bool,
) -> LocalBoxFuture<'_, Result<(Report, UnusedBlobs)>> {
    Box::pin(check(places, depth, cleans))
}

async fn check(places: &Places, depth: Depth, cleans: bool) -> Result<(Report, UnusedBlobs)> {
    let database = places.database_url();
    let (report, unused) = while_pinned(&database, async {
        let (mut snapshot, blobs) = open_grid(places).await?;
        let faults = snapshot.audit().await?;
        let needed = snapshot.blobs().await?;
        let mut report = Report { faults, ..Report::of(&mut snapshot, needed.len()).await? };
        snapshot.close().await?;
        let test = async |blob| match depth {
            Depth::Presence => Ok(blobs.original_size(blob).await?.is_some()),
            Depth::Contents => blobs.verify(blob).await,
        };
        report.check_blobs(needed.iter().copied(), test).await?;
        let mut unused = blobs.list(MIN_UNUSED_AGE).await?;
        unused.retain(|blob, _| !needed.contains(blob));
        Ok((report, unused))
    })
    .await?;
    // If rows have been lost, an unused blob may be the only trace of them.
    if cleans && report.faults.is_empty() {
        let store = Store::open(&database).await?;
        for some in Vec::from_iter(unused.keys().copied()).chunks(1000) {
            store.add_orphans(some).await?;
        }
        store.close().await;
    }
    Ok((report, UnusedBlobs { blobs: unused.len(), bytes: unused.values().sum() }))
}
