//! Fixed-size chunking (Kruskal and Weiss): the size that balances overhead against imbalance.

use std::f64::consts::SQRT_2;

use super::replanned::Replanned;
use super::{Ask, ChunkRule, ceil};

pub(super) struct Fsc {
    h: f64,
    sigma: f64,
    size: Replanned<u64>,
}

impl Fsc {
    pub fn new(h: f64, sigma: f64) -> Self {
        Self { h, sigma, size: Replanned::default() }
    }
}

impl ChunkRule for Fsc {
    fn size(&mut self, ask: &Ask) -> u64 {
        *self.size.get(ask, || {
            if ask.workers == 1 || self.sigma == 0.0 {
                return ask.remaining.div_ceil(ask.workers);
            }
            let n = ask.remaining as f64;
            let p = ask.workers as f64;
            ceil((SQRT_2 * n * self.h / (self.sigma * p * p.ln().sqrt())).powf(2.0 / 3.0))
        })
    }
}
