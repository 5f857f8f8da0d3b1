//! The names by which a job says what it needs of an agent, and an agent what it can run.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

const MAX_FEATURES: usize = 256;
const MAX_NAME_BYTES: usize = 64;
const END: char = '\n';

/// A set of at most 256 names such as `pathtrace/2`, of at most 64 bytes each.
///
/// The number in a name goes up when an agent with the old number could no longer run such a job. Names are
/// only compared, so an agent may list some that its server has never heard of.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = Vec<String>)]
pub struct Features(
    /// The names in order, each followed by [`END`]. Every call of an agent lists its features, and one string
    /// is far quicker to build and to compare than a set of them.
    Arc<str>,
);

impl Features {
    /// The most names in a set.
    pub const MAX: usize = MAX_FEATURES;

    /// Whether it has every one of the `needed` features.
    pub fn includes(&self, needed: &Self) -> bool {
        self.missing(needed).next().is_none()
    }

    /// Whether it has this name.
    pub fn has(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// The same set with one more name.
    pub fn with(&self, name: &str) -> Self {
        self.names().chain([name]).collect()
    }

    /// Those of the `needed` features that it lacks.
    pub fn missing<'a>(&'a self, needed: &'a Self) -> impl Iterator<Item = &'a str> {
        needed.names().filter(|name| !self.has(name))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator(END)
    }
}

impl<'a> FromIterator<&'a str> for Features {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut names = Vec::from_iter(names);
        names.sort_unstable();
        names.dedup();
        let mut text = String::with_capacity(names.iter().map(|name| name.len() + 1).sum());
        for name in names {
            text.push_str(name);
            text.push(END);
        }
        Self(text.into())
    }
}

impl Serialize for Features {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.names())
    }
}

impl<'de> Deserialize<'de> for Features {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// A name that is borrowed from the input where it can be.
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        let names = Vec::<Name>::deserialize(deserializer)?;
        let is_sound = |Name(name): &Name| name.len() <= MAX_NAME_BYTES && !name.contains(END);
        if names.len() > MAX_FEATURES || !names.iter().all(is_sound) {
            return Err(D::Error::custom(format!(
                "there may be {MAX_FEATURES} features, each one line of {MAX_NAME_BYTES} bytes"
            )));
        }
        Ok(names.iter().map(|Name(name)| &**name).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_feature_is_matched_by_its_whole_name() {
        let agent = Features::from_iter(["pathtrace/1", "from-a-later-release/7"]);
        assert!(agent.includes(&Features::default()));
        assert!(agent.includes(&Features::from_iter(["pathtrace/1"])));
        assert!(!agent.includes(&Features::from_iter(["pathtrace/1", "pathtrace/2"])));
    }

    #[test]
    fn too_many_names_and_too_long_a_name_are_refused() {
        let read = |names: Vec<String>| serde_json::from_value::<Features>(json!(names)).is_ok();
        let numbers = |count: usize| (0..count).map(|number| number.to_string()).collect();
        assert!(read(numbers(256)) && read(vec!["x".repeat(64)]));
        assert!(!read(numbers(257)));
        assert!(!read(vec!["x".repeat(65)]));
        assert!(!read(vec!["two\nlines".into()]));
    }
}
