//! Factoring (Hummel, Schonberg and Flynn): the more that blocks vary, the less a batch takes.

use super::batch::Batch;
use super::{Ask, ChunkRule, ceil};

pub(super) struct Fac {
    /// The standard deviation of a block's time, over its mean.
    variation: f64,
    has_begun: bool,
    batch: Batch<u64>,
}

impl Fac {
    pub fn new(mu: f64, sigma: f64) -> Self {
        Self { variation: sigma / mu, has_begun: false, batch: Batch::default() }
    }
}

impl ChunkRule for Fac {
    fn size(&mut self, ask: &Ask) -> u64 {
        self.batch.next(ask, || {
            let r = ask.remaining as f64;
            let p = ask.workers as f64;
            let b = p * self.variation / (2.0 * r.sqrt());
            let base = if std::mem::replace(&mut self.has_begun, true) { 2.0 } else { 1.0 };
            ceil(r / ((base + b * b + b * (b * b + 2.0 * base).sqrt()) * p))
        })
    }
}
