//! What the parts of a loop cost, from the times in devices' reports.

use idlegrid_api::HeatMap;
use idlegrid_common::{BlockRange, Order};

/// How many parts of the loop the map has.
const CELLS: u64 = 64;
/// How many of a report's blocks are sampled, to find the cells that it covers.
const SAMPLES: u64 = 32;

/// One device's seconds for a block in each part of the loop, as a weighted sum and its weight.
#[derive(Default)]
pub struct Heat(Vec<[f32; 2]>);

impl Heat {
    pub fn add(&mut self, order: Order, range: BlockRange, busy: f64) {
        let cells = CELLS.min(order.blocks);
        self.0.resize(cells as usize, [0.0; 2]);
        let samples = SAMPLES.min(range.len());
        let cell = |sample| {
            order.block_at(range.start + sample * range.len() / samples).0 * cells / order.blocks
        };
        let mut touched: Vec<_> = (0..samples).map(cell).collect();
        touched.sort_unstable();
        touched.dedup();
        // A report that is spread over the loop says little of any one part.
        let weight = (touched.len() as f32).powi(-2);
        for cell in touched {
            let [sum, weights] = &mut self.0[cell as usize];
            *sum += weight * (busy / range.len() as f64) as f32;
            *weights += weight;
        }
    }
}

/// Merges the devices' maps. Each device's times are divided by its own mean, so that a slow device does not look
/// like costly blocks.
pub fn map<'a>(devices: impl Iterator<Item = &'a Heat>) -> Option<HeatMap> {
    let mut cells: Vec<[f64; 2]> = Vec::new();
    for Heat(own) in devices {
        let total = |part: usize| own.iter().map(|cell| f64::from(cell[part])).sum::<f64>();
        let mean = total(0) / total(1);
        cells.resize(cells.len().max(own.len()), [0.0; 2]);
        for (cell, &[sum, weight]) in cells.iter_mut().zip(own).filter(|_| mean > 0.0) {
            *cell = [cell[0] + f64::from(sum) / mean, cell[1] + f64::from(weight)];
        }
    }
    let costs: Vec<_> = cells.iter().map(|[sum, weight]| sum / weight).collect();
    let method = "From the times that devices reported. A chunk whose blocks lie all over the loop evens it out.";
    (!costs.is_empty()).then(|| HeatMap::new(costs.len() as u32, &costs, method))
}
