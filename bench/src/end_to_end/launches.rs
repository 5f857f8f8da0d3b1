//! A built-in kernel alone: a job's launches in this process, with no grid.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use idlegrid_agent::DeviceChoice;
use idlegrid_common::{MAX_LAUNCH_PARTS, MAX_OUTPUT_BYTES};
use idlegrid_console::Outcome;
use idlegrid_jobs::Prepared;
use idlegrid_kernels::{Device, Place};
use serde_json::json;

use crate::job::job_file;
use crate::private::kernel_cache;

#[derive(Args)]
pub struct Launches {
    /// A job file of a built-in kind
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// Which build of the kernel to run; OpenCL needs a PC with exactly one OpenCL device
    #[arg(long, value_enum, default_value_t = Build::Native)]
    device: Build,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Build {
    Native,
    Opencl,
}

impl Build {
    /// The device, and how to have an agent use that one alone.
    pub fn find(self) -> Result<(Place, DeviceChoice)> {
        match self {
            Self::Native => Ok((Place::Native, DeviceChoice::Native)),
            Self::Opencl => match &idlegrid_kernels::find_devices()?[..] {
                [only] => Ok((only.place, DeviceChoice::Opencl)),
                all => bail!(
                    "this PC has {} OpenCL devices, so the grid would not use the same one",
                    all.len()
                ),
            },
        }
    }
}

impl Launches {
    pub fn run(self) -> Result<Outcome> {
        let ((spec, upload), drafts) = (job_file::read(&self.job)?, tempfile::tempdir()?);
        let job = idlegrid_jobs::prepare(spec, &upload, drafts.path())?;
        ensure!(!job.work.needs.custom, "an owner's kernel runs only in the sandbox");
        let (seconds, _) = time_launches(self.device.find()?.0, &job)?;
        Ok(Outcome {
            text: format!("The launches take {seconds:.3} s"),
            json: json!({"seconds": seconds}),
        })
    }
}

/// The seconds that the launches took, which are as large as they can be, and their results.
/// Preparing, compiling and reading the inputs are not counted.
pub fn time_launches(place: Place, job: &Prepared) -> Result<(f64, Vec<u8>)> {
    let mut session =
        job.load(&mut Device::open(place, idlegrid_agent::cores(), kernel_cache())?)?;
    let size =
        MAX_LAUNCH_PARTS.min((MAX_OUTPUT_BYTES / job.work.kernel().shape.part_bytes()) as u64);
    let began = Instant::now();
    let mut reading = Duration::ZERO;
    let results = session.run_all(size, |slice| {
        let began = Instant::now();
        job.slice(slice).inspect(|_| reading += began.elapsed())
    })?;
    Ok(((began.elapsed() - reading).as_secs_f64(), results))
}
