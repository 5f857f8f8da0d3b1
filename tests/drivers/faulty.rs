//! Drivers that crash, hang, give wrong results or list the same device as another.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::drivers::Driver;
use crate::support::grid::{Grid, small_job, undisturbed};
use crate::support::postgres::Database;
use crate::support::process::{Process, isolate};
use crate::support::volunteer::{Volunteer, agent_command, ask, put};
use crate::support::{as_nobody, scratch, shim};

#[test]
fn a_driver_that_crashes_or_hangs_is_named_and_hides_no_other() {
    let grid = Grid::without_expiry(Database::Sqlite);
    let bad = ["crashing_driver", "hanging_driver"].map(shim);
    let vendors = grid.path("vendors");
    put(vendors.join("a.icd"), bad[0].1.to_str().unwrap());
    put(vendors.join("b.icd"), Driver::Pocl.library());
    put(vendors.join("c.icd"), bad[1].1.to_str().unwrap());
    put(vendors.join("d.icd"), "libabsent.so");
    let volunteer =
        Volunteer::start(&grid, &["device=opencl"], &[("OCL_ICD_VENDORS", vendors.as_os_str())]);
    assert!(grid.finish(grid.submit(&small_job())) == undisturbed(&small_job(), "opencl"));
    let notes = volunteer.ask(&["status"])["notes"].take();
    assert!(
        notes[0]
            .to_string()
            .contains("libcrashing_driver.so is set aside: the kernel process died"),
        "{notes}"
    );
    assert!(
        notes[1].to_string().contains("libhanging_driver.so is set aside: it does not answer"),
        "{notes}"
    );
    assert!(notes[2].is_null());
}

#[test]
fn a_driver_that_computes_wrongly_gets_no_work() {
    let (grid, (_folder, library)) = (Grid::without_expiry(Database::Sqlite), shim("wrong_opencl"));
    let volunteer = Volunteer::start(
        &grid,
        &["device=auto", "allow_custom=true"],
        &[("IDLEGRID_OPENCL_LIBRARY", library.as_os_str())],
    );
    volunteer.notes("it gets 1 of 4096 known answers wrong");
    volunteer.notes("owners' kernels are refused");
    assert!(grid.finish(grid.submit(&small_job())) == undisturbed(&small_job(), "native"));
}

#[test]
fn a_gpu_that_two_drivers_list_is_used_once() {
    let (folder, (_shim, library)) = (scratch(), shim("posing_gpu"));
    let vendors = folder.path().join("vendors");
    let data = folder.path().join("data");
    ["a.icd", "b.icd"].iter().for_each(|name| put(vendors.join(name), Driver::Pocl.library()));
    ask(&data, &["limits", "shares.gpu1=30"]);
    let mut command = agent_command(&data, &["devices", "--json"]);
    let found = Process::ends_with(
        command.env("OCL_ICD_VENDORS", vendors).env("IDLEGRID_OPENCL_LIBRARY", library),
        0,
    )
    .json();
    let devices: Vec<_> = found["devices"]
        .as_array()
        .unwrap()
        .iter()
        .map(|device| json!([device["label"], device["share"]]))
        .collect();
    assert_eq!(devices, [json!(["gpu1", 30]), json!(["cpu", 100])]);
}

#[test]
fn a_gpu_that_this_user_may_not_open_is_told_from_a_missing_opencl() {
    let (folder, (_shim, library)) = (tempfile::tempdir().unwrap(), shim("other_pc"));
    let at = |name| folder.path().join(name);
    put(at("dev/dri/renderD128"), "");
    fs::set_permissions(
        at("dev/dri/renderD128"),
        std::os::unix::fs::PermissionsExt::from_mode(0o000),
    )
    .unwrap();
    // Copy the files to where a user other than root can read them. Like a service, that user has
    // no home folder.
    fs::copy(library, at("shim.so")).unwrap();
    let program = Path::new(env!("CARGO_BIN_EXE_idlegrid")).with_file_name("idlegrid-agent");
    Process::ends_with(std::process::Command::new("cp").arg(program).arg(at("agent")), 0);
    put(at("vendors/pocl.icd"), Driver::Pocl.library());
    put(at("data/limits.toml"), "allow_custom = true");
    let devices = |variable: (&str, &Path)| {
        let mut command = std::process::Command::new(at("agent"));
        isolate(&mut command)
            .args(["devices", "--data", "data"])
            .env("HOME", "/absent")
            .env("OCL_ICD_VENDORS", at("vendors"))
            .env_remove("POCL_CACHE_DIR")
            .env("OTHER_PC", folder.path());
        Process::ends_with(as_nobody(command.envs([variable]), folder.path()), 0).stdout()
    };
    let closed = devices(("LD_PRELOAD", &at("shim.so")));
    assert!(
        closed.contains("may not open the GPU at /dev/dri/renderD128")
            && closed.contains("usermod"),
        "{closed}"
    );
    assert!(closed.contains("for any kernel") && !closed.contains("no OpenCL"), "{closed}");
    let missing = devices(("IDLEGRID_OPENCL_LIBRARY", "absent".as_ref()));
    assert!(
        missing.starts_with("cpu")
            && missing.contains("no OpenCL: absent cannot be loaded; install"),
        "{missing}"
    );
}
