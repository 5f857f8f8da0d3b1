//! Who is logged in.

use std::ptr::null_mut;

use anyhow::Result;
use windows_sys::Win32::System::RemoteDesktop::*;

use super::check;
use crate::Logins;

/// This process's session.
pub fn own() -> u32 {
    let mut session = 0;
    // SAFETY: it writes only the number.
    unsafe { ProcessIdToSessionId(std::process::id(), &mut session) };
    session
}

pub fn logins() -> Result<Logins> {
    let mut list = null_mut();
    let mut count = 0;
    // SAFETY: on success the list has `count` entries, which are copied before it is freed.
    let sessions = unsafe {
        check(WTSEnumerateSessionsW(WTS_CURRENT_SERVER_HANDLE, 0, 1, &mut list, &mut count))?;
        let sessions: Vec<_> = (0..count as usize).map(|at| *list.add(at)).collect();
        WTSFreeMemory(list.cast());
        sessions
    };
    let mut logins = Logins::default();
    // Sessions in other states wait for a login, or for Remote Desktop connections.
    let may_have_user = |session: &&WTS_SESSION_INFOW| {
        session.SessionId != 0 && [WTSActive, WTSDisconnected].contains(&session.State)
    };
    for session in sessions.iter().filter(may_have_user) {
        let id = session.SessionId;
        if query::<u16>(id, WTSUserName) == Some(0) {
            continue;
        }
        logins.anyone = true;
        // SAFETY: level 1 is the union's only member.
        let flags = query::<WTSINFOEXW>(id, WTSSessionInfoEx)
            .map(|info| unsafe { info.Data.WTSInfoExLevel1.SessionFlags });
        let is_away = session.State != WTSActive || flags == Some(WTS_SESSIONSTATE_LOCK as i32);
        if id == own() {
            logins.own_desktop = !is_away;
            logins.is_locked = is_away;
        } else {
            logins.other_desktop |= !is_away;
        }
    }
    Ok(logins)
}

/// Queries a session, and returns the first bytes of the answer as a `T`, which must be plain
/// numbers.
fn query<T: Copy>(session: u32, class: WTS_INFO_CLASS) -> Option<T> {
    let mut buffer = null_mut();
    let mut bytes = 0;
    // SAFETY: on success the buffer has that many bytes, and is read before it is freed.
    unsafe {
        let server = WTS_CURRENT_SERVER_HANDLE;
        check(WTSQuerySessionInformationW(server, session, class, &mut buffer, &mut bytes)).ok()?;
        let fact = (bytes as usize >= size_of::<T>()).then(|| buffer.cast::<T>().read_unaligned());
        WTSFreeMemory(buffer.cast());
        fact
    }
}
