//! What a job's placement and balancer come to, once `auto` has been decided.

use std::sync::Arc;

use idlegrid_api::spec::{Balancer, Placement, Rule};
use idlegrid_common::stencil::Tiling;
use idlegrid_common::{BlockInput, Work};

use crate::placement::{Policy, Tasks};

/// How a round's blocks depend on each other, and how they are placed. By default they do not, and are not.
#[derive(Clone, Debug, Default)]
pub struct Arrangement {
    pub(crate) policy: Option<Policy>,
    pub(crate) plate: Option<(Tiling, Balancer)>,
    /// If its blocks make more, how many there are so far.
    pub(crate) spawned: Option<u64>,
}

impl Arrangement {
    /// For a job whose policies have been [checked](Balancer::check). If it is spawning, it has `spawned`
    /// blocks so far.
    pub fn new(
        work: &Work,
        rule: Rule,
        placement: Placement,
        balancer: &Balancer,
        spawned: u64,
    ) -> Self {
        match work.block_input() {
            Some(BlockInput::Tiles { tiling, .. }) => {
                Self { plate: Some((tiling, balancer.clone())), ..Self::default() }
            }
            // Every task passes through the server, so by default one pool serves all devices.
            Some(BlockInput::Items { .. }) => Self {
                policy: if let &Balancer::Seeds(how) = balancer {
                    Some(Policy::Seeds(how))
                } else {
                    None
                },
                spawned: Some(spawned),
                plate: None,
            },
            None => {
                let has_dlapgf = *balancer == Balancer::Dlapgf;
                // A frame's slice is needed by every host, and the textbook rules stay exact.
                let has_data = !work.sliced.is_empty() && work.order.frame_blocks.is_none();
                let placement = match placement {
                    Placement::Auto if has_dlapgf => Placement::Shas,
                    Placement::Auto if has_data && rule == Rule::Adaptive => Placement::Cached,
                    Placement::Auto | Placement::None => return Self::default(),
                    chosen => chosen,
                };
                let tasks = Arc::new(Tasks::new(work));
                Self {
                    policy: Some(Policy::Loop { tasks, placement, has_dlapgf }),
                    ..Self::default()
                }
            }
        }
    }

    /// Whether other blocks are built on a block's result, which can then never be revoked.
    pub fn is_chained(&self) -> bool {
        self.plate.is_some() || self.spawned.is_some()
    }
}
