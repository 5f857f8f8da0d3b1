//! Windows: a restricted token, a job object, and an AppContainer with no capabilities, which is what
//! takes away the network and the user's files.
//!
//! A process cannot put itself under these. So it starts itself again under them, with the same
//! pipes, and waits. The job ends the second process when the first ends.

use std::ffi::{OsStr, c_void};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{from_ref, null, null_mut};
use std::{env, io};

use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::Security::Isolation::*;
use windows_sys::Win32::Security::*;
use windows_sys::Win32::System::Console::*;
use windows_sys::Win32::System::Environment::GetCommandLineW;
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::Threading::*;
use windows_sys::core::BOOL;

const KERNEL_CONTAINER: &str = "idlegrid.kernel";
/// How the name of a slot's container begins.
pub const TASK_CONTAINERS: &str = "idlegrid.task.";
/// A driver may run its compiler as a process of its own.
const MAX_PROCESSES: u32 = 4;
/// `SE_GROUP_ENABLED`.
const GROUP_ENABLED: u32 = 4;

pub fn enter(_: &Path, memory: u64) -> io::Result<()> {
    continue_in_container(KERNEL_CONTAINER, memory, MAX_PROCESSES, |_| Ok(Vec::new()))
}

/// Returns in a copy of this process that is in the named container. `prepare` is first given the container's id,
/// and returns the ids of the capabilities that the copy is to have.
pub fn continue_in_container(
    name: &str,
    memory: u64,
    processes: u32,
    prepare: impl FnOnce(PSID) -> io::Result<Vec<PSID>>,
) -> io::Result<()> {
    let token = own_token()?;
    if is_contained(&token)? {
        return Ok(());
    }
    let mut container = container(name)?;
    let enabled = |sid| SID_AND_ATTRIBUTES { Sid: sid, Attributes: GROUP_ENABLED };
    let mut capabilities: Vec<_> =
        prepare(container.AppContainerSid)?.into_iter().map(enabled).collect();
    if !capabilities.is_empty() {
        container.Capabilities = capabilities.as_mut_ptr();
        container.CapabilityCount = capabilities.len() as u32;
    }
    // A job that restricts the desktop cannot have another inside it, and tasks need one.
    let job = job(memory, processes, name == KERNEL_CONTAINER)?;
    let process = start_again(&restricted(&token)?, &job, &container)?;
    let mut code = 1;
    // SAFETY: the handle is open, and `code` is written.
    unsafe {
        WaitForSingleObject(process.as_raw_handle(), INFINITE);
        GetExitCodeProcess(process.as_raw_handle(), &mut code);
    }
    std::process::exit(code.cast_signed())
}

/// Does nothing, since the sandbox allows nothing extra for the compiler.
pub fn seal() -> io::Result<()> {
    Ok(())
}

pub fn remove_profile() {
    // Look for the profiles' folders. Wine has none, and the call would end this process there.
    let packages = env::var_os("LOCALAPPDATA").map(|local| Path::new(&local).join("Packages"));
    for entry in packages.into_iter().flat_map(std::fs::read_dir).flatten().flatten() {
        let name = entry.file_name();
        if name == KERNEL_CONTAINER || name.to_string_lossy().starts_with(TASK_CONTAINERS) {
            // SAFETY: the name ends in a zero.
            unsafe { DeleteAppContainerProfile(wide(&name).as_ptr()) };
        }
    }
}

/// Text as Windows takes it, with a zero at its end.
pub fn wide(text: &OsStr) -> Vec<u16> {
    text.encode_wide().chain([0]).collect()
}

pub fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Calls `open`, and takes ownership of the handle that it writes.
pub fn opened(open: impl FnOnce(&mut HANDLE) -> BOOL) -> io::Result<OwnedHandle> {
    let mut handle = null_mut();
    check(open(&mut handle))?;
    // SAFETY: it is open, and nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

fn own_token() -> io::Result<OwnedHandle> {
    let access = TOKEN_QUERY | TOKEN_DUPLICATE | TOKEN_ASSIGN_PRIMARY | TOKEN_ADJUST_DEFAULT;
    // SAFETY: it writes only the handle.
    let open =
        |access| opened(|token| unsafe { OpenProcessToken(GetCurrentProcess(), access, token) });
    // A process in the AppContainer may be allowed only to query its token.
    open(access).or_else(|_| open(TOKEN_QUERY))
}

fn is_contained(token: &OwnedHandle) -> io::Result<bool> {
    let mut answer = 0u32;
    let mut length = 0;
    let place = (&raw mut answer).cast();
    // SAFETY: the answer has the four bytes that are asked for.
    check(unsafe {
        GetTokenInformation(token.as_raw_handle(), TokenIsAppContainer, place, 4, &mut length)
    })?;
    Ok(answer != 0)
}

/// The token without privileges, and without an administrator's groups.
fn restricted(token: &OwnedHandle) -> io::Result<OwnedHandle> {
    let token = token.as_raw_handle();
    let flags = DISABLE_MAX_PRIVILEGE | LUA_TOKEN;
    // SAFETY: the three lists are empty.
    opened(|new| unsafe {
        CreateRestrictedToken(token, flags, 0, null(), 0, null(), 0, null(), new)
    })
}

/// A job object that kills its processes when it is closed.
pub fn job(memory: u64, processes: u32, restricts_desktop: bool) -> io::Result<OwnedHandle> {
    fn set<T>(job: &OwnedHandle, class: JOBOBJECTINFOCLASS, value: &T) -> io::Result<()> {
        let value = from_ref(value).cast();
        let size = size_of::<T>() as u32;
        // SAFETY: the value has the size that is stated, which the system checks against the class.
        check(unsafe { SetInformationJobObject(job.as_raw_handle(), class, value, size) })
    }
    let job = opened(|job| {
        // SAFETY: both arguments are optional.
        *job = unsafe { CreateJobObjectW(null(), null()) };
        (!job.is_null()).into()
    })?;
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION {
        JobMemoryLimit: memory.try_into().unwrap_or(usize::MAX),
        ..Default::default()
    };
    limits.BasicLimitInformation.ActiveProcessLimit = processes;
    let of_memory = if memory < u64::MAX { JOB_OBJECT_LIMIT_JOB_MEMORY } else { 0 };
    limits.BasicLimitInformation.LimitFlags = of_memory
        | JOB_OBJECT_LIMIT_ACTIVE_PROCESS
        | JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    set(&job, JobObjectExtendedLimitInformation, &limits)?;
    if !restricts_desktop {
        return Ok(job);
    }
    let desktop = JOBOBJECT_BASIC_UI_RESTRICTIONS {
        UIRestrictionsClass: JOB_OBJECT_UILIMIT_HANDLES
            | JOB_OBJECT_UILIMIT_READCLIPBOARD
            | JOB_OBJECT_UILIMIT_WRITECLIPBOARD
            | JOB_OBJECT_UILIMIT_SYSTEMPARAMETERS
            | JOB_OBJECT_UILIMIT_DISPLAYSETTINGS
            | JOB_OBJECT_UILIMIT_GLOBALATOMS
            | JOB_OBJECT_UILIMIT_DESKTOP
            | JOB_OBJECT_UILIMIT_EXITWINDOWS,
    };
    set(&job, JobObjectBasicUIRestrictions, &desktop).map(|()| job)
}

fn container(name: &str) -> io::Result<SECURITY_CAPABILITIES> {
    let name = wide(name.as_ref());
    let name = name.as_ptr();
    let mut sid = null_mut();
    // SAFETY: the names are terminated, and there are no capabilities. Making it fails if it exists.
    let is_found = unsafe {
        CreateAppContainerProfile(name, name, name, null(), 0, &mut sid) >= 0
            || DeriveAppContainerSidFromAppContainerName(name, &mut sid) >= 0
    };
    check(is_found.into())?;
    Ok(SECURITY_CAPABILITIES { AppContainerSid: sid, ..Default::default() })
}

fn start_again(
    token: &OwnedHandle,
    job: &OwnedHandle,
    container: &SECURITY_CAPABILITIES,
) -> io::Result<OwnedHandle> {
    fn entry<T>(attribute: u32, value: &T) -> (usize, *const c_void, usize) {
        (attribute as usize, from_ref(value).cast(), size_of::<T>())
    }
    let program = wide(env::current_exe()?.as_os_str());
    // The container may not enter the scratch folder, and has a temporary folder of its own.
    let folder = wide(&env::var_os("SystemRoot").ok_or(io::ErrorKind::NotFound)?);
    let job = job.as_raw_handle();
    let mut desktop = crate::window_station::desktop_for(container.AppContainerSid)?;

    // SAFETY: the list has the size that was asked for, and what it points to outlives the start of
    // the process. The command line is copied, since the call may write to it.
    unsafe {
        let pipes = [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE]
            .map(|which| GetStdHandle(which));
        for pipe in pipes {
            check(SetHandleInformation(pipe, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT))?;
        }
        let entries = [
            entry(PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES, container),
            entry(PROC_THREAD_ATTRIBUTE_JOB_LIST, &job),
            entry(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, &pipes),
        ];
        let mut size = 0;
        InitializeProcThreadAttributeList(null_mut(), entries.len() as u32, 0, &mut size);
        let mut room = vec![0usize; size.div_ceil(size_of::<usize>())];
        let list = room.as_mut_ptr().cast();
        check(InitializeProcThreadAttributeList(list, entries.len() as u32, 0, &mut size))?;
        for (attribute, value, size) in entries {
            check(UpdateProcThreadAttribute(list, 0, attribute, value, size, null_mut(), null()))?;
        }
        let [input, output, error] = pipes;
        let start = STARTUPINFOEXW {
            StartupInfo: STARTUPINFOW {
                cb: size_of::<STARTUPINFOEXW>() as u32,
                lpDesktop: desktop.as_mut().map_or(null_mut(), Vec::as_mut_ptr),
                dwFlags: STARTF_USESTDHANDLES,
                hStdInput: input,
                hStdOutput: output,
                hStdError: error,
                ..Default::default()
            },
            lpAttributeList: list,
        };
        let line = GetCommandLineW();
        let mut line: Vec<_> =
            (0..).map(|at| *line.add(at)).take_while(|&unit| unit != 0).chain([0]).collect();
        let mut started = PROCESS_INFORMATION::default();
        check(CreateProcessAsUserW(
            token.as_raw_handle(),
            program.as_ptr(),
            line.as_mut_ptr(),
            null(),
            null(),
            true.into(),
            EXTENDED_STARTUPINFO_PRESENT | DETACHED_PROCESS,
            null(),
            folder.as_ptr(),
            from_ref(&start).cast(),
            &mut started,
        ))?;
        drop(OwnedHandle::from_raw_handle(started.hThread));
        Ok(OwnedHandle::from_raw_handle(started.hProcess))
    }
}
