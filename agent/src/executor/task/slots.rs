//! What the slots of one PC share: its cores, its memory, its jobs' files, and the tasks that are suspended.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use anyhow::Result;
use idlegrid_common::protocol::{DeviceInfo, Grant, MAX_SLOTS};
use idlegrid_common::task::blender::Version;
use idlegrid_common::task::{self, Access};
use idlegrid_common::{Abilities, Features, Programs};
use idlegrid_leases::SuspendedTasks;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep};

use super::Started;
use super::clearance::{Clearance, SlotOptions};
use super::handle::{Launcher, Options};
use super::job_files::{Job, SharedFiles};
use super::messages::{Request, Setup};
use super::run::{Slot, TaskError};
use super::runtimes::{Runtimes, Unpacked};
use super::transfer::TaskAddress;
use super::wasi;
use crate::context::AgentContext;
use crate::discovery::rough;
use crate::input_file::InputFile;
use crate::{Hardware, Limits, Priority, blender, cores, until};

/// The server limits the calls and the connections of a volunteer's host, so that has at most this many slots.
const MAX_VOLUNTEER_SLOTS: usize = 32;
/// How many unpacked runtimes, and how many compiled modules, are kept for later jobs.
const KEPT_RUNTIMES: usize = 4;
const KEPT_MODULES: usize = 32;
/// What a module's worker may use besides the module's memory and files.
const WORKER_BYTES: u64 = 512 << 20;
/// Memory is reserved in units of this size.
const MEMORY_UNIT: u64 = 1 << 20;
/// Suspended tasks are killed once less than this share of the PC's memory is available.
const SCARCE_MEMORY: f64 = 0.1;
/// How often the PC's memory is read while tasks are suspended, and how often the server is asked about them.
const MEMORY_CHECK: Duration = Duration::from_secs(1);
const WANTED_CHECK: Duration = Duration::from_secs(15);

/// The tasks of one slot that wait for the PC to be idle again.
pub(super) struct Suspended {
    pub slot: Arc<Slot>,
    pub started: Vec<Started>,
    pub jobs: Vec<Arc<Job>>,
    pub leases: SuspendedTasks,
    pub since: Instant,
}

pub struct Slots {
    /// One for each of the CPU's threads that are lent.
    pub count: usize,
    /// The CPU's position among the lent devices.
    pub cpu_index: usize,
    cpu: Hardware,
    pub(super) folder: PathBuf,
    pub(super) runtimes: Runtimes,
    modules: Runtimes,
    /// Whether they run native programs. They always run WebAssembly.
    pub programs: Programs,
    is_sandboxed: bool,
    lends_gpus: bool,
    /// The limits under which they were made.
    limits: Limits,
    has_lowest_priority: bool,
    /// The bytes that all tasks together may use.
    memory: u64,
    free_cores: Semaphore,
    free_memory: Semaphore,
    /// The memory that each slot's task uses now.
    memory_in_use: Mutex<BTreeMap<usize, u64>>,
    jobs: Mutex<Vec<Weak<Job>>>,
    /// Whether any slot has had a task in this active period. Until then only the first asks for work.
    has_demand: watch::Sender<bool>,
    suspended: Mutex<BTreeMap<usize, Suspended>>,
    /// The slots that have suspended tasks, and have yet to tell the server in this active period.
    resuming: watch::Sender<BTreeSet<usize>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Slots {
    /// The slots of the CPU that has this index among the lent devices.
    pub fn new(
        options: SlotOptions,
        clearance: &Clearance,
        cpu_index: usize,
        cpu: &Hardware,
    ) -> Arc<Self> {
        let SlotOptions { limits, priority, is_trusted, lends_gpus, folder, .. } = options;
        let count = cpu.threads().min(if is_trusted { MAX_SLOTS } else { MAX_VOLUNTEER_SLOTS });
        let memory = cpu.abilities.memory.min(u64::from(u32::MAX) * MEMORY_UNIT);
        Arc::new(Self {
            count,
            cpu_index,
            cpu: cpu.clone(),
            runtimes: Runtimes::new(folder.clone(), limits.disk.0, KEPT_RUNTIMES),
            modules: Runtimes::new(folder.clone(), limits.disk.0, KEPT_MODULES),
            programs: clearance.programs,
            is_sandboxed: limits.program_sandbox && clearance.problem.is_none(),
            lends_gpus,
            folder,
            limits: limits.clone(),
            has_lowest_priority: priority == Priority::Lowest,
            memory,
            free_cores: Semaphore::new(count),
            free_memory: Semaphore::new((memory / MEMORY_UNIT) as usize),
            memory_in_use: Mutex::default(),
            jobs: Mutex::default(),
            has_demand: watch::Sender::new(false),
            suspended: Mutex::default(),
            resuming: watch::Sender::default(),
        })
    }

    /// Whether new slots for this CPU, under these limits, would be the same.
    pub fn fit(&self, limits: &Limits, cpu_index: usize, cpu: &Hardware, lends_gpus: bool) -> bool {
        self.limits.lends_same_devices(limits)
            && self.lends_gpus == lends_gpus
            && (self.cpu_index, self.cpu.threads()) == (cpu_index, cpu.threads())
    }

    /// The slot with this number, from 0, as a device.
    ///
    /// The `n`th slot offers the `n`th part of the PC's cores and memory. So exactly as many slots can take a job's
    /// tasks as the PC has room for. Only the first offers the GPUs, and Blender.
    pub fn hardware(&self, number: usize) -> Hardware {
        let runs_native = self.programs == Programs::Runs;
        let features =
            if runs_native { native_features(&self.limits, number) } else { Features::default() };
        let parts = number + 1;
        let memory = self.memory / parts as u64;
        let abilities = Abilities {
            features: features.with(task::wasi::FEATURE),
            programs: self.programs,
            gpu: runs_native && self.lends_gpus && number == 0,
            cores: (self.count / parts) as u32,
            memory: if number == 0 { memory } else { rough(memory) },
            disk: self.limits.disk.0,
            ..Abilities::default()
        };
        Hardware { abilities, ..self.cpu.clone() }
    }

    pub fn info(&self, number: usize) -> DeviceInfo {
        match self.programs {
            Programs::Runs => DeviceInfo::of_slot(number, self.count, &blenders(number)),
            _ => DeviceInfo::of_wasi_slot(number, self.count),
        }
    }

    pub(super) fn note_demand(&self) {
        self.has_demand.send_if_modified(|has_demand| !std::mem::replace(has_demand, true));
    }

    /// Call it before an active period.
    pub fn prepare_active_period(&self) {
        self.has_demand.send_replace(self.has_suspended());
        self.resuming.send_replace(lock(&self.suspended).keys().copied().collect());
    }

    /// Call it when the server has answered a call of the slot with this number.
    pub fn on_reply(&self, number: usize) {
        self.resuming.send_if_modified(|resuming| resuming.remove(&number));
    }

    pub fn has_suspended(&self) -> bool {
        !lock(&self.suspended).is_empty()
    }

    /// Waits until the slot with this number should ask for work. A PC that gets no tasks then keeps only one
    /// connection open for them.
    pub async fn until_needed(&self, number: usize) {
        until(&self.has_demand.subscribe(), |&has_demand| has_demand || number == 0).await;
        // Until the server knows that a suspended task goes on, it would lease that task to this slot too.
        until(&self.resuming.subscribe(), |slots| slots.is_empty() || slots.contains(&number))
            .await;
    }

    /// The share of the lent cores that tasks have reserved.
    fn busy_share(&self) -> f64 {
        1.0 - self.free_cores.available_permits() as f64 / self.count as f64
    }

    /// The share of its time for which the CPU may run kernels. They get what tasks leave, and at least half.
    pub fn share_for_kernels(&self) -> f64 {
        (1.0 - self.busy_share()).max(0.5)
    }

    /// The share of their cores' time that tasks may use. They get at most half of the CPU while it runs a kernel.
    pub(super) fn share_beside_kernels(&self, agent: &AgentContext) -> f64 {
        let has_kernel = agent
            .activity
            .borrow()
            .devices
            .get(self.cpu_index)
            .is_some_and(|cpu| cpu.job.is_some());
        if has_kernel { (0.5 / self.busy_share()).min(1.0) } else { 1.0 }
    }

    /// The job of a grant. All slots get the same one, so that its files are copied once.
    pub(super) fn job(
        &self,
        grant: &Grant,
        abilities: &Abilities,
        manifest: InputFile,
    ) -> Result<Arc<Job>> {
        let new = Job::new(grant, abilities, manifest)?;
        let mut jobs = lock(&self.jobs);
        jobs.retain(|job| job.strong_count() > 0);
        let known = jobs.iter().filter_map(Weak::upgrade).find(|job| job.is_same_as(&new));
        Ok(known.unwrap_or_else(|| {
            let job = Arc::new(new);
            jobs.push(Arc::downgrade(&job));
            job
        }))
    }

    /// The memory that is set aside for a task whose job does not say what it needs.
    pub(super) fn memory_per_slot(&self) -> u64 {
        self.memory / self.count as u64
    }

    /// Waits until there are cores and memory for a task, and keeps them for as long as the result lives. Tasks of
    /// different jobs may together need more than the PC has.
    pub(super) async fn reserve(
        &self,
        cores: u32,
        memory: u64,
    ) -> [Option<SemaphorePermit<'_>>; 2] {
        let cores = self.free_cores.acquire_many(cores.min(self.count as u32)).await;
        let memory =
            self.free_memory.acquire_many((memory.min(self.memory) / MEMORY_UNIT) as u32).await;
        [cores.ok(), memory.ok()]
    }

    /// Counts a slot's task among those that use memory, for as long as the result lives.
    pub(super) fn count_memory(&self, slot: usize) -> MemoryInUse<'_> {
        MemoryInUse { slots: self, slot }
    }

    /// The folder with the machine code of a module, which is in the folder `shared` under its hash.
    pub(super) async fn compiled(
        &self,
        module: &task::InputFile,
        shared: &Path,
    ) -> Result<Arc<Unpacked>, TaskError> {
        let compile = async {
            let launcher = Launcher::start(Options {
                parent: &self.folder,
                shared_inputs: shared,
                runtime: None,
                slot: MAX_SLOTS,
                gpu: false,
                access: &Access { folders: wasi::readable_paths()?, ..Access::default() },
                // The module is copied. Some kernels refuse the last call of a copy that ends just at the limit.
                max_file_bytes: module.bytes.saturating_add(1),
                is_sandboxed: self.is_sandboxed,
                has_lowest_priority: self.has_lowest_priority,
            })?;
            tracing::debug!("compiling the module {}", module.digest);
            wasi::compile(launcher, module, self.memory).await
        };
        self.modules.get_file(module.digest, wasi::CODE, compile).await
    }

    pub(super) async fn start_launcher(
        &self,
        slot: usize,
        job: &Job,
        shared: &SharedFiles,
    ) -> Result<Launcher> {
        // A task never takes more than half of what is free, and its output is copied once before it is uploaded.
        let disk = self
            .limits
            .disk
            .0
            .min(fs4::available_space(&self.folder).map_or(u64::MAX, |free| free / 2));
        let mut command = job.command.clone();
        if command.blender.is_some() {
            prepare_blender(&mut command, job, shared);
        }
        let mut memory = job.memory.unwrap_or(self.memory);
        if let Some(module) = command.wasi {
            command.is_worker = true;
            command.access.folders = wasi::readable_paths()?;
            memory = module.memory.saturating_mul(2).saturating_add(WORKER_BYTES).min(self.memory);
        }
        let runtime =
            shared.runtime.as_ref().map(|(unpacked, _)| unpacked).or(shared.code.as_ref());
        let mut launcher = Launcher::start(Options {
            parent: &self.folder,
            shared_inputs: shared.path(),
            runtime: runtime.map(|unpacked| unpacked.path()),
            slot,
            gpu: job.gpu,
            access: &command.access,
            max_file_bytes: disk,
            is_sandboxed: self.is_sandboxed,
            has_lowest_priority: self.has_lowest_priority,
        })?;
        command.max_output = command.max_output.min(disk);
        if let Some(program) = &shared.program {
            command.words[0].clone_from(program);
        }
        let setup = Setup {
            command,
            runtime_program: shared.runtime.as_ref().map(|(_, program)| program.clone()),
            files: shared.files.clone(),
            folders: shared.folders.clone(),
            cores: job.cores,
            is_held_to_cores: self.count < cores(),
            memory,
            disk,
        };
        launcher.begin(&Request::Open(Box::new(setup))).await?;
        Ok(launcher)
    }

    pub(super) fn park(&self, tasks: Suspended) {
        lock(&self.suspended).insert(tasks.slot.number, tasks);
    }

    pub(super) fn unpark(&self, slot: usize) -> Option<Suspended> {
        lock(&self.suspended).remove(&slot)
    }

    /// Kills every suspended task. They refer to this, so call it before this is dropped.
    pub fn kill_suspended(&self) {
        drop(std::mem::take(&mut *lock(&self.suspended)));
    }

    /// Kills suspended tasks when they have waited too long, when the user needs their memory, or when they are no
    /// longer wanted. Run it between active periods.
    pub async fn watch_suspended(&self, agent: &AgentContext) -> Infallible {
        tokio::join!(self.kill_when_in_the_way(agent), self.kill_when_unwanted(agent));
        std::future::pending().await
    }

    async fn kill_when_in_the_way(&self, agent: &AgentContext) {
        while self.has_suspended() {
            sleep(MEMORY_CHECK).await;
            let limit = agent.limits.borrow().suspend_for.0;
            let is_needed = is_memory_scarce();
            let is_over =
                |_: &usize, tasks: &mut Suspended| is_needed || tasks.since.elapsed() > limit;
            let killed: Vec<_> = lock(&self.suspended).extract_if(.., is_over).collect();
            if !killed.is_empty() {
                let why = if is_needed {
                    "the PC needs their memory"
                } else {
                    "they have waited too long"
                };
                tracing::info!("ending the suspended tasks, since {why}");
            }
        }
    }

    async fn kill_when_unwanted(&self, agent: &AgentContext) {
        while self.has_suspended() {
            sleep(WANTED_CHECK).await;
            let address =
                |it: &Started| TaskAddress { job_id: it.run.job_id, position: it.run.range.start };
            let latest =
                |(&slot, tasks): (&usize, &Suspended)| Some((slot, address(tasks.started.last()?)));
            let tasks: Vec<_> = lock(&self.suspended).iter().filter_map(latest).collect();
            for (slot, task) in tasks {
                if !task.is_wanted(&agent.connection).await {
                    tracing::info!(
                        "ending a suspended task of job {}, which is no longer wanted",
                        task.job_id
                    );
                    self.unpark(slot);
                }
            }
        }
    }
}

/// One slot's entry in the sum of the memory that tasks use.
pub(super) struct MemoryInUse<'a> {
    slots: &'a Slots,
    slot: usize,
}

impl MemoryInUse<'_> {
    /// Records what the slot's task uses. Returns true if all tasks together use too much, and this one uses the most
    /// of several.
    pub fn is_too_much(&self, bytes: u64) -> bool {
        let mut all = lock(&self.slots.memory_in_use);
        all.insert(self.slot, bytes);
        all.len() > 1
            && all.values().sum::<u64>() > self.slots.memory
            && all.values().all(|&other| other <= bytes)
    }
}

impl Drop for MemoryInUse<'_> {
    fn drop(&mut self) {
        lock(&self.slots.memory_in_use).remove(&self.slot);
    }
}

/// Turns the command of a Blender job, which has only a script, into the one that starts Blender.
fn prepare_blender(command: &mut task::Command, job: &Job, shared: &SharedFiles) {
    let text = |path: &PathBuf| path.to_string_lossy().into_owned();
    let sent = shared.runtime.as_ref().map(|(_, program)| program.clone());
    let program = job.blender.map(|it| text(&it.program)).or(sent).unwrap_or_default();
    let arguments = blender::arguments(program.as_ref(), &command.words[0]);
    command.words = [program].into_iter().chain(arguments).collect();
    if let Some(own) = job.blender {
        command.access.folders.extend(own.needs.iter().map(text));
        command.environment.extend(own.modules.as_ref().map(|it| ("PYTHONPATH".into(), text(it))));
    }
    if job.gpu {
        command.environment.insert("IDLEGRID_GPU".into(), "1".into());
    }
}

/// The versions that the slot with this number offers.
fn blenders(number: usize) -> Vec<Version> {
    blender::installed().iter().filter(|_| number == 0).map(|it| it.version).collect()
}

/// That of commands, those of Blender, and one for each thing that the limits open to each account.
fn native_features(limits: &Limits, number: usize) -> Features {
    let writable = &limits.program_writable_folders;
    let access = Access {
        network: limits.program_network,
        folders: limits.program_folders.iter().chain(writable).cloned().collect(),
        writable_folders: writable.clone(),
    };
    let accounts = limits.program_accounts.iter();
    let opened = accounts.flat_map(|account| access.features(account));
    let names: Vec<_> = blenders(number).into_iter().map(Version::feature).chain(opened).collect();
    [task::FEATURE]
        .into_iter()
        .chain((number == 0).then_some(task::blender::FEATURE))
        .chain(names.iter().map(String::as_str))
        .take(Features::MAX - 1)
        .collect()
}

fn is_memory_scarce() -> bool {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    system.is_ok_and(|it| (it.available_memory() as f64) < SCARCE_MEMORY * it.total_memory() as f64)
}
