//! What the targets share.

mod input;

use idlegrid_files::JobError;

pub use input::{mutate, parts};

/// A file may be refused, but only as its owner's mistake.
pub fn unless_mistaken<T>(outcome: Result<T, JobError>) -> Option<T> {
    if let Err(JobError::Io(error)) = &outcome {
        panic!("a mistake in a file was taken for a fault of the disk: {error}");
    }
    outcome.ok()
}
