//! Authentication. A handler states who may call it by taking one of the extractors in this file.

pub mod authenticator;
pub mod caller_cache;
pub mod cookie;
pub mod limits;
pub mod passwords;
pub mod sign_in_codes;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::header::USER_AGENT;
use axum::http::request::Parts;
use idlegrid_api::{JOB_HEADER, Role};
use idlegrid_common::{Digest, JobId};

use self::caller_cache::{Caller, Credential};
use self::limits::LimitKey;
use super::App;
use crate::api_error::ApiError;
use crate::listener::{ConnectionInfo, Origin};
use crate::store::{Host, Person};

/// The header in which a page names the account that it shows. Another tab may have changed the cookie since.
const ACCOUNT_HEADER: &str = "idlegrid-account";
const MAX_RELEASE_BYTES: usize = 40;

/// Any account.
pub struct Member(pub Person);
/// An owner or an admin.
pub struct Submitter(pub Person);
pub struct Admin(pub Person);
/// The job in the path, and the caller, who must be its owner or an admin.
pub struct OwnJob(pub JobId, pub Person);
/// The holder of a join link.
pub struct LinkHolder(pub Arc<Caller>);
/// A host that downloads an input or exchanges halos. That has a higher rate limit than its other calls.
pub struct DownloadingHost(pub Host);
/// Any account, or the holder of one of its join links.
pub struct Lender {
    pub person: Person,
    pub has_only_link: bool,
}
/// The hash of the caller's token.
pub struct Token(pub Digest);
/// Anybody, on a connection that may last as long as a download takes.
pub struct Unauthenticated;

macro_rules! extractor {
    ($name:ty, |$parts:ident, $app:ident| $steps:expr) => {
        impl FromRequestParts<Arc<App>> for $name {
            type Rejection = ApiError;

            async fn from_request_parts(
                $parts: &mut Parts,
                $app: &Arc<App>,
            ) -> Result<Self, ApiError> {
                $steps
            }
        }
    };
}

extractor!(Member, |parts, app| person(parts, app, Role::Volunteer).await.map(Self));
extractor!(Submitter, |parts, app| person(parts, app, Role::Owner).await.map(Self));
extractor!(Admin, |parts, app| person(parts, app, Role::Admin).await.map(Self));

/// The part of a path that names a job. The path may have other parameters too.
#[derive(serde::Deserialize)]
struct JobPath {
    id: JobId,
}

extractor!(OwnJob, |parts, app| {
    let owner = person(parts, app, Role::Owner).await?;
    let path = Path::from_request_parts(parts, app).await;
    let Path(JobPath { id }) = path.map_err(|error| ApiError::Malformed(error.body_text()))?;
    let uid = parts.headers.get(JOB_HEADER).map(|uid| uid.to_str().unwrap_or_default());
    app.grid.statuses.allow_access(&owner, id, uid).await.map(|()| Self(id, owner))
});

extractor!(LinkHolder, |parts, app| {
    let (_, caller) = app.authenticator.identify(&app.grid.store, parts, Credential::Link).await?;
    if !caller.is_trusted {
        app.authenticator.limits.calls.check(&LimitKey::Account(caller.person.id))?;
    }
    Ok(Self(caller))
});

extractor!(Lender, |parts, app| match person(parts, app, Role::Volunteer).await {
    Err(no_token @ ApiError::Unauthorised(_)) =>
        match LinkHolder::from_request_parts(parts, app).await {
            Err(ApiError::Unauthorised(_)) => Err(no_token),
            Ok(LinkHolder(link)) if link.is_public => {
                Err(ApiError::Forbidden(
                    "a public link is nobody's own; use the link that it gave you".into(),
                ))
            }
            link => Ok(Self { person: link?.0.person.clone(), has_only_link: true }),
        },
    person => Ok(Self { person: person?, has_only_link: false }),
});

extractor!(Token, |parts, app| app.authenticator.secret_in(parts, Credential::Token).map(Self));

extractor!(Unauthenticated, |parts, app| app
    .authenticator
    .admit_unauthenticated(parts)
    .map(|()| Self));

extractor!(Host, |parts, app| {
    let (secret, mut host) = host(parts, app).await?;
    if !host.is_trusted() {
        app.authenticator.limits.calls.check(&LimitKey::Host(host.id))?;
    }
    if let Some(release) =
        release(parts).filter(|&release| host.release.as_deref() != Some(release))
        && app.authenticator.limits.upgrades.check(&host.id).is_ok()
    {
        app.grid.store.set_host_release(host.id, release).await?;
        app.authenticator.callers.set_release(secret, release).await;
        host.release = Some(release.to_owned());
    }
    Ok(host)
});

extractor!(DownloadingHost, |parts, app| {
    let (_, host) = host(parts, app).await?;
    if !host.is_trusted() {
        app.authenticator.limits.downloads.check(&host.id)?;
    }
    Ok(Self(host))
});

extractor!(Origin, |parts, app| app.authenticator.origin(parts));

/// The account of the call's API token, which must have at least the role `least`.
async fn person(parts: &Parts, app: &App, least: Role) -> Result<Person, ApiError> {
    let person = app
        .authenticator
        .identify(&app.grid.store, parts, Credential::Token)
        .await?
        .1
        .person
        .clone();
    app.authenticator.limits.count_call(&person)?;
    if parts.headers.get(ACCOUNT_HEADER).is_some_and(|shown| *shown != person.id.to_string()) {
        return Err(ApiError::Unauthorised("a token of the account in `Idlegrid-Account`"));
    }
    if person.role < least {
        let Person { name, role, .. } = person;
        return Err(ApiError::Forbidden(format!(
            "this call is for an {least}, and the role of {name} is {role}"
        )));
    }
    Ok(person)
}

async fn host(parts: &Parts, app: &App) -> Result<(Digest, Host), ApiError> {
    let (secret, caller) =
        app.authenticator.identify(&app.grid.store, parts, Credential::HostSecret).await?;
    Ok((secret, caller.host.clone().ok_or(unauthorised(Credential::HostSecret))?))
}

impl Token {
    /// Whether the token's holder may still see a job.
    pub async fn still_sees(&self, app: &App, job: JobId) -> bool {
        let Ok(Some(caller)) =
            app.authenticator.callers.find(&app.grid.store, Credential::Token, self.0).await
        else {
            return false;
        };
        let person = &caller.person;
        !person.is_disabled
            && person.role >= Role::Owner
            && app.grid.statuses.allow_access(person, job, None).await.is_ok()
    }
}

pub fn require_enabled(person: &Person) -> Result<(), ApiError> {
    match person.is_disabled {
        true => {
            Err(ApiError::Forbidden(format!("an admin has disabled the account {}", person.name)))
        }
        false => Ok(()),
    }
}

pub fn unauthorised(needed: Credential) -> ApiError {
    ApiError::Unauthorised(match needed {
        Credential::Token => {
            "an API token, such as `idlegrid tokens create` makes or the server's admin.token holds"
        }
        Credential::Link => "the token of a join link",
        Credential::HostSecret => "the secret of a host that has joined",
    })
}

pub fn connection(parts: &Parts) -> Result<&Arc<ConnectionInfo>, ApiError> {
    parts.extensions.get().ok_or(ApiError::Unavailable("the connection is unknown"))
}

/// The agent's release, from its `User-Agent` header.
fn release(parts: &Parts) -> Option<&str> {
    let release = parts.headers.get(USER_AGENT)?.to_str().ok()?.strip_prefix("idlegrid/")?;
    (release.len() <= MAX_RELEASE_BYTES && semver::Version::parse(release).is_ok())
        .then_some(release)
}
