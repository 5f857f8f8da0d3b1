//! SHAS: Min-Min scheduling on the time at which a bundle would be finished, its transfers
//! included.

use idlegrid_common::Packed;

use crate::stats::least;

/// The most bundles that are weighed against each other.
const BATCH: usize = 256;

/// Some work, and the inputs that it needs.
#[derive(Clone, Default)]
pub(crate) struct Bundle {
    pub work: f64,
    /// The number and the size in bytes of each file.
    pub files: Vec<(u64, u64)>,
}

/// A device, with the bundles that are meant for it.
#[derive(Clone)]
pub(crate) struct Runner {
    pub speed: f64,
    /// In seconds.
    pub latency: f64,
    /// In bytes a second.
    pub bandwidth: f64,
    /// The seconds of the work that it has been leased.
    pub busy: f64,
    pub cached: Packed,
    /// The indices of its bundles.
    pub queue: Vec<usize>,
}

impl Bundle {
    pub fn missing(&self, at_hand: &Packed) -> u64 {
        self.files.iter().filter(|(file, _)| !at_hand.has(*file)).map(|(_, bytes)| bytes).sum()
    }
}

impl Runner {
    /// The seconds that a bundle takes this runner, if it has the files in `at_hand`.
    fn time_for(&self, bundle: &Bundle, at_hand: &Packed) -> f64 {
        let transfer = match bundle.missing(at_hand) {
            0 => 0.0,
            bytes => self.latency + bytes as f64 / self.bandwidth,
        };
        transfer + bundle.work / self.speed
    }

    /// When it would have finished these bundles, and the files that it would have then.
    pub fn finish<'a>(&self, queue: impl Iterator<Item = &'a Bundle>) -> (f64, Packed) {
        queue.fold((self.busy, self.cached.clone()), |(time, mut at_hand), bundle| {
            let time = time + self.time_for(bundle, &at_hand);
            bundle.files.iter().for_each(|&(file, _)| _ = at_hand.add(file));
            (time, at_hand)
        })
    }
}

/// A runner's options within a batch: when it is free, its files, and each bundle's time.
struct Options {
    wait: f64,
    at_hand: Packed,
    times: Vec<f64>,
    /// The quickest bundle that is still unassigned.
    best: usize,
}

/// Appends each of the `new` bundles to a runner's queue. The bundle that can be finished soonest
/// goes first.
pub(crate) fn assign(bundles: &[Bundle], new: &[usize], runners: &mut [Runner]) {
    let start = |runner: &Runner| {
        let (wait, at_hand) = runner.finish(runner.queue.iter().map(|&bundle| &bundles[bundle]));
        Options { wait, at_hand, times: Vec::new(), best: 0 }
    };
    let mut options: Vec<_> = runners.iter().map(start).collect();
    for batch in new.chunks(BATCH) {
        let mut open: Vec<_> = (0..batch.len()).collect();
        let look = |own: &mut Options, open: &[usize]| {
            own.best = least(open.iter().copied(), |&at| own.times[at]).unwrap_or_default();
        };
        let weigh = |own: &mut Options, runner: &Runner, open: &[usize]| {
            own.times =
                batch.iter().map(|&at| runner.time_for(&bundles[at], &own.at_hand)).collect();
            look(own, open);
        };
        options.iter_mut().zip(&*runners).for_each(|(own, runner)| weigh(own, runner, &open));
        while !open.is_empty() {
            let ends = |own: &Options| own.wait + own.times[own.best];
            let soonest = (options.iter_mut().zip(&mut *runners))
                .min_by(|(a, _), (b, _)| ends(a).total_cmp(&ends(b)).then(a.best.cmp(&b.best)));
            let Some((own, runner)) = soonest else { return };
            let taken = own.best;
            let bundle = batch[own.best];
            open.retain(|&at| at != taken);
            runner.queue.push(bundle);
            own.wait = ends(own);
            bundles[bundle].files.iter().for_each(|&(file, _)| _ = own.at_hand.add(file));
            weigh(own, runner, &open);
            options.iter_mut().filter(|own| own.best == taken).for_each(|own| look(own, &open));
        }
    }
}
