//! The executor for kernels, built-in or an owner's, on an OpenCL device or natively on the CPU.
//!
//! - `process` is the child process in which kernels run.
//! - `pipeline` keeps that process busy, and handles its replies, crashes and hangs.
//! - `epoch` and `exchange` move the tiles and halos of stepped jobs.

mod clock;
mod epoch;
mod exchange;
mod fault_locator;
mod loaded;
mod pipeline;
pub mod process;

use std::sync::Arc;

use idlegrid_common::{JobId, SliceId, Work};
use idlegrid_leases::LeaseTable;
use tokio::sync::mpsc;

use self::epoch::Epochs;
use self::exchange::FinishedExchange;
pub(crate) use self::loaded::launch_size;
use self::pipeline::{Pipeline, Progress};
use super::{Assignment, Executor};
use crate::context::DeviceContext;
use crate::inputs::Inputs;

pub struct KernelExecutor {
    pipeline: Pipeline,
    /// The outcomes of the current epoch's calls to the server.
    exchanges: mpsc::UnboundedReceiver<FinishedExchange>,
}

pub enum KernelEvent {
    Exchange(FinishedExchange),
    Process(Progress),
}

impl KernelExecutor {
    /// No process is started until there is a job to load.
    pub fn new(device: &DeviceContext, assignment: Assignment) -> Self {
        let (epochs, exchanges) = Epochs::new(Arc::clone(&device.agent));
        Self { pipeline: Pipeline::new(device.clone(), assignment, epochs), exchanges }
    }
}

impl Executor for KernelExecutor {
    type Event = KernelEvent;

    fn start_work(&mut self, lease_table: &mut LeaseTable, inputs: &mut Inputs) {
        self.pipeline.fill_queue(lease_table, inputs);
    }

    async fn next_event(&mut self, lease_table: &LeaseTable) -> KernelEvent {
        tokio::select! {
            biased;
            Some(exchange) = self.exchanges.recv() => KernelEvent::Exchange(exchange),
            progress = self.pipeline.progress(lease_table) => KernelEvent::Process(progress),
        }
    }

    fn on_event(&mut self, event: KernelEvent, lease_table: &mut LeaseTable) {
        match event {
            KernelEvent::Exchange(exchange) => {
                self.pipeline.epochs.on_exchange(exchange, lease_table)
            }
            KernelEvent::Process(progress) => self.pipeline.on_progress(progress, lease_table),
        }
    }

    fn has_input(&self, job_id: JobId, _: &Work, slice: Option<SliceId>) -> bool {
        match slice {
            Some(slice) => self.pipeline.has_slice(job_id, slice),
            None => self.pipeline.is_loaded(job_id),
        }
    }

    fn is_idle(&self) -> bool {
        self.pipeline.is_idle()
    }
}
