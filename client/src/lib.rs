//! HTTP calls to a server, for the agent and for the command line.

pub mod download;
pub mod http;
pub mod pin;
pub mod throttle;
