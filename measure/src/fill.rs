//! Makes inputs from arithmetic alone, so that another machine can make the same bits.

use crate::Result;
use crate::error::refuse;
use serde::{Deserialize, Deserializer, Serialize};
use std::f64::consts::TAU;
use tilex_abi::{DType, Number, Scalar};

/// A number or a name as text. Stored so, a float reads back exactly under any JSON parser.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a number or a string")]
        enum Written {
            Bool(bool),
            Int(i64),
            Float(f64),
            Text(String),
        }
        Ok(Self(match Written::deserialize(deserializer)? {
            Written::Bool(value) => Number::Bool(value).to_string(),
            Written::Int(value) => value.to_string(),
            Written::Float(value) => Number::Float(value).to_string(),
            Written::Text(text) => text,
        }))
    }
}

impl Text {
    pub fn of(value: impl ToString) -> Self {
        Self(value.to_string())
    }

    pub fn finite(&self) -> Result<f64> {
        match self.0.parse::<f64>() {
            Ok(value) if value.is_finite() => Ok(value),
            _ => refuse!("`{}` is not a finite number", self.0),
        }
    }

    fn whole(&self) -> Result<i64> {
        match self.finite()? {
            value if value.fract() == 0.0 && value.abs() <= 2f64.powi(53) => Ok(value as i64),
            _ => refuse!("`{}` is not a whole number within 2^53", self.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum Fill {
    Sin(Wave),
    Cos(Wave),
    Uniform {
        low: Text,
        high: Text,
        #[serde(default)]
        seed: u32,
    },
    Normal {
        #[serde(default)]
        seed: u32,
    },
    Constant {
        value: Text,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wave {
    offset: Text,
    amplitude: Text,
    frequency: Text,
}

impl Wave {
    fn new(offset: f64, amplitude: f64, frequency: f64) -> Self {
        let [offset, amplitude, frequency] = [offset, amplitude, frequency].map(Text::of);
        Self { offset, amplitude, frequency }
    }
}

impl Default for Wave {
    fn default() -> Self {
        Self::new(0.0, 1.0, 0.173)
    }
}

type Generator = Box<dyn Fn(u64) -> Scalar>;

impl Fill {
    /// For the float input of this rank among the float inputs.
    pub fn usual(rank: usize) -> Self {
        match rank {
            0 => Self::Sin(Wave::new(0.0, 1.7, 0.173)),
            1 => Self::Cos(Wave::new(1.0, 0.2, 0.113)),
            _ => Self::Sin(Wave::new(0.0, 1.0, (10 * rank - 7) as f64 / 1000.0)),
        }
    }

    /// Gives the element at each position, if this fill suits the dtype.
    pub fn generator(&self, dtype: DType) -> Result<Generator> {
        let fitting = |value: i64| match Number::Int(value).to_scalar(dtype) {
            Some(scalar) => Ok(scalar),
            None => refuse!("{dtype} cannot hold {value}"),
        };
        Ok(match self {
            Self::Sin(_) | Self::Cos(_) | Self::Normal { .. } if !dtype.is_float() => {
                refuse!("a wave or `normal` cannot fill {dtype}; use `uniform` or `constant`")
            }
            Self::Sin(each) | Self::Cos(each) => {
                let shift = if matches!(self, Self::Cos(_)) { 0.25 } else { 0.0 };
                let (offset, amplitude) = (each.offset.finite()?, each.amplitude.finite()?);
                let frequency = each.frequency.finite()?;
                Box::new(move |at| {
                    Scalar::float(dtype, offset + amplitude * wave(frequency * at as f64, shift))
                })
            }
            Self::Uniform { low, high, .. } if low.finite()? >= high.finite()? => {
                refuse!("`low` must be below `high`, which is never reached")
            }
            &Self::Uniform { ref low, ref high, seed } if dtype.is_float() => {
                let (low, high) = (low.finite()?, high.finite()?);

                Box::new(move |at| Scalar::float(dtype, low + (high - low) * share(seed, at)))
            }
            &Self::Uniform { ref low, ref high, seed } => {
                let (low, high) = (low.whole()?, high.whole()?);
                fitting(low).and(fitting(high - 1))?;
                let span = high.abs_diff(low);
                Box::new(move |at| Scalar::int(dtype, low + (mix(seed, at) % span) as i64))
            }
            // A sum of twelve uniform values needs no logarithm, whose bits differ between machines.
            &Self::Normal { seed } => Box::new(move |at| {
                Scalar::float(
                    dtype,
                    (0..12).fold(-6.0, |sum, part| sum + share(seed, 12 * at + part)),
                )
            }),
            Self::Constant { value } => {
                let element = match dtype.is_float() {
                    true => Scalar::float(dtype, value.finite()?),
                    false => fitting(value.whole()?)?,
                };
                Box::new(move |_| element)
            }
        })
    }
}

/// The sine of `angle` plus `shift` turns, by Taylor's series.
fn wave(angle: f64, shift: f64) -> f64 {
    const FACTORS: [f64; 13] = {
        let (mut factors, mut term) = ([0.0; 13], 1);
        while term <= 13 {
            factors[13 - term] = 1.0 / (2 * term * (2 * term + 1)) as f64;
            term += 1;
        }
        factors
    };
    let turns = angle * (1.0 / TAU) + shift;
    let reduced = (turns - (turns + 0.5).floor()) * TAU;
    let square = reduced * reduced;
    reduced * FACTORS.iter().fold(1.0, |series, factor| 1.0 - series * (square * factor))
}

/// From 0 up to 1.
fn share(seed: u32, at: u64) -> f64 {
    (mix(seed, at) >> 11) as f64 / (1u64 << 53) as f64
}

/// Output number `at` of SplitMix64.
fn mix(seed: u32, at: u64) -> u64 {
    let state = u64::from(seed).wrapping_add((at + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ (state >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waves_are_sines_and_cosines() {
        assert_eq!((1.0 / TAU).to_string(), "0.15915494309189535");
        for angle in (0..5_000_000).step_by(997).map(|at| 0.173 * f64::from(at)) {
            assert!((wave(angle, 0.0) - angle.sin()).abs() < 1e-9, "{angle}");
            assert!((wave(angle, 0.25) - angle.cos()).abs() < 1e-9, "{angle}");
        }
    }

    #[test]
    fn uniform_integers_cover_their_range_and_must_fit() {
        let fill = |low, high| Fill::Uniform { low: Text::of(low), high: Text::of(high), seed: 7 };
        let element = fill(-2, 3).generator(DType::I8).unwrap();
        let seen: std::collections::BTreeSet<_> = (0..99).map(|at| element(at).as_i64()).collect();
        assert_eq!(Vec::from_iter(seen), [-2, -1, 0, 1, 2]);
        assert_eq!(fill(0, 129).generator(DType::I8).err().unwrap().0, "i8 cannot hold 128");
    }
}
