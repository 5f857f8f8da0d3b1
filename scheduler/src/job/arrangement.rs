//! Resolves a job's placement and balancer, including `auto`.

use std::sync::Arc;

use idlegrid_api::spec::{Balancer, Placement, Rule};
use idlegrid_common::stencil::Tiling;
use idlegrid_common::{BlockInput, Work};

use crate::placement::{Bundles, Policy};

/// How a job's blocks depend on each other, and how they are placed. By default they are
/// independent, and are not placed.
#[derive(Clone, Debug, Default)]
pub struct Arrangement {
    pub(crate) policy: Option<Policy>,
    /// Present for a stepped job.
    pub(crate) stencil: Option<(Tiling, Balancer)>,
    /// For a spawning job, how many blocks there are so far.
    pub(crate) spawned: Option<u64>,
}

impl Arrangement {
    /// The policies must have been [checked](Balancer::check). For a spawning job, `spawned` is how
    /// many blocks it has so far.
    pub fn new(
        work: &Work,
        rule: Rule,
        placement: Placement,
        balancer: &Balancer,
        spawned: u64,
    ) -> Self {
        match work.block_input() {
            Some(BlockInput::Tiles { tiling, .. }) => {
                Self { stencil: Some((tiling, balancer.clone())), ..Self::default() }
            }
            // Every item passes through the server anyway, so by default one pool serves all
            // devices.
            Some(BlockInput::Items { .. }) => Self {
                policy: if let &Balancer::Seeds(how) = balancer {
                    Some(Policy::Seeds(how))
                } else {
                    None
                },
                spawned: Some(spawned),
                stencil: None,
            },
            None => {
                let has_dlapgf = *balancer == Balancer::Dlapgf;
                // `auto` does not place an animation, since every host needs a frame's slice. Nor
                // does it place a job with a textbook rule, whose chunks stay exactly as published.
                let has_data = !work.sliced.is_empty() && work.order.frame_blocks.is_none();
                let placement = match placement {
                    Placement::Auto if has_dlapgf => Placement::Shas,
                    Placement::Auto if has_data && rule == Rule::Adaptive => Placement::Cached,
                    Placement::Auto | Placement::None => return Self::default(),
                    chosen => chosen,
                };
                let bundles = Arc::new(Bundles::new(work));
                Self {
                    policy: Some(Policy::Loop { bundles, placement, has_dlapgf }),
                    ..Self::default()
                }
            }
        }
    }

    /// Whether other blocks are built on a block's result, which can then never be revoked.
    pub fn is_chained(&self) -> bool {
        self.stencil.is_some() || self.spawned.is_some()
    }
}
