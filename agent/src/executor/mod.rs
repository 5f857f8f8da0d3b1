//! Runs jobs' programs.

pub mod kernel;
