//! Why a call was not carried out.

use std::time::Duration;

use idlegrid_common::protocol::VERSION;
use idlegrid_common::protocol::checks::InvalidRequest;
use idlegrid_files::JobError;

/// Each variant has its own HTTP status, and its text is for the caller.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// The call is malformed.
    #[error("{0}")]
    Malformed(String),
    /// The agent speaks this version of the protocol, and the server another.
    #[error("{}", wrong_version(*.0))]
    WrongVersion(u32),
    /// The call has no token, or not the one that it needs.
    #[error("this call needs the header `Authorization: Bearer TOKEN` with {0}")]
    Unauthorised(&'static str),
    /// The name and the password do not match.
    #[error("the name or the password is wrong")]
    WrongPassword,
    /// The caller is known, and may not do this.
    #[error("{0}")]
    Forbidden(String),
    /// The body arrives too slowly.
    #[error("the body comes more slowly than 1 KiB a second")]
    TooSlow,
    /// The caller has asked for too much at once, and should wait this long.
    #[error("{0}; try again in {seconds} s", seconds = .1.as_secs() + 1)]
    TooMany(&'static str, Duration),
    /// What the call names does not exist.
    #[error("{0}")]
    NotFound(String),
    /// What the call names existed, and no longer does.
    #[error("{0}")]
    Gone(String),
    /// The call does not fit the state of what it names.
    #[error("{0}")]
    Conflict(String),
    /// The body is over a limit.
    #[error("{0}")]
    TooLarge(String),
    /// The submitted job cannot be run.
    #[error("{0}")]
    BadJob(String),
    /// The server has too much to do, and has room for the call after this long.
    #[error("the server has more calls than it can take; try again in {} s", .0.as_secs() + 1)]
    Overloaded(Duration),
    /// The same call may succeed later.
    #[error("{0}; try again shortly")]
    Unavailable(&'static str),
}

fn wrong_version(version: u32) -> String {
    let release = env!("CARGO_PKG_VERSION");
    let advice = match version > VERSION {
        true => "upgrade the server",
        false => "upgrade the agent, which keeps its host and its credit",
    };
    format!(
        "the agent speaks protocol version {version}, and this server (release {release}) only version {VERSION}; {advice}"
    )
}

impl From<InvalidRequest> for ApiError {
    fn from(error: InvalidRequest) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// Treats the error as a failure of the database or the blob store. Its cause is logged, and not sent.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("{error:#}");
        Self::Unavailable("the server cannot use its storage, and its log says why")
    }
}

impl From<JobError> for ApiError {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Invalid(cause) => Self::BadJob(cause),
            JobError::OutOfMemory(_) => Self::BadJob(error.to_string()),
            JobError::Io(error) => anyhow::Error::from(error).into(),
        }
    }
}
