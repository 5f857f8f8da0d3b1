//! The routes about hosts: their states, the power that they draw, and the volunteers who lend them.

pub mod blenders;
pub mod hosts;
pub mod install;
pub mod lending;
pub mod management;
pub mod power;
pub mod releases;
