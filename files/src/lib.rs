//! A job's files, on the way in and on the way out.
//!
//! A job can reach only the files of its [`Upload`]. A [`Content`] may be in memory or on the disk, so a
//! large file is handled a piece at a time.

mod bundle;
mod content;
mod error;
mod output_paths;
mod result_buffer;
mod upload;

pub use bundle::{Bundle, Entry};
pub use content::{Content, Draft, PIECE_BYTES, Place, Source};
pub use error::{JobError, Result};
pub use output_paths::OutputPaths;
pub use result_buffer::{HEADER_BYTES, ResultBuffer};
pub use upload::Upload;
