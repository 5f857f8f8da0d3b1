//! The time for which a server runs the grid.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::DropGuard;

use super::Node;
use crate::grid::Grid;
use crate::http::{self, ClusterRole, Peers};
use crate::store::{Election, Store, Term};

const LONGEST_STALL: Duration = Duration::from_secs(60);

/// When it is dropped, the grid's tasks end, and the calls that wait on it are turned away.
pub struct LeaderTerm {
    grid: Arc<Grid>,
    term: Option<Term>,
    _stopper: DropGuard,
}

impl LeaderTerm {
    /// Recovers the jobs, and has calls go to them.
    pub async fn begin(node: &Node, term: Option<Term>) -> Result<Self> {
        let store =
            Store::open_in(&node.database, term).await.context("cannot open the database")?;
        let stop = node.stop.child_token();
        let stopper = stop.clone().drop_guard();
        let grid = Grid::recover(store, node, stop).await.context("cannot recover the jobs")?;
        let peers = term.filter(|_| node.blobs.bucket().is_some());
        let peers = peers.map(|term| Peers { term, pass: node.pass });
        let app = http::app(Arc::clone(&grid), node.settings.clone(), peers).await?;
        node.role.send_replace(ClusterRole::Leading(app));
        Ok(Self { grid, term, _stopper: stopper })
    }

    /// Ends if nothing could be written for long. A connection may die unnoticed while others work.
    pub async fn until_stuck(&self) -> anyhow::Error {
        let mut written_at = Instant::now();
        while written_at.elapsed() < LONGEST_STALL {
            sleep(LONGEST_STALL / 12).await;
            if let Ok(Ok(())) = timeout(LONGEST_STALL, self.grid.store.probe_writer()).await {
                written_at = Instant::now();
            }
        }
        anyhow::anyhow!("its connection for writing is stuck")
    }

    /// For when the last call has been answered.
    pub async fn end(self, node: &Node) {
        self.grid.store_notes().await;
        self.grid.store.close().await;
        if let Some(term) = self.term {
            Election::new(&node.database).resign(term).await.ok();
        }
    }
}
