//! From the secret in a call to its holder, whose connection it then is.

use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use idlegrid_api::Role;
use idlegrid_common::Digest;

use super::caller_cache::{Caller, Credential, Directory};
use super::limits::Allowances;
use super::{cookie, line, require_enabled, unauthorised};
use crate::api_error::ApiError;
use crate::http::Settings;
use crate::listener::Origin;
use crate::store::Store;

pub struct Authenticator {
    pub directory: Directory,
    pub allowances: Allowances,
    /// The name of a session's cookie.
    pub cookie_name: String,
    is_proxied: bool,
}

impl Authenticator {
    pub fn new(settings: &Settings) -> Self {
        Self {
            directory: Directory::new(&settings.admin_token, &settings.join_link.token),
            allowances: Allowances::default(),
            cookie_name: cookie::cookie_name(&settings.join_link.token),
            is_proxied: settings.is_proxied,
        }
    }

    /// Its hash.
    pub fn secret_in(&self, parts: &Parts, kind: Credential) -> Result<Digest, ApiError> {
        let secret = match bearer(parts) {
            None if kind == Credential::Token => {
                cookie::token_in(&self.cookie_name, &parts.method, &parts.headers)?
            }
            given => given,
        };
        secret.ok_or(unauthorised(kind))
    }

    pub fn origin(&self, parts: &Parts) -> Result<Origin, ApiError> {
        // A proxy adds the address that it saw to whatever the caller claimed.
        let forwarded = || {
            let list =
                parts.headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
            list.rsplit(',').next()?.trim().parse::<std::net::IpAddr>().ok()
        };
        Ok(forwarded().filter(|_| self.is_proxied).map_or(line(parts)?.origin, Origin::from))
    }

    /// Also makes the connection the caller's.
    pub async fn identify(
        &self,
        store: &Store,
        parts: &Parts,
        kind: Credential,
    ) -> Result<(Digest, Arc<Caller>), ApiError> {
        let secret = self.secret_in(parts, kind)?;
        let caller = self.directory.find(store, kind, secret).await?.ok_or(unauthorised(kind))?;
        let Caller { person, host, is_trusted, .. } = &*caller;
        require_enabled(person)?;
        let is_free = *is_trusted || (kind == Credential::Token && person.role == Role::Admin);
        line(parts)?.authenticate(secret, || match is_free {
            true => Ok(Vec::new()),
            false => self.allowances.connection(person, host.as_ref().map(|host| host.id)),
        })?;
        Ok((secret, caller))
    }

    /// Lets anybody's connection last as long as a download takes.
    pub fn admit_unauthenticated(&self, parts: &Parts) -> Result<(), ApiError> {
        let origin = self.origin(parts)?;
        line(parts)?
            .authenticate(Digest::of(b""), || self.allowances.unauthenticated_download(origin))
    }

    /// For a call that the leader will judge. It is refused only if its caller has too many connections.
    pub async fn recognise(&self, store: &Store, parts: &Parts) -> Result<(), ApiError> {
        let kinds: &[_] = match parts.uri.path().strip_prefix("/api/v1/").unwrap_or_default() {
            "agent/join" => &[Credential::Link],
            path if path.starts_with("agent/") => &[Credential::HostSecret],
            path if path.starts_with("builds/") => return self.admit_unauthenticated(parts),
            _ => &[Credential::Token, Credential::Link],
        };
        for &kind in kinds {
            match self.identify(store, parts, kind).await {
                Err(api_error @ ApiError::TooMany(..)) => {
                    self.doubt(parts).await;
                    return Err(api_error);
                }
                Err(ApiError::Forbidden(_)) => self.doubt(parts).await,
                Err(ApiError::Unauthorised(_)) => {}
                _ => break,
            }
        }
        Ok(())
    }

    /// Has a caller looked up afresh next time. Nobody tells a follower when an account or a secret changes.
    pub async fn doubt(&self, parts: &Parts) {
        if let Ok(secret) = self.secret_in(parts, Credential::Token) {
            self.directory.forget_secret(secret).await;
        }
    }
}

fn bearer(parts: &Parts) -> Option<Digest> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Digest::of(token.trim().as_bytes()))
}
