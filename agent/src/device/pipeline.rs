//! Keeps a device's child process busy, with the next launch always queued behind the current one.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use idlegrid_common::holdings::{Holdings, LaunchSize, Run, UNWANTED_LAUNCH_LIMIT};
use idlegrid_common::{BlockShape, RoundId};
use idlegrid_kernels::DeviceDescription;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::inputs::Inputs;
use crate::child::{Child, Reply, Request, Setup};

const QUEUED_STEPS: usize = 2;
/// How many rounds stay in the device's memory, unless more than that are held.
const MAX_LOADED: usize = 4;
/// A launch or a load that takes longer than this has hung.
const LAUNCH_LIMIT: Duration = Duration::from_secs(30);
const LOAD_LIMIT: Duration = Duration::from_secs(300);
/// With nothing to do for this long, the child is ended and its memory is free.
const LINGER: Duration = Duration::from_secs(5);

struct Loaded {
    of: RoundId,
    shape: BlockShape,
    size: LaunchSize,
}

/// A request that awaits its reply.
enum Step {
    Load(RoundId),
    Launch { run: Run, parts: Range<u64>, shape: BlockShape },
}

impl Step {
    fn round(&self) -> RoundId {
        match self {
            Self::Load(of) | Self::Launch { run: Run { of, .. }, .. } => *of,
        }
    }

    fn run(&self) -> Option<&Run> {
        if let Self::Launch { run, .. } = self { Some(run) } else { None }
    }
}

pub enum Progress {
    Stepped(Result<(Reply, Vec<u8>)>),
    Idle,
    /// A launch drags on although its blocks have been computed elsewhere, or cancelled.
    Stuck,
}

pub struct Pipeline {
    setup: Setup,
    name: String,
    width: u64,
    child: Option<Child>,
    /// Most recently used last.
    loaded: Vec<Loaded>,
    steps: VecDeque<Step>,
    /// When the child began its current step, or ended its last.
    since: Instant,
    /// A run of one heavy block that takes several launches, and its parts that are yet to be sent.
    unsent: Option<(Run, Range<u64>)>,
    /// The time spent on the run that is being computed.
    busy: Duration,
}

impl Pipeline {
    pub fn new(setup: Setup, device: &DeviceDescription) -> Self {
        Self {
            setup,
            name: device.name.clone(),
            width: device.width,
            child: None,
            loaded: Vec::new(),
            steps: VecDeque::new(),
            since: Instant::now(),
            unsent: None,
            busy: Duration::ZERO,
        }
    }

    pub fn has(&self, of: RoundId) -> bool {
        self.loaded.iter().any(|loaded| loaded.of == of)
    }

    /// Tops up the child's queue.
    pub async fn feed(&mut self, holdings: &mut Holdings, inputs: &mut Inputs) {
        while self.steps.len() < QUEUED_STEPS {
            let next = self.next_launch(holdings).or_else(|| self.next_load(holdings, inputs));
            let Some((step, requests)) = next else { break };
            if self.steps.is_empty() {
                self.since = Instant::now();
            }
            let of = step.round();
            self.steps.push_back(step);
            if let Err(error) = self.send(&requests).await {
                return self.fail(of, None, &error, holdings);
            }
        }
    }

    async fn send(&mut self, requests: &[Request]) -> Result<()> {
        let child = match &mut self.child {
            Some(child) => child,
            none => none.insert(Child::open(&self.setup).await?),
        };
        for request in requests {
            child.send(request).await?;
        }
        Ok(())
    }

    fn next_launch(&mut self, holdings: &mut Holdings) -> Option<(Step, Vec<Request>)> {
        let find = |of| self.loaded.iter().position(|loaded| loaded.of == of);
        let (run, rest) =
            self.unsent.take().filter(|(run, _)| holdings.is_wanted(run)).or_else(|| {
                let per_block = |at: usize| u64::from(self.loaded[at].shape.parts);
                let run = holdings.start(|of| {
                    find(of).map_or(0, |at| (self.loaded[at].size.parts() / per_block(at)).max(1))
                })?;
                let per_block = per_block(find(run.of)?);
                let parts = run.range.start * per_block..run.range.end * per_block;
                Some((run, parts))
            })?;
        let loaded = self.loaded.remove(find(run.of)?);
        let parts = rest.start..rest.end.min(rest.start + loaded.size.parts());
        self.unsent = (parts.end < rest.end).then(|| (run.clone(), parts.end..rest.end));
        let request = Request::Launch { of: run.of, parts: parts.clone() };
        let step = Step::Launch { run, parts, shape: loaded.shape };
        self.loaded.push(loaded);
        Some((step, vec![request]))
    }

    fn next_load(
        &mut self,
        holdings: &Holdings,
        inputs: &mut Inputs,
    ) -> Option<(Step, Vec<Request>)> {
        let (of, work, paths) =
            holdings.rounds().find_map(|(of, work)| Some((of, work, inputs.take_ready(of)?)))?;
        let mut requests = Vec::new();
        while self.loaded.len() >= MAX_LOADED
            && let Some(unused) = self
                .loaded
                .iter()
                .position(|loaded| holdings.rounds().all(|(held, _)| held != loaded.of))
        {
            requests.push(Request::Unload(self.loaded.remove(unused).of));
        }
        requests.push(Request::Load { of, work: Arc::clone(work), inputs: paths });
        self.loaded.push(Loaded {
            of,
            shape: work.shape,
            size: LaunchSize::new(work.shape, self.width),
        });
        Some((Step::Load(of), requests))
    }

    /// Waits for the child. Nothing is lost if this is cancelled.
    pub async fn progress(&mut self, holdings: &Holdings) -> Progress {
        let Some(child) = &mut self.child else { return std::future::pending().await };
        let limit = match self.steps.front() {
            Some(Step::Load(_)) => LOAD_LIMIT,
            Some(Step::Launch { run, .. }) if holdings.is_wanted(run) => LAUNCH_LIMIT,
            Some(Step::Launch { .. }) => {
                let reply = timeout_at(self.since + UNWANTED_LAUNCH_LIMIT, child.receive()).await;
                return reply.map_or(Progress::Stuck, Progress::Stepped);
            }
            None => {
                sleep_until(self.since + LINGER).await;
                return Progress::Idle;
            }
        };
        let reply = timeout_at(self.since + limit, child.receive()).await;
        Progress::Stepped(reply.unwrap_or_else(|_| {
            Err(anyhow!("the kernel hung, and was ended after {} s", limit.as_secs()))
        }))
    }

    pub fn take(&mut self, progress: Progress, holdings: &mut Holdings) {
        self.since = Instant::now();
        match (progress, self.steps.pop_front()) {
            (Progress::Stepped(reply), Some(step)) => {
                if let Err(error) = reply.and_then(|reply| self.complete(&step, reply, holdings)) {
                    self.fail(step.round(), step.run(), &error, holdings);
                }
            }
            (Progress::Stuck, _) => {
                tracing::info!("ending a launch on {} that is no longer wanted", self.name);
                self.end_child(holdings);
            }
            _ => self.end_child(holdings),
        }
    }

    fn complete(
        &mut self,
        step: &Step,
        (reply, results): (Reply, Vec<u8>),
        holdings: &mut Holdings,
    ) -> Result<()> {
        let Reply::Done { busy } = reply else { bail!("the kernel process answered out of turn") };
        let busy = Duration::from(busy);
        let Step::Launch { run, parts, shape } = step else {
            tracing::info!(
                "loaded job {} on {} in {:.2} s",
                step.round().job,
                self.name,
                busy.as_secs_f64()
            );
            return Ok(());
        };
        if let Some(loaded) = self.loaded.iter_mut().find(|loaded| loaded.of == run.of) {
            loaded.size.measure(parts.end - parts.start, busy);
        }
        let per_block = u64::from(shape.parts);
        self.busy =
            if parts.start == run.range.start * per_block { busy } else { self.busy + busy };
        if parts.end == run.range.end * per_block {
            holdings.finish(run, self.busy, &results);
        }
        Ok(())
    }

    /// After any error the driver's state is unknown, so the next launch gets a new child.
    fn fail(
        &mut self,
        of: RoundId,
        launch: Option<&Run>,
        error: &anyhow::Error,
        holdings: &mut Holdings,
    ) {
        super::give_up(holdings, of, launch, error);
        self.end_child(holdings);
    }

    fn end_child(&mut self, holdings: &mut Holdings) {
        (self.child, self.unsent) = (None, None);
        self.loaded.clear();
        self.steps.clear();
        holdings.restart();
    }
}
