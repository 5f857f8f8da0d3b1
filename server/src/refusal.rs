//! Why a call was not carried out.

use idlegrid_apps::JobError;

/// Each variant has its own HTTP status, and its text is for the caller.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The call is malformed.
    #[error("{0}")]
    Malformed(String),
    /// It has no token, or not the one that it needs.
    #[error("this call needs the header `Authorization: Bearer TOKEN` with {0}")]
    Unauthorised(&'static str),
    /// What it names does not exist.
    #[error("{0}")]
    NotFound(String),
    /// It does not fit the job's state.
    #[error("{0}")]
    Conflict(String),
    /// Its body is over a limit.
    #[error("{0}")]
    TooLarge(String),
    /// The job in it cannot be run.
    #[error("{0}")]
    BadJob(String),
    /// The same call may succeed later.
    #[error("{0}; try again shortly")]
    Unavailable(&'static str),
}

/// A failure of the database or the blob store.
impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("{error:#}");
        Self::Unavailable("the server cannot use its storage, and its log says why")
    }
}

impl From<JobError> for Refusal {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Mistake(mistake) => Self::BadJob(mistake),
            JobError::Io(error) => anyhow::Error::from(error).into(),
        }
    }
}
