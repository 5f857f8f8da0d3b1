//! Text, tables and progress bars for a terminal.

mod observer;
mod table;
mod text;

pub(crate) use self::observer::TerminalObserver;
pub use self::table::{listing, table};
pub use self::text::{advice_below, print_warnings, printable, printable_lines, printable_output};
