//! The simulator: this crate's scheduler and the agent's own decision logic, on a virtual clock.
//!
//! They exchange the messages of the real protocol. Only the devices, the lines and the store are
//! models, and neither side sees a true speed, a true cost or a host's future.

mod cheats;
mod crowd;
mod host;
mod plot;
mod scenario;
mod textbook;
mod trace;
mod world;

pub use self::cheats::Honesty;
pub use self::crowd::Crowd;
pub use self::plot::plot;
pub use self::scenario::{Departure, HostSpec, Scenario, ScenarioError, Window};
pub use self::trace::{Score, Trace};
pub use self::world::{Policy, simulate};
