//! `kind = "spawning"`: an owner's own loop, whose iterations make more.

use std::io;
use std::ops::Range;
use std::path::Path;

use idlegrid_api::Format;
use idlegrid_api::spec::{Roots, SpawningSpec};
use idlegrid_common::{
    BlockInput, BlockRange, BlockShape, ByteSize, Fold, Gather, RangeSet, Reduce, Scalar, Work,
};
use idlegrid_files::{Content, Result, refuse};
use idlegrid_kernels::custom::{KERNEL, SPAWNING};

use crate::array::{ArrayReader, npy};
use crate::kind::{Assembler, Coverage, Gaps, Kind, Outputs, Plan, Planned, Prepared, Results};
use crate::opencl::body::Source;
use crate::opencl::layout::result_type;
use crate::opencl::program::reduction;
use crate::opencl::sum::ExactSum;
use crate::opencl::wrapping::{Recipe, Wrapping};
use crate::opencl::{USUAL_OPERATIONS, sum};

/// A block's stack holds the children of the first number of iterations, and at least the second number of items.
const STACK: (usize, usize) = (4, 32);
/// What the tasks and the outputs of all blocks may take in the server's memory.
const MAX_MEMORY: u64 = 512 << 20;
const HEAD_BYTES: usize = 8;
/// A bit in the second word of a result. The lowest says that an iteration spawned too many.
const SUM_OVERFLOWED: usize = 2;

impl Kind for SpawningSpec {
    fn plan(&mut self, reader: &ArrayReader) -> Result<Planned> {
        plan(self, reader).map(Planned::Kernel)
    }

    fn operations(&self, _job: &Prepared) -> f64 {
        self.max_blocks as f64 * USUAL_OPERATIONS
    }

    fn results_agree(&self, _job: &Prepared, _results: Results) -> io::Result<bool> {
        Ok(false)
    }

    fn server_can_compute(&self) -> bool {
        false
    }

    fn assembler(
        &self,
        _work: &Work,
        _blocks: BlockRange,
        _drafts: &Path,
    ) -> Result<Box<dyn Assembler>> {
        Ok(Box::new(Reducer { spec: self.clone(), layout: Layout::of(self), rows: Vec::new() }))
    }

    fn describe_gaps(&self, _work: &Work, coverage: &Coverage) -> Gaps {
        let blocks = idlegrid_common::words::count(coverage.present, "block");
        Gaps::in_words(format!(
            "It is the reduction of the {blocks} so far, without the tasks that were still to run."
        ))
    }
}

/// Where things are in a block's result; see `spawn.cl`.
#[derive(Clone)]
struct Layout {
    totals: Range<usize>,
    items_at: usize,
    item_bytes: usize,
    stack: usize,
    bytes: usize,
}

impl Layout {
    fn of(spec: &SpawningSpec) -> Self {
        let totals = HEAD_BYTES..HEAD_BYTES + spec.output.count as usize * total_type(spec).bytes();
        let items_at = totals.end.next_multiple_of(8);
        let item_bytes = spec.task_bytes();
        let stack = (STACK.0 * spec.children as usize).max(STACK.1);
        let bytes = (items_at + stack * item_bytes).next_multiple_of(8);
        Self { totals, items_at, item_bytes, stack, bytes }
    }

    /// The results of those blocks of `range` that are `accepted`.
    fn each<'a>(
        &self,
        range: BlockRange,
        results: &'a [u8],
        accepted: &'a RangeSet,
    ) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let all = (range.start..).zip(results.chunks_exact(self.bytes));
        all.filter(|&(at, _)| accepted.covers(BlockRange::new(at, at + 1)))
            .map(|(_, result)| result)
    }
}

fn total_type(spec: &SpawningSpec) -> Scalar {
    result_type(spec.output.scalar, Some(spec.reduce))
}

fn is_exact_sum(spec: &SpawningSpec) -> bool {
    spec.reduce == Reduce::Sum && !spec.output.scalar.is_float() && !spec.wrap
}

/// Whether `ig_a + ig_b` is more than their type holds.
fn overflow_test(spec: &SpawningSpec) -> &'static str {
    match total_type(spec) {
        _ if !is_exact_sum(spec) => "0",
        Scalar::I64 => "(ig_b > 0 ? ig_a > LONG_MAX - ig_b : ig_a < LONG_MIN - ig_b)",
        _ => "(ig_a > ULONG_MAX - ig_b)",
    }
}

fn roots(spec: &SpawningSpec, reader: &ArrayReader) -> Result<Content> {
    let array = match &spec.roots {
        Roots::File(name) => reader.open(name, spec.task.scalar)?,
        Roots::Rows(rows) => {
            let line =
                |row: &Vec<_>| row.iter().map(ToString::to_string).collect::<Vec<_>>().join("\t");
            let text = rows.iter().map(line).collect::<Vec<_>>().join("\n");
            reader.of_text(&text, spec.task.scalar)?
        }
    };
    let scalar = array.header.scalar;
    let count = u64::from(spec.task.count);
    let is_one_row = array.header.shape == [count];
    if array.len() == 0 || scalar != spec.task.scalar || (array.row_len() != count && !is_one_row) {
        let shape = npy::tuple(&array.header.shape);
        let wanted = spec.task.scalar;
        refuse!(
            "each must be a row of {count} {wanted}, and these are {scalar} in the shape {shape}"
        );
    } else if array.len() / count > spec.max_blocks {
        refuse!("there are more than max_blocks, which is {}", spec.max_blocks);
    }
    Ok(array.bare(reader.drafts)?)
}

fn plan(spec: &SpawningSpec, reader: &ArrayReader) -> Result<Plan> {
    let layout = Layout::of(spec);
    let source = Source::read(reader.upload, &spec.source, &spec.params)?;
    let memory = spec.max_blocks * (layout.item_bytes + layout.totals.len()) as u64;
    if memory > MAX_MEMORY {
        let memory = ByteSize(memory);
        let most = ByteSize(MAX_MEMORY);
        refuse!(
            "max_blocks: so many tasks and outputs would take {memory}, and the limit is {most}"
        );
    }
    let roots = roots(spec, reader).map_err(|error| error.within("roots"))?;
    let task = spec.task.scalar.c_name();
    let out = spec.output.scalar.c_name();
    let (neutral, reduced) = reduction(spec.reduce, spec.output.scalar);
    let wrapping = Wrapping {
        frame: SPAWNING,
        settings: vec![
            ("TASK", task.into()),
            ("TASK_COUNT", spec.task.count.to_string()),
            ("OUT", out.into()),
            ("COUNT", spec.output.count.to_string()),
            ("TOTAL", total_type(spec).c_name().into()),
            ("NEUTRAL", neutral),
            ("REDUCED", reduced.into()),
            ("OVERFLOWS", overflow_test(spec).into()),
            ("RUN", spec.batch.to_string()),
            ("CHILDREN", spec.children.to_string()),
            ("STACK", layout.stack.to_string()),
            ("TASKS_AT", layout.items_at.to_string()),
            ("RESULT_BYTES", layout.bytes.to_string()),
        ],
        declaration: format!("const {task} *task, {out} *out, ig_brood *brood"),
        types: [Some(spec.task.scalar), Some(spec.output.scalar), None],
        arguments: String::new(),
    };
    let values = layout.bytes as u32;
    let shape = BlockShape { parts: 1, items: 1, values, scalar: Scalar::U8, gather: Gather::Join };
    let block_input = BlockInput::Items { bytes: layout.item_bytes as u32, first: roots.digest()? };
    let plan = Plan {
        block_input: Some((block_input, roots)),
        ..Plan::new(KERNEL, spec.max_blocks, shape)
    };
    let SpawningSpec { source: name, params, inputs, seed, time_limit, .. } = spec;
    let recipe =
        Recipe { name, params, inputs, seed: *seed, time_limit: *time_limit, wraps: spec.wrap };
    recipe.complete(plan, &source, wrapping, reader)
}

/// The item of each block of a spawning job. New ones are numbered in the order in which their parents' results
/// were accepted, so the stored attempts give the same numbers again.
pub struct SpawnedTree {
    layout: Layout,
    items: Vec<u8>,
    /// The job's `children` and `max_blocks`.
    limits: (u32, u64),
}

impl SpawnedTree {
    /// `roots` is the job's file of root items.
    pub fn new(spec: &SpawningSpec, roots: Vec<u8>) -> Self {
        Self { layout: Layout::of(spec), items: roots, limits: (spec.children, spec.max_blocks) }
    }

    /// How many blocks there are so far.
    pub fn blocks(&self) -> u64 {
        (self.items.len() / self.layout.item_bytes) as u64
    }

    /// The items of some blocks.
    pub fn items(&self, blocks: &RangeSet) -> Vec<u8> {
        let byte = |position| position as usize * self.layout.item_bytes;
        let each =
            blocks.iter().filter_map(|range| self.items.get(byte(range.start)..byte(range.end)));
        each.collect::<Vec<_>>().concat()
    }

    /// From the results of the blocks in `range`, takes what those that are `accepted` have spawned.
    pub fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) -> Result<()> {
        let (Layout { items_at, item_bytes, stack, .. }, (children, most)) =
            (self.layout.clone(), self.limits);
        for result in self.layout.each(range, results, accepted) {
            let [left, faults] = head(result);
            if faults & SUM_OVERFLOWED != 0 {
                refuse!("a sum is more than 64 bits can hold; {}", sum::ADVICE);
            } else if faults > 0 || left > stack {
                refuse!("an iteration spawned more than {children} tasks; raise `children`");
            } else if self.blocks() + left as u64 > most {
                refuse!(
                    "it has grown beyond {most} blocks. If it does end, raise `batch`, so that a block \
                     runs more iterations, or `max_blocks`"
                );
            }
            self.items.extend_from_slice(&result[items_at..][..left * item_bytes]);
        }
        Ok(())
    }
}

fn head(result: &[u8]) -> [usize; 2] {
    [0, 1].map(|word| u32::from_le_bytes(result.as_chunks().0[word]) as usize)
}

/// The outputs of a spawning job's blocks, on their way to being reduced.
struct Reducer {
    spec: SpawningSpec,
    layout: Layout,
    rows: Vec<u8>,
}

impl Assembler for Reducer {
    fn add(&mut self, range: BlockRange, results: &[u8], accepted: &RangeSet) -> Result<()> {
        for result in self.layout.each(range, results, accepted) {
            self.rows.extend_from_slice(&result[self.layout.totals.clone()]);
        }
        Ok(())
    }

    /// Block numbers depend on timing, so the outputs are sorted first, to be summed in the same order every time.
    fn finish(self: Box<Self>, _missing: &RangeSet) -> Result<Outputs> {
        let spec = &self.spec;
        let mut rows: Vec<_> = self.rows.chunks_exact(self.layout.totals.len()).collect();
        rows.sort_unstable();
        let scalar = total_type(spec);
        let count = spec.output.count;
        let totals = if is_exact_sum(spec) {
            let mut sum = ExactSum::new(scalar, count as usize, false);
            rows.into_iter().for_each(|row| sum.add(row));
            sum.finish()?
        } else {
            let mut fold = Fold::new(spec.reduce, scalar, count as usize);
            rows.into_iter().for_each(|row| fold.add(row));
            fold.take(scalar)
        };
        Ok(vec![(Format::Npy, [npy::header(scalar, &[count.into()]), totals].concat().into())])
    }
}
