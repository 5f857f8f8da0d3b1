//! Ends the server when it cannot be relied on any more, so that it is started afresh or another takes over.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct Supervisor {
    stop: CancellationToken,
    cause: Arc<OnceLock<String>>,
}

impl Supervisor {
    pub fn new(stop: CancellationToken) -> Self {
        Self { stop, cause: Arc::default() }
    }

    /// Stops the server with an error. Only the first cause is kept.
    pub fn abort(&self, cause: String) {
        if self.cause.set(cause).is_ok() {
            self.stop.cancel();
        }
    }

    /// Why the server was aborted, if it was.
    pub fn cause(&self) -> Option<&str> {
        self.cause.get().map(String::as_str)
    }

    /// Runs a future that the server cannot do without. If it panics, the server is aborted.
    pub async fn watch(self, future: impl Future<Output = ()>) {
        if AssertUnwindSafe(future).catch_unwind().await.is_err() {
            self.abort("one of the server's tasks has crashed, and its log says where".into());
        }
    }
}

/// Whether an error is a panic on another thread. A retry would panic again.
pub fn is_crash(error: &anyhow::Error) -> bool {
    error.downcast_ref::<tokio::task::JoinError>().is_some_and(|error| error.is_panic())
}

/// Lets a test of a debug build crash a step. `IDLEGRID_CRASH_IN` is `panic STEP` or `abort STEP`.
pub fn crash_point(step: &str) {
    if cfg!(debug_assertions) {
        match std::env::var("IDLEGRID_CRASH_IN").unwrap_or_default().split_once(' ') {
            Some(("panic", wanted)) if wanted == step => panic!("a test's crash in {step}"),
            Some(("abort", wanted)) if wanted == step => std::process::abort(),
            _ => {}
        }
    }
}
