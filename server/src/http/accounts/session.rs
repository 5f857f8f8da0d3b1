//! Signing a browser in and out. Its session is an API token of its own, which is kept in a cookie.

use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use idlegrid_api::spec::Owner;
use idlegrid_api::{Account, Entry, SignInLink};
use idlegrid_common::Digest;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::http::auth::caller_cache::Credential;
use crate::http::auth::cookie::{require_own_page, set_cookie, token_in};
use crate::http::auth::{Member, Token, require_enabled};
use crate::http::wire::body::JsonBody;
use crate::http::{App, AppState};
use crate::listener::Origin;
use crate::store::{Parent, Person};

const TOKEN_NAME: &str = "browser";
const COOKIE_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

/// The account that a browser is signed in as.
#[derive(Serialize, ToSchema)]
pub struct Session {
    /// Null if the browser is not signed in.
    account: Option<Account>,
    /// Why its session is refused, if that is not merely over.
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SessionQuery {
    /// What to call its token, such as `Firefox on Linux`; by default `browser`.
    name: Option<Owner>,
}

/// Get a browser's session.
#[utoipa::path(get, path = "/api/v1/session", tag = "sessions", security(),
    responses((status = OK, description = "The session", body = Session)))]
pub async fn get_session(
    State(app): AppState,
    member: Result<Member, ApiError>,
) -> Result<Json<Session>, ApiError> {
    let (account, refusal) = match member {
        Ok(Member(person)) => (Some(app.grid.power.account_with_rates(person.id).await?), None),
        Err(ApiError::Forbidden(cause)) => (None, Some(cause)),
        Err(ApiError::Unauthorised(_)) => (None, None),
        Err(error) => return Err(error),
    };
    Ok(Json(Session { account, refusal }))
}

/// Sign a browser in.
///
/// It makes an API token, and sets a cookie that stands for it in any call. A call that changes anything must
/// then have the header `Idlegrid-Page`. One that has the header `Idlegrid-Account` gets 401 unless the cookie is
/// that of the account with this id.
#[utoipa::path(post, path = "/api/v1/session", tag = "sessions", security(), request_body = Entry,
    params(("Idlegrid-Page" = String, Header, description = "Any value"), SessionQuery),
    responses(
        (status = CREATED, description = "The cookie is set", body = Session),
        (status = UNAUTHORIZED, description = "The name or the password is wrong"),
        (status = FORBIDDEN, description = "The code or the invitation is no good, the account is disabled, or the call is another site's"),
        (status = CONFLICT, description = "The name is taken"),
    ))]
pub async fn start_session(
    State(app): AppState,
    origin: Origin,
    headers: HeaderMap,
    Query(query): Query<SessionQuery>,
    JsonBody(entry): JsonBody<Entry>,
) -> Result<impl IntoResponse, ApiError> {
    require_own_page(&Method::POST, &headers)?;
    let (person, parent) = match entry {
        Entry::SignIn(form) => {
            (super::verify(&app, origin, &form.name, form.password).await?, Parent::Password)
        }
        Entry::SignUp(form) => (super::create_account(&app, origin, form).await?, Parent::Password),
        Entry::Code(code) => holder_of(&app, Digest::of(code.trim().as_bytes())).await?,
    };
    let (status, Json(token)) = super::issue_login(
        &app,
        &person,
        query.name.map_or(TOKEN_NAME.into(), String::from),
        Some(parent),
    )
    .await?;
    let cookie = set_cookie(
        &app.authenticator.cookie_name,
        &headers,
        &token.secret.unwrap_or_default(),
        COOKIE_LIFE,
    );
    let account = Some(app.grid.power.account_with_rates(person.id).await?);
    Ok((status, cookie, Json(Session { account, refusal: None })))
}

/// The account of a sign-in link's code or of an API token, and what the new session then depends on.
async fn holder_of(app: &App, code: Digest) -> Result<(Person, Parent), ApiError> {
    let token = app.settings.codes.redeem(code).unwrap_or(code);
    let caller = app.authenticator.callers.find(&app.grid.store, Credential::Token, token).await?;
    let person = caller.map(|caller| caller.person.clone());
    let parent = if token == app.admin_token_hash() {
        Parent::AdminToken(token)
    } else {
        Parent::Token(token)
    };
    let cause = "this is no API token, and no sign-in link that is unused and under an hour old; `idlegrid open` makes one";
    let person = person.ok_or_else(|| ApiError::Forbidden(cause.into()))?;
    require_enabled(&person)?;
    app.authenticator.limits.count_call(&person).map(|()| (person, parent))
}

/// Sign a browser out, and revoke its token.
#[utoipa::path(delete, path = "/api/v1/session", tag = "sessions", security(),
    params(("Idlegrid-Page" = String, Header, description = "Any value")),
    responses(
        (status = NO_CONTENT, description = "It is signed out, or never was signed in"),
        (status = FORBIDDEN, description = "The call is another site's"),
    ))]
pub async fn end_session(
    State(app): AppState,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    require_own_page(&Method::DELETE, &headers)?;
    let cookie = set_cookie(&app.authenticator.cookie_name, &headers, "", Duration::ZERO);
    if let Some(token) = token_in(&app.authenticator.cookie_name, &Method::DELETE, &headers)?
        && let Some(caller) =
            app.authenticator.callers.find(&app.grid.store, Credential::Token, token).await?
    {
        run_to_completion(async move {
            app.grid.store.revoke_by_hash(token).await?;
            app.authenticator.callers.forget(caller.person.id).await;
            Ok(())
        })
        .await?;
    }
    Ok((StatusCode::NO_CONTENT, cookie))
}

/// Make a link that signs a browser in as the caller.
#[utoipa::path(post, path = "/api/v1/session/links", tag = "sessions", security(("api_token" = [])),
    responses((status = CREATED, description = "The link, which works once within an hour", body = SignInLink)))]
pub async fn create_sign_in_link(
    State(app): AppState,
    Member(person): Member,
    Token(token): Token,
) -> Result<impl IntoResponse, ApiError> {
    Ok((
        StatusCode::CREATED,
        Json(SignInLink { path: app.settings.codes.issue(person.id, token)? }),
    ))
}
