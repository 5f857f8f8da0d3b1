//! The PCs that have joined.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use idlegrid_common::HostId;
use idlegrid_common::api::{HostStatus, Page};

use super::auth::{Admin, Member};
use super::paging::Paging;
use super::{App, AppState, to_the_end};
use crate::refusal::Refusal;
use crate::store::{Host, Person};

/// List hosts, oldest first.
///
/// An admin sees everybody's.
#[utoipa::path(get, path = "/api/v1/hosts", tag = "hosts", security(("api_token" = [])), params(Paging),
    responses((status = OK, description = "A page of hosts", body = Page<HostStatus>)))]
pub async fn list_hosts(
    State(app): AppState,
    Member(person): Member,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<HostStatus>>, Refusal> {
    let hosts =
        app.grid.store.hosts(person.scope(), paging.cursor.unwrap_or(0), paging.limit()).await?;
    Ok(paging.page(hosts, |host| host.id.0))
}

/// Remove a host.
///
/// Its secret stops working. Its results and its credit stay.
#[utoipa::path(delete, path = "/api/v1/hosts/{id}", tag = "hosts", security(("api_token" = [])),
    params(("id" = u64, Path, description = "The host")),
    responses(
        (status = NO_CONTENT, description = "It is removed, or already was"),
        (status = NOT_FOUND, description = "The caller has no such host"),
    ))]
pub async fn remove_host(
    State(app): AppState,
    Member(person): Member,
    Path(id): Path<HostId>,
) -> Result<StatusCode, Refusal> {
    let host = visible(&app, &person, id).await?;
    dismiss(app, host).await
}

/// Clear a host's strikes, and so end its quarantine.
///
/// It is checked as a new host is. Credit that was withdrawn stays so.
#[utoipa::path(post, path = "/api/v1/hosts/{id}/pardon", tag = "hosts", security(("api_token" = ["admin"])),
    params(("id" = u64, Path, description = "The host")),
    responses(
        (status = OK, description = "The host", body = HostStatus),
        (status = NOT_FOUND, description = "There is no such host"),
    ))]
pub async fn pardon_host(
    State(app): AppState,
    Admin(admin): Admin,
    Path(id): Path<HostId>,
) -> Result<Json<HostStatus>, Refusal> {
    app.grid.pardon(&visible(&app, &admin, id).await?).await?;
    tracing::info!("{} pardoned host {id}", admin.name);
    status(&app, id).await
}

/// Get the calling host, with its credit.
#[utoipa::path(get, path = "/api/v1/agent/host", tag = "agents", security(("host_secret" = [])),
    responses((status = OK, description = "The host", body = HostStatus)))]
pub async fn get_own_host(State(app): AppState, host: Host) -> Result<Json<HostStatus>, Refusal> {
    status(&app, host.id).await
}

/// Leave the grid.
///
/// The host's secret stops working. Its results and its credit stay.
#[utoipa::path(post, path = "/api/v1/agent/leave", tag = "agents", security(("host_secret" = [])),
    responses((status = NO_CONTENT, description = "It has left")))]
pub async fn leave_grid(State(app): AppState, host: Host) -> Result<StatusCode, Refusal> {
    dismiss(app, host).await
}

fn no_such_host(id: HostId) -> Refusal {
    Refusal::NotFound(format!("there is no host {id}"))
}

async fn visible(app: &App, person: &Person, id: HostId) -> Result<Host, Refusal> {
    let host = app.grid.store.host_by_id(id).await?;
    host.filter(|host| person.scope().is_none_or(|own| own == host.account))
        .ok_or_else(|| no_such_host(id))
}

async fn status(app: &App, id: HostId) -> Result<Json<HostStatus>, Refusal> {
    app.grid.store.hosts(None, id.0 - 1, 1).await?.pop().map(Json).ok_or_else(|| no_such_host(id))
}

async fn dismiss(app: Arc<App>, host: Host) -> Result<StatusCode, Refusal> {
    Ok(to_the_end(async move {
        app.grid.store.dismiss(host.id).await?;
        app.directory.forget(host.account).await;
        tracing::info!("host {} left: {}", host.id, host.name);
        Ok(StatusCode::NO_CONTENT)
    })
    .await?)
}
