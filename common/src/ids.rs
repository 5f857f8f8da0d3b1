//! Distinct types for everything that has an identity.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($number:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, ToSchema)]
        pub struct $name(pub $number);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

id!(
    /// A job, numbered from 1 in the order of submission.
    JobId(u64)
);
id!(
    /// A block's place in its loop, from 0.
    BlockId(u64)
);
id!(
    /// Someone who submits jobs.
    OwnerId(u64)
);
id!(
    /// A named group of hosts, such as those on one circuit.
    SiteId(u64)
);
id!(
    /// A person: an admin, an owner or a volunteer.
    AccountId(u64)
);
id!(
    /// An API token, a join link or an invitation.
    SecretId(u64)
);
id!(
    /// A stored result. Later ones have higher numbers.
    AttemptId(u64)
);
id!(
    /// A PC with an agent on it.
    HostId(u64)
);
id!(
    /// A device's number among those of its host.
    DeviceIndex(u8)
);
id!(
    /// A lease. Drawn at random, so that ids from before a restart are not used again.
    LeaseId(u64)
);

impl DeviceIndex {
    /// Whether the device is a slot, which runs one task at a time.
    pub fn is_slot(self) -> bool {
        usize::from(self.0) >= crate::protocol::MAX_DEVICES
    }
}

/// One device of one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId {
    /// The host.
    pub host: HostId,
    /// Which of its devices.
    pub index: DeviceIndex,
}

impl DeviceId {
    /// Every device that `host` could have, for looking them up in a sorted map.
    pub fn all_of(host: HostId) -> RangeInclusive<Self> {
        Self { host, index: DeviceIndex(0) }..=Self { host, index: DeviceIndex(u8::MAX) }
    }
}

/// A BLAKE3 hash or MAC, written as 64 hexadecimal digits. Compares in constant time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String)]
pub struct Digest(pub blake3::Hash);

impl Digest {
    /// The hash of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes))
    }

    /// The MAC of some numbers, with this as the key.
    pub fn keyed(self, words: impl IntoIterator<Item = u64>) -> Self {
        let mut mac = blake3::Hasher::new_keyed(self.0.as_bytes());
        words.into_iter().for_each(|word| _ = mac.update(&word.to_le_bytes()));
        Self(mac.finalize())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.to_hex())
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = blake3::HexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(text).map(Self)
    }
}
