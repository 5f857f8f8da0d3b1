//! Running futures in the background: under supervision, until they succeed, or whether or not anybody waits.

use anyhow::Result;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::supervisor::Supervisor;

/// Starts the background work of one leader term. The work is dropped when the term ends, and if any of it
/// panics, the server stops.
#[derive(Clone)]
pub struct Spawner {
    supervisor: Supervisor,
    stop: CancellationToken,
    runtime: Handle,
}

impl Spawner {
    pub fn new(supervisor: Supervisor, stop: CancellationToken) -> Self {
        Self { supervisor, stop, runtime: Handle::current() }
    }

    /// The token that is cancelled when the leader term ends.
    pub fn stop(&self) -> &CancellationToken {
        &self.stop
    }

    /// Stops the whole server with an error.
    pub fn abort(&self, cause: String) {
        self.supervisor.abort(cause);
    }

    /// Runs a future on the runtime in which this spawner was made.
    pub fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.spawn_on(&self.runtime, future);
    }

    pub fn spawn_on(&self, runtime: &Handle, future: impl Future<Output = ()> + Send + 'static) {
        let future = self.supervisor.clone().watch(future);
        runtime.spawn(self.stop.clone().run_until_cancelled_owned(future));
    }
}

/// Repeats an operation on storage until it succeeds. `what` completes "cannot ..." in the log.
pub async fn retry<T, F: Future<Output = Result<T>>>(what: &str, operation: impl Fn() -> F) -> T {
    let mut backoff = idlegrid_common::Backoff::new(0);
    loop {
        match operation().await {
            Ok(outcome) => return outcome,
            Err(error) => tracing::error!("cannot {what}, and will try again: {error:#}"),
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

/// Runs `steps` to their end, even if the returned future is dropped.
///
/// A handler is dropped when its caller hangs up. If that happened between a write to the store and the matching
/// change in memory, the two would disagree.
pub async fn run_to_completion<T: Send + 'static>(
    steps: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(steps.in_current_span()).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_the_background_stops_the_server() {
        let stop = CancellationToken::new();
        let supervisor = Supervisor::new(stop.clone());
        Spawner::new(supervisor.clone(), stop.child_token()).spawn(async { panic!("on purpose") });
        stop.cancelled().await;
        assert!(supervisor.cause().unwrap().contains("crashed"));
    }
}
