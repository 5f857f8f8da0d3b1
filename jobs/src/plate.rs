//! A stepped job's plate: from an array to tiles, and back.

use std::io::{self, Write};
use std::path::Path;

use idlegrid_api::Format;
use idlegrid_api::spec::Cut;
use idlegrid_common::stencil::Tiling;
use idlegrid_common::{BlockInput, Scalar, Work, words};
use idlegrid_files::{Content, Draft, JobError, Result, ResultBuffer, refuse};

use crate::array::{Array, npy};
use crate::kind::{Coverage, Gaps, Plan};

/// The most numbers in a cell.
const MAX_VALUES: u64 = 64;
/// The operations that one cell is taken to cost in one step.
const CELL_OPERATIONS: f64 = 7.0;

#[derive(Clone, Copy)]
pub(crate) struct Plate {
    pub width: u32,
    pub height: u32,
    /// The length of the array's third axis; 0 if it has none.
    pub values: u32,
    pub scalar: Scalar,
}

impl Plate {
    pub fn of(array: &Array) -> Result<Self> {
        let is_side = |cells: u64| cells <= i32::MAX as u64 / 2;
        let (height, width, values) = match array.header.shape[..] {
            [rows, columns] if is_side(rows.max(columns)) => (rows, columns, 0),
            [rows, columns, values @ ..=MAX_VALUES] if is_side(rows.max(columns)) => {
                (rows, columns, values)
            }
            _ => refuse!(
                "its shape is {}, and a plate has rows, columns, and up to {MAX_VALUES} numbers in a cell",
                npy::tuple(&array.header.shape)
            ),
        };
        let [width, height, values] = [width, height, values].map(|count| count as u32);
        Ok(Self { width, height, values, scalar: array.header.scalar })
    }

    /// It is in the last of a job's parameters, which no kernel reads.
    fn of_work(work: &Work) -> Option<Self> {
        let &[width, height, values] = work.kernel().params.last_chunk()?;
        Some(Self { width, height, values, scalar: work.kernel().shape.scalar })
    }

    pub fn tiling(self, steps: u64, cut: Cut) -> Result<Tiling> {
        let cell_bytes = self.values.max(1) * self.scalar.bytes() as u32;
        let tiling = cut.tiling([self.width, self.height].map(u64::from), cell_bytes, steps);
        tiling.map_err(|error| JobError::Invalid(error.to_string()))
    }

    /// A kernel with these parameters, that starts from the cells of `array`.
    pub fn plan(
        self,
        kernel: &'static str,
        tiling: Tiling,
        mut params: Vec<u32>,
        array: &Array,
        drafts: &Path,
    ) -> io::Result<Plan> {
        let line = (tiling.tile * tiling.cell_bytes) as usize;
        let mut tiles = Draft::new(drafts);
        for top in (0..self.height).step_by(tiling.tile as usize) {
            let band = array.read_rows(top.into()..self.height.min(top + tiling.tile).into())?;
            for left in (0..tiling.across as usize).map(|column| column * line) {
                let mut tile = vec![0; tiling.tile_bytes()];
                for (to, row) in tile.chunks_mut(line).zip(band.chunks(array.row_bytes() as usize))
                {
                    let part = &row[left..row.len().min(left + line)];
                    to[..part.len()].copy_from_slice(part);
                }
                tiles.write_all(&tile)?;
            }
        }
        params.extend([self.width, self.height, self.values]);
        let tiles = tiles.finish();
        let block_input = Some((BlockInput::Tiles { tiling, first: tiles.digest()? }, tiles));
        Ok(Plan {
            params,
            block_input,
            ..Plan::new(kernel, tiling.order().blocks, tiling.shape(self.scalar))
        })
    }
}

/// About how many operations a stepped job takes.
pub(crate) fn operations(work: &Work) -> f64 {
    work.tiling().map_or(0.0, |tiling| {
        CELL_OPERATIONS
            * f64::from(tiling.tiles())
            * f64::from(tiling.tile.pow(2))
            * f64::from(tiling.steps)
    })
}

/// Which cells and steps a block has.
pub(crate) fn place_of(work: &Work, position: u64) -> Option<String> {
    let tiling = work.tiling()?;
    let (epoch, tile) = tiling.at(position);
    let [x, y] = [tile % tiling.across, tile / tiling.across].map(|tiles| tiles * tiling.tile);
    let rounds = tiling.supersteps_of(epoch);
    let first = tiling.steps_of(rounds.start).start;
    let end = tiling.steps_of(rounds.end.checked_sub(1)?).end;
    Some(format!(
        "the {0}x{0} cells from x = {x}, y = {y}, in steps {first} to {1}",
        tiling.tile,
        end - 1
    ))
}

/// Says how many steps a checkpoint has had.
pub(crate) fn describe_checkpoint(work: &Work, coverage: &Coverage) -> Gaps {
    let Some(tiling) = work.tiling() else { return coverage.describe("") };
    let (epoch, _) = tiling.at(coverage.blocks.start);
    let steps = tiling.steps_of(tiling.supersteps_of(epoch).end - 1).end;
    let all = words::count(tiling.steps, "step");
    Gaps::in_words(format!("It is the whole plate after {} of {all}.", words::whole(steps.into())))
}

/// From the tiles of one epoch.
pub(crate) fn outputs(work: &Work, result_buffer: ResultBuffer) -> Result<Vec<(Format, Content)>> {
    let Some((tiling, plate)) = work.tiling().zip(Plate::of_work(work)) else {
        refuse!("the job has no plate");
    };
    let shape = [plate.height, plate.width, plate.values].map(u64::from);
    let mut array = result_buffer.draft();
    array.write_all(&npy::header(plate.scalar, &shape[..2 + usize::from(plate.values > 0)]))?;
    let line = (tiling.tile * tiling.cell_bytes) as usize;
    let mut rows_left = plate.height;
    let row_bytes = plate.width as usize * tiling.cell_bytes as usize;
    result_buffer.each_run(tiling.across as usize, |band| {
        for y in 0..rows_left.min(tiling.tile) as usize {
            let parts = band.chunks(tiling.tile_bytes()).map(|tile| &tile[y * line..][..line]);
            array.write_all(&parts.collect::<Vec<_>>().concat()[..row_bytes])?;
        }
        rows_left = rows_left.saturating_sub(tiling.tile);
        Ok(())
    })?;
    Ok(vec![(Format::Npy, array.finish())])
}
