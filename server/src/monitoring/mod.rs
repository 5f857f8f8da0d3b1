//! What an admin sees of the whole grid: its hosts, its power, its storage and its metrics.
//!
//! Each view joins the stored figures with those that the dispatcher still has in memory.

mod chart;
mod exporter;
mod fleet;
mod power;
mod storage;
#[cfg(test)]
mod tests;

pub use self::exporter::MetricsExporter;
pub use self::fleet::FleetView;
pub use self::power::PowerView;
pub use self::storage::StorageMonitor;
