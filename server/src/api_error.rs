//! Why a call was not carried out.

use std::time::Duration;

use idlegrid_files::JobError;

/// Each variant has its own HTTP status, and its text is for the caller.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// The call is malformed.
    #[error("{0}")]
    Malformed(String),
    /// It has no token, or not the one that it needs.
    #[error("this call needs the header `Authorization: Bearer TOKEN` with {0}")]
    Unauthorised(&'static str),
    /// Its name and password do not go together.
    #[error("the name or the password is wrong")]
    WrongPassword,
    /// The caller is known, and may not do this.
    #[error("{0}")]
    Forbidden(String),
    /// Its body comes too slowly.
    #[error("the body comes more slowly than 1 KiB a second")]
    TooSlow,
    /// The caller has asked for too much at once, and should wait this long.
    #[error("{0}; try again in {seconds} s", seconds = .1.as_secs() + 1)]
    TooMany(&'static str, Duration),
    /// What it names does not exist.
    #[error("{0}")]
    NotFound(String),
    /// What it names is no longer there.
    #[error("{0}")]
    Gone(String),
    /// It does not fit the job's state.
    #[error("{0}")]
    Conflict(String),
    /// Its body is over a limit.
    #[error("{0}")]
    TooLarge(String),
    /// The job in it cannot be run.
    #[error("{0}")]
    BadJob(String),
    /// The server has too much to do, and has room for the call after this long.
    #[error("the server has more calls than it can take; try again in {} s", .0.as_secs() + 1)]
    Overloaded(Duration),
    /// The same call may succeed later.
    #[error("{0}; try again shortly")]
    Unavailable(&'static str),
}

/// A failure of the database or the blob store.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("{error:#}");
        Self::Unavailable("the server cannot use its storage, and its log says why")
    }
}

impl From<JobError> for ApiError {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Invalid(mistake) => Self::BadJob(mistake),
            JobError::OutOfMemory(_) => Self::BadJob(error.to_string()),
            JobError::Io(error) => anyhow::Error::from(error).into(),
        }
    }
}
