//! The agent's icon in the system's tray.
//!
//! It is a child process, so that the desktop's libraries take none of the agent's memory. The agent writes a [`View`]
//! to it whenever that changes, and it answers with the [`Action`] that the user has chosen. Each is a line of JSON.
//! It ends when the agent does.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other_systems.rs")]
mod system;

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

/// The first argument that makes the program act as the tray's process.
pub const FLAG: &str = "--tray-icon";
const ICON_SIZE: u32 = 32;

/// What the icon shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// The agent's state in words.
    pub state: String,
    /// Whether it is computing. The icon is coloured then, and otherwise grey.
    pub is_working: bool,
    /// The menu, below the state.
    pub menu: Vec<(String, Action)>,
}

/// An entry of the menu.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say all")]
pub enum Action {
    PauseForAnHour,
    Pause,
    Resume,
    AcceptUpdate,
    OpenPage,
    HideIcon,
}

impl Action {
    /// Tells the agent that the user has chosen this.
    fn send(self) {
        writeln!(io::stdout(), "{}", serde_json::json!(self)).ok();
    }
}

impl View {
    fn tooltip(&self) -> String {
        format!("idlegrid: {}", self.state)
    }

    /// The icon, as red, green, blue and alpha for each pixel: a grid of nine squares.
    fn pixels(&self) -> impl Iterator<Item = [u8; 4]> + use<> {
        let colour =
            if self.is_working { [0x2e, 0xa0, 0x6b, 0xff] } else { [0x8a, 0x8f, 0x98, 0xff] };
        let is_in_square = |at: u32| at % 11 < 10;
        let pixel =
            move |at: u32| match is_in_square(at % ICON_SIZE) && is_in_square(at / ICON_SIZE) {
                true => colour,
                false => [0; 4],
            };
        (0..ICON_SIZE * ICON_SIZE).map(pixel)
    }
}

/// If this process was started as the tray's, it shows the icon and never returns.
pub fn serve_if_tray_process() {
    if std::env::args_os().nth(1).is_none_or(|argument| argument != FLAG) {
        return;
    }
    let views =
        std::iter::from_fn(|| serde_json::from_str(&io::stdin().lines().next()?.ok()?).ok());
    let shown =
        system::show(views).inspect_err(|error| eprintln!("there is no tray icon: {error:#}"));
    std::process::exit(shown.is_err().into());
}
