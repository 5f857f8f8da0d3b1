//! What a device is, and how to reach it.

use idlegrid_common::protocol::{DeviceInfo, plain_text};
use idlegrid_common::{DeviceIndex, Digest};
use serde::{Deserialize, Serialize};

use crate::native;

/// How many work-items one CPU thread, or one compute unit of a GPU, counts for in a device's
/// width.
pub const UNIT_WIDTH: u64 = 64;
/// A hash of every kernel's source, and of the options of the native build.
pub(crate) const SOURCES_HASH: &str = env!("SOURCES_HASH");
/// How much of a driver's name is reported, so that the server's length limit never cuts off the
/// build hash that follows it.
const REPORTED_DRIVER_BYTES: usize = 160;

/// How to reach a device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// The CPU, through the kernels compiled into the binary.
    Native,
    /// A device of an OpenCL driver.
    OpenCl {
        /// The driver's index in the loader's list.
        platform: usize,
        /// The device's index in the driver's list.
        device: usize,
        /// How it runs the path tracer.
        form: Form,
    },
    /// A simulated device that only [sleeps](crate::sleep).
    Sleeper {
        /// The seconds of work that it does in one second.
        speed: f64,
    },
}

/// A form of the path tracer for OpenCL. Both take the same samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// One kernel, in which a work-item follows its paths from start to end.
    Single,
    /// One kernel for each stage of a path, over queues.
    Staged,
}

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceKind {
    /// The PC's processor.
    Cpu,
    /// A graphics card.
    Gpu {
        /// Its PCI vendor id.
        vendor: u32,
    },
}

/// A device that was found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceDescription {
    /// How to open it.
    pub place: Place,
    /// Whether it is a CPU or a GPU.
    pub kind: DeviceKind,
    /// Its PCI bus number, if the driver reports one.
    pub bus: Option<u32>,
    /// Its model.
    pub name: String,
    /// Its driver and version; for the native build, the release, vector width and system.
    pub driver: String,
    /// A hash of everything that affects its rounding: the kernels' sources, the compiler's
    /// options, and the versions of driver, platform and system. Devices with the same hash give
    /// the same bits.
    pub arithmetic: Digest,
    /// A launch of fewer work-items than this leaves some of its threads or compute units idle.
    pub width: u64,
    /// Whether it supports double precision.
    pub doubles: bool,
    /// Its memory in bytes; `u64::MAX` if no driver reports a limit.
    pub memory: u64,
    /// The size in bytes of the largest buffer that it can allocate.
    pub buffer: u64,
}

impl DeviceDescription {
    /// The CPU through the native build, which is always available.
    pub fn native(threads: usize) -> Self {
        let name = format!("{} CPU", std::env::consts::ARCH);
        let driver = format!(
            "native {} {} {}",
            env!("CARGO_PKG_VERSION"),
            native::VectorWidth::usual().name(),
            std::env::consts::OS
        );
        Self {
            place: Place::Native,
            kind: DeviceKind::Cpu,
            bus: None,
            // The native build calls no library, so the system's version has no bearing on it.
            arithmetic: Digest::of(format!("{name} {driver} {SOURCES_HASH}").as_bytes()),
            name,
            driver,
            width: UNIT_WIDTH * threads as u64,
            doubles: true,
            memory: u64::MAX,
            buffer: u64::MAX,
        }
    }

    /// A simulated device that does `speed` seconds of work in one second, by
    /// [sleeping](crate::sleep).
    pub fn sleeper(speed: f64) -> Self {
        let name = format!("sleeper of speed {speed}");
        let driver = "none".into();
        Self { place: Place::Sleeper { speed }, name, driver, width: 1, ..Self::native(1) }
    }

    /// Whether its driver is PoCL.
    pub fn is_pocl(&self) -> bool {
        self.driver.starts_with("Portable Computing")
    }

    /// The same device with the staged form of the path tracer; `None` unless it is under OpenCL. Its last bits
    /// may differ, so it counts as another driver.
    pub fn staged(&self) -> Option<Self> {
        let Place::OpenCl { platform, device, .. } = self.place else { return None };
        Some(Self {
            place: Place::OpenCl { platform, device, form: Form::Staged },
            driver: format!("{}, staged", self.driver),
            arithmetic: Digest::of(format!("{} staged", self.arithmetic).as_bytes()),
            ..self.clone()
        })
    }

    /// The description that is sent to the server. The start of `arithmetic` is appended to the
    /// driver, because the server expects the same bits from all devices with the same name and
    /// driver.
    pub fn info(&self, index: DeviceIndex) -> DeviceInfo {
        let driver = plain_text(&self.driver, REPORTED_DRIVER_BYTES);
        let build = &self.arithmetic.to_string()[..12];
        DeviceInfo { index, name: self.name.clone(), driver: format!("{driver}, build {build}") }
    }
}
