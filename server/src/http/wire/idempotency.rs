//! The header `Idempotency-Key`, which makes a call that creates something safe to repeat.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use utoipa::IntoParams;

use crate::api_error::ApiError;

const MAX_KEY_BYTES: usize = 255;

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Idempotency {
    /// Makes the call safe to repeat: the same key and request give the first reply again. That holds for as
    /// long as a job is kept, and for a token, a link or an invitation for ten minutes.
    #[param(rename = "Idempotency-Key", nullable = false, min_length = 1, max_length = 255)]
    pub key: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Idempotency {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let Some(key) = parts.headers.get("idempotency-key") else { return Ok(Self { key: None }) };
        match key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len())) {
            Some(key) => Ok(Self { key: Some(key.to_owned()) }),
            None => Err(ApiError::Malformed(format!(
                "an Idempotency-Key is 1 to {MAX_KEY_BYTES} characters of ASCII"
            ))),
        }
    }
}
