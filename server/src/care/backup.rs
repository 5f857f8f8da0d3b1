//! A backup is a data folder of its own, with SQLite and a folder of blobs, whatever it was made from.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Report, look_at};
use crate::Places;
use crate::blobs::Blobs;
use crate::cluster::share_secrets;
use crate::data_folder::{
    ADMIN_TOKEN, DATABASE, DataFolder, JOIN_LINK, LOCAL_URL, TLS_CERTIFICATE, TLS_KEY,
};
use crate::store::{self, Dialect, FORMAT, Snapshot, Store, require_empty, while_pinned};

/// A folder that has it may be written over.
const MARK: &str = "backup.txt";
const MARK_TEXT: &str =
    "This is a backup of an idlegrid, for `idlegrid restore`. It holds the grid's secrets.";
const SECRETS: [&str; 4] = [ADMIN_TOKEN, JOIN_LINK, TLS_KEY, TLS_CERTIFICATE];
const UNFINISHED: &str = "unfinished.db";

/// Copies a grid as it is at one instant. An earlier backup in the folder stays whole until this one is, and
/// lends it the blobs that they share.
pub async fn back_up(places: &Places, target: &Path) -> Result<Report> {
    let is_empty = fs::read_dir(target).map_or(true, |mut entries| entries.next().is_none());
    ensure!(
        is_empty || (target.join(MARK).exists() && !target.join(LOCAL_URL).exists()),
        "{} has other files; give a new folder, or that of an earlier backup in which no server has run",
        target.display()
    );
    while_pinned(&places.database_url(), async {
        let (mut snapshot, source) = look_at(places).await?;
        ensure!(
            places.data.join(ADMIN_TOKEN).exists(),
            "{} has no {ADMIN_TOKEN}; give a server's own data folder, so that the grid's secrets are saved too",
            places.data.display()
        );
        let folder = DataFolder::open(target)?;
        folder.keep(MARK, MARK_TEXT)?;
        let (draft, needed) = (folder.path.join(UNFINISHED), snapshot.blobs().await?);
        for leftover in [UNFINISHED.into(), format!("{UNFINISHED}-journal")] {
            fs::remove_file(folder.path.join(leftover)).ok();
        }
        let mut report = Report::of(&mut snapshot, needed.len()).await?;
        snapshot.copy_to(&store::sqlite_url(&draft)).await?;
        snapshot.close().await?;

        let blobs = Blobs::open(None, &folder.path, true).await?;
        report.test_blobs(needed.iter().copied(), |blob| blobs.copy_from(&source, blob)).await?;
        copy_secrets(&places.data, &folder)?;
        fs::rename(draft, folder.path.join(DATABASE))?;
        // The earlier backup's blobs must not go before its database has.
        #[cfg(unix)]
        fs::File::open(&folder.path)?.sync_all()?;
        let present = blobs.list(Duration::ZERO).await?.into_keys();
        present.filter(|blob| !needed.contains(blob)).try_for_each(|blob| blobs.discard(blob))?;
        Ok(report)
    })
    .await
}

/// Makes a grid of a backup, in an empty database. If it fails, that stays empty.
pub async fn restore(backup: &Path, places: &Places) -> Result<Report> {
    ensure!(
        backup.join(MARK).exists() && backup.join(DATABASE).exists(),
        "{} holds no finished backup",
        backup.display()
    );
    let (mut snapshot, source) = look_at(&Places::within(backup.into())).await?;
    let (folder, database) = (DataFolder::open(&places.data)?, places.database_url());
    require_empty(&database).await.context("cannot restore into this database")?;
    let upgraded = tempfile::tempdir_in(&folder.path)?;
    if snapshot.format < FORMAT {
        let url = store::sqlite_url(&upgraded.path().join(DATABASE));
        snapshot.copy_to(&url).await?;
        Store::open(&url).await?.close().await;
        snapshot = Snapshot::take(&url).await?;
    }
    let (blobs, needed) =
        (Blobs::open(places.blobs.as_deref(), &folder.path, true).await?, snapshot.blobs().await?);
    let mut report = Report::of(&mut snapshot, needed.len()).await?;
    report.test_blobs(needed, |blob| blobs.copy_from(&source, blob)).await?;
    for name in SECRETS {
        // They may be those of another grid, whose database is elsewhere.
        let earlier = format!("{name}.before-restore");
        if let (Some(own), None) = (folder.read(name)?, folder.read(&earlier)?) {
            folder.write(&earlier, &own)?;
        }
    }
    copy_secrets(backup, &folder)?;
    snapshot.copy_to(&database).await?;
    snapshot.close().await?;
    if blobs.bucket().is_some() && Dialect::of_url(&database)? == Dialect::Postgres {
        // Or a server with a new folder could start first, and make others.
        share_secrets(&folder, &database).await?;
    }
    Ok(report)
}

fn copy_secrets(from: &Path, to: &DataFolder) -> Result<()> {
    for name in SECRETS {
        match fs::read_to_string(from.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            text => {
                to.keep(name, text.with_context(|| format!("cannot read {name}"))?.trim_end())?
            }
        }
    }
    Ok(())
}
