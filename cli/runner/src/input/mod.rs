//! Gathers the files that a job needs into an upload.

pub mod items;
pub mod job_file;
pub mod scene_files;
