//! The commands that write, check, run and manage jobs.

mod check;
mod demo;
mod download;
mod files;
mod manage;
mod map;
mod new;
mod report;
mod run;
mod tasks;

pub use self::check::Check;
pub use self::demo::Demo;
pub use self::files::Files;
pub use self::manage::Jobs;
pub use self::map::Map;
pub use self::new::New;
pub use self::run::{Render, Run};
