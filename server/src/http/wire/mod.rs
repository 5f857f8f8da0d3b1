//! What all routes share on the wire: request bodies, downloads, pages of lists, and errors.

pub mod body;
pub mod download;
pub mod idempotency;
pub mod paging;
pub mod problem;
