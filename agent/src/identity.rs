//! This host's identity on a grid, and joining a grid.

use std::time::Duration;

use anyhow::{Result, bail};
use idlegrid_client::http::CallError;
use idlegrid_common::protocol::{JoinReply, JoinRequest, SplitRequest, UpdateKey, VERSION};
use idlegrid_common::{Address, Backoff, Digest, HostId, JoinLink};
use idlegrid_console::UsageError;
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::connection::ServerConnection;
use crate::folder::{DataFolder, IDENTITY, SITE_LIMITS, UNDELIVERED, UPDATE_STATE};
use idlegrid_limits::Limits;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    #[serde(flatten)]
    pub server: Address,
    /// The hash of the link's token, by which the same link is recognised.
    link: Digest,
    secret: String,
    pub host: HostId,
    /// Who lends it; `None` if it is trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volunteer: Option<String>,
    /// Whether it joined by a link that looks like a trusted one, and so agreed to be managed. The server's word is
    /// not enough for that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    accepts_management: bool,
    /// The key by which releases are checked. Only `join` replaces it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update_key: Option<UpdateKey>,
    /// The volunteer's own link, if a public link made their account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_link: Option<String>,
    /// Where the identity was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<Origin>,
}

/// What tells a data folder from its copy on a cloned disk. Each part is a hash.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Origin {
    /// Of the PC's name and the folder's path.
    names: Digest,
    /// Of each network adapter's hardware address.
    adapters: Vec<Digest>,
}

impl Origin {
    fn of(folder: &DataFolder) -> Self {
        let names =
            format!("{}\0{}", gethostname::gethostname().display(), folder.path().display());
        let networks = sysinfo::Networks::new_with_refreshed_list();
        let adapters = networks.iter().flat_map(|networks| networks.values());
        let addresses = adapters.map(|it| it.mac_address()).filter(|it| !it.is_unspecified());
        Self {
            names: Digest::of(names.as_bytes()),
            adapters: addresses.map(|it| Digest::of(&it.0)).collect(),
        }
    }

    /// Adapters come and go, so one in common is enough.
    fn matches(&self, other: &Self) -> bool {
        let has_same_adapter = self.adapters.iter().any(|it| other.adapters.contains(it));
        self.names == other.names && (has_same_adapter || self.adapters.is_empty())
    }
}

/// How to join a grid.
pub struct Joining {
    pub link: JoinLink,
    /// With a public link, the name of the new volunteer.
    pub volunteer: Option<String>,
    /// Whether a host that has joined before takes the grid's update key afresh, and agrees to be managed. That needs
    /// somebody at the PC.
    pub renews_consent: bool,
    /// For how long to retry while the server cannot be reached.
    pub patience: Duration,
}

impl Identity {
    /// Whether the grid's admin may set its limits, read its log and update it.
    pub fn is_managed(&self) -> bool {
        self.volunteer.is_none() && self.accepts_management
    }

    /// Whether it was made on another PC or in another folder, where it may still be in use.
    pub fn is_copied(&self, folder: &DataFolder) -> bool {
        self.origin.as_ref().is_some_and(|origin| !origin.matches(&Origin::of(folder)))
    }

    /// Reads the identity that is stored in the data folder.
    pub fn load(folder: &DataFolder) -> Result<Self> {
        let data = folder.path().display();
        let advice = "use `join LINK` or `run --join LINK`, with the link that the server printed";
        match folder.read(IDENTITY)? {
            Some(identity) => Ok(identity),
            None if folder.join(IDENTITY).exists() => {
                bail!("{IDENTITY} in {data} is damaged; {advice}")
            }
            None => bail!(UsageError(format!("no grid has been joined in {data}; {advice}"))),
        }
    }

    /// Joins a grid. The cause of each failure that is retried is passed to `on_retry`.
    pub async fn join(
        folder: &DataFolder,
        Joining { link, volunteer, renews_consent, patience }: Joining,
        limits: watch::Receiver<Limits>,
        on_retry: impl Fn(String),
    ) -> Result<Self> {
        let link_hash = Digest::of(link.token.as_bytes());
        // Reuse the stored identity only for the same link. Another link may be another grid, which
        // must not learn this one's secret or results.
        let known = folder.read::<Self>(IDENTITY)?.filter(|known| known.link == link_hash);
        let secret = known.as_ref().map_or_else(secret, |known| Ok(known.secret.clone()))?;
        let request = JoinRequest { volunteer, ..join_request(secret) };
        let connection = ServerConnection::new(&link.server, &link.token, limits.clone());
        let mut backoff = Backoff::new(getrandom::u64()?);
        let began = Instant::now();
        let JoinReply { host, volunteer, update_key, own_link, .. } = loop {
            match connection.post("agent/join", &request).await {
                Ok(reply) => break reply,
                Err(CallError::Refused(StatusCode::UNAUTHORIZED, _)) => {
                    // Revoking a link does not remove the hosts that joined by it, so the stored
                    // identity may still work.
                    if let Some(known) = known.as_ref().filter(|known| known.server == link.server)
                        && let Ok(update_key) =
                            known.connection(limits).get("agent/update-key").await
                    {
                        let (host, volunteer) = (known.host, known.volunteer.clone());
                        break JoinReply {
                            version: VERSION,
                            host,
                            volunteer,
                            update_key,
                            own_link: None,
                        };
                    }
                    bail!(
                        "{} does not know this join link; ask for its current one",
                        link.server.url
                    )
                }
                Err(CallError::Transient(cause) | CallError::Unavailable(cause))
                    if began.elapsed() < patience =>
                {
                    on_retry(cause)
                }
                Err(error) => bail!("cannot join {}: {error}", link.server.url),
            }
            tokio::time::sleep(backoff.next_delay().min(patience)).await;
        };
        let kept = known.as_ref().filter(|_| !renews_consent);
        let is_trusted_link = link.token.starts_with(JoinLink::TRUSTED);
        let identity = Self {
            server: link.server,
            link: link_hash,
            secret: request.secret,
            host,
            volunteer,
            accepts_management: kept.map_or(is_trusted_link, |kept| kept.accepts_management),
            update_key: kept.map_or(update_key, |kept| kept.update_key),
            own_link: own_link.or_else(|| known.as_ref()?.own_link.clone()),
            origin: known
                .as_ref()
                .map_or_else(|| Some(Origin::of(folder)), |known| known.origin.clone()),
        };
        if known.is_none() {
            [SITE_LIMITS, UNDELIVERED, UPDATE_STATE]
                .into_iter()
                .try_for_each(|name| folder.remove(name))?;
        }
        // Write only if something changed, so that a known host can start on a full disk.
        if known.as_ref() != Some(&identity) {
            identity.save(folder)?;
        }
        Ok(identity)
    }

    /// Records this PC and folder as its origin, if it has none yet. On a full disk that waits for the next start.
    pub fn note_origin(&mut self, folder: &DataFolder) {
        if self.origin.is_none() {
            self.origin = Some(Origin::of(folder));
            self.save(folder).ok();
        }
    }

    /// Gets a new identity, after the server has said that another agent has this one.
    pub async fn split(
        &mut self,
        folder: &DataFolder,
        connection: &ServerConnection,
        instance: u64,
    ) -> Result<()> {
        let request = SplitRequest { instance, host: join_request(secret()?) };
        let JoinReply { host, .. } = connection.post("agent/split", &request).await?;
        tracing::warn!(
            "another agent is host {} too, so this data folder is a copy; going on as host {host}",
            self.host
        );
        self.secret = request.host.secret;
        self.host = host;
        self.origin = Some(Origin::of(folder));
        connection.set_token(&self.secret);
        self.save(folder)
    }

    pub fn connection(&self, limits: watch::Receiver<Limits>) -> ServerConnection {
        ServerConnection::new(&self.server, &self.secret, limits)
    }

    fn save(&self, folder: &DataFolder) -> Result<()> {
        folder.write(IDENTITY, &serde_json::to_vec_pretty(self)?)
    }
}

fn join_request(secret: String) -> JoinRequest {
    let name = gethostname::gethostname().to_string_lossy().into_owned();
    JoinRequest { version: VERSION, name, secret, is_tab: false, volunteer: None }
}

/// 128 random bits, as letters and digits.
pub fn secret() -> Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}
