//! From the command line and an owner's files to a job, and from its result to the output file.

pub mod deliver;
pub mod frame_files;
pub mod job_file;
pub mod output;
pub mod policy_choice;
pub mod render_options;
pub mod rule_choice;
pub mod scene_files;
pub mod trial;
