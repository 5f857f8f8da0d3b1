//! A PC's devices, and what each may run.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use idlegrid_common::{Abilities, Features, Work};
use idlegrid_kernels::{DeviceDescription, sleep};

use idlegrid_limits::DeviceLabel;

/// How an agent ranks among the PC's programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Priority {
    /// It gets only the CPU and disk time that nothing else wants
    #[default]
    Lowest,
    /// Like any other program, as suits a slot of a batch system
    Normal,
}

/// An ICD file, which names one OpenCL driver to the loader.
#[derive(Clone, PartialEq)]
pub(crate) struct Icd {
    pub file: PathBuf,
    pub library: String,
}

/// How to start a process that computes on a device.
#[derive(Clone)]
pub(crate) struct ProcessOptions {
    pub threads: usize,
    /// The only driver that the process's OpenCL loader is to open. With `None`, it opens all.
    pub icd: Option<Icd>,
    pub kernel_cache: PathBuf,
    pub priority: Priority,
}

/// A device that a driver has listed, and the ICD file of that driver.
#[derive(Clone, PartialEq)]
pub(crate) struct ListedDevice {
    pub description: DeviceDescription,
    pub icd: Option<Icd>,
}

/// One GPU, or the CPU.
#[derive(Clone)]
pub struct Hardware {
    /// What the volunteer calls it.
    pub label: DeviceLabel,
    /// Where built-in kernels run.
    pub description: DeviceDescription,
    /// What the server is told that it can run.
    pub abilities: Abilities,
    /// Where owners' kernels run, or why they cannot. For a native CPU, this is the CPU under an
    /// OpenCL driver.
    pub(crate) custom: Result<ListedDevice, String>,
    pub(crate) process_options: ProcessOptions,
}

impl Hardware {
    /// A simulated device for benchmarks, which sleeps for a block's cost divided by `speed`.
    pub(crate) fn sleeper(speed: f64) -> Self {
        Self {
            label: DeviceLabel::Cpu,
            description: DeviceDescription::sleeper(speed),
            abilities: Abilities {
                features: Features::from_iter([sleep::KERNEL]),
                ..Abilities::default()
            },
            custom: Err("it is a stand-in".into()),
            process_options: ProcessOptions {
                threads: 1,
                icd: None,
                kernel_cache: Default::default(),
                priority: Priority::Normal,
            },
        }
    }

    /// A device with no limits, for timing built-in kernels outside any grid.
    pub(crate) fn for_built_in_kernels(
        device: &ListedDevice,
        process_options: &ProcessOptions,
    ) -> Self {
        Self {
            description: device.description.clone(),
            abilities: Abilities { features: idlegrid_kernels::features(), ..Abilities::default() },
            process_options: ProcessOptions { icd: device.icd.clone(), ..process_options.clone() },
            ..Self::sleeper(1.0)
        }
    }

    /// Where owners' kernels run, or why they do not.
    pub fn custom_device(&self) -> Result<&DeviceDescription, &str> {
        self.custom.as_ref().map(|found| &found.description).map_err(String::as_str)
    }

    pub(crate) fn threads(&self) -> usize {
        self.process_options.threads
    }

    /// The device on which a job would run, or why it cannot. The server should lease only jobs
    /// that fit, but is not trusted to.
    pub(crate) fn device_for(&self, work: &Work) -> Result<&DeviceDescription> {
        let device = if work.needs.custom { self.custom_device() } else { Ok(&self.description) };
        let device = device.map_err(|why| anyhow!("owners' kernels cannot run here: {why}"))?;
        match self.abilities.lack(&work.needs) {
            Some(lack) => bail!("{} lacks {lack}", device.name),
            None => Ok(device),
        }
    }
}

/// How many threads this PC can run at once.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
