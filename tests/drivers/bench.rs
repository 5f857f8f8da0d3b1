//! `bench devices`, and the kit that runs it on a machine where nothing is installed.

use std::path::Path;
use std::process::Command;

use crate::support::drivers::{Driver, QuirkyDriver};
use crate::support::process::{Process, idlegrid, isolate};

#[test]
#[ignore = "slow"]
fn the_agent_alone_tests_and_times_every_device() {
    let program = Path::new(env!("CARGO_BIN_EXE_idlegrid")).with_file_name("idlegrid-agent");
    let mut command = Command::new(program);
    let command = Driver::Pocl.alone(isolate(&mut command)).args(["bench", "devices", "--json"]);
    let report = Process::ends_with(command, 0).json();
    let devices = report["devices"].as_array().unwrap();
    let checks: Vec<_> = devices.iter().map(|it| it["checks"].as_array().unwrap().len()).collect();
    assert_eq!(checks, [10, 2, 8], "{report}");
    for device in devices {
        assert_eq!(device["passed"], true);
        assert!(device["paths_per_second"].as_f64().unwrap() > 0.0);
        assert!((0.01..=1.0).contains(&device["timing"]["busy"].as_f64().unwrap()), "{device}");
    }
}

#[test]
#[ignore = "slow"]
fn one_failure_hides_no_other_check_or_device() {
    let driver = QuirkyDriver::new("black,confined");
    let mut command = idlegrid(["bench", "devices"]);
    let report = Process::ends_with(driver.alone(&mut command), 1).stdout();
    let failed: Vec<_> = report.lines().filter_map(|line| line.split_once("FAILED: ")).collect();
    let names: Vec<_> = failed.iter().map(|(name, _)| name.trim()).collect();
    assert_eq!(
        names,
        ["", "owner's kernel", "matte render", "pathtrace/2", "", "matte render", "pathtrace/2"],
        "{report}"
    );
    assert!(report.contains("1 of 3 passed") && report.contains("paths a second"), "{report}");
}

#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "takes minutes, and makes a release build"]
fn the_kit_passes_cpu_drivers_in_an_empty_environment_and_names_a_failure() {
    use crate::support::fixture;
    use crate::support::work_dir::assert_has;

    let folder = tempfile::tempdir().unwrap();
    let run = |command: &mut Command| command.current_dir(&folder).output().unwrap();
    assert!(
        run(Command::new(fixture("../scripts/gpu-kit")).args(["--out", "kit.tar.gz"]))
            .status
            .success()
    );
    assert!(run(Command::new("tar").args(["xf", "kit.tar.gz"])).status.success());
    let kit = || {
        let mut command = Command::new(folder.path().join("idlegrid-gpu-kit/run"));
        command.env_clear().args(["--driver", &Driver::Intel.library()]);
        command
    };

    let passing = run(&mut kit());
    let report = String::from_utf8_lossy(&passing.stdout);
    assert_has(&report, &["3 of 3 passed", "Every device passed."]);
    assert!(passing.status.success());

    let driver = QuirkyDriver::new("confined");
    let failing = run(driver.alone(&mut kit()));
    let report = String::from_utf8_lossy(&failing.stdout);
    assert_has(&report, &["What the sandbox refused", "/etc/passwd", "FAILED: devices"]);
    assert!(!failing.status.success());
}
