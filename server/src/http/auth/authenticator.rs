//! Finds the holder of a call's secret, and counts the connection against that caller's limits.

use std::sync::Arc;

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use idlegrid_api::Role;
use idlegrid_common::Digest;

use super::caller_cache::{Caller, CallerCache, Credential};
use super::limits::Limits;
use super::{connection, cookie, require_enabled, unauthorised};
use crate::api_error::ApiError;
use crate::http::Settings;
use crate::listener::Origin;
use crate::store::Store;

pub struct Authenticator {
    pub callers: CallerCache,
    pub limits: Limits,
    /// The name of a session's cookie.
    pub cookie_name: String,
    is_proxied: bool,
}

impl Authenticator {
    pub fn new(settings: &Settings) -> Self {
        Self {
            callers: CallerCache::new(&settings.admin_token, &settings.join_link.token),
            limits: Limits::default(),
            cookie_name: cookie::cookie_name(&settings.join_link.token),
            is_proxied: settings.is_proxied,
        }
    }

    /// The hash of the call's secret: its bearer token or, for an API token, its session cookie.
    pub fn secret_in(&self, parts: &Parts, kind: Credential) -> Result<Digest, ApiError> {
        let secret = match bearer(parts) {
            None if kind == Credential::Token => {
                cookie::token_in(&self.cookie_name, &parts.method, &parts.headers)?
            }
            given => given,
        };
        secret.ok_or(unauthorised(kind))
    }

    /// The address that the call came from.
    pub fn origin(&self, parts: &Parts) -> Result<Origin, ApiError> {
        // Only the last entry is believed. The proxy appends it to whatever the caller sent.
        let forwarded = || {
            let list =
                parts.headers.get_all("x-forwarded-for").iter().next_back()?.to_str().ok()?;
            list.rsplit(',').next()?.trim().parse::<std::net::IpAddr>().ok()
        };
        Ok(forwarded().filter(|_| self.is_proxied).map_or(connection(parts)?.origin, Origin::from))
    }

    /// Returns the secret's hash and its holder, and marks the connection as that caller's.
    pub async fn identify(
        &self,
        store: &Store,
        parts: &Parts,
        kind: Credential,
    ) -> Result<(Digest, Arc<Caller>), ApiError> {
        let secret = self.secret_in(parts, kind)?;
        let caller = self.callers.find(store, kind, secret).await?.ok_or(unauthorised(kind))?;
        let Caller { person, host, is_trusted, .. } = &*caller;
        require_enabled(person)?;
        let is_unlimited = *is_trusted || (kind == Credential::Token && person.role == Role::Admin);
        connection(parts)?.authenticate(secret, || match is_unlimited {
            true => Ok(Vec::new()),
            false => self.limits.connection(person, host.as_ref().map(|host| host.id)),
        })?;
        Ok((secret, caller))
    }

    /// Lets an unauthenticated connection last as long as a download takes.
    pub fn admit_unauthenticated(&self, parts: &Parts) -> Result<(), ApiError> {
        let origin = self.origin(parts)?;
        connection(parts)?
            .authenticate(Digest::of(b""), || self.limits.unauthenticated_download(origin))
    }

    /// Identifies a call that a follower is about to forward. The leader decides whether it is allowed, so this
    /// fails only if the caller has too many connections.
    pub async fn recognise(&self, store: &Store, parts: &Parts) -> Result<(), ApiError> {
        let kinds: &[_] = match parts.uri.path().strip_prefix("/api/v1/").unwrap_or_default() {
            "agent/join" => &[Credential::Link],
            path if path.starts_with("agent/") => &[Credential::HostSecret],
            path if path.starts_with("builds/") || path.starts_with("install/") => {
                return self.admit_unauthenticated(parts);
            }
            _ => &[Credential::Token, Credential::Link],
        };
        for &kind in kinds {
            match self.identify(store, parts, kind).await {
                Err(error @ ApiError::TooMany(..)) => {
                    self.forget_caller(parts).await;
                    return Err(error);
                }
                Err(ApiError::Forbidden(_)) => self.forget_caller(parts).await,
                Err(ApiError::Unauthorised(_)) => {}
                _ => break,
            }
        }
        Ok(())
    }

    /// Drops a caller from the cache. A follower is not told when an account or a secret changes, so it does this
    /// whenever a call is refused.
    pub async fn forget_caller(&self, parts: &Parts) {
        if let Ok(secret) = self.secret_in(parts, Credential::Token) {
            self.callers.forget_secret(secret).await;
        }
    }
}

fn bearer(parts: &Parts) -> Option<Digest> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Digest::of(token.trim().as_bytes()))
}
