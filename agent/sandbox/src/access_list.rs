//! Changes the access control list of one of Windows's objects.

use std::io;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::*;
use windows_sys::Win32::Security::*;

pub const DACL: OBJECT_SECURITY_INFORMATION = DACL_SECURITY_INFORMATION;

/// Gives `holder` some rights to an object. `get` and `set` call `GetSecurityInfo` and `SetSecurityInfo`, or their
/// like, for that object.
pub fn add_rights(
    holder: PSID,
    rights: u32,
    inheritance: ACE_FLAGS,
    get: impl FnOnce(&mut *mut ACL, &mut PSECURITY_DESCRIPTOR) -> u32,
    set: impl FnOnce(*mut ACL) -> u32,
) -> io::Result<()> {
    let succeeded = |code: u32| {
        if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.cast_signed())) }
    };
    let entry = EXPLICIT_ACCESS_W {
        grfAccessPermissions: rights,
        grfAccessMode: GRANT_ACCESS,
        grfInheritance: inheritance,
        Trustee: TRUSTEE_W {
            TrusteeForm: TRUSTEE_IS_SID,
            ptstrName: holder.cast(),
            ..Default::default()
        },
    };
    let [mut old, mut new] = [null_mut(); 2];
    let mut descriptor = null_mut();
    succeeded(get(&mut old, &mut descriptor))?;
    // SAFETY: `old` points into `descriptor`, and both lists are freed after their last use.
    unsafe {
        let outcome = succeeded(SetEntriesInAclW(1, &entry, old, &mut new)).and_then(|()| {
            // Setting a folder's list visits every file below it, so that is done only if the list has changed. An
            // object with no list is open to all.
            let bytes = |list: *mut ACL| {
                std::slice::from_raw_parts(list.cast::<u8>(), (*list).AclSize.into())
            };
            if old.is_null() || bytes(old) == bytes(new) { Ok(()) } else { succeeded(set(new)) }
        });
        LocalFree(new.cast());
        LocalFree(descriptor);
        outcome
    }
}
