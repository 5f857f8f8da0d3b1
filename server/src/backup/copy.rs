//! Backup and restore. A backup is itself a data folder, with SQLite and a folder of blobs, whatever it was
//! made from.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;

use super::{Report, open_grid};
use crate::Places;
use crate::blobs::Blobs;
use crate::cluster::share_secrets;
use crate::data_folder::{
    ADMIN_TOKEN, DATABASE, DataFolder, GRID_ID, JOIN_LINK, LOCAL_URL, TLS_CERTIFICATE, TLS_KEY,
    random_key, read,
};
use crate::identity::new_claim;
use crate::store::{
    self, CopyOptions, Dialect, FORMAT, Snapshot, Store, names, require_empty, while_pinned,
};

/// Marks a folder as a backup, which a later backup may overwrite.
const MARKER_FILE: &str = "backup.txt";
const MARKER_TEXT: &str =
    "This is a backup of an idlegrid, for `idlegrid restore`. It holds the grid's secrets.";
const SECRETS: [&str; 4] = [ADMIN_TOKEN, JOIN_LINK, TLS_KEY, TLS_CERTIFICATE];
/// Holds the owner text that an unfinished restore wrote to the blob store. By it, a second try recognises
/// that store as its own.
const RESTORING: &str = "restoring";
/// The database of a backup that is under way.
const UNFINISHED: &str = "unfinished.db";

/// Copies a grid as it is at one instant. An earlier backup in the folder stays intact until this one is
/// complete, and the blobs that it already has are not copied again.
pub fn back_up<'a>(places: &'a Places, target: &'a Path) -> LocalBoxFuture<'a, Result<Report>> {
    Box::pin(copy_out(places, target))
}

async fn copy_out(places: &Places, target: &Path) -> Result<Report> {
    let is_empty = fs::read_dir(target).map_or(true, |mut entries| entries.next().is_none());
    ensure!(
        is_empty || (target.join(MARKER_FILE).exists() && !target.join(LOCAL_URL).exists()),
        "{} has other files; give a new folder, or that of an earlier backup in which no server has run",
        target.display()
    );
    while_pinned(&places.database_url(), async {
        let (mut snapshot, source) = open_grid(places).await?;
        ensure!(
            places.data.join(ADMIN_TOKEN).exists(),
            "{} has no {ADMIN_TOKEN}; give a server's own data folder, so that the grid's secrets are saved too",
            places.data.display()
        );
        let id = snapshot.value(names::GRID_ID).await?;
        ensure!(
            is_of_same_grid(target, id.as_deref(), &places.data)?,
            "{} holds the backup of another grid. If this server has lost its data, restore that backup; \
             otherwise give a new folder",
            target.display()
        );
        let folder = DataFolder::open(target)?;
        folder.keep(MARKER_FILE, MARKER_TEXT)?;
        let draft = folder.path.join(UNFINISHED);
        let needed = snapshot.blobs().await?;
        for leftover in [UNFINISHED.into(), format!("{UNFINISHED}-journal")] {
            fs::remove_file(folder.path.join(leftover)).ok();
        }
        let mut report = Report::of(&mut snapshot, needed.len()).await?;
        snapshot.copy_to(&store::sqlite_url(&draft), CopyOptions::default()).await?;
        snapshot.close().await?;

        let blobs = Blobs::open(None, &folder.path, true).await?;
        blobs.clear_drafts()?;
        report.check_blobs(needed.iter().copied(), |blob| blobs.copy_from(&source, blob)).await?;
        copy_files(&SECRETS, &places.data, &folder)?;
        fs::rename(draft, folder.path.join(DATABASE))?;
        if let Some(id) = id {
            folder.keep(GRID_ID, &id)?;
        }
        // Make the rename durable before deleting blobs that the earlier backup's database refers to.
        #[cfg(unix)]
        fs::File::open(&folder.path)?.sync_all()?;
        let present = blobs.list(Duration::ZERO).await?.into_keys();
        present.filter(|blob| !needed.contains(blob)).try_for_each(|blob| blobs.discard(blob))?;
        Ok(report)
    })
    .await
}

/// Whether the folder `backup` has no finished backup, or a backup of the grid that has this `id` and `data`
/// folder.
fn is_of_same_grid(backup: &Path, id: Option<&str>, data: &Path) -> Result<bool> {
    if !backup.join(DATABASE).exists() {
        return Ok(true);
    }
    if let Some(saved) = read(backup, GRID_ID)? {
        return Ok(id == Some(&saved));
    }
    // A backup of format 7 or earlier has no grid id, so compare its secrets.
    for name in SECRETS {
        if read(backup, name)?.is_some() && read(backup, name)? == read(data, name)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The options of [`restore`].
#[derive(Clone, Copy, Default)]
pub struct RestoreOptions {
    /// Whether to use a blob store even though it belongs to another grid.
    pub takes_over: bool,
    /// Whether to revoke every token, join link and invitation in the backup.
    pub revokes_secrets: bool,
}

/// Restores a backup into an empty database, and upgrades its format. If it fails, the database stays empty.
pub fn restore<'a>(
    backup: &'a Path,
    places: &'a Places,
    options: RestoreOptions,
) -> LocalBoxFuture<'a, Result<Report>> {
    Box::pin(copy_in(backup, places, options))
}

async fn copy_in(backup: &Path, places: &Places, options: RestoreOptions) -> Result<Report> {
    ensure!(
        backup.join(MARKER_FILE).exists() && backup.join(DATABASE).exists(),
        "{} holds no finished backup",
        backup.display()
    );
    let (mut snapshot, source) = open_grid(&Places::within(backup.into())).await?;
    let folder = DataFolder::open(&places.data)?;
    let database = places.database_url();
    let _lock =
        store::database_path(&database)?.as_deref().map(store::lock_database).transpose()?;
    require_empty(&database).await.context("cannot restore into this database")?;
    let upgraded = tempfile::tempdir_in(&folder.path)?;
    if snapshot.format < FORMAT {
        let url = store::sqlite_url(&upgraded.path().join(DATABASE));
        snapshot.copy_to(&url, CopyOptions::default()).await?;
        Store::open(&url).await?.close().await;
        snapshot = Snapshot::take(&url).await?;
    }
    let blobs = Blobs::open(places.blobs.as_deref(), &folder.path, true).await?;
    let current_owner = blobs.owner().await?;
    let is_unused = match &current_owner {
        Some(_) => current_owner == folder.read(RESTORING)?,
        None => blobs.is_empty().await?,
    };
    // No server can be using the blobs inside the data folder, because this process has locked that folder.
    ensure!(
        is_unused || places.blobs.is_none() || options.takes_over,
        "the blob store {} is a grid's, and each of two grids would delete the other's files. Give an empty one; \
         or if that grid is lost or is to stop, add --take-over",
        blobs.place()
    );
    let id = snapshot.value(names::GRID_ID).await?.unwrap_or(random_key()?.to_string());
    let owner = new_claim(&id)?;
    folder.write(RESTORING, &owner)?;
    blobs.set_owner(&owner).await?;
    blobs.clear_drafts()?;

    let needed = snapshot.blobs().await?;
    let mut report = Report::of(&mut snapshot, needed.len()).await?;
    report.check_blobs(needed, |blob| blobs.copy_from(&source, blob)).await?;
    for name in SECRETS {
        // Save the folder's own secrets. They may belong to another grid, whose database is elsewhere.
        let earlier = format!("{name}.before-restore");
        if let (Some(own), None) = (folder.read(name)?, folder.read(&earlier)?) {
            folder.write(&earlier, &own)?;
        }
    }
    copy_files(&SECRETS, backup, &folder)?;
    if options.revokes_secrets {
        for name in [ADMIN_TOKEN, JOIN_LINK] {
            fs::remove_file(folder.path.join(name)).ok();
        }
    }
    folder.keep(GRID_ID, &id)?;
    let place = blobs.place();
    let settings =
        &[(names::GRID_ID, &*id), (names::BLOBS_OWNER, &owner), (names::BLOBS_PLACE, &place)];
    snapshot
        .copy_to(&database, CopyOptions { settings, revokes_secrets: options.revokes_secrets })
        .await?;
    snapshot.close().await?;
    fs::remove_file(folder.path.join(RESTORING))?;
    if blobs.bucket().is_some() && Dialect::of_url(&database)? == Dialect::Postgres {
        // Otherwise a server with a new data folder could start first, and share new secrets in their place.
        share_secrets(&folder, &database).await?;
    }
    Ok(report)
}

fn copy_files(names: &[&str], from: &Path, to: &DataFolder) -> Result<()> {
    for name in names {
        if let Some(text) = read(from, name)? {
            to.keep(name, &text)?;
        }
    }
    Ok(())
}
