//! What the grid draws, and the caps and rates that an admin sets.

use axum::Json;
use axum::extract::{Query, State};
use idlegrid_api::{PowerSettings, PowerStatus, Role};

use super::hosts::ChartQuery;
use crate::api_error::ApiError;
use crate::http::AppState;
use crate::http::auth::{Admin, Member};
use crate::http::wire::body::JsonBody;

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
/// Each device hears of a new cap at its next call.
#[utoipa::path(put, path = "/api/v1/power/settings", tag = "admin", security(("api_token" = ["admin"])),
    request_body = PowerSettings,
    responses((status = OK, description = "The settings", body = PowerSettings)))]
pub async fn put_power_settings(
    State(app): AppState,
    Admin(admin): Admin,
    JsonBody(settings): JsonBody<PowerSettings>,
) -> Result<Json<PowerSettings>, ApiError> {
    app.grid.power_caps.change(settings.clone()).await?;
    tracing::info!("{} changed the caps or the rates", admin.name);
    Ok(Json(settings))
}
