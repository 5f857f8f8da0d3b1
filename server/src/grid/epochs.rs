//! A stepped job on the server: its relay, and the checkpoint that its epoch starts from.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use anyhow::Result;
use idlegrid_common::protocol::{EXCHANGE_WAIT, ExchangeReply, ExchangeRequest, Lease};
use idlegrid_common::{AttemptId, BlockInput, DeviceId, Digest, HostId, JobId};
use idlegrid_scheduler::Delivery;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::relay::Relay;
use super::{Grid, Live, to_the_end};
use crate::api_error::ApiError;

#[derive(Default)]
pub struct Epochs {
    relay: Option<Arc<Relay>>,
    /// The accepted attempt for each position of the last checkpoints.
    attempts: BTreeMap<u64, AttemptId>,
    /// Whether the file of the tiles at the start has its hash.
    is_first_sound: Arc<OnceCell<bool>>,
}

impl Epochs {
    pub fn on_stored(&mut self, delivery: &Delivery) {
        self.attempts.extend(delivery.accepted.positions().map(|position| (position, delivery.id)));
    }

    pub fn end_epoch(&mut self) {
        self.relay.take().into_iter().for_each(|relay| relay.over.cancel());
    }
}

impl Live {
    pub(super) fn epochs(&mut self, job_id: JobId) -> Option<&mut Epochs> {
        self.jobs.get_mut(&job_id)?.epochs.as_mut()
    }
}

fn over() -> ApiError {
    ApiError::Conflict("the lease is of no leg that is under way".into())
}

impl Grid {
    /// Opens an epoch's relay, and lets go of the checkpoints before the one that it starts from.
    pub(super) fn begin_epoch(
        self: &Arc<Self>,
        live: &mut Live,
        job_id: JobId,
        leases: &[(DeviceId, Lease)],
    ) {
        let tiling = live.rounds.get(&job_id).and_then(|work| work.tiling());
        let Some((tiling, epochs)) = tiling.zip(live.epochs(job_id)) else { return };
        let relay = epochs.relay.insert(Arc::new(Relay::new(tiling, leases)));
        let kept_from = tiling.positions(relay.epoch.saturating_sub(1)).start;
        if epochs.attempts.first_key_value().is_some_and(|(&first, _)| first < kept_from) {
            epochs.attempts = epochs.attempts.split_off(&kept_from);
            let grid = Arc::clone(self);
            self.spawn(async move {
                let _turn = grid.orphan_lock.lock().await;
                match grid.store.drop_attempts_before(job_id, kept_from).await {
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
        let &ExchangeRequest { job_id, lease, ref sent, heard, ref tiles } = request;
        let relay =
            self.live().epochs(job_id).and_then(|epochs| epochs.relay.clone()).ok_or_else(over)?;
        let member = relay.member(host, lease).ok_or_else(over)?;
        let most = relay.tiling.tiles_at_once();
        if tiles.len() > most || tiles.iter().any(|&tile| relay.owner(tile) != Some(member)) {
            return Err(ApiError::Malformed(format!(
                "a call asks for up to {most} of its lease's tiles"
            )));
        }
        relay.send(member, sent, cells)?;
        if !cells.is_empty() {
            self.live()
                .jobs
                .entry(job_id)
                .and_modify(|job| job.history.traffic.uploaded += cells.len() as u64);
        }
        let mut halos = Vec::new();
        let mut cells = Vec::new();
        if let Some(heard) = heard {
            let listening =
                relay.over.run_until_cancelled(timeout(EXCHANGE_WAIT, relay.listen(member, heard)));
            let listened =
                self.stop.run_until_cancelled(listening).await.flatten().ok_or_else(over)?;
            for (halo, given) in listened.unwrap_or_default() {
                halos.push(halo);
                cells.extend_from_slice(&given);
            }
        }
        if !tiles.is_empty() {
            let read = self.checkpoint(job_id, &relay, tiles).await;
            // Once an epoch is over, its checkpoint may go at any moment.
            if relay.over.is_cancelled() {
                return Err(over());
            }
            let Some(mut read) = read? else {
                self.fail(
                    job_id,
                    "its checkpoint is missing from the server's blob store, or damaged".into(),
                );
                return Err(over());
            };
            cells.append(&mut read);
        }
        Ok((ExchangeReply { halos }, cells))
    }

    /// Some tiles as they are at the start of an epoch; `None` if any is lost.
    async fn checkpoint(
        &self,
        job_id: JobId,
        relay: &Relay,
        tiles: &[u32],
    ) -> Result<Option<Vec<u8>>> {
        let Some(before) = relay.epoch.checked_sub(1) else {
            let fed = self.live().rounds.get(&job_id).and_then(|work| work.block_input());
            let Some(BlockInput::Tiles { first, .. }) = fed else { return Ok(None) };
            return self
                .first_tiles(job_id, first, relay.tiling.tile_bytes(), tiles.to_vec())
                .await;
        };
        let size = relay.tiling.tile_bytes();
        let mut cells = Vec::new();
        let mut blob = None;
        for position in
            tiles.iter().map(|&tile| relay.tiling.positions(before).start + u64::from(tile))
        {
            let id = self
                .live()
                .epochs(job_id)
                .and_then(|epochs| epochs.attempts.get(&position).copied());
            let Some(id) = id else { return Ok(None) };
            let (attempt, result) = self.store.result(job_id, id).await?;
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
        job_id: JobId,
        file: Digest,
        size: usize,
        tiles: Vec<u32>,
    ) -> Result<Option<Vec<u8>>> {
        let known = self.live().epochs(job_id).map(|epochs| Arc::clone(&epochs.is_first_sound));
        let known = known.unwrap_or_default();
        let blobs = self.blobs.clone();
        // A large file may take longer than its caller waits.
        if !to_the_end(
            async move { known.get_or_try_init(|| blobs.is_intact(file)).await.copied() },
        )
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
