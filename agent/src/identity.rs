//! Who this host is, and joining a grid.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use idlegrid_common::protocol::{JoinReply, JoinRequest, VERSION};
use idlegrid_common::{Backoff, Digest, HostId, JoinLink};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use crate::http::{self, CallError, Endpoint};
use crate::process::WrongCall;
use crate::uplink::{REPLY_TIME, Uplink};

const FILE: &str = "identity.json";
pub const LOCK_FILE: &str = "agent.lock";

#[derive(Serialize, Deserialize)]
struct Identity {
    server: String,
    /// The hash of the link's token, by which the same link is recognised.
    link: Digest,
    secret: String,
    host: HostId,
}

/// Makes the data folder if the agent is joining, and keeps other agents out of it.
pub fn lock_folder(data: &Path, joining: bool) -> Result<File> {
    if !joining && !data.join(FILE).exists() {
        bail!(WrongCall(format!(
            "no grid has been joined in {}; give --join with the link that the server printed",
            data.display()
        )));
    }
    let lock = fs::create_dir_all(data).and_then(|()| File::create(data.join(LOCK_FILE)));
    let lock = lock.with_context(|| format!("cannot use {} as the data folder", data.display()))?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        bail!("another agent is running in {}", data.display());
    }
    Ok(lock)
}

/// Joins through `link`, or takes up the stored identity.
pub async fn establish(data: &Path, link: Option<JoinLink>) -> Result<(HostId, Uplink)> {
    let identity = match (link, load(data)?) {
        (Some(link), known) => {
            let identity = join(link, known).await?;
            save(data, &identity)
                .with_context(|| format!("cannot write {FILE} in {}", data.display()))?;
            identity
        }
        (None, Some(known)) => known,
        (None, None) => {
            bail!("{FILE} in {} is damaged; give --join to join afresh", data.display())
        }
    };
    Ok((identity.host, Uplink(Endpoint::new(&identity.server, &identity.secret)?)))
}

async fn join(link: JoinLink, known: Option<Identity>) -> Result<Identity> {
    let link_hash = Digest::of(link.token.as_bytes());
    // Another link may be another grid, which must not learn this one's secret.
    let secret = match known.filter(|known| known.link == link_hash) {
        Some(known) => known.secret,
        None => format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?),
    };
    let request = JoinRequest {
        version: VERSION,
        name: gethostname::gethostname().to_string_lossy().into_owned(),
        secret,
    };
    let endpoint = Endpoint::new(&link.server, &link.token)?;
    let mut backoff = Backoff::new(getrandom::u64()?);
    loop {
        match http::call::<JoinReply>(
            endpoint.request(Method::POST, "agent/join").timeout(REPLY_TIME).json(&request),
        )
        .await
        {
            Ok(reply) => {
                return Ok(Identity {
                    server: link.server,
                    link: link_hash,
                    secret: request.secret,
                    host: reply.host,
                });
            }
            Err(CallError::Refused(StatusCode::UNAUTHORIZED, _)) => {
                bail!("{} does not know this join link; ask for its current one", link.server)
            }
            Err(CallError::Refused(_, detail)) => bail!("cannot join {}: {detail}", link.server),
            Err(CallError::Passing(cause)) => tracing::warn!("cannot join yet: {cause}"),
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

/// `None` if there is none, or it is damaged.
fn load(data: &Path) -> Result<Option<Identity>> {
    match fs::read(data.join(FILE)) {
        Ok(json) => Ok(serde_json::from_slice(&json).ok()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => {
            Err(error).with_context(|| format!("cannot read {FILE} in {}", data.display()))
        }
    }
}

/// A temporary file is readable by its owner alone, and stays so when it is renamed.
fn save(data: &Path, identity: &Identity) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(data)?;
    draft.write_all(&serde_json::to_vec_pretty(identity)?)?;
    draft.as_file().sync_all()?;
    draft.persist(data.join(FILE))?;
    Ok(())
}
