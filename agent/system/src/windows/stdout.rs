//! Takes standard output away from the libraries in this process.

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::io;
use std::os::windows::io::AsHandle;

use windows_sys::Win32::System::Console::{STD_OUTPUT_HANDLE, SetStdHandle};

const STDOUT: c_int = 1;
const STDERR: c_int = 2;
const WRITE_ONLY: c_int = 1;

unsafe extern "C" {
    fn _dup2(from: c_int, to: c_int) -> c_int;
    fn _open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn _get_osfhandle(descriptor: c_int) -> isize;
}

/// A driver prints in one of two ways. If it shares this program's C runtime, it writes to that
/// runtime's descriptor 1. If it brings its own, that asks Windows for the handle when it is loaded.
pub fn take_stdout() -> io::Result<File> {
    let taken = io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: the name ends in a zero, and the other arguments are numbers. The handle that `_dup2`
    // closes is replaced before anything can use it.
    unsafe {
        // A service has no standard error, which the runtime marks with a negative handle.
        let has_stderr = _get_osfhandle(STDERR) > 0;
        let sink = if has_stderr { STDERR } else { _open(c"NUL".as_ptr(), WRITE_ONLY) };
        if sink < 0
            || _dup2(sink, STDOUT) != 0
            || SetStdHandle(STD_OUTPUT_HANDLE, _get_osfhandle(STDOUT) as _) == 0
        {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(taken.into())
}
