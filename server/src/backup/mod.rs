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

/// What a backup, a restore or a check found in a grid.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// Its database's format.
    pub format: u64,
    /// How many jobs it has.
    pub jobs: u64,
    /// How many hosts it has.
    pub hosts: u64,
    /// How many blobs its database refers to.
    pub blobs: u64,
    /// How many tokens, join links and invitations it has.
    pub secrets: u64,
    /// A message for each fault.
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

    /// Runs `test` on the blobs, several at a time, and adds a fault for each that fails.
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

/// Opens a grid's database and blob store for reading, and checks that they belong together.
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
