//! The agent's main loop. It computes during active periods, in which the PC is available. After
//! each, it delivers the results that are still unsent.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use idlegrid_common::protocol::REST_REPEAT;
use idlegrid_common::{HostId, JoinLink, Programs};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::activity::{DeviceActivity, SLOTS_LABEL};
use crate::cache::Cache;
use crate::context::{AgentContext, DeviceContext};
use crate::device_loop::ActivePeriod;
use crate::discovery::{Discovery, DiscoveryOptions};
use crate::executor::task::clearance::SlotOptions;
use crate::executor::task::slots::Slots;
use crate::folder::{INPUTS, KERNELS, LOCK, Lock, TASKS};
use crate::identity::{Identity, Joining};
use crate::limits_file::LimitsFile;
use crate::result_spool::ResultSpool;
use crate::suspend::SuspendDetector;
use crate::{
    Activity, Availability, DataFolder, Hardware, Limits, Priority, device_loop, discovery, until,
};
use idlegrid_limits::DeviceLabel;

/// How long the agent tries to deliver its spool before it writes the spool to disk.
const LEAVING_TIME: Duration = Duration::from_secs(5);
/// How often an agent that waits for work checks whether the PC has slept.
const SLEEP_CHECK: Duration = Duration::from_secs(10);
/// How long an agent with a copied identity waits after it has failed to get one of its own.
const SPLIT_RETRY: Duration = Duration::from_secs(5);
/// How long until drivers that had problems are probed again. A driver may have been slow, or a GPU
/// inaccessible, only for a while.
const DRIVER_RETRY: Duration = Duration::from_secs(3600);

/// How to run an agent.
pub struct Config {
    /// The folder for its identity and its cache of inputs, which no other agent may be using.
    pub data: DataFolder,
    /// The lock on `data`, if the caller has already taken it.
    pub lock: Option<Lock>,
    /// The folder for compiled kernels. By default it is within `data`.
    pub kernel_cache: Option<PathBuf>,
    /// The grid to join. By default, the one that it joined before.
    pub join: Option<JoinLink>,
    /// How long to go on trying to join.
    pub patience: Duration,
    /// For benchmarks: in place of the PC's devices, lend one simulated device of this speed, which
    /// sleeps for each block's cost.
    pub sleeper: Option<f64>,
    /// How its kernels rank among the PC's programs.
    pub priority: Priority,
    /// What it may run and use.
    pub limits: watch::Receiver<Limits>,
    /// Whether it may work.
    pub availability: watch::Receiver<Availability>,
    /// While this is true, it lets its tasks end and takes no new work.
    pub draining: watch::Receiver<bool>,
    /// Where it publishes what it is doing.
    pub activity: watch::Sender<Activity>,
}

impl Config {
    /// For an agent that may always work, at normal priority, with limits that never change.
    pub fn always_available(data: DataFolder, link: JoinLink, limits: Limits) -> Self {
        Self {
            data,
            lock: None,
            kernel_cache: None,
            join: Some(link),
            patience: Duration::MAX,
            sleeper: None,
            priority: Priority::Normal,
            limits: watch::channel(limits).1,
            availability: Availability::always(),
            draining: watch::channel(false).1,
            activity: watch::Sender::default(),
        }
    }
}

/// An agent that has joined, and knows its devices.
pub struct Agent {
    /// The devices that it will use.
    pub devices: Vec<Hardware>,
    data: DataFolder,
    identity: Identity,
    /// The options with which `devices` were found.
    options: DiscoveryOptions,
    /// If discovery had problems, it is repeated before the first active period after this time.
    retry_drivers_at: Option<Instant>,
    /// The slots that run owners' programs.
    slots: Option<Arc<Slots>>,
    /// Why it runs no native programs, although its limits allow them.
    program_problem: Option<String>,
    draining: watch::Receiver<bool>,
    context: Arc<AgentContext>,
    _lock: Lock,
}

impl Agent {
    /// Finds the devices and joins.
    pub fn start(config: Config) -> BoxFuture<'static, Result<Self>> {
        Box::pin(Self::discover_and_join(config))
    }

    async fn discover_and_join(config: Config) -> Result<Self> {
        let Config { data, limits, availability, activity, priority, .. } = config;
        let lock = match config.lock {
            Some(lock) => lock,
            None => data.lock()?,
        };
        let options = DiscoveryOptions {
            limits: limits.borrow().clone(),
            priority,
            kernel_cache: config.kernel_cache.unwrap_or_else(|| data.join(KERNELS)),
            secret: data.join(LOCK),
            tests: &discovery::ADMISSION_TESTS,
        };
        let discovered = match config.sleeper {
            Some(speed) => {
                Discovery { devices: vec![Hardware::sleeper(speed)], ..Discovery::default() }
            }
            None => match discovery::find(&options).await {
                // It must go on checking in, or the admin could not take that limit away again.
                Err(error)
                    if LimitsFile::read(&data)
                        .is_ok_and(|it| it.site.limits.contains_key("device")) =>
                {
                    Discovery::failed(error)
                }
                found => found?,
            },
        };
        let on_retry = |cause: String| {
            if activity.borrow().server_error.as_ref() != Some(&cause) {
                tracing::warn!("cannot join yet: {cause}");
            }
            activity.send_modify(|activity| activity.server_error = Some(cause));
        };
        let mut identity = match config.join {
            Some(link) => {
                let joining = Joining {
                    link,
                    volunteer: None,
                    renews_consent: false,
                    patience: config.patience,
                };
                Identity::join(&data, joining, limits.clone(), on_retry).await?
            }
            None => Identity::load(&data)?,
        };
        identity.note_origin(&data);
        activity.send_modify(|activity| activity.server_error = None);
        let context = AgentContext {
            connection: Arc::new(identity.connection(limits.clone())),
            cache: Cache::open(&data.join(INPUTS), options.limits.disk.0)?,
            meter: Default::default(),
            limits,
            availability,
            activity,
            instance: getrandom::u64()?,
            is_copy: false.into(),
        };
        let mut agent = Self {
            devices: Vec::new(),
            data,
            identity,
            options,
            retry_drivers_at: None,
            slots: None,
            program_problem: None,
            draining: config.draining,
            context: Arc::new(context),
            _lock: lock,
        };
        agent.lend(discovered).await;
        Ok(agent)
    }

    /// Its id on the grid.
    pub fn id(&self) -> HostId {
        self.identity.host
    }

    /// How many tasks it can run at once.
    pub fn slots(&self) -> usize {
        self.slots.as_ref().map_or(0, |slots| slots.count)
    }

    /// Why it runs no native programs, although its limits allow them.
    pub fn program_problem(&self) -> Option<&str> {
        self.program_problem.as_deref()
    }

    /// Subscribes to what it is doing.
    pub fn activity(&self) -> watch::Receiver<Activity> {
        self.context.activity.subscribe()
    }

    /// Works until `stop`, then reports what is finished and hands back the rest.
    pub fn run(self, stop: CancellationToken) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.work(stop))
    }

    async fn work(mut self, stop: CancellationToken) -> Result<()> {
        let mut result_spool = ResultSpool::load(&self.data);
        let worked = self.run_active_periods(&stop, &mut result_spool).await;
        if let Some(slots) = &self.slots {
            slots.kill_suspended();
        }
        worked?;
        // If the server is unreachable, store first: a PC that is shutting down may kill the agent
        // during the attempt to deliver.
        if self.context.activity.borrow().server_error.is_some() {
            result_spool.store(&self.data).ok();
        }
        timeout(LEAVING_TIME, result_spool.deliver(&self.context)).await.ok();
        if result_spool.has_results() {
            tracing::warn!(
                "the server has not taken all finished blocks; they go at the next start"
            );
        }
        result_spool.store(&self.data)
    }

    async fn run_active_periods(
        &mut self,
        stop: &CancellationToken,
        result_spool: &mut ResultSpool,
    ) -> Result<()> {
        loop {
            let slots = self.slots.clone();
            let context = Arc::clone(&self.context);
            let watch_suspended = async { Some(slots.as_ref()?.watch_suspended(&context).await) };
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                ready = self.prepare(result_spool) => ready?,
                Some(never) = watch_suspended => match never {},
            }
            self.run_active_period(stop, result_spool).await?;
        }
    }

    /// Delivers the spool, replaces a copied identity, follows changes of the limits, and returns
    /// when an active period can begin.
    async fn prepare(&mut self, result_spool: &mut ResultSpool) -> Result<()> {
        // Results that cannot be delivered promptly go to disk, if there is space, in case the PC
        // is switched off.
        let at_once = timeout(LEAVING_TIME, result_spool.deliver(&self.context)).await;
        at_once.unwrap_or_else(|_| result_spool.store(&self.data).or(Ok(())))?;
        loop {
            tokio::select! {
                biased;
                delivered = result_spool.deliver(&self.context) => break delivered?,
                // A server may refuse the results until the agent has been updated.
                () = self.until_drained() => self.stay_drained().await,
            }
        }
        result_spool.store(&self.data).ok();
        self.context.activity.send_modify(|activity| activity.is_sync_failing = false);
        self.show_devices();
        idlegrid_system::trim_memory();
        if self.context.is_copy.swap(false, Ordering::Relaxed) {
            if let Err(error) = self
                .identity
                .split(&self.data, &self.context.connection, self.context.instance)
                .await
            {
                tracing::warn!("this agent shares its identity with another: {error:#}");
                sleep(SPLIT_RETRY).await;
            }
            self.show_devices();
        }
        loop {
            tokio::select! {
                biased;
                () = self.lending_limits_changed() => self.rediscover().await,
                () = self.until_drained() => self.stay_drained().await,
                () = until(&self.context.availability, |availability| availability.is_available) => {
                    if self.retry_drivers_at.is_none_or(|then| then > Instant::now()) {
                        return Ok(());
                    }
                    self.rediscover().await;
                }
                never = self.report_pause_reason() => match never {},
            }
        }
    }

    /// Between two active periods, waits until the agent is draining and has no suspended task.
    async fn until_drained(&self) {
        loop {
            until(&self.draining, |&is_draining| is_draining).await;
            if !self.slots.as_ref().is_some_and(|slots| slots.has_suspended()) {
                return;
            }
            sleep(SLEEP_CHECK).await;
        }
    }

    /// Shows the agent as drained, for as long as it is asked to drain.
    async fn stay_drained(&self) {
        self.context.activity.send_modify(|activity| activity.is_drained = true);
        until(&self.draining, |is_draining| !is_draining).await;
        self.context.activity.send_modify(|activity| activity.is_drained = false);
    }

    /// Tells the server why the agent is paused, at each change and at intervals. Only the fleet
    /// page shows this, so a failed call is not retried.
    async fn report_pause_reason(&self) -> Infallible {
        loop {
            let rest = self.context.availability.borrow().rest;
            if let Some(why) = rest {
                self.context.connection.report_pause(why).await.ok();
            }
            timeout(
                REST_REPEAT,
                until(&self.context.availability, |availability| availability.rest != rest),
            )
            .await
            .ok();
        }
    }

    /// Waits until the limits change in a way that needs the devices to be found again.
    async fn lending_limits_changed(&self) {
        until(&self.context.limits, |limits| !limits.lends_same_devices(&self.options.limits))
            .await;
    }

    async fn rediscover(&mut self) {
        self.options.limits = self.context.limits.borrow().clone();
        self.context.cache.set_limit(self.options.limits.disk.0);
        self.context.activity.send_modify(|activity| activity.is_discovering = true);
        self.lend(discovery::find(&self.options).await.unwrap_or_else(Discovery::failed)).await;
        self.context.activity.send_modify(|activity| activity.is_discovering = false);
    }

    /// Makes the discovered devices whose share is above 0 the ones that are lent.
    async fn lend(&mut self, Discovery { mut devices, mut notes, .. }: Discovery) {
        self.retry_drivers_at = (!notes.is_empty()).then(|| Instant::now() + DRIVER_RETRY);
        let share = |device: &Hardware| self.options.limits.shares.of(device.label).0;
        // A task cannot be kept to one GPU, or to a share of its time.
        let lends_gpus = devices.iter().any(|device| device.label != DeviceLabel::Cpu)
            && self.options.limits.shares.has_all_gpus_in_full();
        devices.retain(|device| share(device) > 0);
        let programs = self.find_slots(&devices, lends_gpus).await;
        if let Some(why) = &self.program_problem {
            notes.push(format!("owners' programs are refused: {why}"));
        }
        for device in &mut devices {
            device.abilities.programs = programs;
        }
        if devices.is_empty() {
            tracing::warn!("no device is lent; see `devices`");
        }
        for note in &notes {
            tracing::warn!("{note}");
        }
        for Hardware { description: device, .. } in &devices {
            tracing::info!(
                "working as host {} with {} ({})",
                self.id(),
                device.name,
                device.driver
            );
        }
        self.context.meter.lend(&devices);
        self.devices = devices;
        self.context.activity.send_modify(|activity| activity.driver_notes = notes);
        self.show_devices();
    }

    /// Gives the CPU among these devices slots, if the limits allow owners' kernels, or allow programs and the sandbox
    /// holds. Slots that would be the same are kept, with their suspended tasks.
    async fn find_slots(&mut self, devices: &[Hardware], lends_gpus: bool) -> Programs {
        let limits = &self.options.limits;
        let cpu = devices.iter().enumerate().find(|(_, device)| device.label == DeviceLabel::Cpu);
        if let (Some(slots), Some((index, cpu))) = (&self.slots, cpu)
            && slots.fit(limits, index, cpu, lends_gpus)
        {
            return slots.programs;
        }
        if let Some(slots) = self.slots.take() {
            slots.kill_suspended();
        }
        self.program_problem = None;
        let Some((index, cpu)) = cpu.filter(|_| limits.allow_programs || limits.allow_custom)
        else {
            return Programs::NoConsent;
        };
        let options = SlotOptions {
            limits,
            priority: self.options.priority,
            is_trusted: self.identity.volunteer.is_none(),
            lends_gpus,
            folder: self.data.join(TASKS),
            secret: self.options.secret.clone(),
        };
        let clearance = match options.clearance().await {
            Ok(clearance) => clearance,
            Err(error) => {
                self.program_problem = Some(format!("{error:#}"));
                return Programs::NoSandbox;
            }
        };
        if clearance.programs == Programs::Runs || limits.allow_custom {
            self.slots = Some(Slots::new(options, &clearance, index, cpu));
        }
        self.program_problem = clearance.problem.filter(|_| limits.allow_programs);
        clearance.programs
    }

    /// Publishes the lent devices, as idle.
    fn show_devices(&self) {
        let limits = self.context.limits.borrow().clone();
        let idle = |(index, hardware): (usize, &Hardware)| DeviceActivity {
            label: hardware.label.to_string(),
            name: hardware.description.name.clone(),
            is_gpu: hardware.label != DeviceLabel::Cpu,
            job: None,
            is_delivering: false,
            draw: Some(self.context.meter.draw(index, hardware, &limits)),
            stands_by: false,
        };
        let slots = self.slots.as_ref().map(|slots| DeviceActivity {
            label: SLOTS_LABEL.into(),
            name: slots.info(0).name,
            draw: None,
            ..idle((slots.cpu_index, &slots.hardware(0)))
        });
        self.context.activity.send_modify(|activity| {
            activity.joined = Some((self.id(), Arc::clone(&self.context.connection)));
            activity.devices = self.devices.iter().enumerate().map(idle).chain(slots).collect();
        });
    }

    /// Runs every device's loop until the active period ends, and adds their last calls to the
    /// spool.
    async fn run_active_period(
        &self,
        stop: &CancellationToken,
        result_spool: &mut ResultSpool,
    ) -> Result<()> {
        let active_period = ActivePeriod {
            end: stop.child_token(),
            stop: stop.clone(),
            sleep: SuspendDetector::start(),
        };
        let drain = CancellationToken::new();
        let mut loops = JoinSet::new();
        for (index, hardware) in self.devices.iter().cloned().enumerate() {
            let shared_with = self.slots.clone().filter(|slots| slots.cpu_index == index);
            let program_problem =
                self.program_problem.clone().filter(|_| hardware.label == DeviceLabel::Cpu);
            let device = DeviceContext::new(Arc::clone(&self.context), index, hardware);
            loops.spawn(device_loop::run(
                DeviceContext { shared_with, program_problem, drain: drain.clone(), ..device },
                active_period.clone(),
            ));
        }
        if let Some(slots) = &self.slots {
            slots.reset_demand();
            for number in 0..slots.count {
                let slot = DeviceContext::of_slot(Arc::clone(&self.context), slots, number);
                loops.spawn(device_loop::run(
                    DeviceContext { drain: drain.clone(), ..slot },
                    active_period.clone(),
                ));
            }
        }
        let slept = async {
            while !active_period.sleep.has_slept() {
                sleep(SLEEP_CHECK).await;
            }
        };
        let drained = async {
            until(&self.draining, |&is_draining| is_draining).await;
            drain.cancel();
            // Another slot's task may take hours more, so each device's results go as soon as it is done.
            while let Some(calls) = loops.join_next().await {
                result_spool.add(calls??);
                timeout(LEAVING_TIME, result_spool.deliver(&self.context))
                    .await
                    .unwrap_or(Ok(()))?;
            }
            anyhow::Ok(())
        };
        // The devices that have stopped start again only in a new active period.
        let called_off = async {
            drain.cancelled().await;
            until(&self.draining, |is_draining| !is_draining).await;
        };
        tokio::select! {
            drained = drained => drained?,
            () = called_off => {}
            () = until(&self.context.availability, |availability| !availability.is_available) => {}
            () = self.lending_limits_changed() => {}
            () = slept => {}
            never = self.context.meter.run(&self.context.activity) => match never {},
            () = active_period.end.cancelled() => {}
        }
        active_period.end.cancel();
        if active_period.sleep.has_slept() {
            tracing::info!("the PC has slept; starting afresh");
        }
        while let Some(calls) = loops.join_next().await {
            result_spool.add(calls??);
        }
        Ok(())
    }
}
