//! Compiles a kernel, or takes it from the cache on disk.

use std::ffi::CString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use idlegrid_common::Digest;
use ocl::Program;
use ocl::core::{self, ProgramBuildStatus};
use ocl::enums::{ProgramBuildInfo, ProgramBuildInfoResult, ProgramInfo, ProgramInfoResult};

use super::describe::build_options;
use super::queue::Queue;
use crate::{DeviceDescription, KernelError};

/// Builds programs for one device.
pub(super) struct Compiler {
    queue: Queue,
    options: CString,
    /// Together with the source, this makes the key of a cached binary.
    arithmetic: Digest,
    cache: Option<PathBuf>,
}

impl Compiler {
    pub fn new(
        queue: &Queue,
        device: &DeviceDescription,
        cache: Option<PathBuf>,
    ) -> Result<Self, KernelError> {
        let options = CString::new(build_options(queue.device)?).map_err(io::Error::other)?;
        // PoCL has a cache of its own. Asked for a binary, it would compile the kernel a second time, for
        // work-groups of any size, which takes as long again.
        let cache = cache.filter(|_| !device.is_pocl());
        Ok(Self { queue: queue.clone(), options, arithmetic: device.arithmetic, cache })
    }

    /// Compiles a source without the cache. Returns the program and the compiler's log.
    pub fn compile(&self, source: &[u8]) -> Result<(Program, String), KernelError> {
        let source = CString::new(source).map_err(io::Error::other)?;
        self.build(core::create_program_with_source(&self.queue.context, &[source])?)
    }

    /// Loads a source's binary from the cache, or else compiles it and stores the binary.
    pub fn cached(&self, source: &str) -> Result<Program, KernelError> {
        let key = Digest::of(format!("{}\n{source}", self.arithmetic).as_bytes());
        let file = self.cache.as_ref().map(|folder| folder.join(key.to_string()));
        if let Some(program) = file.as_deref().and_then(|file| self.load(file)) {
            return Ok(program);
        }

        let (program, _) = self.compile(source.as_bytes())?;
        if let Some(file) = file
            && let Ok(ProgramInfoResult::Binaries(binaries)) = program.info(ProgramInfo::Binaries)
            && let Some(binary) = binaries.first().filter(|binary| !binary.is_empty())
        {
            // A failure to write the cache only makes the next start slower.
            write(&file, binary).ok();
        }
        Ok(program)
    }

    /// Loads a cached binary. The file starts with the binary's hash, which is checked because a
    /// damaged binary can crash the driver.
    fn load(&self, file: &Path) -> Option<Program> {
        let bytes = fs::read(file).ok()?;
        let (hash, binary) = bytes.split_first_chunk()?;
        if Digest::of(binary).0.as_bytes() != hash {
            return None;
        }
        let Queue { context, device, .. } = &self.queue;
        let program = core::create_program_with_binary(context, &[*device], &[binary]).ok()?;
        Some(self.build(program).ok()?.0)
    }

    fn build(&self, program: core::Program) -> Result<(Program, String), KernelError> {
        let device = self.queue.device;
        let outcome = core::build_program(&program, Some(&[device]), &self.options, None, None);
        let ask = |what| core::get_program_build_info(&program, device, what);
        // A driver need not keep a log, nor write it in UTF-8.
        let log = ask(ProgramBuildInfo::BuildLog).map(|log| log.to_string()).unwrap_or_default();
        // Check the status too: `ocl` reports a failed build as a success if its log is empty.
        match (ask(ProgramBuildInfo::BuildStatus)?, outcome) {
            (ProgramBuildInfoResult::BuildStatus(ProgramBuildStatus::Success), Ok(())) => {
                Ok((program.into(), log))
            }
            _ if !log.is_empty() => Err(KernelError::Build(log)),
            (_, Err(error)) => Err(error.into()),
            _ => Err(KernelError::Build("the driver does not say why".into())),
        }
    }
}

fn write(file: &Path, binary: &[u8]) -> io::Result<()> {
    let folder = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(Digest::of(binary).0.as_bytes())?;
    draft.write_all(binary)?;
    draft.persist(file)?;
    Ok(())
}
