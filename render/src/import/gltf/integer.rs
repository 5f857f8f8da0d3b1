//! Deserialises integers, which glTF also allows to be written as `3.0` or `3e0`.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::Number;

/// For `#[serde(deserialize_with)]`, on an integer or a collection of them.
pub fn integer<'de, D: Deserializer<'de>, T: Integers>(deserializer: D) -> Result<T, D::Error> {
    T::from_written(T::Written::deserialize(deserializer)?)
        .map_err(|number| D::Error::custom(format!("{number} is not a whole number in range")))
}

pub trait Integers: Sized {
    type Written: DeserializeOwned;

    /// Fails with the number that does not fit.
    fn from_written(written: Self::Written) -> Result<Self, Number>;
}

macro_rules! integers {
    ($($kind:ty),*) => {$(
        impl Integers for $kind {
            type Written = Number;

            fn from_written(number: Number) -> Result<Self, Number> {
                let decimal = || number.as_f64().filter(|value| *value >= 0.0 && value.fract() == 0.0).map(|value| value as u64);
                number.as_u64().or_else(decimal).and_then(|value| value.try_into().ok()).ok_or(number)
            }
        }
    )*};
}
integers!(u32, u64, usize);

impl<T: Integers> Integers for Option<T> {
    type Written = Option<T::Written>;

    fn from_written(written: Self::Written) -> Result<Self, Number> {
        written.map(T::from_written).transpose()
    }
}

impl<T: Integers> Integers for Vec<T> {
    type Written = Vec<T::Written>;

    fn from_written(written: Self::Written) -> Result<Self, Number> {
        written.into_iter().map(T::from_written).collect()
    }
}

impl<T: Integers> Integers for BTreeMap<String, T> {
    type Written = BTreeMap<String, T::Written>;

    fn from_written(written: Self::Written) -> Result<Self, Number> {
        written.into_iter().map(|(key, value)| Ok((key, T::from_written(value)?))).collect()
    }
}
