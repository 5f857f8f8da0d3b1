//! `kind = "heat"`: diffusion on a plate.

use std::io;
use std::path::Path;

use idlegrid_api::spec::HeatSpec;
use idlegrid_common::{BlockRange, Scalar, Work};
use idlegrid_files::{Result, refuse};
use idlegrid_kernels::heat::{self, KERNEL_F32, KERNEL_F64};

use crate::array::{Array, ArrayReader, npy};
use crate::floats::reals;
use crate::kind::{Assembler, Coverage, Gaps, InOrder, Kind, Plan, Planned, Prepared, Results};
use crate::plate::{self, Plate};

/// Every host gets all the runs of a mask, at 8 bytes each.
const MAX_RUNS: usize = 1 << 25;

impl Kind for HeatSpec {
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

fn plan(spec: &HeatSpec, reader: &ArrayReader) -> Result<Plan> {
    let drafts = reader.drafts;
    let array = reader.open(&spec.initial, Scalar::F64)?;
    let name = &spec.initial;
    let shape = &array.header.shape;
    let scalar = array.header.scalar;
    if !scalar.is_float() {
        refuse!("{name}: it holds {scalar}, and heat takes f32 or f64; convert it with astype");
    } else if shape.len() != 2 {
        refuse!("{name}: its shape is {}, and heat takes rows and columns", npy::tuple(shape));
    }
    let plate = Plate::of(&array).map_err(|error| error.within(name))?;
    let tiling = plate.tiling(spec.steps, spec.cut)?;
    let mask = spec.mask.as_ref().map(|name| reader.open(name, Scalar::F32)).transpose()?;
    if let Some(mask) = mask.as_ref().filter(|mask| mask.header.shape != *shape) {
        let [own, wanted] = [&mask.header.shape, shape].map(|shape| npy::tuple(shape));
        refuse!("mask: its shape is {own}, and that of {name} is {wanted}");
    }
    let runs = bytemuck::cast_slice(&runs(plate, mask.as_ref())?).to_vec();
    let doubles = scalar == Scalar::F64;
    let kernel = if doubles { KERNEL_F64 } else { KERNEL_F32 };
    let params = heat::params(tiling, spec.rate, plate.height);
    Ok(Plan {
        inputs: vec![runs.into()],
        doubles,
        ..plate.plan(kernel, tiling, params, &array, drafts)?
    })
}

/// The cells that change, as `heat.cl` reads them: all but the rim, and those where the mask is 0.
fn runs(Plate { width, height, .. }: Plate, mask: Option<&Array>) -> Result<Vec<u32>> {
    const BAND: u32 = 64;
    let mut starts = vec![height + 1];
    let mut ends = Vec::new();
    let mut band = Vec::new();
    for y in 0..height {
        if let Some(mask) = mask.filter(|_| y % BAND == 0) {
            let scalar = mask.header.scalar;
            let rows = mask.read_rows(y.into()..height.min(y + BAND).into())?;
            band = match scalar.is_float() {
                true => reals(&rows, scalar.bytes()).iter().map(|&number| number != 0.0).collect(),
                false => {
                    rows.chunks(scalar.bytes()).map(|it| it.iter().any(|&byte| byte > 0)).collect()
                }
            };
        }
        let changes = |x: u32| {
            (1..height - 1).contains(&y)
                && (1..width - 1).contains(&x)
                && (mask.is_none() || band[(y % BAND) as usize * width as usize + x as usize])
        };
        ends.extend((1..width).filter(|&x| changes(x) != changes(x - 1)));
        if ends.len() > 2 * MAX_RUNS {
            refuse!(
                "mask: its rows have more than {MAX_RUNS} separate runs of cells that are not 0"
            );
        }
        starts.push(height + 1 + ends.len() as u32);
    }
    starts.append(&mut ends);
    Ok(starts)
}
