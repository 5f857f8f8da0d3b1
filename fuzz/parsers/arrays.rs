//! Parses a `.npy` or CSV file, and checks that its numbers survive a round trip through each
//! format.

use idlegrid_api::spec::JobKind;
use idlegrid_common::Scalar;
use idlegrid_files::Upload;
use idlegrid_fuzz::unless_invalid;
use idlegrid_jobs::array::{CsvWriter, npy};
use serde_json::json;

/// A kernel whose parameters are hidden in a macro, so an array of any type will do.
const SOURCE: &[u8] = b"void iteration(PARAMETERS) {}";

/// `scalar` is JSON that names the number type of a CSV file.
pub fn read(scalar: &[u8], file: &[u8]) {
    let Ok(scalar) = serde_json::from_slice(scalar) else { return };
    let Some(numbers) = numbers_of(file, scalar) else { return };
    let scalar = npy::Header::read(&file.to_vec().into()).map_or(scalar, |header| header.scalar);
    let count = (numbers.len() / scalar.bytes()) as u64;
    let saved = [npy::header(scalar, &[count]), numbers.clone()].concat();
    assert_eq!(numbers_of(&saved, scalar).as_ref(), Some(&numbers));

    // CSV does not tell one NaN from another, so the texts are compared, and not the numbers.
    let shape = [[count, 1], [1, count]][file.len() % 2];
    let text = |numbers: &[u8]| CsvWriter::new(scalar, &shape).write(numbers);
    let first = text(&numbers);
    assert_eq!(numbers_of(first.as_bytes(), scalar).map(|again| text(&again)), Some(first));
}

/// The numbers of a file, as a kernel would be given them.
fn numbers_of(file: &[u8], scalar: Scalar) -> Option<Vec<u8>> {
    let spec = json!({"source": "a", "iterations": 1, "output": {"type": scalar}, "inputs": [{"file": "b"}]});
    let mut upload = Upload::of_file("a", SOURCE.to_vec().into()).unwrap();
    upload.add("b", file.to_vec().into()).unwrap();
    let spec = serde_json::from_value(spec).unwrap();
    let spec = JobKind::Kernel(spec).into();
    let job = unless_invalid(idlegrid_jobs::prepare(spec, &upload, &std::env::temp_dir()))?;
    Some(job.files[1].bytes().unwrap().into())
}
