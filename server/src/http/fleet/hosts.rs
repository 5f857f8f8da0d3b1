//! The PCs that have joined.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use idlegrid_api::{FleetStatus, HostChange, HostDiagnosis, HostState, HostStatus, Page, Trust};
use idlegrid_common::HostId;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::http::auth::{Admin, Member};
use crate::http::wire::body::JsonBody;
use crate::http::wire::paging::Paging;
use crate::http::{App, AppState};
use crate::store::{Host, HostFilter, Person};

const DEFAULT_SPAN: u32 = 600;
const MAX_SPAN: u32 = 24 * 3600;
const DIAGNOSIS_WAIT: Duration = Duration::from_secs(25);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HostQuery {
    /// Only those in this state.
    #[param(value_type = Option<HostState>)]
    state: Option<String>,
    /// Only those that have each of these words in their name, their volunteer's, their site's or a device's. `#2` is host 2.
    q: Option<String>,
}

/// List hosts, oldest first.
///
/// An admin sees everybody's.
#[utoipa::path(get, path = "/api/v1/hosts", tag = "hosts", security(("api_token" = [])), params(HostQuery, Paging),
    responses((status = OK, description = "A page of hosts", body = Page<HostStatus>)))]
pub async fn list_hosts(
    State(app): AppState,
    Member(person): Member,
    Query(HostQuery { state, q }): Query<HostQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<HostStatus>>, ApiError> {
    let filter = HostFilter { scope: person.scope(), text: q.unwrap_or_default() };
    let state =
        state.map(|name| name.parse::<HostState>()).transpose().map_err(ApiError::Malformed)?;
    let wanted = state.map(|wanted| move |state| state == wanted);
    let hosts = app
        .grid
        .fleet
        .find_hosts(&filter, wanted, paging.cursor.unwrap_or(0), paging.to_read())
        .await?;
    Ok(paging.page(hosts, |host| host.id.0))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ChartQuery {
    /// How far back the chart goes: 600 seconds at least and unless given, and at most a day.
    seconds: Option<u32>,
}

impl ChartQuery {
    pub fn get(self) -> Duration {
        Duration::from_secs(self.seconds.unwrap_or(DEFAULT_SPAN).min(MAX_SPAN).into())
    }
}

/// Get the whole fleet's figures, and its throughput over time.
#[utoipa::path(get, path = "/api/v1/fleet", tag = "hosts", security(("api_token" = [])), params(ChartQuery),
    responses((status = OK, description = "The figures", body = FleetStatus)))]
pub async fn get_fleet(
    State(app): AppState,
    _: Member,
    Query(span): Query<ChartQuery>,
) -> Result<Json<FleetStatus>, ApiError> {
    Ok(Json(app.grid.fleet.status(span.get()).await?))
}

/// Get a host.
#[utoipa::path(get, path = "/api/v1/hosts/{id}", tag = "hosts", security(("api_token" = [])),
    params(("id" = u64, Path, description = "The host")),
    responses(
        (status = OK, description = "The host", body = HostStatus),
        (status = NOT_FOUND, description = "The caller has no such host"),
    ))]
pub async fn get_host(
    State(app): AppState,
    Member(person): Member,
    Path(id): Path<HostId>,
) -> Result<Json<HostStatus>, ApiError> {
    status(&app, visible(&app, &person, id).await?.id).await
}

/// Disable a host, enable it again, rename it, or move it to a site.
///
/// A disabled host loses its leases and gets no more. Its agent stays joined, and waits.
#[utoipa::path(patch, path = "/api/v1/hosts/{id}", tag = "hosts", security(("api_token" = ["admin"])),
    params(("id" = u64, Path, description = "The host")),
    request_body = HostChange,
    responses(
        (status = OK, description = "The host", body = HostStatus),
        (status = NOT_FOUND, description = "There is no such host"),
        (status = CONFLICT, description = "It is not as `expect` says"),
    ))]
pub async fn change_host(
    State(app): AppState,
    Admin(admin): Admin,
    Path(id): Path<HostId>,
    JsonBody(change): JsonBody<HostChange>,
) -> Result<Json<HostStatus>, ApiError> {
    let _editing = app.edit_lock.lock().await;
    let host = visible(&app, &admin, id).await?;
    let present = json!({"name": host.name, "disabled": host.is_disabled, "site": host.site});
    change.expect.check(&present, &json!(change)).map_err(ApiError::Conflict)?;
    let HostChange { name, disabled, site, .. } = change;
    let changer = Arc::clone(&app);
    run_to_completion(async move {
        if let Some(name) = name {
            changer.grid.store.rename_host(id, &name.to_string()).await?;
            changer.authenticator.callers.forget_host_by_id(host.id).await;
            tracing::info!("{} named host {id} {name}", admin.name);
        }
        if let Some(site) = site {
            changer.grid.store.set_site(id, site.as_ref()).await?;
            changer.authenticator.callers.forget_host_by_id(host.id).await;
            let site = site.map_or("no site".into(), |site| format!("the site {site}"));
            tracing::info!("{} put host {id} in {site}", admin.name);
        }
        let Some(disabled) = disabled else { return Ok(()) };
        changer.grid.store.disable(id, disabled).await?;
        changer.authenticator.callers.forget_host_by_id(host.id).await;
        if disabled {
            changer.grid.dispatcher.dismiss(id)
        } else {
            changer.grid.dispatcher.on_host_enabled()
        }
        tracing::info!(
            "{} {} host {id}",
            admin.name,
            if disabled { "disabled" } else { "enabled" }
        );
        Ok(())
    })
    .await?;
    status(&app, id).await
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
) -> Result<StatusCode, ApiError> {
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
) -> Result<Json<HostStatus>, ApiError> {
    app.grid.dispatcher.pardon(&visible(&app, &admin, id).await?);
    app.grid.commits.flush_verdicts().await?;
    tracing::info!("{} pardoned host {id}", admin.name);
    status(&app, id).await
}

/// Ask a trusted PC for `doctor`'s findings and its log.
///
/// This waits up to 25 seconds for a PC that is in touch, and otherwise returns its last answer.
#[utoipa::path(post, path = "/api/v1/hosts/{id}/diagnosis", tag = "hosts", security(("api_token" = ["admin"])),
    params(("id" = u64, Path, description = "The host")),
    responses(
        (status = OK, description = "Its latest answer", body = HostDiagnosis),
        (status = NOT_FOUND, description = "There is no such host"),
        (status = CONFLICT, description = "It is a volunteer's, or its agent is too old"),
    ))]
pub async fn diagnose_host(
    State(app): AppState,
    _: Admin,
    Path(id): Path<HostId>,
) -> Result<Json<HostDiagnosis>, ApiError> {
    let Json(host) = status(&app, id).await?;
    if !host.agent.as_ref().is_some_and(|agent| agent.is_managed) {
        return Err(ApiError::Conflict(match host.trust {
            Trust::Trusted if host.agent.is_some() => {
                format!(
                    "host {id} joined under an earlier release; run `join` on it again, so that it may be asked"
                )
            }
            Trust::Trusted => {
                format!("the agent of host {id} has not run yet, or is too old to be asked")
            }
            _ => format!("host {id} is a volunteer's, whose findings and log stay on their PC"),
        }));
    }
    let is_away = matches!(host.state, HostState::Offline | HostState::Left);
    let patience = if is_away { Duration::ZERO } else { DIAGNOSIS_WAIT };
    Ok(Json(app.grid.management.diagnoses.ask(id, patience).await?))
}

/// Get the calling host, with its credit.
#[utoipa::path(get, path = "/api/v1/agent/host", tag = "agents", security(("host_secret" = [])),
    responses((status = OK, description = "The host", body = HostStatus)))]
pub async fn get_own_host(State(app): AppState, host: Host) -> Result<Json<HostStatus>, ApiError> {
    status(&app, host.id).await
}

/// Leave the grid.
///
/// The host's secret stops working. Its results and its credit stay.
#[utoipa::path(post, path = "/api/v1/agent/leave", tag = "agents", security(("host_secret" = [])),
    responses((status = NO_CONTENT, description = "It has left")))]
pub async fn leave_grid(State(app): AppState, host: Host) -> Result<StatusCode, ApiError> {
    dismiss(app, host).await
}

fn no_such_host(id: HostId) -> ApiError {
    ApiError::NotFound(format!("there is no host {id}"))
}

/// A host, if it is the person's own or the person is an admin.
async fn visible(app: &App, person: &Person, id: HostId) -> Result<Host, ApiError> {
    let host = app.grid.store.host_by_id(id).await?;
    host.filter(|host| person.scope().is_none_or(|own| own == host.account))
        .ok_or_else(|| no_such_host(id))
}

async fn status(app: &App, id: HostId) -> Result<Json<HostStatus>, ApiError> {
    app.grid.fleet.hosts(&[id]).await?.pop().map(Json).ok_or_else(|| no_such_host(id))
}

/// Removes a host from the grid: its secret stops working, and its leases are taken back.
async fn dismiss(app: Arc<App>, host: Host) -> Result<StatusCode, ApiError> {
    Ok(run_to_completion(async move {
        app.grid.store.dismiss(host.id).await?;
        app.authenticator.callers.forget_host_by_id(host.id).await;
        app.grid.dispatcher.dismiss(host.id);
        tracing::info!("host {} left: {}", host.id, host.name);
        Ok(StatusCode::NO_CONTENT)
    })
    .await?)
}
