//! The tray icon, as a desktop's panel sees it on D-Bus.

use std::process::Command;

use rustix::process::Signal;

use super::{agent_with, start};
use crate::support::desktop::Bus;
use crate::support::grid::Grid;
use crate::support::postgres::Database;
use crate::support::process::parent_of_living;
use crate::support::until;
use crate::support::volunteer::{ask, wait_for_status};

#[test]
fn the_icon_shows_the_state_pauses_the_agent_and_ends_with_it() {
    let grid = Grid::start(Database::Sqlite);
    let bus = Bus::start();
    let mut command = agent_with(&grid, "pc", &grid.link.to_string(), &["when=always"]);
    let mut agent = start(command.arg("--tray").env("DBUS_SESSION_BUS_ADDRESS", &bus.address));
    let data = grid.path("pc");
    let call = |service: &str, words: &[&str]| {
        let mut send = Command::new("dbus-send");
        send.args(["--session", "--print-reply", &format!("--dest={service}")]).args(words);
        String::from_utf8(
            send.env("DBUS_SESSION_BUS_ADDRESS", &bus.address).output().unwrap().stdout,
        )
        .unwrap()
    };
    let find_icon = || {
        let names = call("org.freedesktop.DBus", &["/", "org.freedesktop.DBus.ListNames"]);
        names.split('"').find(|name| name.contains("StatusNotifierItem")).map(str::to_owned)
    };
    let icon = until("there is an icon", find_icon);
    // The id of the menu's entry with this label.
    let entry = |label: &str| {
        until(label, || {
            let menu = call(
                &icon,
                &[
                    "/MenuBar",
                    "com.canonical.dbusmenu.GetLayout",
                    "int32:0",
                    "int32:-1",
                    "array:string:label",
                ],
            );
            let (before, _) = menu.split_once(&format!("\"{label}\""))?;
            Some(before.rsplit_once("int32 ")?.1.split_whitespace().next()?.to_owned())
        })
    };
    let click = |label| {
        let id = format!("int32:{}", entry(label));
        call(
            &icon,
            &[
                "/MenuBar",
                "com.canonical.dbusmenu.Event",
                &id,
                "string:clicked",
                "variant:int32:0",
                "uint32:0",
            ],
        );
    };
    entry("Waiting for work");
    click("Pause for an hour");
    wait_for_status(&data, "it is paused", |status| status["holds"][0]["reason"] == "paused");
    entry("Paused");
    click("Resume");
    entry("Waiting for work");
    click("Hide this icon");
    until("the icon is gone", || find_icon().is_none().then_some(()));

    ask(&data, &["limits", "tray=true"]);
    until("the icon is back", find_icon);
    let children = agent.children();
    agent.end(Signal::KILL);
    until("its process has ended", || {
        children.iter().all(|&child| parent_of_living(child).is_none()).then_some(())
    });
}
