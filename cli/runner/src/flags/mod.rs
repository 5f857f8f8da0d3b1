//! Groups of flags that several commands take.

mod params;
mod policy;
mod remote;
mod render;
mod rule;

pub use self::policy::PolicyFlags;
pub use self::remote::RemoteFlags;
pub use self::render::{RenderFlags, samples_parser};
pub use self::rule::RuleFlags;
