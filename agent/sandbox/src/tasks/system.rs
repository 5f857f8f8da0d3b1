//! A system for which there is no sandbox.

use std::io;

use super::{Confinement, Folders, Usage};

pub const HAS_OWN_PIDS: bool = false;

pub fn enter(_: &Confinement) -> io::Result<Folders> {
    Err(io::Error::other("there is none for this system"))
}

pub fn usage(_: Option<i32>, _: u64) -> Usage {
    Usage::default()
}
