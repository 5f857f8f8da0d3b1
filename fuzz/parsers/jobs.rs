//! Parses a job's spec, and then its source and arrays.

use idlegrid_api::spec::{JobKind, JobSpec};
use idlegrid_files::Upload;
use idlegrid_fuzz::unless_invalid;
use idlegrid_jobs::{kernel, name_block, prepare};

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
    for (name, file) in ["a", "b", "c", "d"].into_iter().zip(files) {
        kernel::files_included(name, file);
        upload.add(name, file.to_vec().into()).unwrap();
    }
    if let Some(job) = unless_invalid(prepare(spec, &upload, &std::env::temp_dir())) {
        name_block(&job.spec, &job.work, job.work.order.blocks - 1);
    }
}
