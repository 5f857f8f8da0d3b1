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
use idlegrid_common::{HostId, JoinLink};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::cache::Cache;
use crate::context::AgentContext;
use crate::device_loop::ActivePeriod;
use crate::discovery::{Discovery, DiscoveryOptions};
use crate::folder::{INPUTS, KERNELS, LOCK, Lock, TASKS};
use crate::identity::{Identity, Joining};
use crate::lent_devices::LentDevices;
use crate::limits_file::LimitsFile;
use crate::result_spool::ResultSpool;
use crate::suspend::SuspendDetector;
use crate::{
    Activity, Availability, DataFolder, Hardware, Limits, Priority, device_loop, discovery, until,
};

/// How long the agent tries to deliver its spool before it writes the spool to disk.
const LEAVING_TIME: Duration = Duration::from_secs(5);
/// How often an agent that waits for work checks whether the PC has slept.
const SLEEP_CHECK: Duration = Duration::from_secs(10);
/// How long the agent must be without work before it gives memory back.
const TRIM_AFTER: Duration = Duration::from_secs(2);
/// How long an agent with a copied identity waits after it has failed to get one of its own.
const SPLIT_RETRY: Duration = Duration::from_secs(5);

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
    data: DataFolder,
    identity: Identity,
    lent: LentDevices,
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
        let context = Arc::new(context);
        let lent = LentDevices::new(
            Arc::clone(&context),
            options,
            data.join(TASKS),
            &identity,
            discovered,
        )
        .await;
        Ok(Self { data, identity, lent, draining: config.draining, context, _lock: lock })
    }

    /// Its id on the grid.
    pub fn id(&self) -> HostId {
        self.identity.host
    }

    /// The devices that it will use.
    pub fn devices(&self) -> &[Hardware] {
        self.lent.devices()
    }

    /// How many tasks it can run at once.
    pub fn slots(&self) -> usize {
        self.lent.slots().map_or(0, |slots| slots.count)
    }

    /// Why it runs no native programs, although its limits allow them.
    pub fn program_problem(&self) -> Option<&str> {
        self.lent.program_problem()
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
        if let Some(slots) = self.lent.slots() {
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
            let slots = self.lent.slots().cloned();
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
        self.lent.show(self.id());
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
            self.lent.show(self.id());
        }
        loop {
            tokio::select! {
                biased;
                () = self.lent.until_outdated() => self.lent.rediscover(&self.identity).await,
                () = self.until_drained() => self.stay_drained().await,
                () = until(&self.context.availability, |availability| availability.is_available) => {
                    if !self.lent.is_driver_retry_due() {
                        return Ok(());
                    }
                    self.lent.rediscover(&self.identity).await;
                }
                never = self.report_pause_reason() => match never {},
            }
        }
    }

    /// Between two active periods, waits until the agent is draining and has no suspended task.
    async fn until_drained(&self) {
        loop {
            until(&self.draining, |&is_draining| is_draining).await;
            if !self.lent.slots().is_some_and(|slots| slots.has_suspended()) {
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

    /// Gives memory back whenever the agent has had no work for a moment.
    async fn trim_memory_after_work(&self) -> Infallible {
        let activity = self.activity();
        loop {
            until(&activity, |activity| !activity.is_working()).await;
            if timeout(TRIM_AFTER, until(&activity, Activity::is_working)).await.is_err() {
                idlegrid_system::trim_memory();
                until(&activity, Activity::is_working).await;
            }
        }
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
        for device in self.lent.for_active_period(&drain) {
            loops.spawn(device_loop::run(device, active_period.clone()));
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
            () = self.lent.until_outdated() => {}
            () = slept => {}
            never = self.trim_memory_after_work() => match never {},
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
