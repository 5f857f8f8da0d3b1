//! How the client reports progress without printing anything itself.

/// Called with the number of bytes transferred so far. It is dropped when the transfer ends.
pub type ProgressCallback = Box<dyn Fn(u64) + Send + Sync>;

/// Hears of calls that take long. By default each method does nothing.
pub trait Observer: Send + Sync {
    /// A call has failed and will be retried. Called once for each outage.
    fn retrying(&self, _cause: &str) {}

    /// A large file starts to be uploaded, or a result starts to be downloaded.
    fn transfer_started(&self, _name: &str, _total_bytes: u64) -> ProgressCallback {
        Box::new(|_| {})
    }
}

/// The observer of a client that was given none.
pub(super) struct Silent;

impl Observer for Silent {}
