//! The Rust types that a tensor can hold.

use half::{bf16, f16};
use tilex_abi::{DType, f8e4m3, f8e5m2};

/// A Rust type that is stored as one of the dtypes.
pub trait Element: Copy + Default + sealed::Sealed + 'static {
    const DTYPE: DType;
}

/// Views trust `DTYPE` to describe the type's bytes, so the list below is closed.
mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    f8e4m3 => F8E4M3, f8e5m2 => F8E5M2, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64, bool => Bool
}
