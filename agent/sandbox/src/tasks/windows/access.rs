//! What a slot's AppContainer may reach.
//!
//! A slot's own folders are opened to the container itself, and are deleted with its launcher. A folder that outlives
//! the launcher is opened to a capability that stands for just that folder. So a later job in the same slot, which
//! is not given that capability, cannot reach the folder.

use std::io;
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Security::Authorization::*;
use windows_sys::Win32::Security::*;
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_ALL_ACCESS, FILE_GENERIC_EXECUTE, FILE_GENERIC_READ, FILE_GENERIC_WRITE,
};

use crate::access_list::{DACL, add_rights};
use crate::system::{check, wide};
use crate::tasks::{Confinement, Folders};

const READ: u32 = FILE_GENERIC_READ | FILE_GENERIC_EXECUTE;
const CHANGE: u32 = READ | FILE_GENERIC_WRITE | DELETE;
/// The capabilities `internetClient` and `privateNetworkClientServer`.
const NETWORK: [&str; 2] = ["S-1-15-3-1", "S-1-15-3-3"];

/// Opens the folders, and returns the capabilities that the container needs.
pub fn grant(container: PSID, confinement: &Confinement) -> io::Result<Vec<PSID>> {
    let Folders { task, temporary, shared_inputs, own_inputs, runtime } = &confinement.folders;
    for (folder, rights) in
        [(task, FILE_ALL_ACCESS), (temporary, FILE_ALL_ACCESS), (own_inputs, READ)]
    {
        allow(container, folder, rights)?;
    }
    let of_agent = [shared_inputs].into_iter().chain(runtime).map(|folder| (folder, READ));
    let of_host = (confinement.host_folders.iter())
        .map(|(folder, is_writable)| (folder, if *is_writable { CHANGE } else { READ }));
    let mut capabilities = Vec::new();
    for (folder, rights) in of_agent.chain(of_host) {
        let capability = capability_for(folder, rights)?;
        allow(capability, folder, rights).map_err(|error| {
            io::Error::other(format!(
                "{} cannot be opened to tasks ({error}); it must be on this PC, and the agent's user must own it",
                folder.display()
            ))
        })?;
        capabilities.push(capability);
    }
    for id in NETWORK.into_iter().filter(|_| confinement.network) {
        capabilities.push(parse_id(id)?);
    }
    Ok(capabilities)
}

/// An id of the form that Windows derives from a capability's name: eight numbers from a hash.
fn capability_for(folder: &Path, rights: u32) -> io::Result<PSID> {
    let hash = blake3::hash(format!("idlegrid {rights} {}", folder.display()).as_bytes());
    let numbers =
        hash.as_bytes().as_chunks().0.iter().map(|&word| format!("-{}", u32::from_le_bytes(word)));
    parse_id(&format!("S-1-15-3-1024{}", numbers.collect::<String>()))
}

/// The id is never freed, since it is needed for as long as this process runs.
fn parse_id(text: &str) -> io::Result<PSID> {
    let mut id = null_mut();
    // SAFETY: the text is terminated, and only `id` is written.
    check(unsafe { ConvertStringSidToSidW(wide(text.as_ref()).as_ptr(), &mut id) })?;
    Ok(id)
}

/// Gives a container, or a capability, some rights to a folder, and to all that is or will be in it.
fn allow(holder: PSID, folder: &Path, rights: u32) -> io::Result<()> {
    let path = wide(folder.as_os_str());
    let path = path.as_ptr();
    let none = null_mut();
    add_rights(
        holder,
        rights,
        SUB_CONTAINERS_AND_OBJECTS_INHERIT,
        // SAFETY: the path is terminated, and only the two pointers are written.
        |list, descriptor| unsafe {
            GetNamedSecurityInfoW(
                path,
                SE_FILE_OBJECT,
                DACL,
                null_mut(),
                null_mut(),
                list,
                null_mut(),
                descriptor,
            )
        },
        // SAFETY: the path is terminated, and the list is valid.
        |list| unsafe {
            SetNamedSecurityInfoW(path, SE_FILE_OBJECT, DACL, none, none, list, null())
        },
    )
}
