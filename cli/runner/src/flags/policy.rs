//! The flags that choose how work is placed on devices and moved between them.

use clap::Args;
use idlegrid_api::spec::{Balancer, Placement};

/// `--placement` and `--balancer`.
#[derive(Args)]
pub struct PolicyFlags {
    /// Which of a loop's blocks a device gets by preference: auto, none, cached, ring or shas [default: auto]
    #[arg(long, value_name = "HOW", value_parser = parse_placement)]
    pub placement: Option<Placement>,
    /// How work is moved: auto or none; for a loop, dlapgf; for a stepped job, greedy, greedy-comm, refine,
    /// refine-comm, rand-cent, metis, rec-bisect-bf, combo, or several joined by +; for a spawning job, random,
    /// neighbor-ring, neighbor-mesh2d, neighbor-mesh3d, neighbor-dense or spray [default: auto]
    #[arg(long, value_name = "HOW")]
    pub balancer: Option<Balancer>,
}

fn parse_placement(text: &str) -> Result<Placement, String> {
    text.to_lowercase().parse().map_err(|error| match text.parse::<Balancer>() {
        Ok(balancer) => format!("that is a balancer; give --balancer {balancer}"),
        Err(_) => format!("{error}"),
    })
}
