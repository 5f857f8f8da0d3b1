//! The commands that show and change a running grid, through its REST API.

mod hosts;
mod open;
mod power;
mod settings;

pub use self::hosts::Hosts;
pub use self::open::Open;
pub use self::power::Power;
pub use self::settings::Settings;
