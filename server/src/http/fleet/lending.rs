//! What somebody needs in order to lend a PC, and what they see of it afterwards.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use idlegrid_api::spec::{KindName, Owner};
use idlegrid_api::{
    GridInfo, HostState, HostStatus, Lending, LendingChange, NewVolunteer, Page, Role, Secret,
};

use super::install;
use crate::api_error::ApiError;
use crate::data_folder::new_token;
use crate::http::accounts::secrets;
use crate::http::auth::caller_cache::Caller;
use crate::http::auth::{Lender, LinkHolder};
use crate::http::wire::body::JsonBody;
use crate::http::wire::paging::Paging;
use crate::http::{App, AppState};
use crate::listener::Origin;
use crate::store::{Admission, HostFilter, NewSecret, Person, Purpose};

const OWN_HOSTS: u32 = 100;

/// Get what anybody may know of the grid.
#[utoipa::path(get, path = "/api/v1/grid", tag = "lending", security(),
    responses((status = OK, description = "What it computes, and how to join it", body = GridInfo)))]
pub async fn get_grid(State(app): AppState) -> Result<Json<GridInfo>, ApiError> {
    Ok(Json(GridInfo {
        about: app.grid.settings.get().about,
        release: env!("CARGO_PKG_VERSION").into(),
        address: app.settings.join_link.server.to_string(),
        open_signup: app.settings.open_signup,
        hosts: app.grid.settings.get().hosts,
        kinds: KindName::offered().map(|kind| kind.to_string()).collect(),
        builds: install::builds(&app).await?.into_iter().map(|file| file.build).collect(),
        install: app.settings.join_link.server.install_lines(),
    }))
}

/// Make a volunteer's account, through a public link.
///
/// The account has no password. Its own join link shows its hosts and its credit.
#[utoipa::path(post, path = "/api/v1/lending/volunteers", tag = "lending", security(("join_token" = [])),
    request_body = NewVolunteer,
    responses(
        (status = CREATED, description = "The volunteer's own link, in `secret`", body = Secret),
        (status = FORBIDDEN, description = "The link is not a public one"),
        (status = CONFLICT, description = "The name is taken"),
    ))]
pub async fn create_volunteer(
    State(app): AppState,
    origin: Origin,
    LinkHolder(link): LinkHolder,
    JsonBody(NewVolunteer { name }): JsonBody<NewVolunteer>,
) -> Result<(StatusCode, Json<Secret>), ApiError> {
    Ok((StatusCode::CREATED, Json(add_volunteer(&app, origin, &link, name).await?.1)))
}

/// Makes an account for somebody who has a public link, and a join link of their own.
pub async fn add_volunteer(
    app: &App,
    origin: Origin,
    link: &Caller,
    name: Option<Owner>,
) -> Result<(Person, Secret), ApiError> {
    if !link.is_public {
        return Err(ApiError::Forbidden("only a public link makes accounts".into()));
    }
    app.authenticator.limits.new_volunteers.check(&origin)?;
    let name = match name {
        Some(name) => name,
        None => format!("volunteer-{:.8}", new_token()?).parse().map_err(anyhow::Error::from)?,
    };
    let added = app.grid.store.add_account(&name, "", Admission::As(Role::Volunteer)).await?;
    let taken = format!(
        "name: the name {name} is taken; if it is yours, use the link that you were given then"
    );
    let person = added.map_err(|_| ApiError::Conflict(taken))?;
    let own = NewSecret {
        site: link.site.clone(),
        ..NewSecret::plain(&person, Purpose::Link, "My PCs".into())
    };
    let own = secrets::make(app, own).await?;
    Ok((person, own))
}

/// Get the caller's hosts and credit, and the leaderboard.
///
/// The token of one of their join links will do too.
#[utoipa::path(get, path = "/api/v1/lending", tag = "lending", security(("api_token" = []), ("join_token" = [])),
    responses((status = OK, description = "The hosts, the credit and the leaderboard", body = Lending)))]
pub async fn get_lending(
    State(app): AppState,
    Lender { person, .. }: Lender,
) -> Result<Json<Lending>, ApiError> {
    lending(&app, &person).await
}

/// List all of the caller's hosts that have not left, oldest first.
///
/// The token of one of their join links will do too.
#[utoipa::path(get, path = "/api/v1/lending/hosts", tag = "lending", security(("api_token" = []), ("join_token" = [])), params(Paging),
    responses((status = OK, description = "A page of hosts", body = Page<HostStatus>)))]
pub async fn list_lent_hosts(
    State(app): AppState,
    Lender { person, .. }: Lender,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<HostStatus>>, ApiError> {
    let hosts = own_hosts(&app, &person, paging.cursor.unwrap_or(0), paging.to_read()).await?;
    Ok(paging.page(hosts, |host| host.id.0))
}

async fn own_hosts(
    app: &App,
    person: &Person,
    after: u64,
    limit: u32,
) -> anyhow::Result<Vec<HostStatus>> {
    let own = HostFilter { scope: Some(person.id), ..HostFilter::default() };
    app.grid.fleet.find_hosts(&own, Some(|state| state != HostState::Left), after, limit).await
}

/// Leave the leaderboard, or return to it.
///
/// A join link will do only for an account that has no password.
#[utoipa::path(patch, path = "/api/v1/lending", tag = "lending", security(("api_token" = []), ("join_token" = [])),
    request_body = LendingChange,
    responses((status = OK, description = "It is changed", body = Lending)))]
pub async fn change_lending(
    State(app): AppState,
    Lender { person, has_only_link }: Lender,
    JsonBody(LendingChange { listed }): JsonBody<LendingChange>,
) -> Result<Json<Lending>, ApiError> {
    if has_only_link && app.grid.store.account(person.id).await?.has_password {
        return Err(ApiError::Forbidden(format!("sign in as {} to change this", person.name)));
    }
    app.grid.store.set_listed(person.id, listed).await?;
    lending(&app, &person).await
}

async fn lending(app: &App, person: &Person) -> Result<Json<Lending>, ApiError> {
    let store = &app.grid.store;
    let (account, hosts, leaders, kinds) = tokio::try_join!(
        app.grid.power.account_with_rates(person.id),
        own_hosts(app, person, 0, OWN_HOSTS),
        store.leaders(),
        store.latest_kinds(),
    )?;
    Ok(Json(Lending {
        name: account.name.into(),
        credit: account.credit,
        energy: account.energy,
        listed: account.listed,
        hosts,
        leaders,
        kinds,
    }))
}
