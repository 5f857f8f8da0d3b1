//! What somebody needs in order to lend a PC, and what they see of it afterwards.

use std::io::{self, ErrorKind, SeekFrom};
use std::path::Path as FilePath;
use std::time::UNIX_EPOCH;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::IntoResponse;
use futures_util::TryFutureExt;
use idlegrid_api::spec::KindName;
use idlegrid_api::{Build, GridInfo, HostState, HostStatus, Lending, LendingChange, Page};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;

use crate::api_error::ApiError;
use crate::http::auth::{Lender, Unauthenticated};
use crate::http::wire::body::JsonBody;
use crate::http::wire::download;
use crate::http::wire::download::File;
use crate::http::wire::paging::Paging;
use crate::http::{App, AppState};
use crate::store::{HostFilter, Person};

const MAX_BUILDS: usize = 100;
const OWN_HOSTS: u32 = 100;

/// The files in a folder, except hidden ones.
fn builds_in(folder: &FilePath) -> io::Result<Vec<Build>> {
    let entries = match std::fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let build = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
        Some(Build {
            name,
            bytes: entry.path().metadata().ok().filter(|metadata| metadata.is_file())?.len(),
        })
    };
    let mut builds: Vec<_> = entries.flatten().filter_map(build).take(MAX_BUILDS).collect();
    builds.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(builds)
}

/// The agent's builds that can be downloaded. An unreadable folder counts as empty, so that the pages still work.
async fn builds(app: &App) -> anyhow::Result<Vec<Build>> {
    let folder = app.settings.downloads.clone();
    Ok(spawn_blocking(move || builds_in(&folder)).await?.unwrap_or_default())
}

/// Get what anybody may know of the grid.
#[utoipa::path(get, path = "/api/v1/grid", tag = "lending", security(),
    responses((status = OK, description = "What it computes, and how to join it", body = GridInfo)))]
pub async fn get_grid(State(app): AppState) -> Result<Json<GridInfo>, ApiError> {
    Ok(Json(GridInfo {
        about: app.grid.settings.get().about,
        release: env!("CARGO_PKG_VERSION").into(),
        address: app.settings.join_link.server.to_string(),
        open_signup: app.settings.open_signup,
        hosts: app.grid.settings.get().hosts,
        kinds: KindName::offered().map(|kind| kind.to_string()).collect(),
        builds: builds(&app).await?,
    }))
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
    // Only a name that the folder lists is ever joined to its path.
    if builds(&app).await?.iter().all(|build| build.name != name) {
        return Err(ApiError::NotFound(format!("there is no build {name:?}")));
    }
    let mut file = tokio::fs::File::open(app.settings.downloads.join(&name))
        .await
        .map_err(anyhow::Error::from)?;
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

/// Get the caller's hosts and credit, and the leaderboard.
///
/// The token of one of their join links will do too.
#[utoipa::path(get, path = "/api/v1/lending", tag = "lending", security(("api_token" = []), ("join_token" = [])),
    responses((status = OK, description = "The hosts, the credit and the leaderboard", body = Lending)))]
pub async fn get_lending(
    State(app): AppState,
    Lender { person, .. }: Lender,
) -> Result<Json<Lending>, ApiError> {
    lending(&app, &person).await
}

/// List all of the caller's hosts that have not left, oldest first.
///
/// The token of one of their join links will do too.
#[utoipa::path(get, path = "/api/v1/lending/hosts", tag = "lending", security(("api_token" = []), ("join_token" = [])), params(Paging),
    responses((status = OK, description = "A page of hosts", body = Page<HostStatus>)))]
pub async fn list_lent_hosts(
    State(app): AppState,
    Lender { person, .. }: Lender,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<HostStatus>>, ApiError> {
    let hosts = own_hosts(&app, &person, paging.cursor.unwrap_or(0), paging.to_read()).await?;
    Ok(paging.page(hosts, |host| host.id.0))
}

async fn own_hosts(
    app: &App,
    person: &Person,
    after: u64,
    limit: u32,
) -> anyhow::Result<Vec<HostStatus>> {
    let own = HostFilter { scope: Some(person.id), ..HostFilter::default() };
    app.grid.fleet.find_hosts(&own, Some(|state| state != HostState::Left), after, limit).await
}

/// Leave the leaderboard, or return to it.
///
/// A join link will do only for an account that has no password.
#[utoipa::path(patch, path = "/api/v1/lending", tag = "lending", security(("api_token" = []), ("join_token" = [])),
    request_body = LendingChange,
    responses((status = OK, description = "It is changed", body = Lending)))]
pub async fn change_lending(
    State(app): AppState,
    Lender { person, has_only_link }: Lender,
    JsonBody(LendingChange { listed }): JsonBody<LendingChange>,
) -> Result<Json<Lending>, ApiError> {
    if has_only_link && app.grid.store.account(person.id).await?.has_password {
        return Err(ApiError::Forbidden(format!("sign in as {} to change this", person.name)));
    }
    app.grid.store.set_listed(person.id, listed).await?;
    lending(&app, &person).await
}

async fn lending(app: &App, person: &Person) -> Result<Json<Lending>, ApiError> {
    let store = &app.grid.store;
    let (account, hosts, leaders, kinds) = tokio::try_join!(
        app.grid.power.account_with_rates(person.id),
        own_hosts(app, person, 0, OWN_HOSTS),
        store.leaders(),
        store.latest_kinds(),
    )?;
    Ok(Json(Lending {
        name: account.name.into(),
        credit: account.credit,
        energy: account.energy,
        listed: account.listed,
        hosts,
        leaders,
        kinds,
    }))
}
