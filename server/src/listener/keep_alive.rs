//! Limits the connections that agents keep open between their calls, or while they wait for work. Each takes a
//! file descriptor and some memory. An agent beyond the limit connects anew for each call.

use std::sync::{Arc, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// With TLS, and with a call that waits on each, this many connections take about 400 MiB.
const MAX_KEPT_CONNECTIONS: u64 = 12_000;

/// The room for kept connections.
#[derive(Clone)]
pub struct KeptConnections(Arc<Semaphore>);

impl KeptConnections {
    /// Leaves a quarter of the process's file descriptors for all else.
    pub fn new() -> Self {
        let room = MAX_KEPT_CONNECTIONS.min(super::max_open_files() / 4 * 3);
        Self(Arc::new(Semaphore::new(room as usize)))
    }

    /// The state of a new connection, which takes no room yet.
    pub fn candidate(&self) -> Arc<KeepAlive> {
        Arc::new(KeepAlive { room: Arc::clone(&self.0), permit: OnceLock::new() })
    }
}

/// Whether one connection is kept.
pub struct KeepAlive {
    room: Arc<Semaphore>,
    permit: OnceLock<Option<OwnedSemaphorePermit>>,
}

impl KeepAlive {
    /// Whether the connection may stay open. The first call decides, and takes the room for it.
    pub fn is_granted(&self) -> bool {
        self.permit.get_or_init(|| Arc::clone(&self.room).try_acquire_owned().ok()).is_some()
    }
}
