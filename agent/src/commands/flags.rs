//! The flags that set limits: permanently under `join`, and for one run under `run`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use idlegrid_common::ByteSize;
use idlegrid_console::UsageError;

use crate::DeviceChoice;
use crate::limits_file::LimitsFile;
use idlegrid_limits::Change;
use idlegrid_limits::{Bounded, MAX_THREADS, Span, When};

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// When to compute [default: idle, or logged-out for a service]
    #[arg(long, value_enum)]
    pub when: Option<When>,
    /// How long after the last input the PC counts as idle [default: 3m]
    #[arg(long, value_name = "TIME")]
    idle_after: Option<Span>,
    /// Which devices to use [default: auto]
    #[arg(long, value_enum)]
    device: Option<DeviceChoice>,
    /// Threads for the CPU [default: all cores, less one for each GPU]
    #[arg(long, value_name = "N")]
    threads: Option<Bounded<1, MAX_THREADS>>,
    /// Also run owners' own kernels and WebAssembly, in the system's sandbox
    #[arg(long, help_heading = "Consent")]
    allow_custom: bool,
    /// Also run owners' programs and commands, in the system's sandbox
    #[arg(long, help_heading = "Consent")]
    allow_programs: bool,
    /// The most that the cache of inputs may hold [default: 10GiB]
    #[arg(long, value_name = "SIZE")]
    cache_limit: Option<ByteSize>,
    /// The most memory that jobs' data may take on each device [default: three quarters of it]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// The proxy to use, such as proxy.example:3128
    #[arg(long, value_name = "ADDRESS", help_heading = "Network")]
    proxy: Option<String>,
    /// Certificates to trust beside the system's
    #[arg(long, value_name = "FILE", help_heading = "Network")]
    ca_file: Option<PathBuf>,
    /// Any other limit, such as shares.cpu=50; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = change)]
    set: Vec<Change>,
    /// Any number of those, with | between them
    #[arg(long, value_name = "LIST")]
    limits: Option<String>,
}

pub fn change(text: &str) -> Result<Change, &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as shares.cpu=50")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

impl LimitFlags {
    /// The flags as changes to the limits. Fails if any is invalid.
    pub fn changes(&self) -> Result<Vec<Change>> {
        fn name(value: impl ValueEnum) -> String {
            value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
        }
        let bytes = |size: ByteSize| format!("{}B", size.0);
        let ca_file = self.ca_file.as_ref().map(std::path::absolute).transpose()?;
        let flags = [
            ("when", self.when.map(name)),
            ("idle_after", self.idle_after.map(Span::exactly)),
            ("device", self.device.map(name)),
            ("threads", self.threads.map(|threads| threads.0.to_string())),
            ("allow_custom", self.allow_custom.then(|| "true".into())),
            ("allow_programs", self.allow_programs.then(|| "true".into())),
            ("disk", self.cache_limit.map(bytes)),
            ("memory", self.memory_limit.map(bytes)),
            ("proxy", self.proxy.clone()),
            ("ca_file", ca_file.map(|file| file.to_string_lossy().into_owned())),
        ];
        let flags = flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let listed =
            self.limits.iter().flat_map(|list| list.split('|')).filter(|it| !it.trim().is_empty());
        let listed: Result<Vec<_>, _> = listed.map(change).collect();
        let listed = listed.map_err(|cause| UsageError(format!("--limits: {cause}")))?;
        let changes: Vec<_> = flags.chain(listed).chain(self.set.iter().cloned()).collect();
        LimitsFile::default().with(&changes).map(|_| changes)
    }
}
