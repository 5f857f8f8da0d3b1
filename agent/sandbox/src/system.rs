//! A system for which there is no sandbox.

use std::io;
use std::path::Path;

pub fn enter(_: &Path, _: u64) -> io::Result<()> {
    Err(io::Error::other("there is none for this system"))
}

pub fn seal() -> io::Result<()> {
    Ok(())
}
