//! The agent's builds, and the scripts that install one.

use std::io::{self, SeekFrom};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::IntoResponse;
use futures_util::TryFutureExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use crate::api_error::ApiError;
use crate::builds::{BuildFile, Builds};
use crate::http::auth::Unauthenticated;
use crate::http::wire::download::{self, File};
use crate::http::{App, AppState};

pub async fn builds(app: &App) -> Result<Vec<BuildFile>> {
    let builds = Arc::clone(&app.settings.builds);
    Ok(spawn_blocking(move || builds.list()).await?)
}

/// Download a build of the agent.
#[utoipa::path(get, path = "/api/v1/builds/{name}", tag = "lending", security(),
    params(("name" = String, Path, description = "Its name among the grid's `builds`")),
    responses(
        (status = OK, description = "The file", body = File, content_type = "application/octet-stream"),
        (status = PARTIAL_CONTENT, description = "Part of it, for a `Range`", body = File, content_type = "application/octet-stream"),
        (status = NOT_FOUND, description = "There is no such build"),
    ))]
pub async fn get_build(
    State(app): AppState,
    _: Unauthenticated,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    // Only a name that is listed ever leads to a file.
    let found = builds(&app).await?.into_iter().find(|file| file.build.name == name);
    let found = found.ok_or_else(|| ApiError::NotFound(format!("there is no build {name:?}")))?;
    let mut file = tokio::fs::File::open(found.path).await.map_err(anyhow::Error::from)?;
    let metadata = file.metadata().await.map_err(anyhow::Error::from)?;
    let changed = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let version = format!("{}-{}", metadata.len(), changed.unwrap_or_default().as_nanos());
    let reply =
        download::ranged(&headers, metadata.len(), &version, "application/octet-stream", |range| {
            let part = async move {
                file.seek(SeekFrom::Start(range.start)).await?;
                io::Result::Ok(ReaderStream::with_capacity(
                    file.take(range.end - range.start),
                    64 << 10,
                ))
            };
            Body::from_stream(part.try_flatten_stream())
        });
    Ok(([(CONTENT_DISPOSITION, download::attachment(&name))], reply))
}

/// Get a script that downloads the agent, verifies it, installs it and joins.
///
/// The grid's `install` has the lines that fetch and run it.
#[utoipa::path(get, path = "/api/v1/install/{script}", tag = "lending", security(),
    params(("script" = String, Path, description = "`agent.sh` or `agent.ps1`")),
    responses(
        (status = OK, description = "The script", body = String, content_type = "text/plain"),
        (status = NOT_FOUND, description = "There is no such script"),
    ))]
pub async fn get_install_script(
    State(app): AppState,
    _: Unauthenticated,
    Path(script): Path<String>,
) -> Result<String, ApiError> {
    let template = match &*script {
        "agent.sh" => include_str!("agent.sh"),
        "agent.ps1" => include_str!("agent.ps1"),
        _ => return Err(ApiError::NotFound("the scripts are agent.sh and agent.ps1".into())),
    };
    let builds = Arc::clone(&app.settings.builds);
    let table =
        spawn_blocking(move || table_of_programs(&builds)).await.map_err(anyhow::Error::from)??;
    let server = &app.settings.join_link.server;
    Ok(template
        .replace("@BUILDS@", &table)
        .replace("@CURL_OPTIONS@", &server.curl_options())
        .replace("@BUILDS_URL@", &server.quoted_api_url("builds/")))
}

/// A line for each platform. It has only characters that are safe within a script's quotes.
fn table_of_programs(builds: &Builds) -> Result<String> {
    let mut lines = Vec::new();
    for file in builds.list() {
        if let Some(platform) = &file.build.platform {
            let name = utf8_percent_encode(&file.build.name, NON_ALPHANUMERIC);
            lines.push(format!("{platform} {} {name}", builds.checksum(&file)?));
        }
    }
    Ok(lines.join("\n"))
}
