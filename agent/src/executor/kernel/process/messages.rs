//! What the agent and its child say to each other.
//!
//! Frames go down the child's standard input, each followed by the files that it announces, so the
//! child need open none. Each but `Open`, `LoadSlice` and `Unload` gets one reply on its standard output,
//! in order.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use idlegrid_common::protocol::Micros;
use idlegrid_common::{JobId, SliceId, Work};
use idlegrid_kernels::self_test::SelfTest;
use idlegrid_kernels::{DeviceDescription, Place};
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
    /// The files are its inputs. With `seal`, the child then gives up all that only a build needs.
    Load {
        job_id: JobId,
        work: Arc<Work>,
        seal: bool,
    },
    Unload(JobId),
    /// The file is the slice.
    LoadSlice {
        job_id: JobId,
        slice: SliceId,
        slot: u32,
    },
    Launch {
        job_id: JobId,
        parts: Range<u64>,
    },
    /// A launch for each of the steps. The file is what the first is fed.
    LaunchWithInput {
        job_id: JobId,
        blocks: Vec<u32>,
        steps: Range<u32>,
    },
}

/// A request, and the lengths of the files that follow it.
pub(super) type Envelope = (Request, Vec<u64>);

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Platforms(Vec<String>),
    Devices(Vec<DeviceDescription>),
    /// After a load the payload is the compiler's log, and after a launch the results of the blocks
    /// that it completed. After a self-test it says in words how near the results were.
    Done {
        busy: Micros,
    },
    Failed(String),
}
