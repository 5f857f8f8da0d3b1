//! Tests the layout of `--help`.

use clap::{Command, CommandFactory};

use crate::Arguments;

/// The most flags under one heading. Under `Options`, `--json` and `--help` are not counted.
const MAX_UNGROUPED: usize = 6;
const MAX_IN_A_GROUP: usize = 8;

/// The program with its global flags passed down. Building it also runs clap's own consistency checks.
fn program() -> Command {
    let mut program = Arguments::command();
    program.build();
    program
}

/// Each heading of a command's help, with the long flags under it, in the order in which they are printed.
fn flag_groups(command: &Command) -> Vec<(String, Vec<String>)> {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for line in command.clone().render_help().to_string().lines() {
        if let Some(heading) = line.strip_suffix(':').filter(|_| !line.starts_with(' ')) {
            groups.push((heading.to_owned(), Vec::new()));
        } else if line.trim_start().starts_with('-') {
            let flag = line.split([' ', '[']).find(|word| word.starts_with("--")).unwrap();
            groups.last_mut().unwrap().1.push(flag.to_owned());
        }
    }
    groups.retain(|(_, flags)| !flags.is_empty());
    groups
}

fn assert_grouped(command: &Command) {
    let name = command.get_bin_name().unwrap_or_default();
    for (heading, mut flags) in flag_groups(command) {
        flags.retain(|flag| !["--json", "--help"].contains(&flag.as_str()));
        let most = if heading == "Options" { MAX_UNGROUPED } else { MAX_IN_A_GROUP };
        assert!(flags.len() <= most, "`{name}` has too many flags under {heading}: {flags:?}");
    }
    for subcommand in command.get_subcommands() {
        assert_grouped(subcommand);
    }
}

#[test]
fn no_command_has_a_long_list_of_flags_under_one_heading() {
    assert_grouped(&program());
}

#[test]
fn the_common_flags_come_first() {
    let program = program();
    for (name, expected) in [
        ("render", &["--output", "--size", "--samples"][..]),
        ("run", &["--output"]),
        ("demo", &["--output", "--size", "--samples"]),
        ("serve", &["--data", "--config", "--listen"]),
        ("sim", &["--rule", "--param", "--compare"]),
    ] {
        let (heading, flags) = flag_groups(program.find_subcommand(name).unwrap()).remove(0);
        assert_eq!(heading, "Options", "{name}");
        assert_eq!(&flags[..expected.len()], expected, "{name}");
    }
}

#[test]
fn the_common_commands_come_first() {
    let help = program().render_help().to_string();
    let listing = help.split_once("Commands:\n").unwrap().1;
    let names: Vec<_> = listing.lines().filter_map(|line| line.split_whitespace().next()).collect();
    let common =
        ["demo", "render", "map", "run", "new", "check", "serve", "agent", "login", "open", "jobs"];
    assert_eq!(names[..common.len()], common);
}
