//! Single numbers, typed and untyped.

use crate::{DType, Float8};
use half::{bf16, f16};
use std::fmt;

/// A number as a person writes it, before it meets a dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool(bool),
    Int(i64),
    /// An integer that only `u64` holds.
    Large(u64),
    Float(f64),
}

impl From<u64> for Number {
    fn from(value: u64) -> Self {
        value.try_into().map_or(Self::Large(value), Self::Int)
    }
}

impl Number {
    /// This number as a `dtype`, or `None` where that takes more than rounding a float.
    pub fn to_scalar(self, dtype: DType) -> Option<Scalar> {
        match self {
            Self::Bool(value) => Self::Int(value.into()).to_scalar(dtype),
            Self::Int(value) if dtype.is_float() => Some(Scalar::float(dtype, value as f64)),
            Self::Int(value) => {
                Some(Scalar::int(dtype, value)).filter(|s| s.as_i128() == value.into())
            }
            Self::Large(value) if dtype == DType::U64 => Some(Scalar::from_bits(dtype, value)),
            Self::Large(value) => Self::Float(value as f64).to_scalar(dtype),
            Self::Float(value) => dtype.is_float().then(|| Scalar::float(dtype, value)),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Int(value) => write!(f, "{value}"),
            Self::Large(value) => write!(f, "{value}"),
            Self::Float(value) if value.is_nan() => f.write_str("nan"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

/// One element. Equality compares bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// The element stored as the low `dtype.size()` bytes of `bits`.
    #[inline]
    pub const fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - 8 * dtype.size()));
        Self { dtype, bits: if matches!(dtype, DType::Bool) { (bits != 0) as u64 } else { bits } }
    }

    /// `value` wrapped to an integer dtype.
    #[inline]
    pub const fn int(dtype: DType, value: i64) -> Self {
        Self::from_bits(dtype, value as u64)
    }

    /// `value` rounded to nearest even: once, but by way of `f32` to an 8-bit float.
    #[inline]
    pub fn float(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::BF16 => bf16::from_f32(round_to_odd(value)).to_bits().into(),
            DType::F8E4M3 | DType::F8E5M2 => Float8::of(dtype).encode(value as f32).into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => panic!("{dtype} is not a float type"),
        };
        Self { dtype, bits }
    }

    #[inline]
    pub const fn bool(value: bool) -> Self {
        Self { dtype: DType::Bool, bits: value as u64 }
    }

    #[inline]
    pub const fn dtype(self) -> DType {
        self.dtype
    }

    /// The stored bytes, zero-extended.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.bits
    }

    /// The value of an integer or a bool. A `u64` wraps.
    #[inline]
    pub const fn as_i64(self) -> i64 {
        match self.dtype {
            DType::I8 => self.bits as i8 as i64,
            DType::I16 => self.bits as i16 as i64,
            DType::I32 => self.bits as i32 as i64,
            _ => self.bits as i64,
        }
    }

    /// The true value of an integer or a bool.
    #[inline]
    pub const fn as_i128(self) -> i128 {
        if matches!(self.dtype, DType::U64) { self.bits as i128 } else { self.as_i64() as i128 }
    }

    /// The nearest `f32` to an integer. Through `f64`, a large one would round twice.
    #[inline]
    pub fn integer_to_f32(self) -> Self {
        let nearest =
            if self.dtype == DType::U64 { self.bits as f32 } else { self.as_i64() as f32 };
        Self::from_bits(DType::F32, nearest.to_bits().into())
    }

    /// The same number, with no dtype.
    pub fn number(self) -> Number {
        match self.dtype {
            DType::Bool => Number::Bool(self.bits != 0),
            DType::U64 => self.bits.into(),
            dtype if dtype.is_float() => Number::Float(self.as_f64()),
            _ => Number::Int(self.as_i64()),
        }
    }

    /// The value, exact for everything but a large 64-bit integer.
    #[inline]
    pub fn as_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            DType::F8E4M3 | DType::F8E5M2 => Float8::of(self.dtype).decode(self.bits as u8),
            DType::U64 => self.bits as f64,
            _ => self.as_i64() as f64,
        }
    }

    /// Whether the bits are equal, or both are NaNs of one dtype: the sense of "the same bits".
    pub fn same_as(self, other: Self) -> bool {
        self == other
            || self.dtype == other.dtype && self.as_f64().is_nan() && other.as_f64().is_nan()
    }
}

/// Narrows so that a second rounding, to 16 bits, gives what one rounding would have.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || value.is_nan() {
        return nearest;
    }
    let rounded_away = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(rounded_away)) | 1)
}

/// Prints the shortest digits that read back as the same value.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number() {
            Number::Float(value) if self.dtype != DType::F64 && !value.is_nan() => {
                write!(f, "{:?}", value as f32)
            }
            number => number.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_just_past_a_half_precision_tie_rounds_up() {
        let nudge = 2f64.powi(-40);
        for (dtype, ulp) in [(DType::BF16, 2f64.powi(-7)), (DType::F16, 2f64.powi(-10))] {
            assert_eq!(Scalar::float(dtype, 1.0 + ulp / 2.0).as_f64(), 1.0);
            assert_eq!(Scalar::float(dtype, 1.0 + ulp / 2.0 + nudge).as_f64(), 1.0 + ulp);
            assert_eq!(Scalar::float(dtype, -1e300).as_f64(), f64::NEG_INFINITY);
        }
    }

    #[test]
    fn a_number_converts_only_where_it_fits() {
        assert_eq!(Number::Int(-128).to_scalar(DType::I8).map(Scalar::as_i64), Some(-128));
        assert_eq!(Number::Int(-1).to_scalar(DType::U8), None);
        assert_eq!(Number::Int(2).to_scalar(DType::Bool), None);
        assert_eq!(Number::Float(1.0).to_scalar(DType::I32), None);
    }
}
