//! Parses a job's spec, and then its source and arrays.

use idlegrid_api::spec::{JobKind, JobSpec, NumberRange};
use idlegrid_files::Upload;
use idlegrid_fuzz::unless_invalid;
use idlegrid_jobs::{kernel, name_block, prepare};

/// A longer range takes too long to prepare, and shows nothing more.
const MOST_ITEMS: usize = 1000;

/// The files are named `a`, `b` and so on.
pub fn submit(spec: &[u8], files: &[&[u8]]) {
    let Ok(Ok(spec)) = serde_json::from_slice(spec).map(JobSpec::read) else { return };
    assert!(!spec.title().is_empty() && !spec.label().what.is_empty());
    // The spec must survive a round trip, since the CLI sends it as JSON and the server stores it.
    let json = serde_json::to_value(&spec).unwrap();
    assert_eq!(JobSpec::read(json.clone()).unwrap(), spec);
    assert_eq!(serde_json::from_value::<JobSpec>(json).unwrap(), spec);
    if matches!(spec.kind, JobKind::Render(_)) {
        // The `import` target fuzzes scenes.
        return;
    }
    let mut upload = Upload::default();
    for (name, file) in ["a", "b", "c", "d", "e/f.jsonl"].into_iter().zip(files) {
        kernel::files_included(name, file);
        upload.add(name, file.to_vec().into()).unwrap();
    }
    if let JobKind::Command(command) = &spec.kind
        && let Some(range) = &command.range
        && range.parse::<NumberRange>().unwrap().items().nth(MOST_ITEMS).is_some()
    {
        return;
    }
    // An open job may have no blocks yet.
    let prepared = unless_invalid(prepare(spec, &upload, &std::env::temp_dir()));
    if let Some(job) = prepared.filter(|job| job.work.order.blocks > 0) {
        name_block(&job.spec, &job.work, job.work.order.blocks - 1);
    }
}
