//! Whose a job is, how it ranks among that owner's jobs, and other names that people give.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::SpecError;

const MAX_PRIORITY: i64 = 100;
const MAX_NAME_CHARACTERS: usize = 100;

/// From -100 to 100. An owner's share of the grid goes to their jobs of the highest priority.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(into = "i64", try_from = "i64")]
pub struct Priority(i64);

impl Priority {
    /// No job ranks above one that has this.
    pub const HIGHEST: Self = Self(MAX_PRIORITY);
}

impl TryFrom<i64> for Priority {
    type Error = SpecError;

    fn try_from(number: i64) -> Result<Self, SpecError> {
        let is_in_range = (-MAX_PRIORITY..=MAX_PRIORITY).contains(&number);
        is_in_range.then_some(Self(number)).ok_or_else(|| not_a_priority(number))
    }
}

impl FromStr for Priority {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        text.parse::<i64>().map_err(|_| not_a_priority(text))?.try_into()
    }
}

fn not_a_priority(given: impl fmt::Debug) -> SpecError {
    SpecError(format!("{given:?} is not a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}"))
}

impl From<Priority> for i64 {
    fn from(priority: Priority) -> Self {
        priority.0
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name of whom a job is for, in at most 100 characters. Owners with work get equal shares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Owner(String);

/// What an owner calls a job, in at most 100 characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String)]
pub struct JobName(Owner);

impl FromStr for JobName {
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        name.parse().map(Self)
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Owner {
    /// A key that is equal for all names that differ only in the case of their letters.
    pub fn key(&self) -> String {
        self.0.to_lowercase()
    }

    /// The id of the owner of this name.
    pub fn id(&self) -> idlegrid_common::OwnerId {
        idlegrid_common::OwnerId(number_of(&self.0))
    }
}

fn number_of(name: &str) -> u64 {
    let mut first = [0; 8];
    first.copy_from_slice(&blake3::hash(name.as_bytes()).as_bytes()[..8]);
    u64::from_le_bytes(first)
}

/// A site's name, in at most 100 characters. It is kept in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(into = "String", try_from = "String")]
pub struct SiteName(String);

impl SiteName {
    /// The id of the site of this name.
    pub fn id(&self) -> idlegrid_common::SiteId {
        idlegrid_common::SiteId(number_of(&self.0))
    }
}

impl FromStr for SiteName {
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        name.to_lowercase().parse().map(|Owner(name)| Self(name))
    }
}

impl TryFrom<String> for SiteName {
    type Error = SpecError;

    fn try_from(name: String) -> Result<Self, SpecError> {
        name.parse()
    }
}

impl From<SiteName> for String {
    fn from(site: SiteName) -> Self {
        site.0
    }
}

impl fmt::Display for SiteName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Default for Owner {
    fn default() -> Self {
        Self("admin".into())
    }
}

impl FromStr for Owner {
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        let name = name.trim();
        let length = name.chars().count();
        if !(1..=MAX_NAME_CHARACTERS).contains(&length) || name.contains(char::is_control) {
            let cause = format!("a name is 1 to {MAX_NAME_CHARACTERS} characters of plain text");
            return Err(SpecError(cause));
        }
        Ok(Self(name.to_owned()))
    }
}

impl TryFrom<String> for Owner {
    type Error = SpecError;

    fn try_from(name: String) -> Result<Self, SpecError> {
        name.parse()
    }
}

impl From<Owner> for String {
    fn from(owner: Owner) -> Self {
        owner.0
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
