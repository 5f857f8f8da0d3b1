//! Signing up, signing in, and managing accounts.

pub mod recent_secrets;
pub mod secrets;
pub mod session;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use idlegrid_api::spec::Owner;
use idlegrid_api::{
    Account, AccountChange, InvitationCheck, Page, PasswordChange, Role, Secret, SignIn, SignUp,
};
use idlegrid_common::{AccountId, Digest};
use serde_json::json;

use super::auth::{Admin, Member, Token, require_enabled};
use super::wire::body::JsonBody;
use super::wire::paging::Paging;
use super::{App, AppState};
use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::listener::Origin;
use crate::store::{Admission, NotAdded, Parent, Person, ROOT};

const LOGIN_TOKEN_NAME: &str = "login";
/// How many tokens of one name an account keeps, so that a script that signs in at every run cannot pile them up.
const LOGINS_KEPT: u32 = 100;

/// Sign in.
///
/// The reply's `secret` is a new API token, which lasts until it is revoked, or until 100 later ones
/// have its name.
#[utoipa::path(post, path = "/api/v1/login", tag = "accounts", security(), request_body = SignIn,
    responses(
        (status = CREATED, description = "The token", body = Secret),
        (status = UNAUTHORIZED, description = "The name or the password is wrong"),
        (status = FORBIDDEN, description = "The account is disabled"),
    ))]
pub async fn sign_in(
    State(app): AppState,
    origin: Origin,
    JsonBody(SignIn { name, password, token_name }): JsonBody<SignIn>,
) -> Result<(StatusCode, Json<Secret>), ApiError> {
    let person = verify(&app, origin, &name, password).await?;
    issue_login(&app, &person, token_name.map_or(LOGIN_TOKEN_NAME.into(), String::from), None).await
}

/// Returns the account with this name, if the password is right and the account is enabled.
pub async fn verify(
    app: &App,
    origin: Origin,
    name: &Owner,
    password: String,
) -> Result<Person, ApiError> {
    app.passwords.count_try(origin, name)?;
    let (person, hash) = app.grid.store.person_named(name).await?.unzip();
    app.passwords.verify(password, hash.unwrap_or_default()).await?;
    let person = person.ok_or(ApiError::WrongPassword)?;
    require_enabled(&person).map(|()| person)
}

/// Makes an API token, and revokes the account's oldest of that name if there are too many.
pub async fn issue_login(
    app: &App,
    person: &Person,
    name: String,
    parent: Option<Parent>,
) -> Result<(StatusCode, Json<Secret>), ApiError> {
    if app.grid.store.revoke_older(person.id, &name, LOGINS_KEPT - 1).await? {
        app.authenticator.callers.forget(person.id).await;
    }
    secrets::issue_token(app, person, name, parent).await
}

/// Make an account, and sign in to it.
///
/// It takes an invitation, unless the server was started with `--open-signup`.
#[utoipa::path(post, path = "/api/v1/accounts", tag = "accounts", security(), request_body = SignUp,
    responses(
        (status = CREATED, description = "An API token of the new account", body = Secret),
        (status = FORBIDDEN, description = "There is no good invitation"),
        (status = CONFLICT, description = "The name is taken; the invitation is still good"),
    ))]
pub async fn sign_up(
    State(app): AppState,
    origin: Origin,
    JsonBody(form): JsonBody<SignUp>,
) -> Result<(StatusCode, Json<Secret>), ApiError> {
    issue_login(&app, &create_account(&app, origin, form).await?, LOGIN_TOKEN_NAME.into(), None)
        .await
}

/// Makes an account, if the form has a good invitation or sign-up is open.
pub async fn create_account(
    app: &App,
    origin: Origin,
    SignUp { name, password, invitation }: SignUp,
) -> Result<Person, ApiError> {
    let invited = invitation.map(|token| Admission::Invited(Digest::of(token.as_bytes())));
    let closed = || {
        ApiError::Forbidden("this grid has no open sign-up; ask its admin for an invitation".into())
    };
    let admission = invited.or(app.settings.open_signup.map(Admission::As)).ok_or_else(closed)?;
    app.passwords.count_try(origin, &name)?;
    let hash = app.passwords.hash(password).await?;
    let person =
        app.grid.store.add_account(&name, &hash, admission).await?.map_err(|why| match why {
            NotAdded::NameTaken => ApiError::Conflict(format!("name: the name {name} is taken")),
            NotAdded::NoInvitation => no_invitation(),
        })?;
    tracing::info!("account {} signed up: {name}, {}", person.id, person.role);
    Ok(person)
}

fn no_invitation() -> ApiError {
    let cause = "the invitation has been used or revoked, or is over a week old; ask for another";
    ApiError::Forbidden(cause.into())
}

/// Ask whether an invitation can still be used.
#[utoipa::path(post, path = "/api/v1/accounts/invitation", tag = "accounts", security(), request_body = InvitationCheck,
    responses(
        (status = NO_CONTENT, description = "It can"),
        (status = FORBIDDEN, description = "It has been used or revoked, or is too old"),
    ))]
pub async fn check_invitation(
    State(app): AppState,
    JsonBody(InvitationCheck { invitation }): JsonBody<InvitationCheck>,
) -> Result<StatusCode, ApiError> {
    let hash = Digest::of(invitation.as_bytes());
    let is_good =
        app.authenticator.callers.one_at_a_time(app.grid.store.is_invitation(hash)).await?;
    is_good.then_some(StatusCode::NO_CONTENT).ok_or_else(no_invitation)
}

/// List accounts, oldest first.
#[utoipa::path(get, path = "/api/v1/accounts", tag = "accounts", security(("api_token" = ["admin"])), params(Paging),
    responses((status = OK, description = "A page of accounts", body = Page<Account>)))]
pub async fn list_accounts(
    State(app): AppState,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Account>>, ApiError> {
    let accounts = app.grid.store.accounts(paging.cursor.unwrap_or(0), paging.to_read()).await?;
    let accounts = accounts.into_iter().map(|account| app.grid.power.with_rates(account)).collect();
    Ok(paging.page(accounts, |account| account.id.0))
}

/// Change an account's role, password or quotas, or disable it.
#[utoipa::path(patch, path = "/api/v1/accounts/{id}", tag = "accounts", security(("api_token" = ["admin"])),
    params(("id" = u64, Path, description = "The account")),
    request_body = AccountChange,
    responses(
        (status = OK, description = "It is changed", body = Account),
        (status = NOT_FOUND, description = "There is no such account"),
        (status = CONFLICT, description = "The first account stays an admin, and enabled; or the account is not as `expect` says"),
    ))]
pub async fn change_account(
    State(app): AppState,
    Admin(admin): Admin,
    token: Token,
    Path(id): Path<AccountId>,
    JsonBody(change): JsonBody<AccountChange>,
) -> Result<Json<Account>, ApiError> {
    let _editing = app.edit_lock.lock().await;
    let person = app.grid.store.person(id).await?;
    let person = person.ok_or_else(|| ApiError::NotFound(format!("there is no account {id}")))?;
    if id == ROOT
        && (change.disabled == Some(true) || change.role.is_some_and(|role| role != Role::Admin))
    {
        let cause = "the first account is the way back in, so it stays an admin, and enabled";
        return Err(ApiError::Conflict(cause.into()));
    }
    let present = json!({
        "role": person.role,
        "disabled": person.is_disabled,
        "max_jobs": person.quotas.jobs,
        "max_storage": person.quotas.storage,
        "max_hosts": person.quotas.hosts,
    });
    change.expect.check(&present, &json!(change)).map_err(ApiError::Conflict)?;
    apply(app.clone(), id, change, token).await?;
    tracing::info!("{} changed the account {}", admin.name, person.name);
    Ok(Json(app.grid.power.account_with_rates(id).await?))
}

/// Get the caller's own account, with its quotas and its credit.
#[utoipa::path(get, path = "/api/v1/account", tag = "accounts", security(("api_token" = [])),
    responses((status = OK, description = "The account", body = Account)))]
pub async fn get_own_account(
    State(app): AppState,
    Member(person): Member,
) -> Result<Json<Account>, ApiError> {
    Ok(Json(app.grid.power.account_with_rates(person.id).await?))
}

/// Change the caller's own password.
///
/// Other browsers are signed out. API tokens stay good until they are revoked.
#[utoipa::path(post, path = "/api/v1/account/password", tag = "accounts", security(("api_token" = [])),
    request_body = PasswordChange,
    responses((status = NO_CONTENT, description = "It is changed")))]
pub async fn change_password(
    State(app): AppState,
    Member(person): Member,
    origin: Origin,
    token: Token,
    JsonBody(PasswordChange { old, new }): JsonBody<PasswordChange>,
) -> Result<StatusCode, ApiError> {
    app.passwords.count_try(origin, &person.name)?;
    let known = app.grid.store.person_named(&person.name).await?;
    if let Some((_, hash)) = known.filter(|(_, hash)| !hash.is_empty()) {
        app.passwords.verify(old, hash).await.map_err(|error| match error {
            ApiError::WrongPassword => {
                ApiError::Forbidden("old: the present password is wrong".into())
            }
            other => other,
        })?;
    }
    apply(app, person.id, AccountChange { password: Some(new), ..AccountChange::default() }, token)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stores a change to an account, and dismisses the hosts that it shuts out. `caller` stays signed in.
async fn apply(
    app: std::sync::Arc<App>,
    id: AccountId,
    mut change: AccountChange,
    caller: Token,
) -> Result<(), ApiError> {
    let hash = match change.password.take() {
        Some(password) => Some(app.passwords.hash(password).await?),
        None => None,
    };
    Ok(run_to_completion(async move {
        if hash.is_some() {
            app.settings.codes.forget(id);
        }
        let changed = app.grid.store.change_account(id, &change, hash, Some(caller.0)).await;
        app.authenticator.callers.forget(id).await;
        changed?;
        // A host that has been shut out may have a call that waits for work.
        for (host, has_left) in app.grid.store.hosts_of(id).await? {
            if has_left || change.disabled == Some(true) {
                app.grid.dispatcher.dismiss(host);
            }
        }
        Ok(())
    })
    .await?)
}
