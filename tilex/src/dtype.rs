//! Element types, and the Rust types that hold them.

use crate::wording::list;
use crate::{Error, ErrorKind};
use half::{bf16, f16};
use std::fmt;
use std::str::FromStr;
use tilex_abi::{f8e4m3, f8e5m2};

/// A Rust type that a tensor can hold: one for each [`DType`].
pub trait Element: sealed::Sealed {}

mod sealed {
    pub trait Sealed: tilex_runtime::Element {}
}

macro_rules! dtypes {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        /// The type of a tensor's elements. It prints and parses as kernel source spells it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $name,)*
        }

        impl DType {
            #[inline]
            pub(crate) fn to_abi(self) -> tilex_abi::DType {
                match self {
                    $(Self::$name => tilex_abi::DType::$name,)*
                }
            }

            #[inline]
            pub(crate) fn from_abi(dtype: tilex_abi::DType) -> Self {
                match dtype {
                    $(tilex_abi::DType::$name => Self::$name,)*
                }
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {}
        )*
    };
}

dtypes! {
    /// One byte, false if it is zero.
    Bool: bool,
    /// Unsigned 8-bit integer.
    U8: u8,
    /// Signed 8-bit integer.
    I8: i8,
    /// Signed 16-bit integer.
    I16: i16,
    /// Signed 32-bit integer.
    I32: i32,
    /// Signed 64-bit integer.
    I64: i64,
    /// IEEE 754 half precision.
    F16: f16,
    /// The upper half of an `f32`.
    BF16: bf16,
    /// IEEE 754 single precision.
    F32: f32,
    /// IEEE 754 double precision.
    F64: f64,
    /// Unsigned 16-bit integer.
    U16: u16,
    /// Unsigned 32-bit integer.
    U32: u32,
    /// Unsigned 64-bit integer.
    U64: u64,
    /// PyTorch's `float8_e4m3fn`.
    F8E4M3: f8e4m3,
    /// PyTorch's `float8_e5m2`.
    F8E5M2: f8e5m2,
}

impl DType {
    /// The dtype that `T` is stored as.
    pub fn of<T: Element>() -> Self {
        Self::from_abi(T::DTYPE)
    }

    /// Bytes in one element.
    pub fn size(self) -> usize {
        self.to_abi().size()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_abi().fmt(f)
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        tilex_abi::DType::from_name(name).map(Self::from_abi).ok_or_else(|| {
            let names = list(tilex_abi::DType::ALL);
            Error::new(ErrorKind::Value, format!("`{name}` is not a dtype; the dtypes are {names}"))
        })
    }
}
