//! `kind = "render"`: a path-traced picture of a scene, or an animation.

mod output;
mod planning;

pub(crate) use self::output::{outputs, paint, place_of, size_of};
pub(crate) use self::planning::{operations, plan};
pub(crate) use idlegrid_render::{Display, block_costs, heat_map, unpremultiply};
