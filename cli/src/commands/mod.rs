//! One module for each command.

pub mod accounts;
pub mod backup;
pub mod check;
pub mod demo;
pub mod files;
pub mod hosts;
pub mod jobs;
pub mod login;
pub mod new;
pub mod open;
pub mod plan;
pub mod power;
pub mod render;
pub mod report;
pub mod ring;
pub mod secrets;
pub mod serve;
pub mod serve_config;
pub mod settings;
pub mod sim;
