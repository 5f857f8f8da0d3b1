//! What a cost map does for each rule.
//!
//! Every block of a scene is rendered and timed on one thread. Those times are then the true costs
//! of a scenario, which is simulated with the maps that a server would make. The time to make a map
//! is reported separately.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use idlegrid_api::spec::{CostMap, Frames, JobSpec, RenderSpec, Rule, RuleParams, Size};
use idlegrid_common::{BlockRange, MAX_LAUNCH_PARTS};
use idlegrid_console::{Outcome, note};
use idlegrid_files::Upload;
use idlegrid_jobs::Prepared;
use idlegrid_kernels::{Device, Place, Slots};
use idlegrid_runner::flags::samples_parser;
use idlegrid_runner::input::scene_files;
use idlegrid_runner::terminal::table;
use idlegrid_scheduler::Learning;
use idlegrid_sim as sim;
use idlegrid_sim::{Policy, Scenario};
use serde_json::{Value, json};

use crate::scenario_file::read_scenario;

const MAPS: [CostMap; 4] = [CostMap::None, CostMap::Depth, CostMap::Measured, CostMap::Pbt];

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
    /// Make it a turntable of these frames
    #[arg(long, value_name = "FIRST-LAST")]
    frames: Option<Frames>,
    /// Only these rules
    #[arg(long, value_name = "R", value_delimiter = ',')]
    rule: Vec<Rule>,
}

impl CostMaps {
    pub fn run(self) -> Result<Outcome> {
        let fleet = read_scenario(&self.scenario)?;
        let (scene, upload) = self.scene.as_deref().map_or_else(built_in, scene_files::gather)?;
        // For a single picture `pbt` is the same as `measured`, so it is left out.
        let maps = &MAPS[..MAPS.len() - usize::from(self.frames.is_none())];
        let mut trials = Vec::new();
        let mut seconds = Vec::new();
        let mut times = Vec::new();
        for &cost_map in maps {
            let render = RenderSpec {
                cost_map,
                frames: self.frames,
                turntable: self.frames.is_some(),
                ..RenderSpec::new(&scene, Some(self.size), self.samples)
            };
            // A textbook rule does not shuffle the blocks, so a block's position in the loop is its number.
            let spec = JobSpec { rule: Rule::Static, ..render.into() };
            let began = Instant::now();
            let job = idlegrid_jobs::prepare(spec, &upload, &std::env::temp_dir())?;
            seconds.push(began.elapsed().as_secs_f64());
            let learning =
                idlegrid_jobs::tiles(&job.work).and_then(|all| Learning::of(cost_map, all));
            let frames = job.work.order.frame_blocks.map(|blocks| idlegrid_scheduler::Frames {
                blocks,
                input_bytes: 0,
                learning,
            });
            // An animation whose costs are learnt has its tiles in another order, so they are timed again.
            if times.is_empty() || (frames.is_some() && cost_map == CostMap::Measured) {
                note("Timing every block");
                times = time_blocks(&job)?;
            }
            let scale = fleet.work() / times.iter().sum::<f64>();
            let cost = times.iter().map(|time| time * scale).collect();
            let scenario = Scenario { iterations: times.len() as u64, cost, ..fleet.clone() };
            trials.push((scenario, job.costs, frames));
        }

        let names = || maps.iter().map(CostMap::to_string);
        let row =
            |name: &str, cells: Vec<String>| [name.to_owned()].into_iter().chain(cells).collect();
        let by_map = |values: &[f64]| -> Value { names().zip(values.iter().copied()).collect() };
        let mut rows = vec![row("rule", names().collect())];
        let mut rules = vec![];
        for rule in if self.rule.is_empty() { &Rule::ALL[..] } else { &self.rule } {
            let mut scores = Vec::new();
            for (scenario, costs, frames) in &trials {
                let plain = scenario.informed_policy(*rule, RuleParams::default());
                let policy = Policy { cost_map: costs.clone(), frames: *frames, ..plain };
                scores.push(sim::simulate(scenario, &policy)?.score(scenario).over_ideal);
            }
            rows.push(row(
                &rule.to_string(),
                scores.iter().map(|score| format!("{score:.4}")).collect(),
            ));
            let mut entry = by_map(&scores);
            entry["rule"] = json!(rule);
            rules.push(entry);
        }
        let making: Vec<_> = seconds.iter().map(|own| (own - seconds[0]).max(0.0)).collect();
        rows.push(row("seconds to make", making.iter().map(|own| format!("{own:.2}")).collect()));
        Ok(Outcome {
            text: table(&rows),
            json: json!({"rules": rules, "seconds_to_make": by_map(&making)}),
        })
    }
}

fn built_in() -> Result<(String, Upload)> {
    let name = "uneven.glb";
    let scene = idlegrid_render::demo::uneven_scene();
    Ok((name.to_owned(), Upload::of_file(name, scene.into())?))
}

/// The seconds that each block takes on one thread.
fn time_blocks(job: &Prepared) -> Result<Vec<f64>> {
    let parts = u64::from(job.work.kernel().shape.parts);
    ensure!(parts <= MAX_LAUNCH_PARTS, "a block has too many samples to be timed in one launch");
    let mut session = job.load(&mut Device::open(Place::Native, 1, None)?)?;
    let mut slots = Slots::new(&job.work);
    let time = |block| {
        for (slice, slot) in slots.assign(&job.work, BlockRange::new(block, block + 1)) {
            session.place(slice, slot, job.slice(slice)?)?;
        }
        let began = Instant::now();
        session.launch(block * parts..(block + 1) * parts)?;
        Ok(began.elapsed().as_secs_f64())
    };
    (0..job.work.order.blocks).map(time).collect()
}
