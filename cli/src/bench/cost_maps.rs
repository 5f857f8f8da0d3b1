//! What a cost map does for each rule.
//!
//! Every block of a scene is rendered and timed on one thread. Those times are then the true costs
//! of a scenario, which is simulated with the maps that a server would make. The time to make a map
//! is given apart.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use idlegrid_agent::process::{Outcome, note};
use idlegrid_apps::{Prepared, Upload};
use idlegrid_common::holdings::MAX_LAUNCH_PARTS;
use idlegrid_common::spec::{CostMap, JobSpec, RenderSpec, Rule, RuleParams, Size};
use idlegrid_kernels::{Device, Place};
use idlegrid_scheduler::sim::{self, Policy, Scenario};
use serde_json::json;

use crate::render_options::samples_parser;
use crate::scene_files;
use crate::sim::read_scenario;
use crate::table::table;

const MAPS: [CostMap; 3] = [CostMap::None, CostMap::Depth, CostMap::Measured];

#[derive(Args)]
pub struct CostMaps {
    /// The scenario whose hosts, and whose total cost, are used
    #[arg(value_name = "SCENARIO.json")]
    scenario: PathBuf,
    /// A .glb or .gltf file [default: a built-in scene whose upper half is empty]
    #[arg(long, value_name = "FILE")]
    scene: Option<PathBuf>,
    /// The picture's size
    #[arg(long, value_name = "WxH", default_value = "1280x720")]
    size: Size,
    /// Samples in each pixel
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = samples_parser())]
    samples: u32,
}

impl CostMaps {
    pub fn run(self) -> Result<Outcome> {
        let fleet = read_scenario(&self.scenario)?;
        let (scene, upload) = self.scene.as_deref().map_or_else(built_in, scene_files::gather)?;
        let (mut jobs, mut seconds) = (Vec::new(), Vec::new());
        for cost_map in MAPS {
            let render =
                RenderSpec { cost_map, ..RenderSpec::new(&scene, Some(self.size), self.samples) };
            // Under a textbook rule, positions are blocks.
            let (spec, began) = (JobSpec { rule: Rule::Static, ..render.into() }, Instant::now());
            jobs.push(idlegrid_apps::prepare(spec, &upload, &std::env::temp_dir())?);
            seconds.push(began.elapsed().as_secs_f64());
        }
        note("Timing every block");
        let times = time_blocks(&jobs[0])?;
        let scale = fleet.work() / times.iter().sum::<f64>();
        let cost = times.iter().map(|time| time * scale).collect();
        let scenario = Scenario { iterations: times.len() as u64, cost, ..fleet };

        let row = |name: String, cells: [String; 3]| [name].into_iter().chain(cells).collect();
        let (mut rows, mut rules) =
            (vec![row("rule".into(), MAPS.map(|map| map.to_string()))], vec![]);
        for rule in Rule::ALL {
            let (plain, mut scores) =
                (scenario.informed_policy(rule, RuleParams::default()), [0.0; 3]);
            for (score, job) in scores.iter_mut().zip(&jobs) {
                let policy = Policy { cost_map: job.costs.clone(), ..plain.clone() };
                *score = sim::simulate(&scenario, &policy)?.score(&scenario).over_ideal;
            }
            rows.push(row(rule.to_string(), scores.map(|score| format!("{score:.4}"))));
            rules.push(
                json!({"rule": rule, "none": scores[0], "depth": scores[1], "measured": scores[2]}),
            );
        }
        let making = [0, 1, 2].map(|map| (seconds[map] - seconds[0]).max(0.0));
        rows.push(row("seconds to make".into(), making.map(|seconds| format!("{seconds:.2}"))));
        Ok(Outcome {
            text: table(&rows),
            json: json!({"rules": rules, "seconds_to_make": {"depth": making[1], "measured": making[2]}}),
        })
    }
}

fn built_in() -> Result<(String, Upload)> {
    let (name, scene) = ("uneven.glb", idlegrid_apps::render::demo::uneven_scene());
    Ok((name.to_owned(), Upload::of_file(name, scene.into())?))
}

fn time_blocks(job: &Prepared) -> Result<Vec<f64>> {
    let parts = u64::from(job.work.shape.parts);
    ensure!(parts <= MAX_LAUNCH_PARTS, "a block has too many samples to be timed in one launch");
    let mut session = job.load(&mut Device::open(Place::Native, 1, None)?)?;
    let time = |block| {
        let began = Instant::now();
        session.launch(block * parts..(block + 1) * parts)?;
        Ok(began.elapsed().as_secs_f64())
    };
    (0..job.work.order.blocks).map(time).collect()
}
