//! Handles the kernel process's replies, crashes and hangs.

use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use bytes::Bytes;
use idlegrid_common::protocol::{MAX_FAILURE_BYTES, plain_text};
use idlegrid_leases::{LeaseTable, Run, Stage};

use super::{LOAD_LIMIT, Launch, Loaded, Pipeline, Progress, Step};
use crate::executor::kernel::process::{Reply, UnreadableInput};

impl Pipeline {
    pub fn on_progress(&mut self, progress: Progress, lease_table: &mut LeaseTable) {
        self.clock.restart();
        match (progress, self.steps.pop_front()) {
            (Progress::SleepEnded, _) => return,
            (Progress::Idle, _) => {
                self.end_child(lease_table);
                return idlegrid_system::trim_memory();
            }
            (Progress::Replied(reply), Some(step)) => {
                match reply.and_then(|reply| self.complete(&step, reply, lease_table)) {
                    Ok(()) => return,
                    Err(error) => self.on_failure(&step, &error, false, lease_table),
                }
            }
            (Progress::Hung(limit), Some(step)) => {
                let is_custom = matches!(&step, Step::Launch { run, .. } if self.fault_locators.contains_key(&run.job_id));
                let advice = if is_custom {
                    "; if it needs longer, raise `time_limit`, or lower a reduction's `batch`"
                } else {
                    ""
                };
                let error =
                    anyhow!("the kernel hung, and was ended after {} s{advice}", limit.as_secs());
                self.on_failure(&step, &error, true, lease_table);
            }
            (Progress::Unwanted, _) => {
                let name = &self.device.hardware.description.name;
                tracing::info!("ending a launch on {name} that is no longer wanted");
            }
            _ => {}
        }
        // After any error the driver's state is unknown, so the next launch gets a new child.
        self.end_child(lease_table);
    }

    fn complete(
        &mut self,
        step: &Step,
        (reply, results): (Reply, Bytes),
        lease_table: &mut LeaseTable,
    ) -> Result<()> {
        let out_of_turn = || anyhow!("the kernel process answered out of turn");
        let Reply::Done { busy } = reply else { return Err(out_of_turn()) };
        let busy = Duration::from(busy).min(LOAD_LIMIT * 2);
        let (run, launch) = match step {
            Step::Launch { run, launch } => (run, launch),
            Step::Load(job_id) => {
                let name = &self.device.hardware.description.name;
                let seconds = busy.as_secs_f64();
                tracing::info!("loaded job {} on {name} in {seconds:.2} s", job_id);
                return Ok(());
            }
        };
        self.fault_locators.entry(run.job_id).and_modify(|locator| locator.on_launch(busy));
        self.device.agent.meter.on_launch(self.device.index, busy);
        let cost =
            lease_table.on_launch(run.job_id, busy, self.clock.since - self.device.time_origin);
        let Some(at) = self.find(run.job_id) else { return Ok(()) };
        let Loaded { work, size, .. } = &mut self.loaded[at];
        let parts = match launch {
            Launch::Parts(parts) => parts,
            Launch::Tiles(superstep) => {
                let tiles = superstep.tiles.len() as u64;
                size.measure(tiles, busy);
                let expected = work.tiling().map(|tiling| superstep.output_bytes(tiling));
                ensure!(Some(results.len()) == expected, out_of_turn());
                lease_table.telemetry.on_computed(run.job_id, tiles, cost);
                let epoch = self.epochs.current.as_mut().filter(|epoch| epoch.lease == run.lease);
                if let Some(epoch) = epoch {
                    epoch.finish_superstep(superstep, cost, &results);
                }
                return Ok(());
            }
        };
        size.measure(parts.end - parts.start, busy);
        let per_block = u64::from(work.kernel().shape.parts);
        let blocks = run.range.len();
        self.busy =
            if parts.start == run.range.start * per_block { cost } else { self.busy + cost };
        if parts.end == run.range.end * per_block {
            ensure!(results.len() == blocks as usize * work.result_bytes(), out_of_turn());
            lease_table.finish(run, self.busy, &results);
        }
        Ok(())
    }

    /// Gives up the job of a failed request, or lets an owner's kernel retry to find the failing
    /// block.
    fn on_failure(
        &mut self,
        step: &Step,
        error: &Error,
        has_hung: bool,
        lease_table: &mut LeaseTable,
    ) {
        match step {
            Step::Load(job_id) | Step::Launch { run: Run { job_id, .. }, .. }
                if error.is::<UnreadableInput>() =>
            {
                self.device.agent.give_up(lease_table, *job_id, Stage::Preparing, error);
            }
            Step::Load(job_id) if self.device.agent.cache.is_disk_full() => {
                self.device.agent.give_up(
                    lease_table,
                    *job_id,
                    Stage::Preparing,
                    &anyhow!("the disk is full"),
                );
            }
            Step::Load(job_id) => {
                self.device.agent.give_up(lease_table, *job_id, Stage::Building, error)
            }
            Step::Launch { run, .. } => {
                if self
                    .fault_locators
                    .get_mut(&run.job_id)
                    .is_some_and(|locator| locator.should_retry(run.range, has_hung))
                {
                    let job = run.job_id;
                    let cause = plain_text(&error.to_string(), MAX_FAILURE_BYTES);
                    tracing::info!("job {job}: {cause}; trying the launch's blocks singly");
                } else {
                    self.device.agent.give_up(
                        lease_table,
                        run.job_id,
                        Stage::Computing(run),
                        error,
                    );
                }
            }
        }
    }
}
