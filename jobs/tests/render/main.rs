//! Scenes go through the real importer and the real kernel, natively and on OpenCL.

mod analytic;
mod comparing;
mod formats;
mod geometry;
mod import;
mod integrator;
mod support;
mod test_scene;
