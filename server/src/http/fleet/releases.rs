//! The releases of the agent.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::Response;
use idlegrid_api::spec::check_platform;
use idlegrid_api::{KeyChange, Releases};
use idlegrid_common::protocol::{MAX_RELEASE_BYTES, Release, UpdateKey};
use idlegrid_common::{ByteSize, Digest};

use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::http::auth::{Admin, DownloadingHost};
use crate::http::wire::body::JsonBody;
use crate::http::wire::download::{self, File};
use crate::http::{App, AppState};
use crate::store::Host;

type Listing = Result<Json<Releases>, ApiError>;

/// Makes a change to its end, and returns the releases as they then are.
async fn change<F>(app: Arc<App>, steps: impl FnOnce(Arc<App>) -> F) -> Listing
where
    F: Future<Output = Result<(), ApiError>> + Send + 'static,
{
    let changing = steps(Arc::clone(&app));
    run_to_completion(async { Ok(changing.await) }).await??;
    app.grid.collector.wake.notify_one();
    Ok(Json(app.grid.management.releases.list().await))
}

/// List the releases of the agent, and how far each has spread.
#[utoipa::path(get, path = "/api/v1/releases", tag = "admin", security(("api_token" = ["admin"])),
    responses((status = OK, description = "The releases", body = Releases)))]
pub async fn list_releases(State(app): AppState, _: Admin) -> Json<Releases> {
    Json(app.grid.management.releases.list().await)
}

/// Set the public key with which releases must be signed.
///
/// Agents learn it when they join, and never afterwards.
#[utoipa::path(put, path = "/api/v1/update-key", tag = "admin", security(("api_token" = ["admin"])),
    request_body = KeyChange,
    responses(
        (status = OK, description = "The releases", body = Releases),
        (status = CONFLICT, description = "The grid has another key"),
    ))]
pub async fn set_update_key(
    State(app): AppState,
    Admin(admin): Admin,
    JsonBody(key): JsonBody<KeyChange>,
) -> Listing {
    change(app, async move |app| {
        app.grid.management.releases.set_key(key.clone()).await?;
        tracing::info!("{} set the update key to {}", admin.name, key.key);
        Ok(())
    })
    .await
}

/// Publish a release, in place of any for its platform.
///
/// Upload its program first, with `PUT /files/{digest}`. Two PCs install it first, and then ever larger waves.
#[utoipa::path(post, path = "/api/v1/releases", tag = "admin", security(("api_token" = ["admin"])),
    request_body = Release,
    responses(
        (status = OK, description = "The releases", body = Releases),
        (status = CONFLICT, description = "The grid has no update key"),
        (status = UNPROCESSABLE_ENTITY, description = "It is not signed with the grid's key, or its program has not been uploaded"),
    ))]
pub async fn publish_release(
    State(app): AppState,
    Admin(admin): Admin,
    JsonBody(release): JsonBody<Release>,
) -> Listing {
    change(app, async move |app| {
        let Release { version, platform, digest, bytes, .. } = release.clone();
        let store = &app.grid.store;
        let _guard = app.grid.blobs.guard(digest);
        check_platform("platform", &platform)
            .map_err(|error| ApiError::BadJob(error.to_string()))?;
        if bytes > MAX_RELEASE_BYTES {
            return Err(ApiError::BadJob(format!(
                "bytes: a program has at most {}",
                ByteSize(MAX_RELEASE_BYTES)
            )));
        } else if !store
            .account_file(admin.id, digest)
            .await?
            .is_some_and(|file| file.stored && file.bytes == bytes)
        {
            return Err(ApiError::BadJob(
                "digest: you have uploaded no file with that hash and size".into(),
            ));
        }
        app.grid.management.releases.publish(release).await?;
        store.release_file(admin.id, digest).await?;
        tracing::info!("{} published release {version} for {platform}", admin.name);
        Ok(())
    })
    .await
}

/// Stop offering a platform's release. The PCs that have installed it keep it.
#[utoipa::path(delete, path = "/api/v1/releases/{platform}", tag = "admin", security(("api_token" = ["admin"])),
    params(("platform" = String, Path, description = "Such as linux-x86_64")),
    responses(
        (status = OK, description = "The releases", body = Releases),
        (status = NOT_FOUND, description = "The grid has no release for that platform"),
    ))]
pub async fn withdraw_release(
    State(app): AppState,
    _: Admin,
    Path(platform): Path<String>,
) -> Listing {
    change(app, async move |app| app.grid.management.releases.withdraw(&platform).await).await
}

/// Let a halted release go on. A PC that has rolled it back does not try it again.
#[utoipa::path(post, path = "/api/v1/releases/{platform}/resume", tag = "admin", security(("api_token" = ["admin"])),
    params(("platform" = String, Path, description = "Such as linux-x86_64")),
    responses(
        (status = OK, description = "The releases", body = Releases),
        (status = NOT_FOUND, description = "The grid has no release for that platform"),
    ))]
pub async fn resume_release(
    State(app): AppState,
    _: Admin,
    Path(platform): Path<String>,
) -> Listing {
    change(app, async move |app| app.grid.management.releases.resume(&platform).await).await
}

/// Get the update key, for a PC that joins again after its link has been revoked.
#[utoipa::path(get, path = "/api/v1/agent/update-key", tag = "agents", security(("host_secret" = [])),
    responses((status = OK, description = "The key, or null if the grid has none", body = Option<UpdateKey>)))]
pub async fn get_update_key(State(app): AppState, _: Host) -> Json<Option<UpdateKey>> {
    Json(app.grid.management.releases.key().await)
}

/// Download the program of a release.
#[utoipa::path(get, path = "/api/v1/agent/releases/{digest}", tag = "agents", security(("host_secret" = [])),
    params(("digest" = String, Path, description = "The BLAKE3 hash of its contents")),
    responses(
        (status = OK, description = "The program", body = File, content_type = "application/octet-stream"),
        (status = PARTIAL_CONTENT, description = "Part of it, for a `Range`", body = File, content_type = "application/octet-stream"),
        (status = NOT_FOUND, description = "No release has this program"),
    ))]
pub async fn get_release_program(
    State(app): AppState,
    DownloadingHost(host): DownloadingHost,
    Path(digest): Path<Digest>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    if !app.grid.management.releases.has_program(digest).await {
        return Err(ApiError::NotFound(format!("no release has the program {digest}")));
    }
    let blobs = app.grid.blobs.for_caller(host.is_trusted());
    download::send(&blobs, digest, "application/octet-stream", &headers).await
}
