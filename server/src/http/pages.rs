//! Serves the pages. All their addresses are relative, so that a proxy may put them under any path.

use axum::Router;
use axum::extract::Path;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use idlegrid_common::Digest;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::api_error::ApiError;

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new()
        .route("/", get(async |headers| send("index.html", &headers)))
        .route(
            "/assets/{*path}",
            get(async |Path(path): Path<String>, headers| send(&path, &headers)),
        )
        .route("/docs", get(async || Redirect::to("./#/api")))
        .route("/join/{token}", get(async |Path(token): Path<String>| to_page("join", &token)))
        .route("/invite/{token}", get(async |Path(token): Path<String>| to_page("invite", &token)))
}

/// Redirects a join link or an invitation that is opened in a browser to its page.
fn to_page(page: &str, token: &str) -> Redirect {
    Redirect::to(&format!("../#/{page}/{}", utf8_percent_encode(token, NON_ALPHANUMERIC)))
}

fn send(path: &str, headers: &HeaderMap) -> Result<Response, ApiError> {
    let asset = idlegrid_web::asset(path)
        .ok_or_else(|| ApiError::NotFound("the pages have no such file".into()))?;
    let tag = format!("\"{}\"", Digest(asset.hash.into()));
    let is_known = headers.get(IF_NONE_MATCH).is_some_and(|known| *known == tag);
    let head = [(ETAG, tag), (CACHE_CONTROL, "no-cache".into())];
    Ok(match is_known {
        true => (StatusCode::NOT_MODIFIED, head).into_response(),
        false => (head, [(CONTENT_TYPE, asset.media_type)], asset.bytes).into_response(),
    })
}
