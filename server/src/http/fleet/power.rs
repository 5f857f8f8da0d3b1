//! What the grid draws, and the caps and rates that an admin sets.

use axum::Json;
use axum::extract::{Query, State};
use idlegrid_api::{PowerChange, PowerSettings, PowerStatus, Role};
use serde_json::json;

use super::hosts::ChartQuery;
use crate::api_error::ApiError;
use crate::http::auth::{Admin, Member};
use crate::http::wire::body::JsonBody;
use crate::http::{App, AppState};
use crate::store::Person;

/// Get the grid's power, against its budget over time.
///
/// Only an admin sees the sites.
#[utoipa::path(get, path = "/api/v1/power", tag = "hosts", security(("api_token" = [])), params(ChartQuery),
    responses((status = OK, description = "The figures", body = PowerStatus)))]
pub async fn get_power(
    State(app): AppState,
    Member(person): Member,
    Query(span): Query<ChartQuery>,
) -> Result<Json<PowerStatus>, ApiError> {
    let mut status = app.grid.power.status(span.get()).await?;
    status.sites.retain(|_, _| person.role == Role::Admin);
    Ok(Json(status))
}

/// Get the caps on power, and the rates for energy.
#[utoipa::path(get, path = "/api/v1/power/settings", tag = "admin", security(("api_token" = ["admin"])),
    responses((status = OK, description = "The settings", body = PowerSettings)))]
pub async fn get_power_settings(State(app): AppState, _: Admin) -> Json<PowerSettings> {
    Json(PowerSettings::clone(&app.grid.power_caps.settings()))
}

/// Replace the caps on power, and the rates for energy.
///
/// Each device hears of a new cap at its next call. A site can get a cap only if a host or a join link has it.
#[utoipa::path(put, path = "/api/v1/power/settings", tag = "admin", security(("api_token" = ["admin"])),
    request_body = PowerSettings,
    responses(
        (status = OK, description = "The settings", body = PowerSettings),
        (status = CONFLICT, description = "There is no such site"),
    ))]
pub async fn put_power_settings(
    State(app): AppState,
    Admin(admin): Admin,
    JsonBody(settings): JsonBody<PowerSettings>,
) -> Result<Json<PowerSettings>, ApiError> {
    let _editing = app.edit_lock.lock().await;
    store(&app, &admin, settings).await
}

/// Change some of the caps on power, or of the rates for energy.
#[utoipa::path(patch, path = "/api/v1/power/settings", tag = "admin", security(("api_token" = ["admin"])),
    request_body = PowerChange,
    responses(
        (status = OK, description = "The settings", body = PowerSettings),
        (status = CONFLICT, description = "They are not as `expect` says, or there is no such site"),
    ))]
pub async fn change_power_settings(
    State(app): AppState,
    Admin(admin): Admin,
    JsonBody(change): JsonBody<PowerChange>,
) -> Result<Json<PowerSettings>, ApiError> {
    let _editing = app.edit_lock.lock().await;
    let present = PowerSettings::clone(&app.grid.power_caps.settings());
    change.expect.check(&json!(present), &json!(change)).map_err(ApiError::Conflict)?;
    store(&app, &admin, present.with(change)).await
}

async fn store(
    app: &App,
    admin: &Person,
    settings: PowerSettings,
) -> Result<Json<PowerSettings>, ApiError> {
    app.grid.power_caps.change(settings.clone()).await?;
    tracing::info!("{} changed the caps or the rates", admin.name);
    Ok(Json(settings))
}
