//! `--param`, for the constants of an owner's kernel.

use std::collections::BTreeMap;

use idlegrid_console::UsageError;
use serde_json::Value;

/// Sets one of a job file's `params`. The value is written as in the file, so `2.0` is a float and `2` is not.
/// A name that the file lacks is refused, since a mistyped one would silently do nothing.
pub(super) fn set_constant(
    params: &mut BTreeMap<String, Value>,
    name: &str,
    value: &str,
) -> Result<(), UsageError> {
    let names: Vec<_> = params.keys().map(String::as_str).collect();
    let known = if names.is_empty() { "none".into() } else { names.join(", ") };
    let unknown = || {
        UsageError(format!(
            "--param: {name} is not among the job file's `params`, which are {known}"
        ))
    };
    let wrong =
        || UsageError(format!("--param: write {name} as {name}=1.5, {name}=true or {name}=[1,2]"));
    let constant = params.get_mut(name).ok_or_else(unknown)?;
    let parsed: toml::Value = value.trim().parse().map_err(|_| wrong())?;
    *constant = serde_json::to_value(parsed).map_err(|_| wrong())?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_keeps_its_type_and_must_be_in_the_job_file() {
        let mut params = BTreeMap::from([("N".to_owned(), Value::Null)]);
        for text in ["2", "2.0", "true", "[1,2]"] {
            set_constant(&mut params, "N", text).unwrap();
            assert_eq!(params["N"].to_string(), text);
        }
        assert!(set_constant(&mut params, "n", "1").unwrap_err().0.ends_with("which are N"));
        assert!(set_constant(&mut params, "N", "two").is_err());
    }
}
