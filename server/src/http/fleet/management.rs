//! The routes by which trusted PCs are managed: their check-ins, their limits, and the admin's alerts.

use axum::extract::State;
use axum::{Extension, Json};
use idlegrid_api::{Alert, FleetLimits, LimitsChange};
use idlegrid_common::protocol::{CheckIn, CheckInReply};

use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::http::AppState;
use crate::http::auth::Admin;
use crate::http::wire::body::JsonBody;
use crate::listener::Idle;
use crate::store::Host;

/// Learn the site's limits and any new release, and answer the admin's questions.
///
/// An agent calls this for as long as it runs, at the interval that each reply gives.
#[utoipa::path(post, path = "/api/v1/agent/check-in", tag = "agents", security(("host_secret" = [])),
    request_body = CheckIn,
    responses((status = OK, description = "What the agent is to do", body = CheckInReply)))]
pub async fn check_in(
    State(app): AppState,
    host: Host,
    JsonBody(call): JsonBody<CheckIn>,
) -> Result<(Extension<Idle>, Json<CheckInReply>), ApiError> {
    if !host.is_trusted() {
        app.authenticator.limits.check_ins.check(&host.id)?;
    }
    let reply =
        run_to_completion(async move { app.grid.management.on_check_in(&host, call).await });
    Ok((Extension(Idle), Json(reply.await?)))
}

/// Get the limits that are set for trusted PCs.
#[utoipa::path(get, path = "/api/v1/limits", tag = "hosts", security(("api_token" = ["admin"])),
    responses((status = OK, description = "The limits", body = FleetLimits)))]
pub async fn get_limits(State(app): AppState, _: Admin) -> Json<FleetLimits> {
    Json(app.grid.management.limits.get().await)
}

/// Change some limits of a site's trusted PCs, or of all trusted PCs.
///
/// A PC's own limits hold where they are stricter. Volunteers' PCs are never sent any.
#[utoipa::path(patch, path = "/api/v1/limits", tag = "hosts", security(("api_token" = ["admin"])),
    request_body = LimitsChange,
    responses((status = OK, description = "The limits", body = FleetLimits)))]
pub async fn change_limits(
    State(app): AppState,
    Admin(admin): Admin,
    JsonBody(change): JsonBody<LimitsChange>,
) -> Result<Json<FleetLimits>, ApiError> {
    let what = serde_json::json!(change);
    let limits =
        run_to_completion(async move { Ok(app.grid.management.limits.change(change).await) })
            .await??;
    tracing::info!("{} changed the limits of trusted PCs: {what}", admin.name);
    Ok(Json(limits))
}

/// List what the admin should look into: missing PCs, full disks and halted releases.
#[utoipa::path(get, path = "/api/v1/alerts", tag = "admin", security(("api_token" = ["admin"])),
    responses((status = OK, description = "The alerts", body = Vec<Alert>)))]
pub async fn list_alerts(State(app): AppState, _: Admin) -> Result<Json<Vec<Alert>>, ApiError> {
    Ok(Json(app.grid.alerts.current().await?))
}
