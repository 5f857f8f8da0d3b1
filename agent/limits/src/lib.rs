//! What a PC lends, and when. `limits.toml`, beside this file, explains each limit.
//!
//! [`LimitsText`] is such a file, and [`Limits`] is what it means. [`SiteLimits`] are what an admin has set for
//! trusted PCs, which the server checks with this same code.

mod per_device;
mod shares;
mod site;
mod text;
mod values;
mod watts;

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use idlegrid_client::http::{ProxyChoice, Route};
use idlegrid_common::ByteSize;
pub use idlegrid_common::Hours;
use idlegrid_common::protocol::LONGEST_SUSPENSION;
use serde::Deserialize;

pub use self::per_device::DeviceLabel;
pub use self::shares::Shares;
pub use self::site::SiteLimits;
pub use self::text::{Change, LimitsText};
pub use self::values::{Bounded, Percent, Rate, Span};
use self::values::{optional, parsed};
pub use self::watts::Watts;

/// The most threads that can be asked for.
pub const MAX_THREADS: u32 = 1024;

/// All that a volunteer allows.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs, reason = "limits.toml explains each")]
pub struct Limits {
    pub when: When,
    #[serde(deserialize_with = "parsed")]
    pub idle_after: Span,
    pub others_cpu: Percent,
    pub others_gpu: Percent,
    pub hours: Hours,
    /// The hours of the PC's site, if the PC has hours of its own too. It computes only within both.
    #[serde(skip)]
    pub site_hours: Hours,
    pub pause_for: Vec<String>,
    #[serde(deserialize_with = "optional")]
    pub temperature: Option<Bounded<30, 120>>,
    pub on_battery: bool,
    pub on_metered: bool,
    pub keep_awake: bool,
    pub device: DeviceChoice,
    #[serde(deserialize_with = "optional")]
    pub threads: Option<Bounded<1, MAX_THREADS>>,
    pub allow_custom: bool,
    pub allow_programs: bool,
    #[serde(deserialize_with = "parsed")]
    pub suspend_for: Span,
    pub program_accounts: Vec<String>,
    pub program_network: bool,
    pub program_folders: Vec<String>,
    pub program_writable_folders: Vec<String>,
    pub program_sandbox: bool,
    #[serde(deserialize_with = "optional")]
    pub memory: Option<ByteSize>,
    #[serde(deserialize_with = "parsed")]
    pub disk: ByteSize,
    #[serde(deserialize_with = "optional")]
    pub download: Option<Rate>,
    #[serde(deserialize_with = "optional")]
    pub upload: Option<Rate>,
    #[serde(deserialize_with = "parsed")]
    pub proxy: ProxyChoice,
    #[serde(deserialize_with = "optional")]
    pub ca_file: Option<PathBuf>,
    pub updates: Updates,
    pub tray: bool,
    pub keep_own: Vec<String>,
    pub shares: Shares,
    pub watts: Watts,
}

/// Which devices to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DeviceChoice {
    /// Every GPU through OpenCL, and the CPU natively
    #[default]
    Auto,
    /// Only the CPU, natively
    Native,
    /// Only OpenCL: every GPU, and the CPU if a driver offers it
    Opencl,
}

/// Whether the agent installs the releases that its grid's admin publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Updates {
    /// As `Always` on a PC that its grid's admin manages, and as `Ask` on any other.
    Auto,
    /// Without asking.
    Always,
    /// Each once the PC's user has agreed to it.
    Ask,
    /// Not at all.
    Never,
}

/// When to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    /// While nobody is using the PC
    Idle,
    /// While nobody is logged in
    LoggedOut,
    /// Whether or not someone is using the PC
    Always,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            when: When::Idle,
            idle_after: Span(Duration::from_secs(180)),
            others_cpu: Percent(25),
            others_gpu: Percent(25),
            hours: Hours::default(),
            site_hours: Hours::default(),
            pause_for: Vec::new(),
            temperature: None,
            on_battery: false,
            on_metered: false,
            keep_awake: false,
            device: DeviceChoice::Auto,
            threads: None,
            allow_custom: false,
            allow_programs: false,
            suspend_for: Span(LONGEST_SUSPENSION),
            program_accounts: Vec::new(),
            program_network: false,
            program_folders: Vec::new(),
            program_writable_folders: Vec::new(),
            program_sandbox: true,
            memory: None,
            disk: ByteSize(10 << 30),
            download: None,
            upload: None,
            proxy: ProxyChoice::Auto,
            ca_file: None,
            updates: Updates::Auto,
            tray: true,
            keep_own: Vec::new(),
            shares: Shares::default(),
            watts: Watts::default(),
        }
    }
}

impl Limits {
    /// The proxy and the certificates with which to reach the server.
    pub fn route(&self) -> Route {
        Route { proxy: self.proxy.clone(), ca_file: self.ca_file.clone() }
    }

    /// Whether the same devices are lent on the same terms, so that they need not be found again.
    pub fn lends_same_devices(&self, other: &Self) -> bool {
        let offer = |limits: &Self| {
            let Self { device, threads, allow_custom, memory, disk, .. } = *limits;
            (device, threads, allow_custom, memory, disk, limits.shares.unused())
        };
        let programs = |limits: &Self| {
            let Self { allow_programs, program_network, program_sandbox, .. } = *limits;
            let lists = [
                &limits.program_accounts,
                &limits.program_folders,
                &limits.program_writable_folders,
            ];
            let gpus = allow_programs && limits.shares.has_all_gpus_in_full();
            (allow_programs, program_network, program_sandbox, gpus, lists.map(Vec::clone))
        };
        offer(self) == offer(other) && programs(self) == programs(other)
    }
}
