//! Compare-and-set for the calls that change settings.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

/// The values that the caller last saw, for any of the keys that it changes. If somebody else has changed one of
/// them meanwhile, the call gets 409 and changes nothing. Repeating a call that has gone through is no conflict.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = Object, example = json!({}))]
pub struct Expected(pub Map<String, Value>);

impl Expected {
    /// Whether the change is made whatever the present values are.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Compares the `present` values with those that are expected, and with those that the `change` sets. The
    /// error starts with the first key whose value is neither.
    pub fn check(&self, present: &Value, change: &Value) -> Result<(), String> {
        for (key, expected) in &self.0 {
            let now = &present[key];
            let is_repeat = change.get(key).is_some_and(|wanted| matches(wanted, now));
            if !matches(expected, now) && !is_repeat {
                let what = match now {
                    Value::Null => "removed it".to_owned(),
                    Value::Object(_) | Value::Array(_) => "changed it".to_owned(),
                    _ => format!("changed it to {}", now.to_string().trim_end_matches(".0")),
                };
                return Err(format!("{key}: somebody else has {what} meanwhile"));
            }
        }
        Ok(())
    }
}

/// Whether a value is as stated. Of an object, only the stated keys are compared. 1 equals 1.0.
fn matches(stated: &Value, value: &Value) -> bool {
    match (stated, value) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Object(keys), Value::Object(_)) => {
            keys.iter().all(|(key, inner)| matches(inner, &value[key]))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| matches(a, b))
        }
        _ => stated == value,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_third_value_of_a_stated_key_is_a_conflict() {
        let check = |expected: Value, change: Value| {
            let present = json!({"days": 30.0, "about": "x", "sites": {"a": 1, "b": 2}});
            serde_json::from_value::<Expected>(expected).unwrap().check(&present, &change)
        };
        assert_eq!(check(json!({"days": 30}), json!({"days": 1})), Ok(()));
        assert_eq!(check(json!({"days": null}), json!({"days": 30})), Ok(()));
        assert_eq!(check(json!({"sites": {"a": 1, "c": null}}), json!({})), Ok(()));
        let conflict = "days: somebody else has changed it to 30 meanwhile";
        assert_eq!(check(json!({"days": null}), json!({"days": 1})), Err(conflict.into()));
        assert!(check(json!({"sites": {"b": null}}), json!({"sites": {"b": 3}})).is_err());
    }
}
