//! macOS: a sandbox profile that denies all but what OpenCL needs.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, ptr};

const PROFILE: &CStr = cr#"
(version 1)
(deny default)
(allow file-read-metadata sysctl-read)
(allow file-read* file-map-executable
    (subpath "/System/Library") (subpath "/System/Volumes/Preboot/Cryptexes") (subpath "/usr/lib")
    (subpath "/usr/share") (subpath "/Library/GPUBundles") (subpath "/private/var/db/CVMS")
    (literal "/dev/null") (literal "/dev/urandom"))
(allow file-read* file-write* file-map-executable (subpath (param "SCRATCH")))
(allow file-read* file-write* (subpath (param "METAL_CACHE")) (subpath (param "METAL_FRONT_END_CACHE")))
(allow file-issue-extension
    (require-all
        (extension-class "com.apple.app-sandbox.read" "com.apple.app-sandbox.read-write")
        (require-any (subpath (param "SCRATCH")) (subpath (param "METAL_CACHE")) (subpath (param "METAL_FRONT_END_CACHE")))))
(allow user-preference-read (preference-domain "com.apple.opencl" "com.apple.opengl" "com.apple.Metal"))
(allow signal process-info* (target self))
(allow iokit-get-properties)
(allow iokit-open
    (iokit-connection "IOAccelerator")
    (iokit-user-client-class "AGXDeviceUserClient" "IOAccelerationUserClient" "IOSurfaceRootUserClient"))
(allow mach-lookup
    (global-name "com.apple.cvmsServ" "com.apple.gpumemd.source" "com.apple.system.opendirectoryd.libinfo")
    (xpc-service-name "com.apple.MTLCompilerService"))
"#;
const MEMORY_CHECK: Duration = Duration::from_millis(100);

unsafe extern "C" {
    fn sandbox_init_with_parameters(
        profile: *const c_char,
        flags: u64,
        parameters: *const *const c_char,
        error: *mut *mut c_char,
    ) -> c_int;
}

pub fn enter(scratch: &Path, memory: u64) -> io::Result<()> {
    crate::unix::restrict(memory)?;
    let scratch = CString::new(scratch.canonicalize()?.as_os_str().as_bytes())?;
    // Apple's OpenCL compiles through Metal, whose compiler is a service that is given access to these two folders.
    let caches = user_cache_folder()?;
    let cache = |name| CString::new(caches.join(name).as_os_str().as_bytes());
    let parameters = [
        [c"SCRATCH".into(), scratch],
        [c"METAL_CACHE".into(), cache("com.apple.metal")?],
        [c"METAL_FRONT_END_CACHE".into(), cache("com.apple.metalfe")?],
    ];
    apply_profile(PROFILE, parameters.as_flattened())?;
    // The system enforces no limit on memory, so the process watches its own.
    std::thread::Builder::new().spawn(move || {
        while peak_bytes() <= memory {
            std::thread::sleep(MEMORY_CHECK);
        }
        std::process::abort()
    })?;
    Ok(())
}

fn user_cache_folder() -> io::Result<PathBuf> {
    let mut path = [0u8; libc::PATH_MAX as usize];
    // SAFETY: it writes at most as many bytes as it is told of.
    unsafe { libc::confstr(libc::_CS_DARWIN_USER_CACHE_DIR, path.as_mut_ptr().cast(), path.len()) };
    let path = CStr::from_bytes_until_nul(&path).map_err(io::Error::other)?;
    Path::new(OsStr::from_bytes(path.to_bytes())).canonicalize()
}

/// Confines this process. `parameters` are names, each followed by its value.
pub fn apply_profile(profile: &CStr, parameters: &[CString]) -> io::Result<()> {
    let parameters: Vec<_> = parameters.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
    let mut error = ptr::null_mut();
    // SAFETY: the strings and the list are terminated, and `error` is read only if it was set.
    unsafe {
        if sandbox_init_with_parameters(profile.as_ptr(), 0, parameters.as_ptr(), &mut error) == 0 {
            return Ok(());
        }
        let cause = if error.is_null() { c"the profile is refused" } else { CStr::from_ptr(error) };
        Err(io::Error::other(cause.to_string_lossy()))
    }
}

fn peak_bytes() -> u64 {
    // SAFETY: zeros are a valid `rusage`, which the call fills in.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage.ru_maxrss.cast_unsigned()
    }
}

/// Does nothing. The compiler is a service of the system, so the profile allows nothing extra for
/// it.
pub fn seal() -> io::Result<()> {
    Ok(())
}
