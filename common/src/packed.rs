//! Bytes within a JSON message, and sets of numbers as bits.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Bytes, written in Base64. As a set, it has the number `n` if bit `n % 8` of byte `n / 8` is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(into = "String", try_from = "String")]
#[schema(value_type = String)]
pub struct Packed(pub Vec<u8>);

impl Packed {
    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the set has this number.
    pub fn has(&self, number: u64) -> bool {
        self.0.get((number / 8) as usize).is_some_and(|byte| byte >> (number % 8) & 1 == 1)
    }

    /// Adds a number to the set, and returns whether it is new.
    pub fn add(&mut self, number: u64) -> bool {
        let at = (number / 8) as usize;
        let is_new = !self.has(number);
        self.0.resize(self.0.len().max(at + 1), 0);
        self.0[at] |= 1 << (number % 8);
        is_new
    }
}

impl FromIterator<u64> for Packed {
    fn from_iter<T: IntoIterator<Item = u64>>(numbers: T) -> Self {
        let mut set = Self::default();
        numbers.into_iter().for_each(|number| _ = set.add(number));
        set
    }
}

impl From<Packed> for String {
    fn from(packed: Packed) -> Self {
        BASE64_STANDARD.encode(packed.0)
    }
}

impl TryFrom<String> for Packed {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}
