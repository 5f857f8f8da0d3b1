//! Makes sure that a data folder, a database and a blob store are one grid's.
//!
//! The database has the grid's id, and the data folder and every backup have it too. The blob store has an owner
//! file. It holds a *claim*: a token that names the one database that may use the store. A restored copy of a grid
//! has the same id and a new claim, so it cannot delete the blobs of the original.

use anyhow::{Context, Result, bail, ensure};
use idlegrid_common::Digest;

use crate::blobs::Blobs;
use crate::data_folder::{DataFolder, GRID_ID, new_token, random_key};
use crate::store::{Snapshot, Store, names};

/// If a blob store has no claim, this many of the database's blobs are looked for in it.
const BLOBS_TRIED: u32 = 32;

/// The grid's id, and its claim on the blob store.
#[derive(Clone)]
pub struct Identity {
    pub id: Digest,
    claim: String,
}

/// The blob store has been emptied, or claimed by another database.
#[derive(Debug, thiserror::Error)]
#[error(
    "the blob store {0} is no longer this grid's: it has been emptied, or a restored copy has taken it over"
)]
pub struct BlobStoreLost(String);

impl Identity {
    /// Fails unless the folder, the database and the blob store belong to one grid, and marks any that is new as
    /// the grid's. With `accepts_loss`, an unclaimed blob store is accepted although it lacks the grid's blobs.
    pub async fn establish(
        folder: &DataFolder,
        store: &Store,
        blobs: &Blobs,
        accepts_loss: bool,
    ) -> Result<Self> {
        // Another server may be starting too. It writes its claim before it records the place in the database,
        // so the two are read in the opposite order.
        let claimed = store.value(names::BLOBS_PLACE).await?;
        let marked = blobs.owner().await?;
        let stored_id = store.value(names::GRID_ID).await?;
        check_folder(folder.read(GRID_ID)?, stored_id.as_deref(), folder)?;

        let place = blobs.place();
        match marked {
            Some(marked) => {
                let own = store.value(names::BLOBS_OWNER).await?;
                check_claim(&marked, own.as_deref(), stored_id.as_deref(), &place)?;
            }
            None if accepts_loss => {}
            None => require_own_blobs(store, blobs, claimed).await?,
        }

        let id = store.get_or_set(names::GRID_ID, &random_key()?.to_string(), false).await?;
        let claim = store.get_or_set(names::BLOBS_OWNER, &new_claim(&id)?, false).await?;
        blobs.set_owner(&claim).await?;
        store.get_or_set(names::BLOBS_PLACE, &place, true).await?;
        folder.keep(GRID_ID, &id)?;
        Ok(Self { id: id.try_into()?, claim })
    }

    /// Fails with [`BlobStoreLost`] unless the store still has this grid's claim.
    pub async fn check(&self, blobs: &Blobs) -> Result<()> {
        ensure!(blobs.owner().await?.as_ref() == Some(&self.claim), BlobStoreLost(blobs.place()));
        Ok(())
    }
}

pub fn new_claim(grid_id: &str) -> Result<String> {
    Ok(format!("{grid_id} {}", new_token()?))
}

/// Checks that a data folder, a database and a blob store belong to one grid, and writes nothing.
pub async fn check_places(
    folder_id: Option<&str>,
    snapshot: &mut Snapshot,
    blobs: &Blobs,
) -> Result<()> {
    let id = snapshot.value(names::GRID_ID).await?;
    ensure!(
        folder_id.is_none() || folder_id == id.as_deref(),
        "the data folder and the database are not the same grid's; give the server's --data and --database"
    );
    match (blobs.owner().await?, snapshot.value(names::BLOBS_PLACE).await?) {
        (Some(marked), _) => {
            let own = snapshot.value(names::BLOBS_OWNER).await?;
            check_claim(&marked, own.as_deref(), id.as_deref(), &blobs.place())
        }
        (None, Some(claimed)) => bail!(misplaced(&blobs.place(), &claimed)),
        (None, None) => Ok(()),
    }
}

fn check_folder(own: Option<String>, stored: Option<&str>, folder: &DataFolder) -> Result<()> {
    let path = folder.path.display();
    match (own, stored) {
        (Some(_), None) => bail!(
            "{path} is the data folder of a grid, and the database holds none. Give that grid's --database, or \
             restore a backup; a new grid needs a new folder"
        ),
        (Some(own), Some(stored)) if own != stored => bail!(
            "{path} is the data folder of another grid than the database's; give the --data and --database of one grid"
        ),
        _ => Ok(()),
    }
}

fn check_claim(marked: &str, own: Option<&str>, grid_id: Option<&str>, place: &str) -> Result<()> {
    if own == Some(marked) {
        return Ok(());
    }
    match grid_id.is_some_and(|id| marked.starts_with(id)) {
        true => bail!(
            "the blob store {place} belongs to another copy of this grid, which a restore has made or left \
             behind; start that copy, or restore a backup with --take-over"
        ),
        false => bail!(
            "the blob store {place} belongs to another grid; give that grid's --database, or another --blobs"
        ),
    }
}

/// Fails unless a blob store with no claim may be taken as this grid's. It may be new, or from a release that
/// wrote no claims.
async fn require_own_blobs(store: &Store, blobs: &Blobs, claimed: Option<String>) -> Result<()> {
    let place = blobs.place();
    if let Some(claimed) = claimed {
        bail!(misplaced(&place, &claimed));
    }
    let named = store.some_blobs(BLOBS_TRIED).await?;
    for &blob in &named {
        if blobs.original_size(blob).await.context("cannot use the blob store")?.is_some() {
            return Ok(());
        }
    }
    ensure!(named.is_empty(), misplaced(&place, "another place"));
    ensure!(
        store.has_history().await? || blobs.is_empty().await?,
        "the blob store {place} has a grid's files, and the database is new. Give that grid's --database, or \
         restore a backup; a new grid needs an empty store"
    );
    Ok(())
}

fn misplaced(given: &str, claimed: &str) -> String {
    let advice = match given == claimed {
        true => "; is its disk mounted?".to_owned(),
        false => format!(
            ": it keeps its blobs in {claimed}. Give that as --blobs, or move them with `idlegrid backup` and \
             `restore`; several servers need a bucket, --blobs s3://BUCKET."
        ),
    };
    format!(
        "the grid's files are not in {given}{advice} If they are lost for good, restore a backup, or start once \
         with --accept-lost-blobs"
    )
}
