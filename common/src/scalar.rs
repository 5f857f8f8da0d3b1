//! The types of number that arrays and results hold.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A type of number. In files and results it is little-endian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "each is the Rust type of that name")]
pub enum Scalar {
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    #[default]
    F32,
    F64,
}

/// Evaluates `$body` with `$type` standing for the Rust type of a [`Scalar`].
#[macro_export]
macro_rules! with_scalar {
    ($scalar:expr, $type:ident => $body:expr) => {
        $crate::with_scalar!(@each $scalar, $type, $body,
            U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32, F64 f64)
    };
    (@each $scalar:expr, $type:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $scalar {
            $($crate::Scalar::$variant => {
                type $type = $rust;
                $body
            })*
        }
    };
}

impl Scalar {
    /// Every type.
    pub const ALL: [Self; 10] = {
        use Scalar::*;
        [U8, I8, U16, I16, U32, I32, U64, I64, F32, F64]
    };

    /// The size of one number.
    pub fn bytes(self) -> usize {
        with_scalar!(self, T => size_of::<T>())
    }

    /// The widest type of its kind, in which sums are taken.
    pub fn widest(self) -> Self {
        match self {
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Self::U64,
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Self::I64,
            Self::F32 | Self::F64 => Self::F64,
        }
    }

    /// Whether it is `f32` or `f64`.
    pub fn is_float(self) -> bool {
        self.widest() == Self::F64
    }

    /// Its name in OpenCL C.
    pub fn c_name(self) -> &'static str {
        match self {
            Self::U8 => "uchar",
            Self::I8 => "char",
            Self::U16 => "ushort",
            Self::I16 => "short",
            Self::U32 => "uint",
            Self::I32 => "int",
            Self::U64 => "ulong",
            Self::I64 => "long",
            Self::F32 => "float",
            Self::F64 => "double",
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
