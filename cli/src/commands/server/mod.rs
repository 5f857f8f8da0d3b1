//! The commands that run a server, or work directly on its data.

mod backup;
mod config;
mod serve;
mod storage_flags;

pub use self::backup::{Backup, Fsck, Restore};
pub use self::config::add_configured_flags;
pub use self::serve::Serve;
