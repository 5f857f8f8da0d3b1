//! The flags that limit each task of a job.

use clap::Args;
use idlegrid_api::RetryChanges;

const HEADING: &str = "Limits of each task";

/// The limits that can be changed when a job's tasks are retried.
#[derive(Args, Clone)]
pub struct LimitFlags {
    /// How often a failed task is tried again, on another PC if there is one [default: 1]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    retries: Option<u32>,
    /// The longest that it may run, such as 90s or 2h, without any time for which it is frozen [default: none]
    #[arg(long, value_name = "TIME", help_heading = HEADING)]
    timeout: Option<String>,
    /// The cores that it takes [default: 1]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    cores: Option<u32>,
    /// The memory that it takes, such as 2GiB [default: what its PC has to spare]
    #[arg(long, value_name = "SIZE", help_heading = HEADING)]
    memory: Option<String>,
    /// The most that it may print and return [default: 4GiB]
    #[arg(long, value_name = "SIZE", help_heading = HEADING)]
    max_output: Option<String>,
    /// Run every task, even if the first 20 all fail alike
    #[arg(long, help_heading = HEADING)]
    keep_going: bool,
}

impl From<LimitFlags> for RetryChanges {
    fn from(flags: LimitFlags) -> Self {
        let LimitFlags { retries, timeout, cores, memory, max_output, keep_going } = flags;
        Self {
            retries,
            timeout,
            cores,
            memory,
            max_output,
            stop_early: keep_going.then_some(false),
        }
    }
}
