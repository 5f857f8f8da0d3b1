//! `kind = "stepped"`: an owner's own rule for the cells of a plate.

use std::io;
use std::path::Path;

use idlegrid_api::spec::SteppedSpec;
use idlegrid_common::{BlockRange, Scalar, Work};
use idlegrid_files::Result;
use idlegrid_kernels::custom::{KERNEL, STEPPED};

use crate::array::ArrayReader;
use crate::kind::{Assembler, Coverage, Gaps, InOrder, Kind, Plan, Planned, Prepared, Results};
use crate::opencl::body::Source;
use crate::opencl::wrapping::{Recipe, Wrapping};
use crate::plate::{self, Plate};

impl Kind for SteppedSpec {
    fn plan(&mut self, reader: &ArrayReader) -> Result<Planned> {
        plan(self, reader).map(Planned::Kernel)
    }

    fn operations(&self, job: &Prepared) -> f64 {
        plate::operations(&job.work)
    }

    fn results_agree(&self, _job: &Prepared, _results: Results) -> io::Result<bool> {
        Ok(false)
    }

    fn server_can_compute(&self) -> bool {
        false
    }

    fn assembler(
        &self,
        work: &Work,
        blocks: BlockRange,
        drafts: &Path,
    ) -> Result<Box<dyn Assembler>> {
        InOrder::start(work, blocks, drafts, |work, tiles, _| plate::outputs(work, tiles))
    }

    fn describe_gaps(&self, work: &Work, coverage: &Coverage) -> Gaps {
        plate::describe_checkpoint(work, coverage)
    }

    fn describe_block(&self, work: &Work, position: u64) -> Option<String> {
        plate::place_of(work, position)
    }
}

fn plan(spec: &SteppedSpec, reader: &ArrayReader) -> Result<Plan> {
    let SteppedSpec { source: name, initial, steps, params, inputs, seed, time_limit, cut } = spec;
    let source = Source::read(reader.upload, name, params)?;
    let array = reader.open(initial, source.scalar(1).unwrap_or(Scalar::F32))?;
    let plate = Plate::of(&array).map_err(|error| error.within(initial))?;
    let tiling = plate.tiling(*steps, *cut)?;
    let scalar = plate.scalar;
    let numbers = [
        ("WIDTH", plate.width),
        ("HEIGHT", plate.height),
        ("COUNT", plate.values.max(1)),
        ("CELL_BYTES", tiling.cell_bytes),
        ("ACROSS", tiling.across),
        ("TILE", tiling.tile),
        ("DEPTH", tiling.depth),
        ("SIDE", tiling.tile + 2 * tiling.depth),
    ];
    let numbers = numbers.map(|(key, number)| (key, number.to_string()));
    let cell = scalar.c_name();
    let [out, before] = [1, 2].map(|place| source.element(place, scalar));
    let wrapping = Wrapping {
        frame: STEPPED,
        settings: numbers.into_iter().chain([("OUT", cell.to_owned())]).collect(),
        declaration: format!("ig_cell at, __global {cell} *out, __global const {cell} *in"),
        types: [None, Some(scalar), Some(scalar)],
        arguments: format!("(__global {out} *)ig_out, (__global const {before} *)ig_in"),
    };
    let plan = plate.plan(KERNEL, tiling, Vec::new(), &array, reader.drafts)?;
    let recipe =
        Recipe { name, params, inputs, seed: *seed, time_limit: *time_limit, wraps: false };
    recipe.complete(plan, &source, wrapping, reader)
}
