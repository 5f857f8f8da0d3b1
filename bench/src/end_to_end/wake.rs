//! How soon a waiting agent holds a lease on a new job.
//!
//! The clock starts before the submission is sent, so it includes importing and storing a small
//! scene. The time from the job being ready to its first lease is shorter.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use idlegrid_agent::DeviceChoice;
use idlegrid_api::spec::{RenderSpec, Size};
use idlegrid_console::{Outcome, count_parser};
use idlegrid_files::Upload;
use idlegrid_render::glb_writer::{GlbWriter, Shape};
use idlegrid_runner::private_grid::{AgentFlags, PrivateGrid};
use serde_json::json;

use crate::statistics::median;

/// The pause before each job, so that the agent's long poll is already waiting at the server.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Wake {
    /// How many jobs to submit, one after another
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = count_parser(10_000))]
    jobs: usize,
}

impl Wake {
    pub async fn run(self) -> Result<Outcome> {
        let mut glb = GlbWriter::default();
        let grey = glb.material([0.5; 3], [0.0; 3]);
        let cube = glb.mesh(&Shape::cube(), grey);
        glb.place(cube, [0.0; 3], [1.0; 3]);
        let upload = Upload::of_file("cube.glb", glb.to_glb().into())?;
        let spec = RenderSpec::new("cube.glb", Some(Size { width: 32, height: 32 }), 16).into();

        let grid = PrivateGrid::start(AgentFlags {
            device: Some(DeviceChoice::Native),
            ..AgentFlags::default()
        })
        .await?;
        let mut activity = grid.activity[0].clone();
        let mut times = Vec::new();
        for _ in 0..self.jobs {
            tokio::time::sleep(PAUSE).await;
            let before = activity.borrow().leases;
            let began = Instant::now();
            let leased = async {
                Ok(activity.wait_for(|now| now.leases > before).await.map(|_| began.elapsed())?)
            };
            let (job, time) = tokio::try_join!(grid.client.submit(&spec, &upload), leased)?;
            times.push(time.as_secs_f64() * 1000.0);
            while !grid.client.wait(job.id, Duration::from_secs(1)).await?.state.is_final() {}
        }
        grid.stop().await;
        let median = median(&times);
        let worst = times.iter().copied().fold(0.0, f64::max);
        Ok(Outcome {
            text: format!(
                "From submission to lease: {median:.1} ms at the median, {worst:.1} ms at worst ({} jobs)",
                self.jobs
            ),
            json: json!({"median_ms": median, "worst_ms": worst}),
        })
    }
}
