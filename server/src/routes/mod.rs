//! HTTP. The routes and their OpenAPI description come from one list.

mod agents;
mod auth;
mod download;
mod files;
mod hosts;
mod jobs;
mod paging;
mod problem;
mod submit;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Router, middleware};
use bytes::Bytes;
use idlegrid_common::api::{Format, MAX_UPLOAD_BYTES};
use idlegrid_common::frame;
use tokio::sync::Semaphore;
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::timeout::RequestBodyTimeoutLayer;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

pub use self::auth::Tokens;
use crate::grid::Grid;

/// A scene is imported in memory, so further submissions wait their turn.
const SUBMISSIONS_AT_ONCE: usize = 4;
/// A sender that is silent for this long in the middle of a body is cut off.
const BODY_SILENCE: Duration = Duration::from_secs(60);
const SMALL_BODY_BYTES: usize = 64 << 10;

struct App {
    grid: Arc<Grid>,
    tokens: Tokens,
    submissions: Semaphore,
    takes_sleep_jobs: bool,
    description: Bytes,
}

type AppState = State<Arc<App>>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "idlegrid",
        description = "Submit jobs to a desktop grid and fetch their results."
    ),
    components(schemas(Format))
)]
struct Description;

pub fn app(grid: Arc<Grid>, tokens: Tokens, takes_sleep_jobs: bool) -> Router {
    let (router, mut description) = OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(get_health))
        .routes(routes!(get_description))
        .routes(
            routes!(submit::submit_job, jobs::list_jobs)
                .layer(DefaultBodyLimit::max(MAX_UPLOAD_BYTES as usize)),
        )
        .routes(routes!(jobs::get_job, jobs::change_job))
        .routes(routes!(jobs::pause_job))
        .routes(routes!(jobs::resume_job))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(jobs::get_result))
        .routes(routes!(jobs::list_attempts))
        .routes(routes!(files::get_file, files::put_file))
        .routes(routes!(hosts::list_hosts))
        .routes(routes!(agents::join_grid))
        .routes(routes!(agents::split_host))
        .routes(routes!(hosts::get_own_host))
        .routes(routes!(hosts::leave_grid))
        .routes(
            routes!(agents::sync_device)
                .layer(DefaultBodyLimit::max(frame::HEAD_BYTES + frame::MAX_BYTES)),
        )
        .routes(routes!(agents::get_input))
        .split_for_parts();
    for scheme in ["admin_token", "join_token", "host_secret"] {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        description.components.get_or_insert_default().add_security_scheme(scheme, bearer);
    }
    problem::describe(&mut description);
    let description = description.to_pretty_json().unwrap_or_default().into();

    let layers = ServiceBuilder::new()
        .layer(CatchPanicLayer::new())
        .layer(RequestBodyTimeoutLayer::new(BODY_SILENCE))
        .layer(DefaultBodyLimit::max(SMALL_BODY_BYTES));
    let app = App {
        grid,
        tokens,
        submissions: Semaphore::new(SUBMISSIONS_AT_ONCE),
        takes_sleep_jobs,
        description,
    };
    router
        .layer(layers)
        .layer(middleware::map_response(problem::from_plain_error))
        .with_state(Arc::new(app))
}

/// Whether the server is ready.
#[utoipa::path(get, path = "/healthz", tag = "server", security(),
    responses((status = OK, description = "It is", body = String, content_type = "text/plain")))]
async fn get_health() -> &'static str {
    "ok\n"
}

/// This description of the API.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "server", security(),
    responses((status = OK, description = "An OpenAPI 3.1 document", body = Object)))]
async fn get_description(State(app): AppState) -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], app.description.clone())
}
