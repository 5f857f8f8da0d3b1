//! A browser's session: an API token of its own, in a cookie that scripts cannot read.
//!
//! Another site can make a browser send that cookie, but cannot make it add a header. So a call that
//! changes anything counts as the session's only with [`PAGE_HEADER`].

use std::time::Duration;

use axum::http::header::{COOKIE, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, Method};
use idlegrid_common::Digest;

use crate::api_error::ApiError;

pub const PAGE_HEADER: &str = "idlegrid-page";

/// The name of a grid's cookie. Each grid has its own, because browsers do not keep cookies apart by port.
pub fn cookie_name(join_token: &str) -> String {
    format!("idlegrid-{:.8}", Digest::of(format!("cookie {join_token}").as_bytes()).to_string())
}

/// The hash of the token in the cookie, if there is one and the call may use it.
pub fn token_in(
    name: &str,
    method: &Method,
    headers: &HeaderMap,
) -> Result<Option<Digest>, ApiError> {
    let cookies =
        headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let mut own = cookies
        .filter_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    own.next()
        .map(|token| require_own_page(method, headers).map(|()| Digest::of(token)))
        .transpose()
}

/// Refuses a call from another site, and one that changes something and lacks [`PAGE_HEADER`].
pub fn require_own_page(method: &Method, headers: &HeaderMap) -> Result<(), ApiError> {
    // `none` is an address that was typed or bookmarked.
    let is_foreign =
        headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    if is_foreign || !(method.is_safe() || headers.contains_key(PAGE_HEADER)) {
        let cause = "a session is for the grid's own pages, which send the header `Idlegrid-Page`; a script uses an API token";
        return Err(ApiError::Forbidden(cause.into()));
    }
    Ok(())
}

/// The header that sets the cookie. It is marked `Secure` if the page's `Origin` is encrypted, since a server behind
/// a proxy cannot tell that for itself.
pub fn set_cookie(
    name: &str,
    headers: &HeaderMap,
    token: &str,
    life: Duration,
) -> [(HeaderName, String); 1] {
    let is_encrypted =
        headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let seconds = life.as_secs();
    let secure = if is_encrypted { "; Secure" } else { "" };
    [(
        SET_COOKIE,
        format!("{name}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"),
    )]
}
