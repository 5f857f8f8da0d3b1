//! End-to-end tests, on real processes, sockets, databases and OpenCL. They run on Linux.
//!
//! `scripts/test` installs what they need.

#![cfg(target_os = "linux")]

mod agents;
mod animation;
mod api;
mod arrays;
mod backups;
mod blender;
mod chaos;
mod cluster;
mod commands;
mod crashes;
mod data;
mod defaults;
mod drivers;
mod edit_loop;
mod fleet;
mod large_renders;
mod leases;
mod notifications;
mod old_agents;
mod operations;
mod overload;
mod packages;
mod pages;
mod partial_results;
mod pipelines;
mod placement;
mod power;
mod product_shots;
mod python;
mod reasons;
mod references;
mod releases;
mod render_options;
mod sandbox;
mod scene_files;
mod scheduling;
mod scripts;
mod sharing;
mod simulation;
mod store;
mod support;
mod tasks;
mod trust;
mod video;
mod volunteers;
mod wasm;
