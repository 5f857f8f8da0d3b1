//! How large the next chunk is. Each rule has its own file.
//!
//! With a cost map, "blocks" here are blocks of the mean cost.

mod adaptive;
mod af;
mod awf;
mod batch;
mod css;
mod fac;
mod fac2;
mod fsc;
mod gss;
mod preview;
mod replanned;
mod r#static;
mod tfss;
mod tss;
mod wf;

use std::time::Duration;

use idlegrid_api::spec::{Rule, RuleParams};
use idlegrid_common::protocol::Paces;
use idlegrid_common::{DeviceId, HostId};

pub(crate) use self::adaptive::{PROBE, largest_chunk};
pub use self::preview::chunk_sizes;
use crate::blocks::Costs;
use crate::fleet::Record;

/// What a rule may know when a device asks for work.
pub(crate) struct Ask<'a> {
    pub worker: DeviceId,
    /// Blocks that are neither stored nor leased; at least 1.
    pub remaining: u64,
    /// How many online devices can run the job, the asker included.
    pub workers: u64,
    /// How many online devices a host has.
    pub workers_of: &'a dyn Fn(HostId) -> u64,
    /// How the asker has done on this job.
    pub record: &'a Record,
    /// The summed rates of all devices on this job, the asker included.
    pub total_rate: f64,
    /// The least time that the asker should leave between calls.
    pub call_spacing: Duration,
    /// The most blocks whose data an unmeasured network link is assumed to carry quickly.
    pub max_jump: f64,
}

pub(crate) trait ChunkRule: Send {
    /// The size of the next chunk. The caller clamps it between 1 and what remains.
    fn size(&mut self, ask: &Ask) -> u64;

    /// Where the next chunk ends, for a rule that cuts a cost map itself.
    fn cut(&mut self, _ask: &Ask, _costs: &Costs, _start: u64) -> Option<u64> {
        None
    }

    /// A device has timed some launches.
    fn on_launches(&mut self, _worker: DeviceId, _paces: Paces) {}

    /// A device has finished a chunk.
    fn on_chunk(&mut self, _worker: DeviceId, _blocks: f64, _seconds: f64) {}

    /// A device has gone.
    fn on_leave(&mut self, _worker: DeviceId) {}
}

pub(crate) fn new(rule: Rule, params: &RuleParams) -> Box<dyn ChunkRule> {
    let [h, mu, sigma] = [params.h, params.mu, params.sigma].map(|time| time.unwrap_or(1.0));
    match rule {
        Rule::Adaptive => Box::new(adaptive::Adaptive),
        Rule::Static => Box::new(r#static::Static::default()),
        Rule::Pss => Box::new(css::Css::new(Some(1))),
        Rule::Css => Box::new(css::Css::new(params.k)),
        Rule::Fsc => Box::new(fsc::Fsc::new(h, sigma)),
        Rule::Gss => Box::new(gss::Gss { min: params.min.unwrap_or(1) }),
        Rule::Tss => Box::new(tss::Tss::default()),
        Rule::Fac => Box::new(fac::Fac::new(mu, sigma)),
        Rule::Fac2 => Box::new(fac2::Fac2::default()),
        Rule::Tfss => Box::new(tfss::Tfss::default()),
        Rule::Wf => Box::new(wf::Wf::new(params.weights.clone().unwrap_or_default())),
        Rule::AwfB => Box::new(awf::Awf::by_batch()),
        Rule::AwfC => Box::new(awf::Awf::default()),
        Rule::Af => Box::new(af::Af::default()),
    }
}

/// Rounds up, unless only a floating-point error lifts `size` over a whole number.
fn ceil(size: f64) -> u64 {
    (size - (size * 1e-14).min(1e-3)).ceil() as u64
}
