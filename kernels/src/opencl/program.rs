//! Compiles a kernel, or takes it from the cache on disk.

use std::ffi::CString;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use idlegrid_common::Digest;
use ocl::enums::{ProgramBuildInfo, ProgramInfo, ProgramInfoResult};
use ocl::{Program, Queue};

use crate::{DeviceDescription, KernelError};

const OPTIONS: &std::ffi::CStr = c"-cl-std=CL1.2";

/// The program, and the compiler's log.
pub(super) fn compile(queue: &Queue, source: &[u8]) -> Result<(Program, String), KernelError> {
    let (source, device) = (CString::new(source).map_err(io::Error::other)?, queue.device());
    let program = ocl::core::create_program_with_source(queue, &[source])?;
    let built = ocl::core::build_program(&program, Some(&[device]), &OPTIONS.into(), None, None);
    let log = ocl::core::get_program_build_info(&program, device, ProgramBuildInfo::BuildLog)?;
    let log = log.to_string().trim().to_owned();
    match built {
        Ok(()) => Ok((program.into(), log)),
        Err(error) if log.is_empty() => Err(error.into()),
        Err(_) => Err(KernelError::Build(log)),
    }
}

pub(super) fn cached(
    queue: &Queue,
    device: &DeviceDescription,
    source: &str,
    cache: Option<&Path>,
) -> Result<Program, KernelError> {
    let (context, devices, options) = (queue.context(), [queue.device()], CString::from(OPTIONS));
    let key =
        Digest::of(format!("{}\n{}\n{OPTIONS:?}\n{source}", device.name, device.driver).as_bytes());
    let file = cache.map(|folder| folder.join(key.to_string()));
    if let Some(binary) = file.as_deref().and_then(read)
        && let Ok(program) = Program::with_binary(&context, &devices, &[&binary], &options)
    {
        return Ok(program);
    }

    let (program, _) = compile(queue, source.as_bytes())?;
    if let Some(file) = file
        && let Ok(ProgramInfoResult::Binaries(binaries)) = program.info(ProgramInfo::Binaries)
        && let Some(binary) = binaries.first()
    {
        // Without a cache the next start is slower, and that is all.
        write(&file, binary).ok();
    }
    Ok(program)
}

/// A cached binary follows its own hash, because a damaged one can crash the driver.
fn read(file: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(file).ok()?;
    let (hash, binary) = bytes.split_first_chunk()?;
    (Digest::of(binary).0.as_bytes() == hash).then(|| binary.to_vec())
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
