//! The command line and the environment of a kernel process.

use std::process::Stdio;

use anyhow::Result;
use tokio::process::Command;

use super::Sandbox;
use crate::child_processes::own_program;
use crate::hardware::{Icd, Priority, ProcessOptions};

/// The first argument that makes `idlegrid` or `idlegrid-agent` act as a kernel process. A number
/// after it is a memory limit, and turns on the sandbox.
pub(super) const CHILD_FLAG: &str = "--kernel-child";
/// The argument that makes the process lower its own priority.
pub(super) const LOWEST_PRIORITY_FLAG: &str = "lowest";
/// The variables that tell drivers where to cache compiled kernels. Without them, they write all
/// over the home folder.
const CACHE_VARIABLES: [&str; 5] = [
    "POCL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
    "NEO_CACHE_DIR",
    "AMD_COMGR_CACHE_DIR",
];

pub(super) fn build(
    process_options: &ProcessOptions,
    sandbox: Option<&Sandbox>,
) -> Result<Command> {
    let mut command = Command::new(own_program()?);
    command.arg(CHILD_FLAG).stdout(Stdio::piped()).kill_on_drop(true);
    if let Some(sandbox) = sandbox {
        idlegrid_sandbox::isolate(command.as_std_mut(), &sandbox.scratch);
        // A sandboxed process must not inherit the agent's terminal or log.
        command.arg(sandbox.memory.to_string()).stderr(Stdio::piped());
    } else {
        let unset = CACHE_VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_none());
        command.envs(unset.map(|name| (name, process_options.kernel_cache.join("drivers"))));
    }
    if let Some(Icd { file, library }) = &process_options.icd {
        // ocl-icd accepts a file in the first variable. Khronos's loader finds no folder there, and
        // uses the second.
        command.env("OCL_ICD_VENDORS", file).env("OCL_ICD_FILENAMES", library);
    }
    // OpenCL has no portable limit on a CPU driver's threads. These are PoCL's, old and new, and Intel's.
    command.envs(
        ["POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "CL_CONFIG_CPU_TBB_NUM_WORKERS"]
            .map(|name| (name, process_options.threads.to_string())),
    );
    // Keep Ctrl-C from reaching the child, or the agent would take its exit for a crash. A child
    // that lowers its priority does that by starting a session, which the leader of a process group
    // may not do.
    if process_options.priority == Priority::Lowest {
        command.arg(LOWEST_PRIORITY_FLAG);
    } else {
        #[cfg(unix)]
        command.process_group(0);
    }
    #[cfg(windows)]
    command.creation_flags(0x0000_0200); // CREATE_NEW_PROCESS_GROUP
    Ok(command)
}
