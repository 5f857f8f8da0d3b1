//! Serves a stepped job's `exchange` calls: it passes halos between devices, and sends them their tiles.

use std::io::Read;
use std::sync::Arc;

use anyhow::Result;
use idlegrid_common::protocol::{EXCHANGE_WAIT, ExchangeReply, ExchangeRequest};
use idlegrid_common::{BlockInput, HostId, JobId};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::api_error::ApiError;
use crate::background::run_to_completion;
use crate::blobs::Blobs;
use crate::commit::ResultReader;
use crate::dispatch::{Dispatcher, Epochs, Mailboxes};
use crate::store::Store;

pub struct HaloRelay {
    pub store: Arc<Store>,
    pub blobs: Blobs,
    pub dispatcher: Arc<Dispatcher>,
    pub stop: CancellationToken,
}

impl HaloRelay {
    /// Takes a request and its payload of cells, and returns the reply and its payload.
    pub async fn exchange(
        &self,
        host: HostId,
        request: &ExchangeRequest,
        cells: &[u8],
    ) -> Result<(ExchangeReply, Vec<u8>), ApiError> {
        let &ExchangeRequest { job_id, lease, ref sent, heard, ref tiles } = request;
        let mailboxes =
            self.read_epochs(job_id, |epochs| epochs.mailboxes.clone()).ok_or_else(epoch_over)?;
        let member = mailboxes.member(host, lease).ok_or_else(epoch_over)?;
        let limit = mailboxes.tiling.tiles_at_once();
        if tiles.len() > limit || tiles.iter().any(|&tile| mailboxes.owner(tile) != Some(member)) {
            return Err(ApiError::Malformed(format!(
                "a call asks for up to {limit} of its lease's tiles"
            )));
        }
        mailboxes.send(member, sent, cells)?;
        if !cells.is_empty() {
            self.dispatcher.count_uploaded(job_id, cells.len() as u64);
        }

        let mut halos = Vec::new();
        let mut payload = Vec::new();
        if let Some(heard) = heard {
            let waiting = timeout(EXCHANGE_WAIT, mailboxes.listen(member, heard));
            let waiting =
                self.stop.run_until_cancelled(mailboxes.ended.run_until_cancelled(waiting));
            for (halo, cells) in waiting.await.flatten().ok_or_else(epoch_over)?.unwrap_or_default()
            {
                halos.push(halo);
                payload.extend_from_slice(&cells);
            }
        }
        if !tiles.is_empty() {
            let read = self.read_tiles(job_id, &mailboxes, tiles).await;
            // Once an epoch has ended, its checkpoint may be deleted at any moment, so that is no error.
            if mailboxes.ended.is_cancelled() {
                return Err(epoch_over());
            }
            let Some(mut read) = read? else {
                let cause = "its checkpoint is missing from the server's blob store, or damaged";
                self.dispatcher.fail(job_id, cause.into());
                return Err(epoch_over());
            };
            payload.append(&mut read);
        }
        Ok((ExchangeReply { halos }, payload))
    }

    /// The cells of some tiles as they are at the start of an epoch; `None` if any is lost.
    async fn read_tiles(
        &self,
        job_id: JobId,
        &Mailboxes { tiling, epoch, .. }: &Mailboxes,
        tiles: &[u32],
    ) -> Result<Option<Vec<u8>>> {
        let size = tiling.tile_bytes();
        let Some(previous) = epoch.checked_sub(1) else {
            return self.read_initial_tiles(job_id, size, tiles.to_vec()).await;
        };
        let mut cells = Vec::new();
        let mut reader = ResultReader::new(&self.blobs);
        for &tile in tiles {
            let position = tiling.positions(previous).start + u64::from(tile);
            let id = self.read_epochs(job_id, |epochs| epochs.attempts.get(&position).copied());
            let Some(id) = id else { return Ok(None) };
            let (attempt, result) = self.store.result(job_id, id).await?;
            let all = reader.read(result, attempt.range.len() as usize * size).await?;
            let index = (position - attempt.range.start) as usize;
            let Some(tile) = all.as_ref().and_then(|all| all.chunks_exact(size).nth(index)) else {
                return Ok(None);
            };
            cells.extend_from_slice(tile);
        }
        Ok(Some(cells))
    }

    /// The cells of some tiles of `size` bytes, from the job's input; `None` if that is lost.
    async fn read_initial_tiles(
        &self,
        job_id: JobId,
        size: usize,
        tiles: Vec<u32>,
    ) -> Result<Option<Vec<u8>>> {
        let input =
            self.dispatcher.state().jobs.get(&job_id).and_then(|job| job.work.block_input());
        let Some(BlockInput::Tiles { first: file, .. }) = input else { return Ok(None) };
        let is_intact =
            self.read_epochs(job_id, |epochs| Some(Arc::clone(&epochs.is_initial_file_intact)));
        let is_intact = is_intact.unwrap_or_default();
        let blobs = self.blobs.clone();
        // Hashing a large file may take longer than the caller waits. Its retry then finds the answer.
        let check =
            async move { is_intact.get_or_try_init(|| blobs.is_intact(file)).await.copied() };
        if !run_to_completion(check).await? {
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

    /// Reads a stepped job's state under the dispatcher's lock; `None` if no such job is open.
    fn read_epochs<T>(&self, job_id: JobId, read: impl FnOnce(&Epochs) -> Option<T>) -> Option<T> {
        read(self.dispatcher.state().jobs.get(&job_id)?.epochs.as_ref()?)
    }
}

fn epoch_over() -> ApiError {
    ApiError::Conflict("the lease belongs to no epoch that is under way".into())
}
