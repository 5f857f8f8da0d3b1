//! The error of everything that reads or writes a job's files.

use std::io;

use idlegrid_common::ByteSize;

/// Why a job cannot be prepared or assembled.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    /// Something is wrong with its files, and this is in words for its owner.
    #[error("{0}")]
    Invalid(String),
    /// Preparing it would take more memory than [`Upload::with_memory`](crate::Upload::with_memory) allows.
    #[error("it would take more than the {0} of memory that the server has for preparing jobs")]
    OutOfMemory(ByteSize),
    /// The disk failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl JobError {
    /// Puts the name of a file or a key in front of the message.
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Invalid(cause) => Self::Invalid(format!("{place}: {cause}")),
            other => other,
        }
    }
}

/// The outcome of preparing or assembling a job.
pub type Result<T, E = JobError> = std::result::Result<T, E>;

/// Returns a [`JobError`] with a formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::JobError::Invalid(format!($($message)*))) };
}
