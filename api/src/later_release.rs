//! Reading a job's status from a server of a later release, which may have kinds and formats that are unknown here.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::spec::{JobKind, JobSpec, UnknownSpec};

/// Keeps a spec that cannot be read as [`JobKind::Unknown`], with its owner and its priority.
pub fn read_spec<'de, D: Deserializer<'de>>(from: D) -> Result<JobSpec, D::Error> {
    let value = Value::deserialize(from)?;
    Ok(JobSpec::deserialize(&value).unwrap_or_else(|_| JobSpec {
        owner: Deserialize::deserialize(&value["owner"]).unwrap_or_default(),
        priority: Deserialize::deserialize(&value["priority"]).unwrap_or_default(),
        ..JobKind::Unknown(UnknownSpec(value)).into()
    }))
}

/// Writes an unknown spec as it came.
pub fn write_spec<S: Serializer>(spec: &JobSpec, to: S) -> Result<S::Ok, S::Error> {
    match &spec.kind {
        JobKind::Unknown(UnknownSpec(value)) => value.serialize(to),
        _ => spec.serialize(to),
    }
}

/// Reads a list, and leaves out the entries that are unknown.
pub fn known_entries<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    let entries = Vec::<Value>::deserialize(from)?;
    Ok(entries.into_iter().filter_map(|entry| serde_json::from_value(entry).ok()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{Format, JobStatus, Page};

    #[test]
    fn a_job_of_an_unknown_kind_or_with_an_unknown_key_does_not_break_a_list() {
        let specs = [
            json!({"kind": "bake", "oven": 220, "owner": "lab", "priority": 3}),
            json!({"kind": "matmul", "a": "a.npy", "b": "b.npy", "strassen": true}),
            json!({"kind": "matmul", "a": "a.npy", "b": "b.npy"}),
        ];
        let items = specs.clone().map(|spec| {
            json!({"id": 1, "state": "done", "progress": 1, "blocks": 1, "devices": 0, "spec": spec,
                   "arrays": [{"file": "a", "type": "f128", "shape": [], "columns": [], "remarks": []}],
                   "warnings": [], "formats": ["cake", "csv"], "submitted_ms": 0})
        });
        let page: Page<JobStatus> = serde_json::from_value(json!({"items": items})).unwrap();
        let titles: Vec<_> = page.items.iter().map(|job| job.spec.title()).collect();
        assert_eq!(titles, ["bake", "matmul", "a.npy times b.npy"]);
        let unknown = &page.items[0];
        assert_eq!(
            (unknown.spec.owner.to_string(), i64::from(unknown.spec.priority)),
            ("lab".into(), 3)
        );
        assert_eq!(unknown.formats, [Format::Csv]);
        assert_eq!(json!(unknown)["spec"], specs[0]);
        assert!(unknown.spec.format(None).unwrap_err().to_string().contains("upgrade"));
    }
}
