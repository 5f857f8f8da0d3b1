//! What `scripts/package` makes. It is unpacked into a folder, and never installed.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use crate::support::grid::{small_job, undisturbed};
use crate::support::process::{Process, isolate};
use crate::support::{fixture, scratch, until};

#[test]
#[ignore = "slow"]
fn the_packaged_server_and_agent_render_a_scene() {
    if !Path::new("/etc/debian_version").exists() {
        return eprintln!(
            "skipped: Debian's packages can only be built on Debian and its relatives"
        );
    }
    let folder = scratch();
    let path = |name: &str| folder.path().join(name);
    let read = |name: &str| fs::read_to_string(path(name)).unwrap();
    let command = |program: &Path| {
        let mut command = Command::new(program);
        isolate(&mut command).current_dir(&folder);
        command.envs(["CONFIG", "CACHE"].map(|kind| (format!("XDG_{kind}_HOME"), path(kind))));
        command
    };
    let shell = |line: &str| Process::ends_with(command("sh".as_ref()).args(["-ec", line]), 0);

    // Cargo builds `idlegrid-agent` only together with that crate's tests, as in `scripts/test`. If
    // it is missing, pack `idlegrid` in its place.
    let whole = Path::new(env!("CARGO_BIN_EXE_idlegrid"));
    let alone = Some(whole.with_file_name("idlegrid-agent")).filter(|program| program.exists());
    symlink(whole, path("idlegrid")).unwrap();
    symlink(alone.as_deref().unwrap_or(whole), path("idlegrid-agent")).unwrap();
    let mut package = command(&fixture("../scripts/package"));
    Process::ends_with(package.args(["--programs", ".", "--out", "dist", "--quick"]), 0);

    assert_eq!(shell("cd dist; sha256sum --check --strict SHA256SUMS").stdout().lines().count(), 5);
    // The wheel's Python package finds the program beside it, with nothing on the PATH.
    let python = fixture("../target/python/bin/python").display().to_string();
    shell(&format!(
        "'{python}' -m pip install --quiet --no-deps --ignore-installed --prefix wheel dist/idlegrid-*.whl"
    ));
    let find = "from idlegrid._bridge import find_program; print(find_program())";
    let found = format!(
        "$(PYTHONPATH=$(echo wheel/lib*/python*/site-packages) PATH= '{python}' -c '{find}')"
    );
    assert_eq!(
        shell(&format!("test \"{found}\" -ef wheel/bin/idlegrid && wheel/bin/idlegrid -V"))
            .stdout()
            .trim(),
        concat!("idlegrid ", env!("CARGO_PKG_VERSION"))
    );
    let archive = shell("tar tzf dist/idlegrid-*.tar.gz").stdout();
    assert!(archive.contains("/idlegrid\n") && archive.contains("/idlegrid-agent\n"), "{archive}");
    for name in ["idlegrid", "idlegrid-agent"] {
        let depends = shell(&format!("dpkg-deb --field dist/{name}_*.deb Depends")).stdout();
        assert!(depends.contains("libc6 (>= "), "{depends}");
        shell(&format!("dpkg-deb --extract dist/{name}_*.deb root"));
    }

    // Run the systemd unit's command with the packaged settings, changed to use this folder and a
    // free port.
    let root = path("root").display().to_string();
    let config = "root/etc/idlegrid/idlegrid.toml";
    assert_eq!(fs::metadata(path(config)).unwrap().permissions().mode() & 0o777, 0o640);
    let moved = read(config).replace("\"/", &format!("\"{root}/")).replace(":7600", ":0");
    fs::write(path(config), moved).unwrap();
    let unit = read("root/usr/lib/systemd/system/idlegrid.service");
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let inside = |word: &str| format!("{}{word}", if word.starts_with('/') { &*root } else { "" });
    let words: Vec<_> = line.split(' ').map(inside).collect();
    let mut server = Process::start(command(words[0].as_ref()).args(&words[1..]));
    until("the server is up", || {
        assert!(!server.has_ended(), "the server did not start");
        server.stdout().contains("For a volunteer").then_some(())
    });

    let mut agent = command(&path("root/usr/bin/idlegrid-agent"));
    agent.args(["run", "--data=agent", "--when=always", "--priority=normal", "--device=native"]);
    agent.args(["--threads=1", "--join", read("root/var/lib/idlegrid/join.url").trim()]);
    let agent = Process::start(&mut agent);
    agent.wait_for_log("working as host");

    fs::copy(fixture("scenes/box.glb"), path("box.glb")).unwrap();
    shell("root/usr/bin/idlegrid login --data root/var/lib/idlegrid");
    shell("root/usr/bin/idlegrid render box.glb -o box.exr --size 64x64 --samples 4");
    let jobs = shell("root/usr/bin/idlegrid jobs").stdout();
    assert!(jobs.contains("done"), "it was not rendered on this grid: {jobs}");
    assert!(fs::read(path("box.exr")).unwrap() == undisturbed(&small_job(), "native"));
}
