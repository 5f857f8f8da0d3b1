//! Real desktops with no screen: an X server, Wayland compositors, and a message bus.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicI16, Ordering};

use rustix::process::Signal;
use tempfile::TempDir;
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{AtomEnum, ConnectionExt as _, MOTION_NOTIFY_EVENT, PropMode};
use x11rb::protocol::xtest::ConnectionExt as _;
use x11rb::rust_connection::RustConnection;
use x11rb::wrapper::ConnectionExt as _;

use super::process::{Process, isolate};
use super::{as_nobody, until};

pub struct Xvfb {
    pub process: Process,
    pub display: OsString,
    connection: RustConnection,
    moves: AtomicI16,
}

impl Xvfb {
    pub fn start() -> Self {
        let arguments =
            ["-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "640x480x24"];
        let process = Process::start(Command::new("Xvfb").args(arguments));
        let display =
            until("Xvfb is up", || Some(format!(":{}", process.stdout().strip_suffix('\n')?)));
        let connection = x11rb::connect(Some(&display)).unwrap().0;
        Self { process, display: display.into(), connection, moves: AtomicI16::new(0) }
    }

    fn root(&self) -> u32 {
        self.connection.setup().roots[0].root
    }

    pub fn move_mouse(&self) {
        let at = 100 + self.moves.fetch_add(1, Ordering::Relaxed) % 100;
        self.connection
            .xtest_fake_input(MOTION_NOTIFY_EVENT, 0, 0, self.root(), at, at, 0)
            .unwrap()
            .check()
            .unwrap();
    }

    /// Marks the active window as a window manager would.
    pub fn set_full_screen(&self, is_full: bool) {
        let atom = |name: &str| {
            self.connection.intern_atom(false, name.as_bytes()).unwrap().reply().unwrap().atom
        };
        let set = |name, kind: AtomEnum, values: &[u32]| {
            self.connection
                .change_property32(PropMode::REPLACE, self.root(), atom(name), kind, values)
                .unwrap()
                .check()
                .unwrap();
        };
        set("_NET_ACTIVE_WINDOW", AtomEnum::WINDOW, &[self.root()]);
        set("_NET_WM_STATE", AtomEnum::ATOM, &[atom("_NET_WM_STATE_FULLSCREEN")][..is_full.into()]);
    }
}

impl Drop for Xvfb {
    /// Stops the X server with SIGTERM, since SIGKILL would leave its socket behind.
    fn drop(&mut self) {
        self.process.signal(Signal::CONT);
        self.process.end(Signal::TERM);
    }
}

pub struct Bus {
    pub address: OsString,
    _process: Process,
    _folder: TempDir,
}

impl Bus {
    /// Starts a bus that activates no services, and accepts the user that the compositors run as.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let configuration = format!(
            "<busconfig><type>session</type><listen>unix:dir={}</listen><policy context='default'>\
             <allow user='*'/><allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/>\
             </policy></busconfig>",
            folder.path().display()
        );
        std::fs::write(folder.path().join("bus.conf"), configuration).unwrap();
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        let mut daemon = Command::new("dbus-daemon");
        let process = Process::start(
            daemon
                .args(["--config-file=bus.conf", "--print-address", "--nofork"])
                .current_dir(&folder),
        );
        let address = until("the bus is up", || Some(process.stdout().strip_suffix('\n')?.into()));
        Self { address, _process: process, _folder: folder }
    }
}

pub struct Compositor {
    pub socket: OsString,
    process: Process,
    _folder: TempDir,
}

impl Compositor {
    /// Starts Sway, a wlroots compositor, with no screen.
    pub fn sway() -> Self {
        let variables = [
            ("WLR_BACKENDS", "headless"),
            ("WLR_RENDERER", "pixman"),
            ("WLR_LIBINPUT_NO_DEVICES", "1"),
        ];
        Self::start(
            &["sway", "--config", "empty"],
            &variables.map(|(name, value)| (name, value.as_ref())),
        )
    }

    /// Starts KDE's compositor in a window on `screen`, from which it takes its input.
    pub fn kwin(screen: &Xvfb, bus: &Bus) -> Self {
        let words =
            ["kwin_wayland", "--no-lockscreen", "--x11-display", screen.display.to_str().unwrap()];
        Self::start(
            &words,
            &[("DBUS_SESSION_BUS_ADDRESS", &bus.address), ("KWIN_COMPOSE", "Q".as_ref())],
        )
    }

    /// Starts GNOME's compositor.
    pub fn mutter(screen: &Xvfb, bus: &Bus) -> Self {
        let words = ["mutter", "--wayland", "--nested", "--no-x11", "--sm-disable"];
        Self::start(
            &words,
            &[("DBUS_SESSION_BUS_ADDRESS", &bus.address), ("DISPLAY", &screen.display)],
        )
    }

    fn start(words: &[&str], environment: &[(&str, &OsStr)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Run a copy: KWin's installed file has a capability, and cannot start where that is not
        // permitted.
        Process::ends_with(
            Command::new("cp").arg(Path::new("/usr/bin").join(words[0])).arg(folder.path()),
            0,
        );
        let mut command = Command::new(folder.path().join(words[0]));
        std::fs::write(folder.path().join("empty"), "xwayland disable\n").unwrap();
        isolate(&mut command).args(&words[1..]).envs(environment.iter().copied()).process_group(0);
        command.envs(["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, folder.path())));
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .unwrap();
        // Sway refuses to run as root.
        let mut process = Process::start(as_nobody(&mut command, folder.path()));
        let is_socket = |path: &Path| {
            path.extension().is_none() && path.to_string_lossy().contains("/wayland-")
        };
        let socket = until("the compositor is up", || {
            assert!(!process.has_ended(), "{} did not start", words[0]);
            folder
                .path()
                .read_dir()
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .find(|path| is_socket(path))
        });
        Self { socket: socket.into(), process, _folder: folder }
    }

    /// Presses a key on a virtual keyboard, which only wlroots supports.
    pub fn press_key(&self) {
        Process::ends_with(Command::new("wtype").arg("a").env("WAYLAND_DISPLAY", &self.socket), 0);
    }
}

impl Drop for Compositor {
    fn drop(&mut self) {
        let group = rustix::process::Pid::from_raw(self.process.id() as i32).unwrap();
        rustix::process::kill_process_group(group, Signal::KILL).ok();
    }
}
