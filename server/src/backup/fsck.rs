//! Checks the rows against each other, and the blobs against the rows.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::{Report, open_grid};
use crate::Places;
use crate::store::{Store, while_pinned};

/// A younger blob may be about to be named.
const MIN_UNUSED_AGE: Duration = Duration::from_secs(3600);

/// How closely blobs are looked at.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// That they are there.
    Presence,
    /// That they have their hashes.
    Contents,
}

/// Blobs that no row names, as a crash can leave. They are no fault.
#[derive(Debug, Serialize)]
pub struct UnusedBlobs {
    /// How many.
    pub blobs: usize,
    /// Their size.
    pub bytes: u64,
}

/// With `cleans`, the server is asked to delete the unused, which it does once it is sure that nothing has come
/// to name them.
pub async fn fsck(places: &Places, depth: Depth, cleans: bool) -> Result<(Report, UnusedBlobs)> {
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
    // Where rows are lost, a stray may be the only trace of them.
    if cleans && report.faults.is_empty() {
        let store = Store::open(&database).await?;
        for some in Vec::from_iter(unused.keys().copied()).chunks(1000) {
            store.add_orphans(some).await?;
        }
        store.close().await;
    }
    Ok((report, UnusedBlobs { blobs: unused.len(), bytes: unused.values().sum() }))
}
