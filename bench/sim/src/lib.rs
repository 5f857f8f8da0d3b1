//! The simulator: the real scheduler and the agent's own decision logic, on a virtual clock.
//!
//! They exchange the messages of the real protocol. Only the devices, the network links and the
//! store are models, and neither side sees a true speed, a true cost or a host's future. Start at
//! [`Scenario`] and [`simulate`].

mod cheats;
mod crowd;
mod host;
mod link;
mod plot;
mod power;
mod run;
mod scenario;
mod server;
mod textbook;
mod tiles;
mod trace;
mod workload;
mod world;

pub use self::cheats::Honesty;
pub use self::crowd::Crowd;
pub use self::plot::plot;
pub use self::power::{CapSpec, PowerScore};
pub use self::run::{Policy, simulate};
pub use self::scenario::{Departure, HostSpec, Scenario, ScenarioError, Window};
pub use self::trace::{EarlierRun, Score, Trace};
pub use self::workload::{Plate, SlicedInput, Tree};
