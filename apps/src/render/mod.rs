//! `kind = "render"`: a path-traced picture of a scene, or an animation.

mod archive;
mod budget;
mod compile;
mod decode;
pub mod demo;
mod display;
mod exposure;
mod files;
pub mod glb_writer;
mod gltf;
mod import;
mod layout;
mod material;
mod obj;
mod output;
mod picture;
mod planning;
mod reach;
mod scene;
mod survey;

pub(crate) use self::display::{Display, straight};
pub use self::import::gather;
pub use self::layout::{BlockPlace, Layout};
pub(crate) use self::output::{outputs, paint, place_of, size_of};
pub(crate) use self::planning::{operations, plan};
pub(crate) use self::survey::{block_costs, heat_map};
