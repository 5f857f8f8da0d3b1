//! The PCs that have joined.

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use idlegrid_common::api::{HostStatus, Page};

use super::AppState;
use super::auth::Admin;
use super::paging::Paging;
use crate::refusal::Refusal;
use crate::store::Host;

/// List hosts, oldest first.
#[utoipa::path(get, path = "/api/v1/hosts", tag = "hosts", security(("admin_token" = [])), params(Paging),
    responses((status = OK, description = "A page of hosts", body = Page<HostStatus>)))]
pub async fn list_hosts(
    State(app): AppState,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<HostStatus>>, Refusal> {
    let hosts = app.grid.store.hosts(paging.cursor.unwrap_or(0), paging.limit()).await?;
    Ok(paging.page(hosts, |host| host.id.0))
}

/// Get the calling host, with its credit.
#[utoipa::path(get, path = "/api/v1/agent/host", tag = "agents", security(("host_secret" = [])),
    responses((status = OK, description = "The host", body = HostStatus)))]
pub async fn get_own_host(State(app): AppState, host: Host) -> Result<Json<HostStatus>, Refusal> {
    let found = app.grid.store.hosts(host.id.0 - 1, 1).await?.pop();
    found.map(Json).ok_or(Refusal::Unauthorised("the secret of a host that has joined"))
}

/// Leave the grid.
///
/// The host's secret stops working. Its results and its credit stay.
#[utoipa::path(post, path = "/api/v1/agent/leave", tag = "agents", security(("host_secret" = [])),
    responses((status = NO_CONTENT, description = "It has left")))]
pub async fn leave_grid(State(app): AppState, host: Host) -> Result<StatusCode, Refusal> {
    app.grid.store.dismiss(host.id).await?;
    app.tokens.hosts().retain(|_, known| known.id != host.id);
    tracing::info!("host {} left: {}", host.id, host.name);
    Ok(StatusCode::NO_CONTENT)
}
