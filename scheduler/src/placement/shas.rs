//! SHAS: Min-Min on the time at which a task would end, its transfers included.

use idlegrid_common::Packed;

use crate::balancers::least;

/// The most tasks that are weighed against each other.
const BATCH: usize = 256;

/// Some work, and the inputs that it needs.
#[derive(Clone, Default)]
pub(crate) struct Task {
    pub work: f64,
    /// Each with its number and its bytes.
    pub files: Vec<(u64, u64)>,
}

/// A device, with the tasks that are meant for it.
#[derive(Clone)]
pub(crate) struct Runner {
    pub speed: f64,
    /// Seconds, and bytes a second.
    pub latency: f64,
    pub bandwidth: f64,
    /// The seconds of the work that it has been leased.
    pub busy: f64,
    pub cached: Packed,
    /// By their places among the tasks.
    pub queue: Vec<usize>,
}

impl Task {
    pub fn missing(&self, at_hand: &Packed) -> u64 {
        self.files.iter().filter(|(file, _)| !at_hand.has(*file)).map(|(_, bytes)| bytes).sum()
    }
}

impl Runner {
    /// What a task takes it, if it has these files.
    fn time_for(&self, task: &Task, at_hand: &Packed) -> f64 {
        let transfer = match task.missing(at_hand) {
            0 => 0.0,
            bytes => self.latency + bytes as f64 / self.bandwidth,
        };
        transfer + task.work / self.speed
    }

    /// When it would have ended these tasks, and the files that it would have then.
    pub fn finish<'a>(&self, queue: impl Iterator<Item = &'a Task>) -> (f64, Packed) {
        queue.fold((self.busy, self.cached.clone()), |(time, mut at_hand), task| {
            let time = time + self.time_for(task, &at_hand);
            task.files.iter().for_each(|&(file, _)| _ = at_hand.add(file));
            (time, at_hand)
        })
    }
}

/// What a runner could do of a batch.
struct Prospect {
    wait: f64,
    at_hand: Packed,
    times: Vec<f64>,
    /// The quickest of those that are open.
    best: usize,
}

/// Appends each of the `new` tasks to a runner's queue, the one that can end soonest first.
pub(crate) fn assign(tasks: &[Task], new: &[usize], runners: &mut [Runner]) {
    let start = |runner: &Runner| {
        let (wait, at_hand) = runner.finish(runner.queue.iter().map(|&task| &tasks[task]));
        Prospect { wait, at_hand, times: Vec::new(), best: 0 }
    };
    let mut prospects: Vec<_> = runners.iter().map(start).collect();
    for batch in new.chunks(BATCH) {
        let mut open: Vec<_> = (0..batch.len()).collect();
        let look = |own: &mut Prospect, open: &[usize]| {
            own.best = least(open.iter().copied(), |&at| own.times[at]).unwrap_or_default();
        };
        let weigh = |own: &mut Prospect, runner: &Runner, open: &[usize]| {
            own.times = batch.iter().map(|&at| runner.time_for(&tasks[at], &own.at_hand)).collect();
            look(own, open);
        };
        prospects.iter_mut().zip(&*runners).for_each(|(own, runner)| weigh(own, runner, &open));
        while !open.is_empty() {
            let ends = |own: &Prospect| own.wait + own.times[own.best];
            let soonest = (prospects.iter_mut().zip(&mut *runners))
                .min_by(|(a, _), (b, _)| ends(a).total_cmp(&ends(b)).then(a.best.cmp(&b.best)));
            let Some((own, runner)) = soonest else { return };
            let taken = own.best;
            let task = batch[own.best];
            open.retain(|&at| at != taken);
            runner.queue.push(task);
            own.wait = ends(own);
            tasks[task].files.iter().for_each(|&(file, _)| _ = own.at_hand.add(file));
            weigh(own, runner, &open);
            prospects.iter_mut().filter(|own| own.best == taken).for_each(|own| look(own, &open));
        }
    }
}
