//! Shows a client's transfers and retries on stderr.

use idlegrid_client::rest::{Observer, ProgressCallback};
use idlegrid_console::note;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::printable;

pub struct TerminalObserver;

impl Observer for TerminalObserver {
    fn retrying(&self, cause: &str) {
        note(format_args!("{cause}; waiting for the server"));
    }

    /// The bar is drawn only if stderr is a terminal.
    fn transfer_started(&self, name: &str, total_bytes: u64) -> ProgressCallback {
        let style = ProgressStyle::with_template("{prefix} [{bar:30}] {bytes}, {bytes_per_sec}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total_bytes)
            .with_style(style.progress_chars("=> "))
            .with_prefix(printable(name))
            .with_finish(ProgressFinish::AndClear);
        Box::new(move |position| bar.set_position(position))
    }
}
