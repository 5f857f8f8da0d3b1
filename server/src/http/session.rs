//! A browser's session: an API token of its own, in a cookie that scripts cannot read.
//!
//! Another site can make a browser send that cookie, but cannot make it add a header. So a call that
//! changes anything counts as the session's only with [`PAGE_HEADER`].

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::header::{COOKIE, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use axum::response::IntoResponse;
use idlegrid_api::{Account, Entry, SignInLink};
use idlegrid_common::{AccountId, Digest};
use serde::Serialize;
use utoipa::ToSchema;

use super::auth::{Member, Token, require_enabled};
use super::body::Message;
use super::directory::Credential;
use super::{App, AppState, accounts};
use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::data_folder::new_token;
use crate::listener::Origin;
use crate::store::{Parent, Person};

pub const PAGE_HEADER: &str = "idlegrid-page";
const TOKEN_NAME: &str = "browser";
const COOKIE_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
const CODE_LIFE: Duration = Duration::from_secs(3600);
/// An account's older links stop working when it has made this many.
const CODES_KEPT: usize = 10;

/// The codes in sign-in links, by their hashes. A restart forgets them.
#[derive(Default)]
pub struct Codes(Mutex<HashMap<Digest, Code>>);

#[derive(Clone, Copy)]
struct Code {
    account: AccountId,
    /// The hash of the token that asked for it. It works only as long as that does.
    token: Digest,
    made: Instant,
}

impl Codes {
    /// What follows the server's address in a link. The code is in its fragment, which no proxy logs.
    pub fn issue(&self, account: AccountId, token: Digest) -> anyhow::Result<String> {
        let code = new_token()?;
        let mut codes = self.codes();
        let mut own: Vec<_> =
            codes.values().filter(|it| it.account == account).map(|it| it.made).collect();
        own.sort_unstable();
        let dropped = own.iter().rev().nth(CODES_KEPT - 1).copied();
        codes.retain(|_, it| {
            it.made.elapsed() < CODE_LIFE && (it.account != account || Some(it.made) > dropped)
        });
        codes.insert(Digest::of(code.as_bytes()), Code { account, token, made: Instant::now() });
        Ok(format!("/#/sign-in/{code}"))
    }

    /// Makes an account's links stop working.
    pub fn forget(&self, account: AccountId) {
        self.codes().retain(|_, code| code.account != account);
    }

    /// Uses a code up, and returns the hash of the token that it stands for.
    fn redeem(&self, code: Digest) -> Option<Digest> {
        self.codes().remove(&code).filter(|it| it.made.elapsed() < CODE_LIFE).map(|it| it.token)
    }

    fn codes(&self) -> MutexGuard<'_, HashMap<Digest, Code>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Cookies are not kept apart by port, so each grid has a name of its own.
pub fn cookie_name(join_token: &str) -> String {
    format!("idlegrid-{:.8}", Digest::of(format!("cookie {join_token}").as_bytes()).to_string())
}

/// The hash of the token in the cookie, if there is one and the call may use it.
pub fn token_in(
    name: &str,
    method: &Method,
    headers: &HeaderMap,
) -> Result<Option<Digest>, ApiError> {
    let cookies =
        headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let mut own = cookies
        .filter_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    own.next()
        .map(|token| require_own_page(method, headers).map(|()| Digest::of(token)))
        .transpose()
}

fn require_own_page(method: &Method, headers: &HeaderMap) -> Result<(), ApiError> {
    // `none` is an address that was typed or bookmarked.
    let is_foreign =
        headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    if is_foreign || !(method.is_safe() || headers.contains_key(PAGE_HEADER)) {
        let cause = "a session is for the grid's own pages, which send the header `Idlegrid-Page`; a script uses an API token";
        return Err(ApiError::Forbidden(cause.into()));
    }
    Ok(())
}

/// The browser knows better than a server behind a proxy whether the page is encrypted.
fn set_cookie(
    app: &App,
    headers: &HeaderMap,
    token: &str,
    life: Duration,
) -> [(HeaderName, String); 1] {
    let is_encrypted =
        headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let name = &app.authenticator.cookie;
    let seconds = life.as_secs();
    let secure = if is_encrypted { "; Secure" } else { "" };
    [(
        SET_COOKIE,
        format!("{name}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"),
    )]
}

/// Whose a browser is.
#[derive(Serialize, ToSchema)]
pub struct Session {
    /// Null if it is not signed in.
    account: Option<Account>,
}

/// Get a browser's session.
#[utoipa::path(get, path = "/api/v1/session", tag = "sessions", security(),
    responses((status = OK, description = "Whose it is", body = Session)))]
pub async fn get_session(
    State(app): AppState,
    member: Result<Member, ApiError>,
) -> Result<Json<Session>, ApiError> {
    let account = match member {
        Ok(Member(person)) => Some(app.grid.power.account_with_rates(person.id).await?),
        Err(ApiError::Unauthorised(_) | ApiError::Forbidden(_)) => None,
        Err(passing) => return Err(passing),
    };
    Ok(Json(Session { account }))
}

/// Sign a browser in.
///
/// It makes an API token named `browser`, and sets a cookie that stands for it in any call. A call that
/// changes anything must then have the header `Idlegrid-Page`.
#[utoipa::path(post, path = "/api/v1/session", tag = "sessions", security(), request_body = Entry,
    params(("Idlegrid-Page" = String, Header, description = "Any value")),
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
    Message(entry): Message<Entry>,
) -> Result<impl IntoResponse, ApiError> {
    require_own_page(&Method::POST, &headers)?;
    let (person, parent) = match entry {
        Entry::SignIn(form) => {
            (accounts::verify(&app, origin, &form.name, form.password).await?, Parent::Password)
        }
        Entry::SignUp(form) => (accounts::admit(&app, origin, form).await?, Parent::Password),
        Entry::Code(code) => holder_of(&app, Digest::of(code.trim().as_bytes())).await?,
    };
    let (status, Json(token)) =
        accounts::issue_login(&app, &person, TOKEN_NAME.into(), Some(parent)).await?;
    let cookie = set_cookie(&app, &headers, &token.secret.unwrap_or_default(), COOKIE_LIFE);
    Ok((
        status,
        cookie,
        Json(Session { account: Some(app.grid.power.account_with_rates(person.id).await?) }),
    ))
}

/// Whose a sign-in link or a token is.
async fn holder_of(app: &App, code: Digest) -> Result<(Person, Parent), ApiError> {
    let token = app.settings.codes.redeem(code).unwrap_or(code);
    let caller =
        app.authenticator.directory.find(&app.grid.store, Credential::Token, token).await?;
    let person = caller.map(|caller| caller.person.clone());
    let parent = if token == app.admin_token_hash() {
        Parent::AdminToken(token)
    } else {
        Parent::Token(token)
    };
    let cause = "this is no API token, and no sign-in link that is unused and under an hour old; `idlegrid open` makes one";
    let person = person.ok_or_else(|| ApiError::Forbidden(cause.into()))?;
    require_enabled(&person)?;
    app.authenticator.allowances.count_call(&person).map(|()| (person, parent))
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
    let cookie = set_cookie(&app, &headers, "", Duration::ZERO);
    if let Some(token) = token_in(&app.authenticator.cookie, &Method::DELETE, &headers)?
        && let Some(caller) =
            app.authenticator.directory.find(&app.grid.store, Credential::Token, token).await?
    {
        run_to_completion(async move {
            app.grid.store.revoke_by_hash(token).await?;
            app.authenticator.directory.forget(caller.person.id).await;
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
