//! Adaptive sampling: a block of a render skips its remaining parts once its noise is low enough.
//!
//! The decision depends only on the block's own earlier parts, and is made only after fixed parts,
//! so the result is the same however the block is divided into launches.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::pathtrace::{LAYERS, Params, TILE, noise_of};
use crate::session::{IDLE, Launcher};
use crate::{Input, KernelError};

/// A GPU is given many blocks at a time, so that late stages still fill it. A stage that would take much longer
/// than this is then launched in pieces.
const PIECE_TIME: Duration = Duration::from_millis(50);

/// Wraps a launcher. It launches only the parts that are needed, and fills in the others from the
/// mean so far.
pub(crate) struct AdaptiveSampling {
    launcher: Box<dyn Launcher>,
    params: Params,
    part_words: usize,
    /// On a GPU, a launch of fewer parts than this takes no less time. It is 0 on a CPU.
    least_parts: usize,
    /// The most parts in a piece.
    piece_parts: usize,
    /// The last block of the previous launch, which the next launch may continue.
    unfinished: Option<BlockStats>,
    results: Input,
}

/// The running sums of one block.
struct BlockStats {
    block: u32,
    /// The sums of its even parts and of its odd parts, which are two independent estimates.
    halves: [Vec<f32>; 2],
    /// The samples of each pixel in each of the `halves`.
    samples: [u32; 2],
    converged: bool,
}

/// The ranges of parts between decisions: 0..2, 2..4, 4..6, 6..8, 8..12, 12..16, 16..24 and so on.
fn stages() -> impl Iterator<Item = Range<u32>> {
    std::iter::successors(Some(0..2), |last: &Range<u32>| {
        Some(last.end..last.end.checked_add((1 << last.end.ilog2() >> 1).max(2))?)
    })
}

impl AdaptiveSampling {
    pub fn new(
        launcher: Box<dyn Launcher>,
        params: Params,
        part_words: usize,
        least_parts: usize,
    ) -> Self {
        let piece_parts = if least_parts == 0 { usize::MAX } else { least_parts };
        Self {
            launcher,
            params,
            part_words,
            least_parts,
            piece_parts,
            unfinished: None,
            results: Input::default(),
        }
    }

    /// Computes the `wanted` ones of some rows of parts into their `sums`.
    fn compute(
        &mut self,
        rows: &[&[u32]],
        wanted: &[usize],
        sums: &mut [&mut [f32]],
    ) -> Result<(), KernelError> {
        let pieces = (wanted.len() / self.piece_parts).max(1);
        for piece in wanted.chunks(wanted.len().div_ceil(pieces)) {
            let length = sums[0].len();
            let list: Vec<u32> = piece.iter().flat_map(|&at| rows[at]).copied().collect();
            let results = self.results.resized(piece.len() * length * size_of::<f32>())?;
            let began = Instant::now();
            self.launcher.launch(&list, &[], results)?;
            if self.least_parts > 0 {
                let fitting = piece.len() as f64 * PIECE_TIME.div_duration_f64(began.elapsed());
                self.piece_parts = (fitting as usize).max(self.least_parts);
            }
            for (&at, result) in piece.iter().zip(bytemuck::cast_slice(results).chunks(length)) {
                sums[at].copy_from_slice(result);
            }
        }
        Ok(())
    }
}

/// The samples that a part takes of each pixel.
fn samples_of(Params { tiling, .. }: &Params, block: u32, part: u32) -> u32 {
    let pass = u64::from(block / tiling.tiles() % tiling.passes());
    let before =
        pass * u64::from(tiling.block_samples) + u64::from(part) * u64::from(tiling.part_samples);
    u64::from(tiling.samples).saturating_sub(before).min(tiling.part_samples.into()) as u32
}

impl BlockStats {
    fn add(&mut self, part: u32, samples: u32, sums: &[f32]) {
        let half = part as usize % 2;
        self.samples[half] += samples;
        self.halves[half].iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
    }

    fn noise(&self, values: usize) -> f32 {
        let mean = |half: usize, at: usize| {
            [0, 1, 2].map(|c| self.halves[half][at * values + c] / self.samples[half].max(1) as f32)
        };
        noise_of((0..(TILE * TILE) as usize).map(|at| [mean(0, at), mean(1, at)]))
    }

    /// Fills `sums` with what a part of `samples` samples would add, going by the mean so far.
    fn extrapolate(&self, params: &Params, samples: u32, sums: &mut [f32]) {
        let scale = samples as f32 / (self.samples[0] + self.samples[1]).max(1) as f32;
        for (sum, (even, odd)) in sums.iter_mut().zip(self.halves[0].iter().zip(&self.halves[1])) {
            *sum = (even + odd) * scale;
        }
        if params.features & LAYERS != 0 {
            // The whole depth comes from a pixel's first sample, so later parts add none.
            let values = params.values() as usize;
            sums.iter_mut().skip(values - 1).step_by(values).for_each(|depth| *depth = 0.0);
        }
    }
}

impl Launcher for AdaptiveSampling {
    fn place(&mut self, input: usize, slot: u32, slice: Input) -> Result<(), KernelError> {
        self.launcher.place(input, slot, slice)
    }

    fn launch(&mut self, parts: &[u32], _: &[u8], out: &mut [u8]) -> Result<(), KernelError> {
        if parts[0] == IDLE {
            return self.launcher.launch(parts, &[], out);
        }
        let params = self.params;
        let params = &params;
        let values = self.params.values() as usize;
        let length = values * (TILE * TILE) as usize;
        let mut sums: Vec<&mut [f32]> = bytemuck::cast_slice_mut(out).chunks_mut(length).collect();
        let rows: Vec<&[u32]> = parts.chunks(self.part_words).collect();
        let mut all_stats: Vec<BlockStats> =
            self.unfinished.take().filter(|_| rows[0][1] > 0).into_iter().collect();
        let mut stats_of = Vec::new();
        for row in &rows {
            if all_stats.last().is_none_or(|stats| stats.block != row[0]) {
                let halves = [0, 1].map(|_| vec![0.0; length]);
                all_stats.push(BlockStats {
                    block: row[0],
                    halves,
                    samples: [0; 2],
                    converged: false,
                });
            }
            stats_of.push(all_stats.len() - 1);
        }

        let mut is_computed = vec![false; rows.len()];
        let last_part = rows.iter().map(|row| row[1]).max().unwrap_or(0);
        for stage in stages().take_while(|stage| stage.start <= last_part) {
            let (skipped, due): (Vec<usize>, Vec<usize>) = (0..rows.len())
                .filter(|&at| stage.contains(&rows[at][1]))
                .partition(|&at| all_stats[stats_of[at]].converged);
            for at in skipped {
                all_stats[stats_of[at]].extrapolate(
                    params,
                    samples_of(params, rows[at][0], rows[at][1]),
                    sums[at],
                );
            }
            let mut wanted: Vec<usize> =
                due.iter().copied().filter(|&at| !is_computed[at]).collect();
            if (1..self.least_parts).contains(&wanted.len()) {
                // The rest of the GPU would be idle, so it computes the parts that may be needed soonest.
                let may_be_needed = |&at: &usize| {
                    rows[at][1] >= stage.end
                        && !is_computed[at]
                        && !all_stats[stats_of[at]].converged
                };
                let mut later: Vec<usize> = (0..rows.len()).filter(may_be_needed).collect();
                later.sort_by_key(|&at| rows[at][1]);
                later.truncate(self.least_parts - wanted.len());
                wanted.append(&mut later);
            }
            if !wanted.is_empty() {
                self.compute(&rows, &wanted, &mut sums)?;
            }
            for at in wanted {
                is_computed[at] = true;
            }
            for at in due {
                let stats = &mut all_stats[stats_of[at]];
                let part = rows[at][1];
                stats.add(part, samples_of(params, stats.block, part), sums[at]);
                stats.converged = part + 1 == stage.end && stats.noise(values) < params.noise;
            }
        }
        self.unfinished = all_stats.pop();
        Ok(())
    }
}
