//! Executors run jobs' programs. There is one for each sort of [`Program`].
//!
//! The [device loop](crate::device_loop) gets leases and downloads their inputs, and knows nothing of
//! how blocks are computed. An executor takes blocks from the lease table, computes them, and puts
//! the results back. It never calls the server for work.
//!
//! To add one, implement [`Executor`] in a new folder here, and add its line to `executors!` below.

pub mod kernel;
pub mod task;

use std::sync::Arc;

use idlegrid_common::protocol::RunningTask;
use idlegrid_common::{JobId, Program, SliceId, Work};
use idlegrid_leases::LeaseTable;

use crate::inputs::Inputs;

/// Computes the blocks of one sort of program on one device, for one active period.
///
/// The device loop calls [`start_work`](Self::start_work) after everything that happens, and then waits
/// for [`next_event`](Self::next_event) among other things. No method may block. Dropping an executor must
/// stop all that it runs at once, because that is how the agent gives way to the PC's user.
pub trait Executor {
    /// Something that has happened, such as a finished computation or a time limit that has passed.
    type Event;

    /// Starts as much as it can of the jobs whose inputs are ready, with [`LeaseTable::start`]. It must
    /// keep to the lease table's duty cycle.
    fn start_work(&mut self, lease_table: &mut LeaseTable, inputs: &mut Inputs);

    /// Waits for the next event, for ever if nothing runs. The future is often dropped before it is
    /// ready, and no event may be lost by that.
    async fn next_event(&mut self, lease_table: &LeaseTable) -> Self::Event;

    /// Acts on an event. Results go to [`LeaseTable::finish`], and failures to
    /// [`AgentContext::give_up`](crate::context::AgentContext::give_up).
    fn on_event(&mut self, event: Self::Event, lease_table: &mut LeaseTable);

    /// Whether it already has a job's whole inputs, or the given slice. All else is fetched for it.
    fn has_input(&self, job_id: JobId, work: &Work, slice: Option<SliceId>) -> bool;

    /// Whether it is neither computing nor sleeping between computations.
    fn is_idle(&self) -> bool;

    /// Whether any task has been started, and has no outcome yet.
    fn has_tasks(&self) -> bool {
        false
    }

    /// The task that it is running, for the job's owner to follow.
    fn running_task(&self) -> Option<RunningTask> {
        None
    }

    /// Called when the active period ends, unless the agent is stopping. It may freeze what it runs, and keep that
    /// for the device's next executor, with [`LeaseTable::suspend`].
    fn suspend(&mut self, _lease_table: &mut LeaseTable) {}

    /// Called before anything else, to take up what the device's last executor suspended.
    fn resume(&mut self, _lease_table: &mut LeaseTable) {}
}

/// Selects the leases that are one executor's. All executors of a device share its lease table.
#[derive(Clone, Copy)]
pub struct Assignment(fn(&Program) -> bool);

impl Assignment {
    /// The executor's own among [`LeaseTable::jobs`].
    pub fn jobs(self, lease_table: &LeaseTable) -> impl Iterator<Item = (JobId, &Arc<Work>)> {
        lease_table.jobs().filter(move |(_, work)| self.0(&work.program))
    }

    /// Puts the executor's started blocks back in the queue, because their results will not come.
    pub fn restart(self, lease_table: &mut LeaseTable) {
        lease_table.restart(|work| self.0(&work.program));
    }
}

/// Defines `Executors`, which holds one executor for each variant of [`Program`] and is itself an
/// [`Executor`]. Each listed type has `fn new(&DeviceContext, Assignment) -> Self`. A variant that has no
/// line does not compile.
///
/// A list of trait objects would have to box a future on every turn of the device loop.
macro_rules! executors {
    ($($variant:ident => $field:ident: $executor:ty,)+) => {
        /// All executors of one device.
        pub struct Executors {
            $($field: $executor,)+
        }

        /// An event of one of a device's executors.
        pub enum AnyEvent {
            $($variant(<$executor as Executor>::Event),)+
        }

        impl Executors {
            pub fn new(device: &crate::context::DeviceContext) -> Self {
                Self {$(
                    $field: <$executor>::new(
                        device,
                        Assignment(|program| matches!(program, Program::$variant(_))),
                    ),
                )+}
            }
        }

        impl Executor for Executors {
            type Event = AnyEvent;

            fn start_work(&mut self, lease_table: &mut LeaseTable, inputs: &mut Inputs) {
                $(self.$field.start_work(lease_table, inputs);)+
            }

            async fn next_event(&mut self, lease_table: &LeaseTable) -> AnyEvent {
                tokio::select! {
                    biased;
                    $(event = self.$field.next_event(lease_table) => AnyEvent::$variant(event),)+
                }
            }

            fn on_event(&mut self, event: AnyEvent, lease_table: &mut LeaseTable) {
                match event {
                    $(AnyEvent::$variant(event) => self.$field.on_event(event, lease_table),)+
                }
            }

            fn has_input(&self, job_id: JobId, work: &Work, slice: Option<SliceId>) -> bool {
                match work.program {
                    $(Program::$variant(_) => self.$field.has_input(job_id, work, slice),)+
                }
            }

            fn is_idle(&self) -> bool {
                $(self.$field.is_idle())&&+
            }

            fn has_tasks(&self) -> bool {
                $(self.$field.has_tasks())||+
            }

            fn running_task(&self) -> Option<RunningTask> {
                None$(.or_else(|| self.$field.running_task()))+
            }

            fn suspend(&mut self, lease_table: &mut LeaseTable) {
                $(self.$field.suspend(lease_table);)+
            }

            fn resume(&mut self, lease_table: &mut LeaseTable) {
                $(self.$field.resume(lease_table);)+
            }
        }
    };
}

executors! {
    Kernel => kernel: kernel::KernelExecutor,
    Command => task: task::TaskExecutor,
}
