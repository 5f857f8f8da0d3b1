//! Who is calling. A handler states the token that it needs by taking one of these extractors.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, USER_AGENT};
use axum::http::request::Parts;
use idlegrid_common::Digest;

use super::App;
use crate::refusal::Refusal;
use crate::store::Host;

const MAX_RELEASE_BYTES: usize = 40;

/// Tokens are kept, and compared, only as hashes.
pub struct Tokens {
    admin: Digest,
    join: Digest,
    /// Hosts that have called, so that a heartbeat needs no query.
    hosts: Mutex<HashMap<Digest, Host>>,
}

impl Tokens {
    pub fn new(admin: &str, join: &str) -> Self {
        Self {
            admin: Digest::of(admin.as_bytes()),
            join: Digest::of(join.as_bytes()),
            hosts: Mutex::default(),
        }
    }

    pub(super) fn hosts(&self) -> MutexGuard<'_, HashMap<Digest, Host>> {
        self.hosts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn bearer(parts: &Parts) -> Option<Digest> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Digest::of(token.trim().as_bytes()))
}

/// Every agent names its release in `User-Agent`.
fn release(parts: &Parts) -> Option<&str> {
    let release = parts.headers.get(USER_AGENT)?.to_str().ok()?.strip_prefix("idlegrid/")?;
    (release.len() <= MAX_RELEASE_BYTES && semver::Version::parse(release).is_ok())
        .then_some(release)
}

/// The caller has the admin token.
pub struct Admin;

impl FromRequestParts<Arc<App>> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        (bearer(parts) == Some(app.tokens.admin))
            .then_some(Self)
            .ok_or(Refusal::Unauthorised("the token in the server's admin.token"))
    }
}

/// The caller has the join link.
pub struct Invited;

impl FromRequestParts<Arc<App>> for Invited {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        (bearer(parts) == Some(app.tokens.join))
            .then_some(Self)
            .ok_or(Refusal::Unauthorised("the token of the link in the server's join.url"))
    }
}

impl FromRequestParts<Arc<App>> for Host {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Refusal> {
        let unknown = || Refusal::Unauthorised("the secret of a host that has joined");
        let secret = bearer(parts).ok_or_else(unknown)?;
        let release = release(parts);
        let is_current = |host: &Host| release.is_none() || host.release.as_deref() == release;
        if let Some(host) = app.tokens.hosts().get(&secret).filter(|host| is_current(host)) {
            return Ok(host.clone());
        }
        let mut host = app.grid.store.host(secret).await?.ok_or_else(unknown)?;
        if let Some(release) = release.filter(|_| !is_current(&host)) {
            app.grid.store.set_release(host.id, release).await?;
            host.release = Some(release.to_owned());
        }
        app.tokens.hosts().insert(secret, host.clone());
        Ok(host)
    }
}
