//! HTTP calls to an idlegrid server, for the agent and for the command line.
//!
//! [`http::Endpoint`] is a server's address with a token, reached through any proxy and with any pinned
//! certificate. The agent makes its own calls through that.
//!
//! The feature `rest` adds `rest::Client`, which submits jobs, follows them and downloads their results.
//! It is optional so that the agent does not depend on the code for a job's files.
//!
//! This crate prints nothing and parses no command line.

pub mod download;
pub mod http;
pub mod pin;
#[cfg(feature = "rest")]
pub mod rest;
pub mod signing;
pub mod throttle;
