//! Benchmarks with a real server and real agents, and the direct runs that they are compared with.

mod animation;
mod delay_proxy;
mod import;
mod kernel;
mod launches;
mod overhead;
mod paired_runs;
mod replay;
mod wake;

pub use self::animation::Animation;
pub use self::import::Import;
pub use self::kernel::Kernel;
pub use self::launches::Launches;
pub use self::overhead::Overhead;
pub use self::replay::Replay;
pub use self::wake::Wake;
