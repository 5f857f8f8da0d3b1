//! The admin's routes for the grid's settings, its storage and its metrics.

use std::ops::RangeInclusive;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use idlegrid_api::{GridSettings, SettingsChange, Storage};
use idlegrid_common::words;
use serde_json::json;

use super::auth::Admin;
use super::wire::body::JsonBody;
use super::{App, AppState};
use crate::api_error::ApiError;
use crate::notifications::check_allowed;
use crate::store::Person;

const MAX_ABOUT_CHARACTERS: usize = 2000;
/// The range of a setting that is a number of days or of hours.
const TIME_RANGE: RangeInclusive<f64> = 1e-5..=36_500.0;

/// Get the grid's settings.
#[utoipa::path(get, path = "/api/v1/settings", tag = "admin", security(("api_token" = ["admin"])),
    responses((status = OK, description = "The settings", body = GridSettings)))]
pub async fn get_settings(State(app): AppState, _: Admin) -> Json<GridSettings> {
    Json(app.grid.settings.get())
}

/// Replace the grid's settings.
///
/// Jobs that are already older than `keep_days`, and histories older than `history_days`, are deleted at once.
#[utoipa::path(put, path = "/api/v1/settings", tag = "admin", security(("api_token" = ["admin"])),
    request_body = GridSettings,
    responses((status = OK, description = "The settings", body = GridSettings)))]
pub async fn put_settings(
    State(app): AppState,
    Admin(admin): Admin,
    JsonBody(settings): JsonBody<GridSettings>,
) -> Result<Json<GridSettings>, ApiError> {
    change(&app, &admin, settings.into()).await
}

/// Change some of the grid's settings.
///
/// What is left out stays as it is. A shorter time deletes at once, as for `PUT`.
#[utoipa::path(patch, path = "/api/v1/settings", tag = "admin", security(("api_token" = ["admin"])),
    request_body = SettingsChange,
    responses(
        (status = OK, description = "The settings", body = GridSettings),
        (status = CONFLICT, description = "They are not as `expect` says"),
    ))]
pub async fn change_settings(
    State(app): AppState,
    Admin(admin): Admin,
    JsonBody(settings): JsonBody<SettingsChange>,
) -> Result<Json<GridSettings>, ApiError> {
    change(&app, &admin, settings).await
}

async fn change(
    app: &App,
    admin: &Person,
    settings: SettingsChange,
) -> Result<Json<GridSettings>, ApiError> {
    if settings.about.as_ref().is_some_and(|about| about.chars().count() > MAX_ABOUT_CHARACTERS) {
        return Err(ApiError::Malformed(format!(
            "about: it has at most {MAX_ABOUT_CHARACTERS} characters"
        )));
    }
    for (key, time) in [
        ("keep_days", settings.keep_days),
        ("history_days", settings.history_days),
        ("missing_hours", settings.missing_hours),
    ] {
        if let Some(time) = time.flatten().filter(|time| !TIME_RANGE.contains(time)) {
            let (least, most) = TIME_RANGE.into_inner();
            return Err(ApiError::Malformed(format!(
                "{key}: {time} is not from {least} to {most}"
            )));
        }
    }
    check_allowed(settings.allow_notify.as_deref().unwrap_or_default())
        .map_err(|cause| ApiError::Malformed(format!("allow_notify: {cause}")))?;
    let alerted = settings.alert.as_deref().unwrap_or_default();
    check_allowed(alerted)
        .and_then(|()| {
            alerted.iter().try_for_each(|address| app.grid.notifier.check_alert_address(address))
        })
        .map_err(|cause| ApiError::Malformed(format!("alert: {cause}")))?;
    let _editing = app.edit_lock.lock().await;
    let present = json!(app.grid.settings.get());
    settings.expect.check(&present, &json!(settings)).map_err(ApiError::Conflict)?;
    let settings = app.grid.settings.change(settings).await?;
    let time = settings.keep_days.map_or("ever".into(), words::days);
    tracing::info!("{} changed the settings; jobs are kept for {time}", admin.name);
    Ok(Json(settings))
}

/// Get how much the server stores.
#[utoipa::path(get, path = "/api/v1/storage", tag = "admin", security(("api_token" = ["admin"])),
    responses((status = OK, description = "The figures", body = Storage)))]
pub async fn get_storage(State(app): AppState, _: Admin) -> Result<Json<Storage>, ApiError> {
    Ok(Json(app.grid.storage.usage().await?))
}

/// Get the metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", tag = "admin", security(("api_token" = ["admin"])),
    responses((status = OK, description = "The metrics", body = String, content_type = "application/openmetrics-text")))]
pub async fn get_metrics(State(app): AppState, _: Admin) -> Result<impl IntoResponse, ApiError> {
    let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, media_type)], app.grid.exporter.export().await?))
}
