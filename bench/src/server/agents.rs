//! Many fake agents, each on a connection of its own.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use idlegrid_common::JoinLink;
use tokio::task::JoinSet;

use super::connection::{Connection, Connector};
use super::fake_agent::FakeAgent;

pub const MAX_AGENTS: u64 = 200_000;
pub const JOINING_AT_ONCE: usize = 64;

pub struct ConnectedAgent {
    agent: FakeAgent,
    pub connection: Connection,
}

impl ConnectedAgent {
    /// Joins a grid, and gets a first lease.
    pub async fn join(connector: &Connector, link: &JoinLink, number: usize) -> Result<Self> {
        let mut connection = connector.connection(number);
        let agent = FakeAgent::join(&mut connection, link, number).await?;
        Ok(Self { agent, connection })
    }

    /// How soon the latest reply told it to call again.
    pub fn next_call(&self) -> Duration {
        self.agent.next_call
    }

    /// Reports a chunk and gets the next. Returns whether a result was accepted.
    pub async fn call(&mut self) -> Result<bool> {
        self.agent.call(&mut self.connection).await
    }
}

/// Joins `count` agents to a grid. Each then holds a lease.
pub async fn join(link: &JoinLink, count: usize) -> Result<Vec<ConnectedAgent>> {
    let connector = Connector::new(&link.server)?;
    let join_one = |number| ConnectedAgent::join(&connector, link, number);
    stream::iter(0..count).map(join_one).buffer_unordered(JOINING_AT_ONCE).try_collect().await
}

/// Spawns `work` for each agent, with the agent's index. Returns the agents and what their work gave, in the
/// order in which they finished.
pub async fn run_each<T, F>(
    agents: Vec<ConnectedAgent>,
    work: impl Fn(usize, ConnectedAgent) -> F,
) -> Result<(Vec<ConnectedAgent>, Vec<T>)>
where
    T: Send + 'static,
    F: Future<Output = Result<(ConnectedAgent, T)>> + Send + 'static,
{
    let mut running: JoinSet<_> =
        agents.into_iter().enumerate().map(|(index, agent)| work(index, agent)).collect();
    let mut all = (Vec::new(), Vec::new());
    while let Some(done) = running.join_next().await {
        all.extend([done??]);
    }
    Ok(all)
}

/// How many calls the agents have had to repeat.
pub fn retries(agents: &[ConnectedAgent]) -> u64 {
    agents.iter().map(|agent| agent.connection.retries).sum()
}
