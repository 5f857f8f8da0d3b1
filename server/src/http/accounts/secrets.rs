//! API tokens, join links and invitations. Each is shown once, in the reply that makes it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use idlegrid_api::{NewInvitation, NewLink, NewToken, Page, Role, Secret};
use idlegrid_common::{Digest, Invitation, JoinLink, SecretId};
use serde_json::json;

use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::data_folder::{new_token, new_trusted_token};
use crate::http::auth::{Admin, Member, Token};
use crate::http::wire::body::JsonBody;
use crate::http::wire::idempotency::Idempotency;
use crate::http::wire::paging::Paging;
use crate::http::{App, AppState};
use crate::store::{Admission, NewSecret, Parent, Person, Purpose};

/// The most secrets of one kind that an account may make, unless it is an admin's. Signing in is not limited by this.
const MAX_SECRETS: u32 = 1000;

type Issued = Result<(StatusCode, Json<Secret>), ApiError>;
type Listing = Result<Json<Page<Secret>>, ApiError>;

/// Make an API token.
#[utoipa::path(post, path = "/api/v1/tokens", tag = "secrets", security(("api_token" = [])), params(Idempotency), request_body = NewToken,
    responses((status = CREATED, description = "The token, in `secret`", body = Secret)))]
pub async fn create_token(
    State(app): AppState,
    Member(person): Member,
    Idempotency { key }: Idempotency,
    JsonBody(NewToken { name }): JsonBody<NewToken>,
) -> Issued {
    require_room(&app, &person, Purpose::Token).await?;
    issue(&app, new_token_of(&person, name.into(), None), key).await
}

/// List API tokens, oldest first.
///
/// An admin sees everybody's.
#[utoipa::path(get, path = "/api/v1/tokens", tag = "secrets", security(("api_token" = [])), params(Paging),
    responses((status = OK, description = "A page of them, without their secrets", body = Page<Secret>)))]
pub async fn list_tokens(
    State(app): AppState,
    Member(person): Member,
    Token(own): Token,
    Query(paging): Query<Paging>,
) -> Listing {
    let own = app.grid.store.secret_id(own).await?;
    let mut page = list(&app, &person, Purpose::Token, paging).await?;
    for token in &mut page.items {
        token.current = Some(token.id) == own;
    }
    Ok(page)
}

/// Revoke an API token.
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", tag = "secrets", security(("api_token" = [])),
    params(("id" = u64, Path, description = "Its id")),
    responses(
        (status = NO_CONTENT, description = "It no longer works"),
        (status = NOT_FOUND, description = "The caller has no such API token"),
    ))]
pub async fn revoke_token(
    State(app): AppState,
    Member(person): Member,
    Path(id): Path<SecretId>,
) -> Result<StatusCode, ApiError> {
    revoke(app, person, Purpose::Token, id).await
}

/// Make a join link.
///
/// Any number of PCs can join with it, and all count as one volunteer's. Those of a trusted link count as
/// independent, get every job, and are hardly checked. A public link gives each who uses it an account of their own.
#[utoipa::path(post, path = "/api/v1/links", tag = "secrets", security(("api_token" = [])), params(Idempotency), request_body = NewLink,
    responses(
        (status = CREATED, description = "The link, in `secret`", body = Secret),
        (status = CONFLICT, description = "The volunteer's name is that of an account which may be somebody else's"),
    ))]
pub async fn create_link(
    State(app): AppState,
    Member(person): Member,
    Idempotency { key }: Idempotency,
    JsonBody(link): JsonBody<NewLink>,
) -> Issued {
    let NewLink { name, trusted, public, volunteer, existing, site } = link;
    if person.role != Role::Admin && (trusted || public || volunteer.is_some() || site.is_some()) {
        return Err(ApiError::Forbidden(
            "only an admin can make a trusted link, a public one, or one for somebody else or for a site".into(),
        ));
    } else if public && (trusted || volunteer.is_some()) {
        return Err(ApiError::Malformed(
            "a public link is for anybody, and so is neither trusted nor one volunteer's".into(),
        ));
    }
    require_room(&app, &person, Purpose::Link).await?;
    let holder = match volunteer {
        None => person,
        Some(_) if trusted => {
            return Err(ApiError::Malformed(
                "a trusted link is for an admin's own PCs, and never for a volunteer".into(),
            ));
        }
        Some(volunteer) => {
            let store = &app.grid.store;
            store.add_account(&volunteer, "", Admission::As(Role::Volunteer)).await?.ok();
            let found = store.person_named(&volunteer).await?;
            let (holder, _) = found.ok_or(ApiError::Unavailable("the account is not there yet"))?;
            // An existing account must not be chosen by accident: whoever has the link sees its hosts, and
            // counts as the same voter in checking.
            let is_meant =
                holder.role == Role::Volunteer && holder.name.to_string() == volunteer.to_string();
            if !is_meant && !existing {
                return Err(ApiError::Conflict(format!(
                    "volunteer: the {} {} has this name. Choose another; or if the link is theirs, say so with \
                     `existing` (--existing)",
                    holder.role, holder.name
                )));
            }
            holder
        }
    };
    let secret = NewSecret {
        is_trusted: trusted,
        is_public: public,
        site,
        ..NewSecret::plain(&holder, Purpose::Link, name.into())
    };
    issue(&app, secret, key).await
}

/// List join links, oldest first.
///
/// An admin sees everybody's.
#[utoipa::path(get, path = "/api/v1/links", tag = "secrets", security(("api_token" = [])), params(Paging),
    responses((status = OK, description = "A page of them, without their secrets", body = Page<Secret>)))]
pub async fn list_links(
    State(app): AppState,
    Member(person): Member,
    Query(paging): Query<Paging>,
) -> Listing {
    list(&app, &person, Purpose::Link, paging).await
}

/// Revoke a join link.
///
/// Hosts that have joined with it stay.
#[utoipa::path(delete, path = "/api/v1/links/{id}", tag = "secrets", security(("api_token" = [])),
    params(("id" = u64, Path, description = "Its id")),
    responses(
        (status = NO_CONTENT, description = "It no longer works"),
        (status = NOT_FOUND, description = "The caller has no such join link"),
    ))]
pub async fn revoke_link(
    State(app): AppState,
    Member(person): Member,
    Path(id): Path<SecretId>,
) -> Result<StatusCode, ApiError> {
    revoke(app, person, Purpose::Link, id).await
}

/// Invite somebody to make an account.
#[utoipa::path(post, path = "/api/v1/invitations", tag = "secrets", security(("api_token" = ["admin"])),
    params(Idempotency), request_body = NewInvitation,
    responses((status = CREATED, description = "The invitation's link, in `secret`", body = Secret)))]
pub async fn create_invitation(
    State(app): AppState,
    Admin(admin): Admin,
    Idempotency { key }: Idempotency,
    JsonBody(NewInvitation { name, role }): JsonBody<NewInvitation>,
) -> Issued {
    let secret = NewSecret {
        gives: Some(role),
        ..NewSecret::plain(&admin, Purpose::Invitation, name.into())
    };
    issue(&app, secret, key).await
}

/// List invitations, oldest first.
#[utoipa::path(get, path = "/api/v1/invitations", tag = "secrets", security(("api_token" = ["admin"])), params(Paging),
    responses((status = OK, description = "A page of them, without their secrets", body = Page<Secret>)))]
pub async fn list_invitations(
    State(app): AppState,
    Admin(person): Admin,
    Query(paging): Query<Paging>,
) -> Listing {
    list(&app, &person, Purpose::Invitation, paging).await
}

/// Revoke an invitation.
#[utoipa::path(delete, path = "/api/v1/invitations/{id}", tag = "secrets", security(("api_token" = ["admin"])),
    params(("id" = u64, Path, description = "Its id")),
    responses(
        (status = NO_CONTENT, description = "It no longer works"),
        (status = NOT_FOUND, description = "The caller has no such invitation"),
    ))]
pub async fn revoke_invitation(
    State(app): AppState,
    Admin(person): Admin,
    Path(id): Path<SecretId>,
) -> Result<StatusCode, ApiError> {
    revoke(app, person, Purpose::Invitation, id).await
}

pub async fn issue_token(
    app: &App,
    holder: &Person,
    name: String,
    parent: Option<Parent>,
) -> Issued {
    issue(app, new_token_of(holder, name, parent), None).await
}

fn new_token_of(holder: &Person, name: String, parent: Option<Parent>) -> NewSecret<'_> {
    NewSecret { parent, ..NewSecret::plain(holder, Purpose::Token, name) }
}

/// Makes a secret, unless a recent call with the same `Idempotency-Key` has made it.
async fn issue(app: &App, secret: NewSecret<'_>, key: Option<String>) -> Issued {
    let NewSecret { holder, purpose, name, is_trusted, is_public, site, gives, .. } = &secret;
    let call = key.map(|key| {
        json!([key, holder.id, purpose.to_string(), name, is_trusted, is_public, site, gives])
    });
    let made = match call.map(|call| Digest::of(call.to_string().as_bytes())) {
        Some(call) => app.recent_secrets.get_or_make(call, make(app, secret)).await?,
        None => make(app, secret).await?,
    };
    Ok((StatusCode::CREATED, Json(made)))
}

pub async fn make(app: &App, secret: NewSecret<'_>) -> anyhow::Result<Secret> {
    let purpose = secret.purpose;
    let server = app.settings.join_link.server.clone();
    let token = match secret {
        NewSecret { is_trusted: true, .. } => new_trusted_token()?,
        NewSecret { is_public: true, .. } => format!("{}{}", JoinLink::PUBLIC, new_token()?),
        _ => new_token()?,
    };
    let stored = app.grid.store.add_secret(secret, Digest::of(token.as_bytes())).await?;
    let kind = if stored.trusted { "trusted " } else { "" };
    tracing::info!(
        "{kind}{purpose} {} was made for {}: {}",
        stored.id,
        stored.account,
        stored.name
    );
    let shown = match purpose {
        Purpose::Token => token,
        Purpose::Link => JoinLink { server, token }.to_string(),
        Purpose::Invitation => Invitation { server, token }.to_string(),
    };
    Ok(Secret { secret: Some(shown), ..stored })
}

async fn require_room(app: &App, person: &Person, purpose: Purpose) -> Result<(), ApiError> {
    let Some(own) = person.scope() else { return Ok(()) };
    if app.grid.store.secrets(purpose, Some(own), 0, MAX_SECRETS).await?.len()
        < MAX_SECRETS as usize
    {
        return Ok(());
    }
    Err(ApiError::Forbidden(format!("an account has at most {MAX_SECRETS} {purpose}s; revoke one")))
}

async fn list(app: &App, person: &Person, purpose: Purpose, paging: Paging) -> Listing {
    let secrets = app.grid.store.secrets(
        purpose,
        person.scope(),
        paging.cursor.unwrap_or(0),
        paging.to_read(),
    );
    Ok(paging.page(secrets.await?, |secret| secret.id.0))
}

async fn revoke(
    app: Arc<App>,
    person: Person,
    purpose: Purpose,
    id: SecretId,
) -> Result<StatusCode, ApiError> {
    let revoking = run_to_completion(async move {
        let Some(holder) = app.grid.store.revoke(purpose, person.scope(), id).await? else {
            return Ok(None);
        };
        app.authenticator.callers.forget(holder).await;
        tracing::info!("{} revoked {purpose} {id}", person.name);
        Ok(Some(StatusCode::NO_CONTENT))
    });
    revoking.await?.ok_or_else(|| ApiError::NotFound(format!("there is no {purpose} {id}")))
}
