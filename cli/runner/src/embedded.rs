//! Starts and runs a server or an agent within this process.
//!
//! These only box the futures of [`Server`] and [`Agent`], which are very large. Awaiting those directly
//! would compile them again in each crate that does so.

use anyhow::Result;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use idlegrid_agent::Agent;
use idlegrid_server::Server;
use tokio_util::sync::CancellationToken;

/// See [`Server::start`].
pub fn start_server(
    config: idlegrid_server::Config,
    stop: CancellationToken,
) -> LocalBoxFuture<'static, Result<Server>> {
    Box::pin(Server::start(config, stop))
}

/// See [`Server::run`].
pub fn run_server(server: Server) -> BoxFuture<'static, Result<()>> {
    Box::pin(server.run())
}

/// See [`Agent::start`].
pub fn start_agent(config: idlegrid_agent::Config) -> BoxFuture<'static, Result<Agent>> {
    Box::pin(Agent::start(config))
}

/// See [`Agent::run`].
pub fn run_agent(agent: Agent, stop: CancellationToken) -> BoxFuture<'static, Result<()>> {
    Box::pin(agent.run(stop))
}
