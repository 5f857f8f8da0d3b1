//! A PC's devices, and what each may run.

mod choice;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use idlegrid_common::{Abilities, ByteSize, Custom, KERNEL_SET, Work};
use idlegrid_kernels::{DeviceDescription, DeviceKind, Place};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

pub use self::choice::DeviceChoice;
use crate::child::{self, Cell, Child, Setup};

/// The limit of the cache, unless the volunteer sets another.
pub const DEFAULT_CACHE: ByteSize = ByteSize(10 << 30);

/// What a volunteer allows.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Whether owners' own kernels may run.
    pub allow_custom: bool,
    /// The most that the cache of inputs may hold.
    pub cache: ByteSize,
    /// The most that jobs may take on one device; by default three quarters of what there is.
    pub memory: Option<ByteSize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { allow_custom: false, cache: DEFAULT_CACHE, memory: None }
    }
}

/// The terms on which devices are lent.
pub(crate) struct Offer {
    pub threads: Option<usize>,
    pub limits: Limits,
    pub kernel_cache: PathBuf,
    /// A file of the agent's, which a sandbox must be shown to hide.
    pub secret: PathBuf,
}

/// One GPU, or the CPU.
#[derive(Clone)]
pub struct Hardware {
    /// Where built-in kernels run.
    pub description: DeviceDescription,
    /// Where owners' kernels run, or why they do not. For a native CPU it is an OpenCL driver's.
    pub custom: Result<DeviceDescription, String>,
    /// What the server is told.
    pub abilities: Abilities,
    threads: usize,
    kernel_cache: PathBuf,
}

impl Hardware {
    /// A stand-in that does `speed` seconds of work in one.
    pub(crate) fn sleeper(speed: f64) -> Self {
        let (description, custom) =
            (DeviceDescription::sleeper(speed), Err("it is a stand-in".into()));
        Self {
            description,
            custom,
            abilities: Abilities::default(),
            threads: 1,
            kernel_cache: PathBuf::new(),
        }
    }

    /// Where a job would run. The server should lease nothing else, but its word is not taken.
    pub(crate) fn device_for(&self, work: &Work) -> Result<&DeviceDescription> {
        let device = if work.needs.custom { self.custom.as_ref() } else { Ok(&self.description) };
        let device = device.map_err(|why| anyhow!("owners' kernels cannot run here: {why}"))?;
        match self.abilities.lack(&work.needs) {
            Some(lack) => bail!("{} lacks {lack}", device.name),
            None => Ok(device),
        }
    }

    /// Starts a kernel process that is fit for a job.
    pub(crate) fn open(&self, work: &Work) -> Result<Child> {
        let (place, threads) = (self.device_for(work)?.place, self.threads);
        if !work.needs.custom {
            let kernel_cache = Some(self.kernel_cache.clone());
            return Child::open(Setup { place, threads, kernel_cache }, None);
        }
        let cell = Cell::for_work(work, &self.kernel_cache.join(CELLS), threads)?;
        Child::open(Setup { place, threads, kernel_cache: None }, Some(&cell))
    }
}

/// The folder, among the compiled kernels, for the sandboxes' scratch folders.
const CELLS: &str = "custom";

/// How many threads this PC can run at once.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) async fn find(choice: DeviceChoice, offer: &Offer) -> Result<Vec<Hardware>> {
    let cells = offer.kernel_cache.join(CELLS);
    let wants_sandbox = offer.limits.allow_custom && choice != DeviceChoice::Native;
    let listing = async {
        ensure!(
            choice != DeviceChoice::Native,
            "they need OpenCL, and the device is set to native"
        );
        child::find_devices().await
    };
    let proof = async {
        if wants_sandbox { child::prove(&cells, &offer.secret).await } else { Ok(Vec::new()) }
    };
    let (listed, sandboxed) = match tokio::join!(listing, proof) {
        (Err(error), _) if choice == DeviceChoice::Opencl => return Err(error),
        both => both,
    };
    if let (Err(error), DeviceChoice::Auto) = (&listed, choice) {
        tracing::info!("using the CPU alone ({error:#})");
    }
    let all = listed.as_deref().unwrap_or_default();
    let native = DeviceDescription::native(offer.threads.unwrap_or_else(cores));
    let chosen = choice::choose(choice, all.to_vec(), native);
    ensure!(!chosen.is_empty(), "no OpenCL: the drivers list no device that this user may open");
    // Each GPU keeps a core, so that it never waits to be fed.
    let gpus = chosen.iter().filter(|device| device.kind != DeviceKind::Cpu).count();
    let threads = offer.threads.unwrap_or(cores().saturating_sub(gpus).max(1));

    let custom_for = |device: &DeviceDescription| {
        let because = |status| move |error: &anyhow::Error| (status, format!("{error:#}"));
        if !offer.limits.allow_custom {
            return Err((Custom::NoConsent, "the agent was started without --allow-custom".into()));
        }
        let mut listed = listed.as_ref().map_err(because(Custom::NoOpencl))?.iter();
        let twin = match device.place {
            Place::Native => listed.find(|other| other.kind == DeviceKind::Cpu),
            _ => Some(device),
        };
        let twin = twin
            .context("no OpenCL driver offers the CPU; PoCL does, if it can write to its cache");
        let twin = twin.as_ref().map_err(because(Custom::NoOpencl))?;
        let seen = sandboxed
            .as_ref()
            .map_err(|error| (Custom::NoSandbox, format!("in the sandbox: {error:#}")))?;
        match seen.iter().any(|seen| (seen.place, &seen.name) == (twin.place, &twin.name)) {
            true => Ok((*twin).clone()),
            false => Err((Custom::NoSandbox, "its driver does not work in the sandbox".to_owned())),
        }
    };
    let ram = ram();
    let lend = |description: DeviceDescription| {
        let custom = custom_for(&description);
        let both = || [&description].into_iter().chain(custom.as_ref().ok());
        let memory = both().map(|device| device.memory).fold(ram, u64::min);
        let memory = offer.limits.memory.map_or(rough(memory / 4 * 3), |most| most.0.min(memory));
        let abilities = Abilities {
            kernel_set: KERNEL_SET,
            custom: custom.as_ref().map_or_else(|&(status, _)| status, |_| Custom::Runs),
            doubles: both().all(|device| device.doubles),
            memory,
            buffer: both().map(|device| rough(device.buffer)).fold(memory, u64::min),
            disk: offer.limits.cache.0,
        };
        let (custom, kernel_cache) = (custom.map_err(|(_, why)| why), offer.kernel_cache.clone());
        Hardware { description, custom, abilities, threads, kernel_cache }
    };
    Ok(chosen.into_iter().map(lend).collect())
}

/// The memory of this PC, or of its container.
fn ram() -> u64 {
    let system = System::new_with_specifics(
        RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let total = |system: System| {
        system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
    };
    system.ok().map(total).filter(|&total| total > 0).unwrap_or(u64::MAX)
}

/// Rounds down to four bits, so that the server finds like PCs alike.
fn rough(bytes: u64) -> u64 {
    let dropped = bytes.max(8).ilog2() - 3;
    bytes >> dropped << dropped
}
