//! The migration of stored sync requests from protocol version 1 to version 2.
//!
//! A lease's signature covers its numbers and not their names, so it stays valid.

use serde_json::{Map, Value};

/// Rewrites a request of version 1 as one of version 2. Returns false, and changes nothing, for any other.
///
/// Its `abilities` get no features. A stored request asks for no work, so they would not be used.
pub fn convert(request: &mut Value) -> bool {
    let Some(request) = request.as_object_mut() else { return false };
    if request.get("version") != Some(&1.into()) {
        return false;
    }
    request.insert("version".into(), 2.into());
    for claim in entries(request, "claims") {
        if let Some(lease) = claim.get_mut("lease") {
            name_job(lease);
        }
    }
    for usage in entries(request, "usage") {
        name_job(usage);
    }
    if let Some(inventories) = request.remove("stocks") {
        request.insert("cache_inventories".into(), inventories);
    }
    true
}

fn entries<'a>(
    request: &'a mut Map<String, Value>,
    list: &str,
) -> impl Iterator<Item = &'a mut Value> {
    request.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Replaces `"of": {"job": 5, "round": 0}` with `"job_id": 5`. The round was always 0.
fn name_job(entry: &mut Value) {
    if let Some(entry) = entry.as_object_mut()
        && let Some(job_id) = entry.remove("of").and_then(|of| of.get("job").cloned())
    {
        entry.insert("job_id".into(), job_id);
    }
}
