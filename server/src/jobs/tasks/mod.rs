//! Jobs of tasks. Their results are never assembled: each task's outcome stays in its attempt, and is read from there.
//!
//! | part | does |
//! |---|---|
//! | [`TaskReader`] | says how tasks stand, and finds their outputs |
//! | [`TaskTransfers`] | serves hosts: items for grants, inputs, and uploads of outputs and checkpoints |
//! | `archive` | lists the entries of a zip of all results |
//! | `report` | checks the outcomes in a report, and compares two runs |

pub mod archive;
mod reader;
pub mod report;
mod transfers;

pub use self::reader::{Order, TaskReader};
pub use self::transfers::{TaskId, TaskTransfers, UploadedFile};
