//! The messages between the agent and a kernel process.
//!
//! Requests are frames on the child's standard input. Each is followed by the contents of its
//! files, so that the child need open none. Every request but `Open`, `LoadSlice` and `Unload` gets
//! one reply on standard output, in order.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use idlegrid_common::protocol::Micros;
use idlegrid_common::{JobId, SliceId, Work};
use idlegrid_kernels::self_test::SelfTest;
use idlegrid_kernels::{DeviceDescription, Place, Superstep};
use serde::{Deserialize, Serialize};

/// Which device a child opens, and how.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DeviceSetup {
    pub place: Place,
    pub threads: usize,
    pub kernel_cache: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    FindPlatforms,
    FindDevices {
        platform: usize,
    },
    /// Fails if the child can open this file or this port on loopback.
    Probe {
        file: PathBuf,
        port: u16,
    },
    Open(DeviceSetup),
    SelfTest(SelfTest),
    /// Compiles a job's kernel. The files are its inputs. With `seal`, the sandbox then forbids all
    /// that only compiling needs.
    Load {
        job_id: JobId,
        work: Arc<Work>,
        seal: bool,
    },
    Unload(JobId),
    /// Puts a slice, which is the file, into one of the job's slots.
    LoadSlice {
        job_id: JobId,
        slice: SliceId,
        slot: u32,
    },
    Launch {
        job_id: JobId,
        parts: Range<u64>,
    },
    /// Some blocks of a spawning job. The file is their items.
    LaunchItems {
        job_id: JobId,
        blocks: Vec<u32>,
    },
    /// The file is its input.
    Superstep(JobId, Superstep),
}

/// A request, and the lengths of the files that follow it.
pub(super) type Envelope = (Request, Vec<u64>);

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Platforms(Vec<String>),
    Devices(Vec<DeviceDescription>),
    /// The payload is the compiler's log after a load, the results of the completed blocks after a
    /// launch, and a description of how close the results were after a self-test.
    Done {
        busy: Micros,
    },
    Failed(String),
}
