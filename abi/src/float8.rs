//! The two 8-bit floats, which convert as PyTorch's `float8_e4m3fn` and `float8_e5m2` do.

use crate::DType;

/// How the seven bits after the sign are read.
#[derive(Clone, Copy)]
pub struct Float8 {
    pub fraction_bits: i64,
    pub bias: i64,
    /// The bits of the greatest magnitude that is no NaN, which is what any greater one becomes.
    pub greatest: u8,
    pub has_infinity: bool,
}

impl Float8 {
    pub const NAN: u8 = 0x7f;
    const SIGN: u8 = 0x80;

    pub const fn of(dtype: DType) -> Self {
        match dtype {
            DType::F8E4M3 => {
                Self { fraction_bits: 3, bias: 7, greatest: 0x7e, has_infinity: false }
            }
            DType::F8E5M2 => {
                Self { fraction_bits: 2, bias: 15, greatest: 0x7c, has_infinity: true }
            }
            _ => panic!("an 8-bit float"),
        }
    }

    /// The distance between neighbours whose exponent field is `field`.
    pub fn spacing(self, field: i64) -> f64 {
        f64::from_bits(((field.max(1) - self.bias - self.fraction_bits + 1023) as u64) << 52)
    }

    pub fn decode(self, bits: u8) -> f64 {
        let magnitude = match bits & !Self::SIGN {
            rest if rest > self.greatest => f64::NAN,
            rest if rest == self.greatest && self.has_infinity => f64::INFINITY,
            rest => {
                let field = i64::from(rest) >> self.fraction_bits;
                let steps = i64::from(rest) - ((field.max(1) - 1) << self.fraction_bits);
                steps as f64 * self.spacing(field)
            }
        };
        if bits & Self::SIGN == 0 { magnitude } else { -magnitude }
    }

    /// Rounds to nearest even.
    pub fn encode(self, value: f32) -> u8 {
        let sign = if value.is_sign_negative() { Self::SIGN } else { 0 };
        let field = (i64::from(value.abs().to_bits() >> 23) - 127 + self.bias).max(1);
        let steps = (f64::from(value.abs()) / self.spacing(field)).round_ties_even();
        let bits = steps + ((field - 1) << self.fraction_bits) as f64;
        sign | if value.is_nan() { Self::NAN } else { bits.min(self.greatest.into()) as u8 }
    }
}

macro_rules! elements {
    ($($(#[$doc:meta])* $name:ident $dtype:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        #[repr(transparent)]
        #[allow(non_camel_case_types)]
        pub struct $name(u8);

        impl $name {
            /// The number that is stored as this byte.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// The byte that it is stored as.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// Rounds as a cast in a kernel does.
            pub fn from_f32(value: f32) -> Self {
                Self(Float8::of(DType::$dtype).encode(value))
            }

            /// Its exact value.
            pub fn to_f32(self) -> f32 {
                Float8::of(DType::$dtype).decode(self.0) as f32
            }
        }
    )*};
}
elements! {
    /// An element of the dtype `f8e4m3`.
    f8e4m3 F8E4M3;
    /// An element of the dtype `f8e5m2`.
    f8e5m2 F8E5M2;
}
