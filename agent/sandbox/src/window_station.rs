//! A desktop for a contained process under a Windows service.
//!
//! A process that loads `user32` must be able to open a window station and a desktop, or it dies as it starts, with
//! 0xC0000142. A contained one may open those of a user's session, but not those of a service.

use std::io;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{GENERIC_ALL, GENERIC_EXECUTE, GENERIC_READ};
use windows_sys::Win32::Security::Authorization::*;
use windows_sys::Win32::Security::{NO_INHERITANCE, PSID, SECURITY_ATTRIBUTES};
use windows_sys::Win32::System::RemoteDesktop::ProcessIdToSessionId;
use windows_sys::Win32::System::StationsAndDesktops::*;
use windows_sys::w;

use crate::access_list::{DACL, add_rights};
use crate::system::{check, wide};

/// Under a service, makes a desktop for this container, and returns its name for `STARTUPINFOW`. It lasts as long as
/// this process.
pub fn desktop_for(container: PSID) -> io::Result<Option<Vec<u16>>> {
    let mut session = 0;
    // SAFETY: it writes only the number.
    unsafe { ProcessIdToSessionId(std::process::id(), &mut session) };
    if session != 0 {
        return Ok(None);
    }
    let name = wide(format!("idlegrid-{}", std::process::id()).as_ref());
    let mut attributes = SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        ..Default::default()
    };
    // Full access for its owner, Local Service and the system, at the low integrity that a container has.
    let rights = w!("D:(A;;GA;;;OW)(A;;GA;;;LS)(A;;GA;;;SY)S:(ML;;NW;;;LW)");
    // SAFETY: the texts are terminated, and the descriptor is never freed.
    let (station, desktop) = unsafe {
        let descriptor = &mut attributes.lpSecurityDescriptor;
        check(ConvertStringSecurityDescriptorToSecurityDescriptorW(
            rights,
            SDDL_REVISION_1,
            descriptor,
            null_mut(),
        ))?;
        (
            GetProcessWindowStation(),
            CreateDesktopW(name.as_ptr(), null(), null(), 0, GENERIC_ALL, &attributes),
        )
    };
    check((!desktop.is_null()).into())?;
    // Only an administrator can make a window station, so the container may read the service's own.
    for (object, rights) in [(station, GENERIC_READ | GENERIC_EXECUTE), (desktop, GENERIC_ALL)] {
        let none = null_mut();
        add_rights(
            container,
            rights,
            NO_INHERITANCE,
            // SAFETY: the handle is open, and only the two pointers are written.
            |list, descriptor| unsafe {
                GetSecurityInfo(
                    object,
                    SE_WINDOW_OBJECT,
                    DACL,
                    null_mut(),
                    null_mut(),
                    list,
                    null_mut(),
                    descriptor,
                )
            },
            // SAFETY: the handle is open, and the list is valid.
            |list| unsafe {
                SetSecurityInfo(object, SE_WINDOW_OBJECT, DACL, none, none, list, null())
            },
        )?;
    }
    Ok(Some(name))
}
