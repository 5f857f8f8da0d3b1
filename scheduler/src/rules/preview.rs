//! Previews the chunks that a rule gives a fixed set of workers who ask in turn.

use std::time::Duration;

use idlegrid_api::spec::{Rule, RuleParams};
use idlegrid_common::protocol::Paces;
use idlegrid_common::{DeviceId, DeviceIndex, HostId};

use super::Ask;
use crate::fleet::{Effort, Record, Workers, call_spacing};

/// The sizes of the chunks of a loop, in the order of asking. There is a worker for each of `rates`
/// (blocks a second), and each reports its last chunk, as one launch, when it asks for the next.
pub fn chunk_sizes(
    rule: Rule,
    params: &RuleParams,
    blocks: u64,
    rates: &[f64],
) -> impl Iterator<Item = u64> {
    let mut rule = super::new(rule, params);
    let mut remaining = blocks;
    let mut measured = Workers::default();
    let workers = rates.len() as u64;
    let mut histories: Vec<(Record, u64)> = rates.iter().map(|_| Default::default()).collect();
    rates.iter().for_each(|_| measured.add(None));
    (0..rates.len()).cycle().map_while(move |index| {
        if remaining == 0 {
            return None;
        }
        let worker = DeviceId { host: HostId(index as u64 + 1), index: DeviceIndex(0) };
        let (record, last) = &mut histories[index];
        if *last > 0 {
            let pace = 1.0 / rates[index];
            let blocks = *last as f64;
            let chunk = Effort { blocks, seconds: blocks * pace };
            measured.remove(record.rate());
            record.measure(chunk);
            measured.add(record.rate());
            rule.on_launches(worker, Paces { launches: 1, sum: pace, squares: pace * pace });
            rule.on_chunk(worker, chunk.blocks, chunk.seconds);
        }
        let ask = Ask {
            worker,
            remaining,
            workers,
            workers_of: &|host| u64::from(host.0 <= workers),
            record,
            total_rate: measured.total_rate(),
            call_spacing: call_spacing(Duration::ZERO, workers),
            max_jump: f64::INFINITY,
        };
        *last = rule.size(&ask).clamp(1, remaining);
        record.largest_chunk = record.largest_chunk.max(*last as f64);
        remaining -= *last;
        Some(*last)
    })
}
