//! Preloaded into a process, this gives it the batteries, sensors and GPU files of the folder `OTHER_PC`.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};

type Text = *const c_char;

const RTLD_NEXT: *mut c_void = -1isize as _;

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: Text) -> *mut c_void;
}

fn moved(path: &CStr) -> Option<CString> {
    let path = path.to_str().ok()?;
    ["/sys/class/", "/dev/dri"].iter().find(|start| path.starts_with(**start))?;
    CString::new(std::env::var("OTHER_PC").ok()? + path).ok()
}

macro_rules! redirect {
    ($name:ident($path:ident $(, $rest:ident: $kind:ty)*) -> $result:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($path: Text $(, $rest: $kind)*) -> $result {
            // SAFETY: this is the C library's function of the same name, and the path ends in a zero.
            unsafe {
                let real = dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                let real: unsafe extern "C" fn(Text $(, $kind)*) -> $result = std::mem::transmute(real);
                let moved = moved(CStr::from_ptr($path));
                real(moved.as_ref().map_or($path, |moved| moved.as_ptr()) $(, $rest)*)
            }
        }
    };
}

redirect!(open64(path, flags: c_int, mode: c_uint) -> c_int);
redirect!(opendir(path) -> *mut c_void);
