//! `--placement` and `--balancer`, wherever they are taken.

use clap::Args;
use idlegrid_api::spec::{Balancer, Placement};

#[derive(Args)]
pub struct PolicyChoice {
    /// Which of a loop's blocks a device gets by preference: auto, none, cached, ring or shas [default: auto]
    #[arg(long, value_name = "HOW", value_parser = placement)]
    pub placement: Option<Placement>,
    /// How work is moved: auto or none; for a loop, dlapgf; for a stepped job, greedy, greedy-comm, refine,
    /// refine-comm, rand-cent, metis, rec-bisect-bf, combo, or several joined by +; for a spawning job, random,
    /// neighbor-ring, neighbor-mesh2d, neighbor-mesh3d, neighbor-dense or spray [default: auto]
    #[arg(long, value_name = "HOW")]
    pub balancer: Option<Balancer>,
}

fn placement(text: &str) -> Result<Placement, String> {
    text.to_lowercase().parse().map_err(|error| match text.parse::<Balancer>() {
        Ok(balancer) => format!("that is a balancer; give --balancer {balancer}"),
        Err(_) => format!("{error}"),
    })
}
