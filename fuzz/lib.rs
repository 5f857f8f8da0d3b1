//! What the targets share.

mod input;

use idlegrid_files::JobError;

pub use input::{mutate, parts};

/// A file may be refused as invalid input, but never with an I/O error, which the server would retry.
pub fn unless_invalid<T>(outcome: Result<T, JobError>) -> Option<T> {
    if let Err(JobError::Io(error)) = &outcome {
        panic!("invalid input was taken for a fault of the disk: {error}");
    }
    outcome.ok()
}
