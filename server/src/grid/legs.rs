//! A stepped job on the server: its relay, and the checkpoint that its leg starts from.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::Result;
use idlegrid_common::protocol::{EXCHANGE_WAIT, ExchangeReply, ExchangeRequest, Lease};
use idlegrid_common::{AttemptId, BlockInput, DeviceId, Digest, HostId, RoundId};
use idlegrid_scheduler::Delivery;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::relay::Relay;
use super::{Grid, Live, to_the_end};
use crate::api_error::ApiError;

#[derive(Default)]
pub struct Legs {
    relay: Option<Arc<Relay>>,
    /// The accepted attempt for each position of the last checkpoints.
    attempts: BTreeMap<u64, AttemptId>,
    /// Whether the file of the tiles at the start has its hash.
    is_first_sound: Arc<OnceCell<bool>>,
}

impl Legs {
    pub fn on_stored(&mut self, delivery: &Delivery) {
        self.attempts.extend(delivery.accepted.positions().map(|position| (position, delivery.id)));
    }

    pub fn end_leg(&mut self) {
        self.relay.take().into_iter().for_each(|relay| relay.over.cancel());
    }
}

impl Live {
    pub(super) fn legs(&mut self, of: RoundId) -> Option<&mut Legs> {
        self.jobs.get_mut(&of.job)?.legs.as_mut()
    }
}

fn over() -> ApiError {
    ApiError::Conflict("the lease is of no leg that is under way".into())
}

impl Grid {
    /// Opens a leg's relay, and lets go of the checkpoints before the one that it starts from.
    pub(super) fn begin_leg(
        self: &Arc<Self>,
        live: &mut Live,
        of: RoundId,
        leases: &[(DeviceId, Lease)],
    ) {
        let mesh = live.rounds.get(&of).and_then(|work| work.mesh());
        let Some((mesh, legs)) = mesh.zip(live.legs(of)) else { return };
        let relay = legs.relay.insert(Arc::new(Relay::new(mesh, leases)));
        let kept_from = mesh.positions(relay.leg.saturating_sub(1)).start;
        if legs.attempts.first_key_value().is_some_and(|(&first, _)| first < kept_from) {
            legs.attempts = legs.attempts.split_off(&kept_from);
            let grid = Arc::clone(self);
            self.spawn(async move {
                let _turn = grid.orphan_lock.lock().await;
                match grid.store.drop_attempts_before(of.job, kept_from).await {
                    Ok(()) => grid.untidy.notify_one(),
                    Err(error) => tracing::warn!("cannot delete old checkpoints: {error:#}"),
                }
            });
        }
    }

    /// The reply, and its cells.
    pub async fn exchange(
        self: &Arc<Self>,
        host: HostId,
        request: &ExchangeRequest,
        cells: &[u8],
    ) -> Result<(ExchangeReply, Vec<u8>), ApiError> {
        let &ExchangeRequest { of, lease, ref sent, heard, ref tiles } = request;
        let relay = self.live().legs(of).and_then(|legs| legs.relay.clone()).ok_or_else(over)?;
        let member = relay.member(host, lease).ok_or_else(over)?;
        let most = relay.mesh.tiles_at_once();
        if tiles.len() > most || tiles.iter().any(|&tile| relay.owner(tile) != Some(member)) {
            return Err(ApiError::Malformed(format!(
                "a call asks for up to {most} of its lease's tiles"
            )));
        }
        relay.send(member, sent, cells)?;
        if !cells.is_empty() {
            self.live()
                .jobs
                .entry(of.job)
                .and_modify(|job| job.history.traffic.uploaded += cells.len() as u64);
        }
        let (mut edges, mut cells) = (Vec::new(), Vec::new());
        if let Some(heard) = heard {
            let listening =
                relay.over.run_until_cancelled(timeout(EXCHANGE_WAIT, relay.listen(member, heard)));
            let listened =
                self.stop.run_until_cancelled(listening).await.flatten().ok_or_else(over)?;
            for (edge, given) in listened.unwrap_or_default() {
                edges.push(edge);
                cells.extend_from_slice(&given);
            }
        }
        if !tiles.is_empty() {
            let read = self.checkpoint(of, &relay, tiles).await;
            // Once a leg is over, its checkpoint may go at any moment.
            if relay.over.is_cancelled() {
                return Err(over());
            }
            let Some(mut read) = read? else {
                self.fail(
                    of.job,
                    "its checkpoint is missing from the server's blob store, or damaged".into(),
                );
                return Err(over());
            };
            cells.append(&mut read);
        }
        Ok((ExchangeReply { edges }, cells))
    }

    /// Some tiles as they are at the start of a leg; `None` if any is lost.
    async fn checkpoint(
        &self,
        of: RoundId,
        relay: &Relay,
        tiles: &[u32],
    ) -> Result<Option<Vec<u8>>> {
        let Some(before) = relay.leg.checked_sub(1) else {
            let fed = self.live().rounds.get(&of).and_then(|work| work.fed);
            let Some(BlockInput::Tiles { first, .. }) = fed else { return Ok(None) };
            return self.first_tiles(of, first, relay.mesh.tile_bytes(), tiles.to_vec()).await;
        };
        let (size, mut cells, mut blob) = (relay.mesh.tile_bytes(), Vec::new(), None);
        for position in
            tiles.iter().map(|&tile| relay.mesh.positions(before).start + u64::from(tile))
        {
            let id = self.live().legs(of).and_then(|legs| legs.attempts.get(&position).copied());
            let Some(id) = id else { return Ok(None) };
            let (attempt, result) = self.store.result(of.job, id).await?;
            let all = self.read(result, attempt.range.len() as usize * size, &mut blob).await?;
            let place = (position - attempt.range.start) as usize;
            let Some(tile) = all.as_ref().and_then(|all| all.chunks_exact(size).nth(place)) else {
                return Ok(None);
            };
            cells.extend_from_slice(tile);
        }
        Ok(Some(cells))
    }

    async fn first_tiles(
        &self,
        of: RoundId,
        file: Digest,
        size: usize,
        tiles: Vec<u32>,
    ) -> Result<Option<Vec<u8>>> {
        let known = self.live().legs(of).map(|legs| Arc::clone(&legs.is_first_sound));
        let (known, blobs) = (known.unwrap_or_default(), self.blobs.clone());
        // A large file may take longer than its caller waits.
        if !to_the_end(async move { known.get_or_try_init(|| blobs.is_sound(file)).await.copied() })
            .await?
        {
            return Ok(None);
        }
        let file = self.blobs.content(file).await?;
        let read = move || {
            let mut cells = vec![0; tiles.len() * size];
            for (tile, cells) in tiles.into_iter().zip(cells.chunks_mut(size)) {
                file.open(u64::from(tile) * size as u64)?.read_exact(cells)?;
            }
            Ok(Some(cells))
        };
        spawn_blocking(read).await?
    }
}
