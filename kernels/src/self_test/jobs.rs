//! A small job for each built-in kernel, made without the importers, which an agent does not have.

use std::sync::Arc;

use idlegrid_common::stencil::Tiling;
use idlegrid_common::{
    BlockInput, BlockShape, Digest, Gather, LeaseId, Order, Scalar, SliceId, SliceStride, Slices,
    SplitMix64, Work, frame,
};

use crate::pathtrace::Params;
use crate::tiles::TileFormat;
use crate::{Device, Input, KernelError, Superstep, heat, mandelbrot, matmul, pathtrace};

/// Precompiled scenes. The test `self_test_scenes` in `jobs/tests/render` writes these files.
const LAMBERTIAN_SCENE: &[u8] = include_bytes!("../../scenes/lambertian.bin");
const FULL_SCENE: &[u8] = include_bytes!("../../scenes/full.bin");
/// The parts in one launch, few enough for the slowest GPU.
const LAUNCH_PARTS: u64 = 16;

/// A job with all of its data.
pub struct TestJob {
    /// The job's description.
    pub work: Work,
    /// The contents of `work.inputs`.
    pub inputs: Vec<Vec<u8>>,
    /// The only slice of each sliced input, or the halos and the cells of a stepped job's tile.
    data: Vec<Vec<u8>>,
}

impl TestJob {
    /// A few tiles of a Lambertian scene with instances, an emitter and a punctual light.
    pub fn lambertian_render() -> Self {
        Self::decode(LAMBERTIAN_SCENE)
    }

    /// A few tiles of a scene with every kind of material and light.
    pub fn full_render() -> Self {
        Self::decode(FULL_SCENE)
    }

    /// The scene of [`Self::full_render`] with so many pixels and samples that no device finishes
    /// soon, for timing.
    pub fn long_render() -> Self {
        const SIDE: u32 = 512;
        const BLOCK_SAMPLES: u32 = 256;
        const PASSES: u32 = 1024;
        let mut job = Self::full_render();
        let params: &mut Params =
            &mut bytemuck::cast_slice_mut(&mut job.work.kernel_mut().params)[0];
        params.full_size = [SIDE; 2];
        params.tiling = pathtrace::ImageTiling {
            width: SIDE,
            height: SIDE,
            samples: PASSES * BLOCK_SAMPLES,
            block_samples: BLOCK_SAMPLES,
            ..params.tiling
        };
        let tiling = params.tiling;
        job.work.order = Order::scattered(u64::from(tiling.tiles() * PASSES), 1);
        job.work.kernel_mut().shape.parts = BLOCK_SAMPLES / tiling.part_samples;
        job
    }

    /// The number of paths in one part of a render.
    pub fn part_paths(&self) -> u64 {
        let samples = pathtrace::Params::of(&self.work).map_or(0, |it| it.tiling.part_samples);
        u64::from(samples * self.work.kernel().shape.items)
    }

    /// Encodes a precompiled scene as a protocol frame: the work and the lengths of its inputs,
    /// then the inputs.
    pub fn encode(work: &Work, inputs: &[Vec<u8>]) -> Result<Vec<u8>, frame::FrameError> {
        let lengths: Vec<_> = inputs.iter().map(Vec::len).collect();
        frame::encode(&(work, lengths), &inputs.concat())
    }

    fn decode(file: &[u8]) -> Self {
        let ((work, lengths), mut rest): ((Work, Vec<usize>), _) =
            frame::decode(file).expect("the built-in scenes are frames");
        let inputs = lengths.iter().filter_map(|&length| rest.split_off(..length));
        Self { work, inputs: inputs.map(<[u8]>::to_vec).collect(), data: Vec::new() }
    }

    pub(super) fn matmul(kernel: &str, doubles: bool, depth: usize) -> Self {
        let items = 5;
        let parts = 3;
        let scalar = real(doubles);
        let strip = matmul::STRIP_BYTES / scalar.bytes();
        let data = [items * matmul::ROWS, parts * strip]
            .map(|lines| random_reals(lines * depth, doubles))
            .to_vec();
        let only_slice = |slice: &Vec<u8>| Slices {
            file: Digest::of(slice),
            start: 0,
            end: slice.len() as u64,
            slice_bytes: slice.len() as u64,
            hashes: Digest::of(b""),
            numbering: vec![SliceStride { every: 1, count: 1, step: 1 }],
            slots: 1,
        };
        let items = items as u32;
        let parts = parts as u32;
        let values = (matmul::ROWS * strip) as u32;
        let shape = BlockShape { parts, items, values, scalar, gather: Gather::Join };
        let work = Work {
            sliced: data.iter().map(only_slice).collect(),
            ..Work::of_kernel(kernel, Order::sequential(1, 1), shape).with_params(vec![
                depth as u32,
                items,
                parts,
            ])
        };
        Self { work, inputs: Vec::new(), data }
    }

    /// Overwrites every seventh number of a matrix product's factors with a NaN, each with other bits.
    #[cfg(all(test, target_arch = "x86_64"))]
    pub(super) fn with_nans(mut self) -> Self {
        let size = self.work.kernel().shape.scalar.bytes();
        let numbers = self.data.iter_mut().flat_map(|factor| factor.chunks_mut(size));
        for (index, number) in numbers.step_by(7).enumerate() {
            number.fill(0xff);
            number[0] = index as u8;
        }
        self
    }

    pub(super) fn mandelbrot(kernel: &str, doubles: bool) -> Self {
        const TILES: usize = 3;
        let axis = |pixels: usize, from: f64, length: f64| {
            (0..pixels).map(move |at| from + length * at as f64 / pixels as f64)
        };
        let columns = axis(TILES * mandelbrot::TILE_WIDTH, -2.0, 2.5);
        let rows = axis(TILES * mandelbrot::TILE_HEIGHT, 0.01, 1.2);
        let axes = reals(columns.chain(rows), doubles);
        let work = Work {
            inputs: vec![Digest::of(&axes)],
            ..Work::of_kernel(
                kernel,
                Order::sequential((TILES * TILES) as u64, 1),
                mandelbrot::SHAPE,
            )
            .with_params(vec![TILES as u32, 500])
        };
        Self { work, inputs: vec![axes], data: Vec::new() }
    }

    pub(super) fn heat(kernel: &str, doubles: bool) -> Self {
        const TILE: u32 = 32;
        let scalar = real(doubles);
        let cell_bytes = real(doubles).bytes() as u32;
        let tiling = Tiling {
            across: 1,
            down: 1,
            tile: TILE,
            cell_bytes,
            steps: 4,
            depth: 4,
            epoch_supersteps: 1,
        };
        // Each row has one run of cells that change: all but its two ends.
        let starts = (0..=TILE).map(|row| TILE + 1 + 2 * row);
        let runs = starts.chain((0..TILE).flat_map(|_| [1, TILE - 1]));
        let runs: Vec<u8> = runs.flat_map(u32::to_le_bytes).collect();
        let tile = random_reals(tiling.padded_bytes() / scalar.bytes(), doubles);
        let work = Work {
            inputs: vec![Digest::of(&runs)],
            ..Work::of_kernel(kernel, tiling.order(), tiling.shape(scalar))
                .with_params(heat::params(tiling, 0.2, TILE))
                .with_block_input(BlockInput::Tiles { tiling, first: Digest::of(&tile) })
        };
        Self { work, inputs: vec![runs], data: vec![tile] }
    }

    /// Runs the job on a device, and returns the results of all its blocks.
    pub fn run(&self, device: &mut Device) -> Result<Vec<u8>, KernelError> {
        let inputs = self.inputs.iter().map(|input| Input::copy(input));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let mut session = device.load(Arc::new(self.work.clone()), inputs)?;
        let Some(tiling) = self.work.tiling() else {
            let read = |slice: SliceId| Input::copy(&self.data[slice.input]);
            return session.run_all(LAUNCH_PARTS, read);
        };
        let superstep = Superstep {
            lease: LeaseId(0),
            tiles: vec![0],
            new: vec![0],
            steps: tiling.steps_of(0),
            returns_cells: true,
        };
        Ok(session.run_superstep(&superstep, &self.data[0])?.to_vec())
    }

    /// Whether two results for a block differ by no more than rounding. Only a render and a matrix
    /// product may differ at all: the other kernels use only unfused addition and multiplication,
    /// which every device rounds alike.
    pub fn agree(&self, a: &[u8], b: &[u8]) -> bool {
        if let Some(format) = TileFormat::of(&self.work) {
            return format.agree(a, b);
        }
        let size = self.work.kernel().shape.scalar.bytes();
        let is_product = !self.work.sliced.is_empty();
        let tolerance = if size == 4 { 1e-4 } else { 1e-12 };
        let number = |bytes: &[u8]| match size {
            4 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
            _ => bytemuck::pod_read_unaligned::<f64>(bytes),
        };
        let mut pairs = a.chunks(size).map(number).zip(b.chunks(size).map(number));
        a == b || (is_product && pairs.all(|(a, b)| (a - b).abs() <= tolerance * b))
    }
}

fn real(doubles: bool) -> Scalar {
    if doubles { Scalar::F64 } else { Scalar::F32 }
}

fn reals(numbers: impl Iterator<Item = f64>, doubles: bool) -> Vec<u8> {
    match doubles {
        true => numbers.flat_map(f64::to_le_bytes).collect(),
        false => numbers.flat_map(|number| (number as f32).to_le_bytes()).collect(),
    }
}

/// Numbers from 0 to 1.
fn random_reals(count: usize, doubles: bool) -> Vec<u8> {
    let mut random = SplitMix64::new(count as u64);
    reals((0..count).map(|_| random.fraction()), doubles)
}
