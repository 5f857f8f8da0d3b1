//! Estimates that the server makes by tracing a few paths through a compiled scene.

pub mod cost_map;
pub mod exposure;
