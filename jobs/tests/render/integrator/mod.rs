//! The full path tracer. Values are checked natively, and `builds` shows that the others agree.

mod adaptive;
mod builds;
mod camera;
mod materials;
mod motion;
mod panorama;
mod sampling;
mod self_test_scenes;
mod textures;
