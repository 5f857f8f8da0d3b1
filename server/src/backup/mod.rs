//! Backing up, restoring and checking what a grid stores, from outside its server.

mod copy;
mod fsck;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use idlegrid_common::Digest;
use serde::Serialize;

pub use self::copy::{RestoreOptions, back_up, restore};
pub use self::fsck::{Depth, UnusedBlobs, fsck};
use crate::Places;
use crate::blobs::Blobs;
use crate::data_folder::{self, DATABASE, GRID_ID};
use crate::identity;
use crate::store::Snapshot;

const BLOBS_AT_ONCE: usize = 8;

/// What was found of a grid.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Its database's format.
    pub format: u64,
    /// How many jobs it has.
    pub jobs: u64,
    /// And hosts.
    pub hosts: u64,
    /// And blobs that it needs.
    pub blobs: u64,
    /// And tokens, join links and invitations.
    pub secrets: u64,
    /// What is wrong with it.
    pub faults: Vec<String>,
}

impl Report {
    async fn of(snapshot: &mut Snapshot, blobs: usize) -> Result<Self> {
        let [jobs, hosts] = snapshot.count_jobs_and_hosts().await?;
        let secrets = snapshot.secrets().await?;
        Ok(Self {
            format: snapshot.format,
            jobs,
            hosts,
            blobs: blobs as u64,
            secrets,
            faults: Vec::new(),
        })
    }

    /// Has a fault for each blob that fails a test.
    async fn check_blobs<F: Future<Output = Result<bool>>>(
        &mut self,
        blobs: impl IntoIterator<Item = Digest>,
        test: impl Fn(Digest) -> F,
    ) -> Result<()> {
        let test = &test;
        let tests = stream::iter(blobs).map(async |blob| anyhow::Ok((blob, test(blob).await?)));
        let mut tests = std::pin::pin!(tests.buffered(BLOBS_AT_ONCE));
        while let Some((blob, is_intact)) = tests.try_next().await? {
            if !is_intact {
                self.faults.push(format!("blob {blob} is missing or damaged"));
            }
        }
        Ok(())
    }
}

/// A grid's database and blobs, to be read.
async fn open_grid(places: &Places) -> Result<(Snapshot, Blobs)> {
    ensure!(
        places.database.is_some() || places.data.join(DATABASE).exists(),
        "{} has no {DATABASE}; give the server's data folder, and its --database if it has one",
        places.data.display()
    );
    let mut snapshot =
        Snapshot::take(&places.database_url()).await.context("cannot open the database")?;
    let blobs = Blobs::open_to_read(places.blobs.as_deref(), &places.data).await?;
    let folder_id = data_folder::read(&places.data, GRID_ID)?;
    identity::check_places(folder_id.as_deref(), &mut snapshot, &blobs).await?;
    blobs.set_spent_keys(snapshot.spent_keys().await?);
    Ok((snapshot, blobs))
}
