//! Scene importers, the scene compiler and picture output.

mod archive;
mod budget;
pub mod compile;
mod decode;
pub mod demo;
mod display;
pub mod exposure;
mod files;
pub mod glb_writer;
mod gltf;
pub mod import;
mod layout;
mod material;
mod obj;
mod picture;
mod reach;
mod scene;
mod survey;

pub use self::display::{Display, straight};
pub use self::import::gather;
pub use self::layout::{BlockPlace, Layout};
pub use self::picture::{Picture, png_writer};
pub use self::survey::{block_costs, heat_map};
