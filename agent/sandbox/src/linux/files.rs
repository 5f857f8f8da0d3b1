//! The files that drivers and their compilers need.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
    Scope, make_bitflags, path_beneath_rules,
};

/// The Landlock ABI. Older kernels enforce the part that they know, and the seccomp filter covers
/// the rest.
const VERSION: ABI = ABI::V6;

/// The paths that may be read. They leave out the parts of /usr, /opt and /etc where people keep
/// their own files. A final `*` matches any name with that prefix.
const SYSTEM: [&str; 29] = [
    "/bin",
    "/lib*",
    "/usr/bin",
    "/usr/lib*",
    "/usr/include",
    "/usr/share",
    "/usr/local/bin",
    "/usr/local/lib*",
    "/usr/local/share/pocl",
    "/usr/local/cuda*",
    "/usr/local/nvidia",
    "/opt/rocm*",
    "/opt/amdgpu*",
    "/opt/intel",
    "/nix/store",
    "/etc/OpenCL",
    "/etc/ld.so.*",
    "/sys/bus",
    "/sys/class",
    "/sys/dev*",
    "/sys/module",
    "/proc/self",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/devices",
    "/proc/driver",
    "/proc/sys/vm/mmap_min_addr",
    "/dev/random",
    "/dev/urandom",
];
const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/nvidia*", "/dev/dri/renderD*", "/dev/kfd", "/dev/dxg"];

pub fn restrict(scratch: &Path) -> io::Result<()> {
    let use_device = make_bitflags!(AccessFs::{ReadFile | WriteFile | IoctlDev});
    let write = make_bitflags!(AccessFs::{
        ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer
    });
    let readable = expand(&SYSTEM).chain(drivers_elsewhere()).chain(library_path());
    let status = (|| {
        Ruleset::default()
            .handle_access(AccessFs::from_all(VERSION))?
            .handle_access(AccessNet::from_all(VERSION))?
            .scope(Scope::from_all(VERSION))?
            .create()?
            .add_rules(path_beneath_rules(readable, AccessFs::from_read(VERSION)))?
            .add_rules(path_beneath_rules(
                driver_lists().chain(["/dev/dri".into()]).filter(|list| list.is_dir()),
                AccessFs::ReadDir,
            ))?
            .add_rules(path_beneath_rules(expand(&DEVICES), use_device))?
            // NVIDIA's driver gives up unless it may name its threads.
            .add_rules(path_beneath_rules(
                ["/proc/self/task"],
                AccessFs::WriteFile | AccessFs::Truncate,
            ))?
            .add_rules(path_beneath_rules([scratch], write))?
            .restrict_self()
    })();
    match status.map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => {
            Err(io::Error::other("Landlock is off, or this Linux is older than 5.13"))
        }
        _ => Ok(()),
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The paths that some patterns name. A final `*` matches any name with that prefix.
pub fn expand(patterns: &'static [&str]) -> impl Iterator<Item = PathBuf> {
    patterns.iter().flat_map(|pattern| match pattern.strip_suffix('*') {
        Some(start) => entries(Path::new(start).parent().unwrap_or(Path::new("/")))
            .filter(|path| path.to_string_lossy().starts_with(start))
            .collect(),
        None => vec![PathBuf::from(pattern)],
    })
}

/// Where the loader looks for `.icd` files, each of which names a driver.
fn driver_lists() -> impl Iterator<Item = PathBuf> {
    let named = ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"].into_iter().filter_map(env::var_os);
    named.map(PathBuf::from).chain(["/etc/OpenCL/vendors".into()])
}

/// Drivers and loaders that are named by their full path, such as those of a conda environment.
fn drivers_elsewhere() -> Vec<PathBuf> {
    let files = driver_lists().flat_map(|list| entries(&list).chain([list]));
    let mut readable: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|ending| ending == "icd")).collect();
    let mut libraries: Vec<PathBuf> = readable
        .iter()
        .filter_map(|file| Some(fs::read_to_string(file).ok()?.trim().into()))
        .collect();
    libraries.extend(env::var_os("IDLEGRID_OPENCL_LIBRARY").map(PathBuf::from));
    libraries.extend(env::split_paths(&env::var_os("OCL_ICD_FILENAMES").unwrap_or_default()));
    for library in libraries.into_iter().filter(|library| library.is_absolute()) {
        // A driver's dependencies are beside it, but allow its folder only if that is a folder of
        // libraries.
        if let Some(folder) = library.parent().filter(|folder| is_for_libraries(folder)) {
            readable.extend([
                folder.into(),
                folder.with_file_name("bin"),
                folder.with_file_name("share/pocl"),
            ]);
        }
        readable.push(library);
    }
    readable
}

/// The paths to allow for `LD_LIBRARY_PATH`. People also put their home or a project there, so in a
/// folder that is not named for libraries only the shared libraries are allowed.
fn library_path() -> Vec<PathBuf> {
    let is_library = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        (name.ends_with(".so") || name.contains(".so.")) && file.is_file()
    };
    let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    let readable = |folder: PathBuf| match is_for_libraries(&folder) {
        true => vec![folder],
        false => entries(&folder).filter(is_library).collect(),
    };
    folders.flat_map(readable).collect()
}

/// Whether a folder is named `lib` or `lib64`. `/var/lib` does not count, since services keep their
/// data there, the agent among them.
fn is_for_libraries(folder: &Path) -> bool {
    (folder.ends_with("lib") || folder.ends_with("lib64")) && !folder.ends_with("var/lib")
}
