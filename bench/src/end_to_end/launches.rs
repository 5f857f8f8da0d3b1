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
use idlegrid_runner::input::job_file;
use idlegrid_runner::private_grid::kernel_cache;
use serde_json::json;

#[derive(Args)]
pub struct Launches {
    /// A job file of a built-in kind
    #[arg(value_name = "JOB.toml")]
    job: PathBuf,
    /// Which build of the kernel to run; OpenCL needs a PC with exactly one OpenCL device
    #[arg(long, value_enum, default_value_t = KernelBuild::Native)]
    device: KernelBuild,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum KernelBuild {
    Native,
    Opencl,
}

impl KernelBuild {
    /// The device for this build, and the choice that makes an agent use only that device.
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
        let (spec, upload) = job_file::read(&self.job)?;
        let scratch = tempfile::tempdir()?;
        let job = idlegrid_jobs::prepare(spec, &upload, scratch.path())?;
        ensure!(!job.work.needs.custom, "an owner's kernel runs only in the sandbox");
        let (seconds, _) = time_launches(self.device.find()?.0, &job)?;
        Ok(Outcome {
            text: format!("The launches take {seconds:.3} s"),
            json: json!({"seconds": seconds}),
        })
    }
}

/// Runs a job in launches that are as large as possible. Returns the seconds that they took, and their
/// results. Preparing, compiling and reading the inputs are not counted.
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
