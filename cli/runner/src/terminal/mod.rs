//! What is shown on a terminal, and asked for there.

pub mod password;
pub mod progress;
pub mod table;
