//! Downloads a release's program.

use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use idlegrid_client::download::Download;
use idlegrid_common::Digest;
use idlegrid_common::protocol::Release;
use reqwest::StatusCode;
use tokio::task::spawn_blocking;

use super::state::{program_path, release_folder};
use crate::DataFolder;
use crate::connection::ServerConnection;

/// Goes on from what an earlier try has left. The program gets its name only once it has the signed hash.
pub async fn fetch(
    folder: DataFolder,
    connection: Arc<ServerConnection>,
    release: Release,
) -> Result<Digest> {
    let program = program_path(&folder, &release);
    let draft = program.with_extension("part");
    fs::create_dir_all(release_folder(&folder, &release)).context("cannot make a folder for it")?;
    let mut download = Download::open(&draft).await?;
    download.throttle = Some(connection.download.clone());
    if download.length() < release.bytes {
        let path = format!("agent/releases/{}", release.digest);
        let response = connection.input(&path, download.length(), None).await?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            download.clear()?;
        }
        let limit = |length| async move {
            if length <= release.bytes { Ok(()) } else { Err(io::ErrorKind::FileTooLarge.into()) }
        };
        download.append(response, limit).await.context("cannot store it")??;
    }
    let is_whole = download.verified_length(release.digest).is_some();
    if !is_whole {
        download.clear()?;
    }
    drop(download);
    ensure!(is_whole, "the server has sent another file than the one that is signed");
    let finish = move || {
        #[cfg(unix)]
        fs::set_permissions(&draft, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        fs::File::options().write(true).open(&draft)?.sync_all()?;
        fs::rename(draft, program)
    };
    spawn_blocking(finish).await??;
    Ok(release.digest)
}
