//! Runs the kernels that were compiled as C++, on a pool of threads.

mod builds;

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::time::Instant;

use idlegrid_common::{Digest, Work};
use rayon::{ThreadPool, ThreadPoolBuilder};

pub(crate) use self::builds::{Entries, VectorWidth, entries};
use self::builds::{Entry, faster_of};
use crate::builtin::Builtin;
use crate::session::{IDLE, Launcher, part_words};
use crate::{Input, KernelError};

pub(crate) struct Cpu {
    pool: Arc<ThreadPool>,
    widths: &'static [VectorWidth],
}

impl Cpu {
    /// The CPU must have the instructions of `widths`. If there are two, each job takes the faster.
    pub fn new(threads: usize, widths: &'static [VectorWidth]) -> io::Result<Self> {
        let pool =
            ThreadPoolBuilder::new().num_threads(threads).build().map_err(io::Error::other)?;
        Ok(Self { pool: Arc::new(pool), widths })
    }

    pub fn load(&self, kernel: &Builtin, work: &Work, inputs: Vec<Input>) -> Box<dyn Launcher> {
        let entries = kernel.native_for(work);
        let mut builds = self.widths.iter().filter_map(|&width| entries.get(width));
        Box::new(NativeLauncher {
            pool: Arc::clone(&self.pool),
            entry: builds.next().unwrap_or(entries.baseline),
            untimed_entry: builds.next(),
            params: work.kernel().params.clone(),
            items: work.kernel().shape.items,
            batch_items: kernel.batch_items,
            part_words: part_words(work),
            inputs,
            slots: HashMap::new(),
        })
    }
}

struct NativeLauncher {
    pool: Arc<ThreadPool>,
    entry: Entry,
    /// A wider build, until the first launch has timed it against `entry`.
    untimed_entry: Option<Entry>,
    params: Vec<u32>,
    items: u32,
    batch_items: u32,
    part_words: usize,
    inputs: Vec<Input>,
    slots: HashMap<(usize, u32), Input>,
}

impl NativeLauncher {
    /// Runs the first batch of a launch with `entry` and with `wider`, and returns the faster build.
    fn choose_entry(
        &self,
        wider: Entry,
        parts: &[u32],
        block_input: &[u8],
        out: &mut [u8],
    ) -> Entry {
        let mut outputs = HashSet::new();
        let faster = faster_of(self.entry, wider, |entry| {
            let began = Instant::now();
            self.run(entry, 1, parts, block_input, out);
            let time = began.elapsed();
            outputs.insert(Digest::of(out));
            time
        });
        // Other PCs of this class check the results bit for bit, so the wider build must not differ.
        if outputs.len() == 1 { faster } else { self.entry }
    }

    /// Runs at most `most_batches` batches of a launch's work-items. The other arguments are as for
    /// [`Launcher::launch`].
    fn run(
        &self,
        entry: Entry,
        most_batches: usize,
        parts: &[u32],
        block_input: &[u8],
        out: &mut [u8],
    ) {
        let [input_bytes, part_bytes] =
            [block_input, out].map(|all| all.len() / (parts.len() / self.part_words));
        let part_batches = self.items.div_ceil(self.batch_items) as usize;
        let next = AtomicUsize::new(0);
        let out = AtomicPtr::new(out.as_mut_ptr());
        self.pool.broadcast(|_| {
            let mut inputs: Vec<_> =
                self.inputs.iter().map(|input| input.bytes().as_ptr()).collect();
            let params = self.params.as_ptr();
            let out = out.load(Ordering::Relaxed);
            // Each slice is passed as an input of its own, so the kernel always sees it in slot 0.
            let mut part = vec![0; self.part_words];
            loop {
                let batch = next.fetch_add(1, Ordering::Relaxed);
                if batch >= most_batches {
                    break;
                }
                let row = batch / part_batches;
                let first = (batch % part_batches) as u32 * self.batch_items;
                let words = parts.chunks_exact(self.part_words).nth(row);
                let Some(words) = words.filter(|words| words[0] != IDLE) else { break };
                part[..2].copy_from_slice(&words[..2]);
                let slices =
                    words[2..].iter().enumerate().map(|(input, &slot)| &self.slots[&(input, slot)]);
                inputs.splice(self.inputs.len().., slices.map(|slice| slice.bytes().as_ptr()));
                inputs.push(block_input[row * input_bytes..].as_ptr());
                let end = self.items.min(first + self.batch_items);
                // SAFETY: `Builtin::for_work` checked the number of parameters and inputs and the
                // size of a part's output, of which each item writes only its own share, and
                // `VectorWidth::candidates` checked the instructions. Indices inside the inputs are trusted, as
                // a driver would trust them; see the crate's documentation.
                unsafe {
                    let out = out.add(row * part_bytes);
                    entry(first, end, params, part.as_ptr(), out, inputs.as_ptr());
                }
            }
        });
    }
}

impl Launcher for NativeLauncher {
    fn place(&mut self, input: usize, slot: u32, slice: Input) -> Result<(), KernelError> {
        self.slots.insert((input, slot), slice);
        Ok(())
    }

    fn launch(
        &mut self,
        parts: &[u32],
        block_input: &[u8],
        out: &mut [u8],
    ) -> Result<(), KernelError> {
        if let Some(wider) = self.untimed_entry.take_if(|_| parts[0] != IDLE) {
            self.entry = self.choose_entry(wider, parts, block_input, out);
        }
        self.run(self.entry, usize::MAX, parts, block_input, out);
        Ok(())
    }
}
