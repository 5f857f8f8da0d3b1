//! Every error leaves as `application/problem+json`.

use axum::Json;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use idlegrid_api::Problem;
use idlegrid_common::protocol::VERSION;
use idlegrid_common::words;

use crate::api_error::ApiError;

pub const MEDIA_TYPE: &str = "application/problem+json";
const MAX_DETAIL_BYTES: usize = 4000;

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            // An agent shows the detail of a 503, keeps its results, and calls again. One of version 1 would stop
            // at a 401, and would discard the results in its spool at most other statuses from 400 to 499.
            Self::WrongVersion(..VERSION) => StatusCode::SERVICE_UNAVAILABLE,
            Self::WrongVersion(_) => StatusCode::BAD_REQUEST,
            Self::Unauthorised(_) | Self::WrongPassword => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Gone(_) => StatusCode::GONE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::BadJob(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::TooMany(..) => StatusCode::TOO_MANY_REQUESTS,
            Self::Overloaded(_) | Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        let header = match self {
            Self::Unauthorised(_) | Self::WrongPassword => {
                Some([(WWW_AUTHENTICATE, "Bearer".to_owned())])
            }
            Self::TooMany(_, wait) | Self::Overloaded(wait) => {
                Some([(RETRY_AFTER, (wait.as_secs() + 1).to_string())])
            }
            Self::Unavailable(_) | Self::WrongVersion(..VERSION) => {
                Some([(RETRY_AFTER, "1".to_owned())])
            }
            _ => None,
        };
        (status, header, [(CONTENT_TYPE, MEDIA_TYPE)], body(status, &self.to_string()))
            .into_response()
    }
}

fn body(status: StatusCode, detail: &str) -> Json<Problem> {
    let title = status.canonical_reason().unwrap_or("Error").to_owned();
    Json(Problem {
        title,
        status: status.as_u16(),
        detail: idlegrid_common::protocol::plain_lines(detail, MAX_DETAIL_BYTES),
    })
}

/// Rewrites the plain-text errors that axum and the layers make.
pub async fn from_plain_error(response: Response) -> Response {
    let status = response.status();
    if status.as_u16() < 400
        || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE)
    {
        return response;
    }
    let (mut head, text) = response.into_parts();
    let text = axum::body::to_bytes(text, super::body::SMALL_BYTES).await.unwrap_or_default();
    let detail = if text.is_empty() {
        "the API has no such call; see /api/v1/openapi.json".into()
    } else {
        let text = String::from_utf8_lossy(&text);
        words::parse_error(text.trim_start_matches("Failed to deserialize query string: "))
    };
    head.headers.remove(CONTENT_LENGTH);
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
    (head, body(status, &detail)).into_response()
}
