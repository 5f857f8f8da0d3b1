//! Helpers that the fuzz targets share.

mod input;

use idlegrid_files::JobError;

pub use input::{mutate, parts};

/// Returns `None` for invalid input. Panics on an I/O error: the server retries those, so a bad
/// file must never cause one.
pub fn unless_invalid<T>(outcome: Result<T, JobError>) -> Option<T> {
    if let Err(JobError::Io(error)) = &outcome {
        panic!("invalid input was taken for a fault of the disk: {error}");
    }
    outcome.ok()
}
