//! The commands that show and change a running grid, through its REST API.

mod blender;
mod host_details;
mod hosts;
mod limits;
mod notifications;
mod open;
mod power;
mod releases;
mod settings;

pub use self::blender::Blender;
pub use self::hosts::Hosts;
pub use self::limits::Limits;
pub use self::notifications::Notifications;
pub use self::open::Open;
pub use self::power::Power;
pub use self::releases::Releases;
pub use self::settings::Settings;
