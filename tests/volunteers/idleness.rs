//! When an agent may work, and how it pauses when the PC is in use.

use std::fs;
use std::process::Command;

use rustix::process::{Signal, geteuid};

use crate::support::daemons::Daemons;
use crate::support::desktop::{Bus, Compositor, Xvfb};
use crate::support::grid::{Grid, endless_job, medium_job, medium_picture};
use crate::support::postgres::Database;
use crate::support::process::Process;
use crate::support::proxy::{Proxy, Record};
use crate::support::volunteer::{Volunteer, agent_command, put, wait_for_status};
use crate::support::{shim, until};

const SHORT_DELAY: &str = "idle_after=2s";

/// A grid that has work for as long as a test runs.
fn busy_grid() -> Grid {
    let grid = Grid::start(Database::Sqlite);
    grid.submit(&endless_job());
    grid
}

/// Generates input until the agent pauses for it, and returns the idle source that detected it.
#[track_caller]
fn interrupt(volunteer: &Volunteer, input: impl Fn()) -> String {
    let status = wait_for_status(&volunteer.data, "it steps aside", |status| {
        input();
        status["holds"][0]["reason"] == "input" && volunteer.process.children().is_empty()
    });
    status["idle_source"].as_str().unwrap().to_owned()
}

#[test]
fn a_move_of_the_mouse_keeps_the_finished_blocks_and_hands_back_the_rest() {
    // Leases do not expire here and reports are rare, so any stored result was sent when the agent
    // paused.
    let grid = Grid::without_expiry(Database::Sqlite);
    let screen = Xvfb::start();
    let proxy = Proxy::start(&grid.link, Record::default());
    let link = proxy.link.to_string();
    let volunteer =
        Volunteer::with_link(&grid, &link, &[SHORT_DELAY], &[("DISPLAY", &screen.display)]);
    let job = grid.submit(&medium_job());
    grid.wait_for_progress(job, 0.1);
    assert_eq!(interrupt(&volunteer, || screen.move_mouse()), "X11");
    let (last, _) = until("it has left", || {
        screen.move_mouse();
        proxy.record().calls.iter().find(|(request, _)| request.leaving).cloned()
    });
    let left = grid.status(job);
    assert!(
        left.progress < 1.0
            && left.devices == 0
            && last.claims.iter().all(|claim| claim.open.is_empty())
    );

    assert!(grid.finish(job) == medium_picture());
    let computed: u64 = grid.attempts(job).iter().map(|attempt| attempt.range.len()).sum();
    assert_eq!(computed, left.blocks);
    assert!(!volunteer.process.log().contains("WARN") && !grid.server.log().contains("WARN"));
}

#[test]
fn a_full_screen_window_is_not_idle() {
    let grid = busy_grid();
    let screen = Xvfb::start();
    let volunteer = Volunteer::start(&grid, &["idle_after=0s"], &[("DISPLAY", &screen.display)]);
    volunteer.works();
    screen.set_full_screen(true);
    volunteer.pauses_for("full_screen");
    screen.set_full_screen(false);
    volunteer.works();
}

#[test]
fn typing_under_wlroots_is_seen() {
    let grid = busy_grid();
    let sway = Compositor::sway();
    let volunteer = Volunteer::start(&grid, &[SHORT_DELAY], &[("WAYLAND_DISPLAY", &sway.socket)]);
    volunteer.works();
    assert_eq!(interrupt(&volunteer, || sway.press_key()), "Wayland's idle notifier");
    volunteer.works();
    drop(sway);
    volunteer.pauses_for("unknown");
}

#[test]
fn the_mouse_is_seen_under_kde_and_under_gnome() {
    let desktops = [
        (Compositor::kwin as fn(&Xvfb, &Bus) -> _, "Wayland's idle notifier"),
        (Compositor::mutter, "GNOME's idle monitor"),
    ];
    for (start, source) in desktops {
        let grid = busy_grid();
        let screen = Xvfb::start();
        let bus = Bus::start();
        let compositor = start(&screen, &bus);
        let environment =
            [("WAYLAND_DISPLAY", &*compositor.socket), ("DBUS_SESSION_BUS_ADDRESS", &bus.address)];
        let volunteer = Volunteer::start(&grid, &[SHORT_DELAY], &environment);
        volunteer.works();
        assert_eq!(interrupt(&volunteer, || screen.move_mouse()), source);
        volunteer.works();
    }
}

#[test]
fn under_wayland_an_idle_x_server_proves_nothing_and_unknown_says_what_to_do() {
    let grid = busy_grid();
    let screen = Xvfb::start();
    let environment = [("DISPLAY", &*screen.display), ("WAYLAND_DISPLAY", "/absent".as_ref())];
    let volunteer = Volunteer::start(&grid, &["idle_after=0s"], &environment);
    let status = volunteer.pauses_for("unknown");
    let text = status["holds"][0]["text"].as_str().unwrap();
    assert!(text.contains("Wayland") && text.contains("idlegrid-agent start"), "{text}");
    let doctor = Process::ends_with(&mut agent_command(&volunteer.data, &["doctor"]), 1);
    assert!(doctor.stdout().contains("problem  idleness"));
    volunteer.ask(&["limits", "when=always"]);
    volunteer.works();
}

#[test]
fn a_source_that_never_answers_gives_way_to_the_next_and_status_and_pause_go_on() {
    let grid = busy_grid();
    let screen = Xvfb::start();
    let daemons = Daemons::start();
    daemons.world().idle_ms = 1 << 30;
    let environment =
        [("DISPLAY", &*screen.display), ("DBUS_SESSION_BUS_ADDRESS", &daemons.bus.address)];
    let volunteer = Volunteer::start(&grid, &[SHORT_DELAY], &environment);
    let goes_by = |source: &str| {
        wait_for_status(&volunteer.data, source, |status| status["idle_source"] == source)
    };
    goes_by("X11");
    screen.process.signal(Signal::STOP);
    goes_by("GNOME's idle monitor");
    volunteer.works();
    assert_eq!(volunteer.ask(&["pause"])["state"], "paused");
    volunteer.ask(&["resume"]);
    drop(daemons);
    assert!(volunteer.pauses_for("unknown").to_string().contains("X11 does not answer"));
    screen.process.signal(Signal::CONT);
    goes_by("X11");
}

#[test]
fn a_film_a_metered_connection_and_a_locked_screen_are_heeded() {
    let grid = busy_grid();
    let daemons = Daemons::start();
    let address = &*daemons.bus.address;
    let environment = [
        ("XDG_SESSION_TYPE", "wayland".as_ref()),
        ("DBUS_SESSION_BUS_ADDRESS", address),
        ("DBUS_SYSTEM_BUS_ADDRESS", address),
    ];
    daemons.world().idle_ms = 60_000;
    daemons.world().session = Some((geteuid().as_raw(), "wayland"));
    let volunteer = Volunteer::start(&grid, &["keep_awake=true"], &environment);
    volunteer.pauses_for("input");
    assert!(!daemons.is_kept_awake());
    daemons.world().is_locked = true;
    volunteer.works();
    until("it keeps the PC awake", || daemons.is_kept_awake().then_some(()));

    daemons.world().is_metered = true;
    volunteer.pauses_for("metered");
    until("it lets the PC sleep", || (!daemons.is_kept_awake()).then_some(()));
    volunteer.ask(&["limits", "on_metered=true", "idle_after=1s"]);
    volunteer.works();
    daemons.world().is_film_playing = true;
    daemons.world().is_locked = false;
    volunteer.pauses_for("full_screen");
}

#[test]
fn outside_a_desktop_it_goes_by_who_is_logged_in() {
    let grid = busy_grid();
    let daemons = Daemons::start();
    let volunteer =
        Volunteer::start(&grid, &[], &[("DBUS_SYSTEM_BUS_ADDRESS", &daemons.bus.address)]);
    let own = geteuid().as_raw();
    volunteer.works();
    for (session, when, reason) in [
        ((own, "x11"), "idle", "unknown"),
        ((own + 1, "wayland"), "idle", "other_user"),
        ((own + 1, "tty"), "logged-out", "logged_in"),
    ] {
        daemons.world().session = Some(session);
        volunteer.ask(&["limits", &format!("when={when}")]);
        volunteer.pauses_for(reason);
    }
    daemons.world().session = None;
    volunteer.works();
}

#[test]
fn a_pc_with_no_desktop_goes_by_load() {
    let grid = busy_grid();
    let volunteer = Volunteer::start(&grid, &[], &[]);
    assert!(volunteer.works()["idle_source"].as_str().unwrap().contains("no desktop"));
    let _hog = Process::start(Command::new("sh").args(["-c", "while :; do :; done"]));
    volunteer.ask(&["limits", "others_cpu=0"]);
    volunteer.pauses_for("cpu_load");

    // An agent that starts on a busy PC must not begin work either.
    drop(volunteer);
    let volunteer = Volunteer::start(&grid, &["others_cpu=0"], &[]);
    volunteer.pauses_for("cpu_load");
    assert!(!volunteer.process.log().contains("free to work"));
}

#[test]
fn an_unplugged_laptop_pauses_until_it_is_on_mains_and_a_hot_one_until_it_has_cooled() {
    let (grid, (_folder, library)) = (Grid::without_expiry(Database::Sqlite), shim("other_pc"));
    let root = grid.path("pc");
    let set =
        |file: &str, value: &str| put(root.join("sys/class").join(file), format!("{value}\n"));
    let supplies = [
        ("AC/type", "Mains"),
        ("AC/online", "1"),
        ("BAT0/type", "Battery"),
        ("BAT0/status", "Discharging"),
    ];
    supplies.iter().for_each(|(file, value)| set(&format!("power_supply/{file}"), value));
    set("hwmon/hwmon0/name", "cpu");
    set("hwmon/hwmon0/temp1_input", "50000");
    let environment = [("LD_PRELOAD", library.as_os_str()), ("OTHER_PC", root.as_os_str())];
    let volunteer = Volunteer::start(&grid, &["when=always", "temperature=80"], &environment);
    let job = grid.submit(&endless_job());
    volunteer.works();
    set("power_supply/AC/online", "0");
    assert_eq!(volunteer.pauses_for("battery")["holds"][0]["text"], "the PC is on its battery");
    until("it has handed back", || (grid.status(job).devices == 0).then_some(()));
    set("power_supply/AC/online", "1");
    volunteer.works();

    set("hwmon/hwmon0/temp1_input", "81000");
    volunteer.pauses_for("temperature");
    set("hwmon/hwmon0/temp1_input", "77000");
    volunteer.ask(&["limits", "others_gpu=50"]);
    wait_for_status(&volunteer.data, "it is still too warm", |status| {
        status["holds"][0]["text"] == "the PC is at 77 °C"
    });
    set("hwmon/hwmon0/temp1_input", "70000");
    volunteer.ask(&["limits", "others_gpu=60"]);
    volunteer.works();
}

#[test]
fn a_game_on_the_gpu_is_seen_and_the_agents_own_kernels_are_not() {
    let (grid, (_folder, library)) = (busy_grid(), shim("posing_gpu"));
    let tool = grid.path("bin/nvidia-smi");
    let table = grid.path("table");
    put(&tool, "#!/bin/sh\nexec /bin/cat \"$TABLE\"\n");
    fs::set_permissions(&tool, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let path = std::env::join_paths([grid.path("bin"), "/usr/bin".into()]).unwrap();
    let environment = [
        ("IDLEGRID_OPENCL_LIBRARY", library.as_os_str()),
        ("PATH", &path),
        ("TABLE", table.as_os_str()),
    ];
    let volunteer = Volunteer::start(&grid, &["device=opencl"], &environment);
    volunteer.works();
    put(&table, "# gpu pid type sm\n0 1 G 90 game\n");
    volunteer.pauses_for("gpu_load");
    put(&table, format!("0 1 G 2 desktop\n0 {} C 98 agent\n", volunteer.process.id()));
    volunteer.works();
}

#[test]
fn the_agent_and_its_kernels_have_the_lowest_priority() {
    let grid = busy_grid();
    let link = grid.link.to_string();
    let agent = Process::start(&mut agent_command(
        &grid.path("a"),
        &["run", "--when=always", "--device=native", "--join", &link],
    ));
    // The niceness and the scheduling policy of each thread.
    let threads = |process: u32| -> Option<Vec<(String, String)>> {
        let read = |thread: std::io::Result<fs::DirEntry>| {
            let stat = fs::read_to_string(thread.ok()?.path().join("stat")).ok()?;
            let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
            Some((fields[16].to_owned(), fields[38].to_owned()))
        };
        fs::read_dir(format!("/proc/{process}/task")).ok()?.map(read).collect()
    };
    let (child, kernels) = until("its kernel process has threads", || {
        let child = agent.children().pop()?.as_raw_nonzero().get() as u32;
        Some((child, threads(child).filter(|threads| threads.len() > 2)?))
    });
    assert!(
        kernels.iter().all(|(niceness, policy)| niceness == "19" && policy == "5"),
        "{kernels:?}"
    );
    assert!(
        until("its threads are read", || threads(agent.id()))
            .iter()
            .all(|(niceness, _)| niceness == "19")
    );
    for process in [agent.id(), child] {
        let class =
            Process::ends_with(Command::new("ionice").args(["-p", &process.to_string()]), 0);
        assert_eq!(class.stdout(), "idle\n");
    }
    // With autogroup scheduling, the child's group must have the lowest priority, and must not be
    // the test's group.
    if let Ok(group) = fs::read_to_string(format!("/proc/{child}/autogroup")) {
        assert!(
            group.ends_with("nice 19\n")
                && group != fs::read_to_string("/proc/self/autogroup").unwrap()
        );
    }
}
