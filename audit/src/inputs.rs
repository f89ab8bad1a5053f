//! The generator of inputs.

use crate::format::{Decimal, Fill};
use crate::tensor::DType;
use std::f64::consts::TAU;

/// Why `fill` cannot make elements of `dtype`, if it cannot.
pub fn misfit(fill: Fill, dtype: DType) -> Option<&'static str> {
    let span = 2f64.powi(8 * dtype.size() as i32);
    let (least, end) = match dtype {
        _ if dtype.fraction_bits().is_some() => return None,
        DType::Bool => (0.0, 2.0),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => (0.0, span),
        _ => (-span / 2.0, span / 2.0),
    };
    let fits = |Decimal(value)| value.fract() == 0.0 && (least..=end).contains(&value);
    match fill {
        Fill::Sin { .. } | Fill::Cos { .. } => Some("a wave needs a float dtype"),
        Fill::Normal { .. } => Some("`normal` needs a float dtype"),
        Fill::Uniform { low, high, .. } if fits(low) && fits(high) && low.0 < high.0 => None,
        Fill::Uniform { .. } => Some("`low` and `high` must be whole, in order and fit the dtype"),
        Fill::Constant { value } if fits(value) && value.0 < end => None,
        Fill::Constant { .. } => Some("`value` must be whole and fit the dtype"),
    }
}

/// Fills `bytes` with elements. `fill` is no [`misfit`].
pub fn generate(fill: Fill, dtype: DType, bytes: &mut [u8]) {
    for (position, element) in (0..).zip(bytes.chunks_exact_mut(dtype.size())) {
        let bits = match dtype {
            DType::F64 => float(fill, position).to_bits(),
            DType::F32 => (float(fill, position) as f32).to_bits().into(),
            DType::F8E4M3 => to_8_bits(float(fill, position), 3, 0x7e),
            DType::F8E5M2 => to_8_bits(float(fill, position), 2, 0x7c),
            _ => match dtype.fraction_bits() {
                Some(fraction) => to_16_bits(float(fill, position), fraction),
                None => integer(fill, position) as u64,
            },
        };
        element.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
    }
}

fn float(fill: Fill, position: u64) -> f64 {
    match fill {
        Fill::Sin { offset, amplitude, frequency } => {
            offset.0 + amplitude.0 * wave(frequency.0 * position as f64, 0.0)
        }
        Fill::Cos { offset, amplitude, frequency } => {
            offset.0 + amplitude.0 * wave(frequency.0 * position as f64, 0.25)
        }
        Fill::Uniform { low, high, seed } => low.0 + (high.0 - low.0) * unit(seed, position),
        Fill::Normal { seed } => {
            (12 * position..12 * position + 12).fold(-6.0, |sum, each| sum + unit(seed, each))
        }
        Fill::Constant { value } => value.0,
    }
}

fn integer(fill: Fill, position: u64) -> i128 {
    match fill {
        Fill::Uniform { low, high, seed } => {
            low.0 as i128 + i128::from(mix(seed, position)) % (high.0 as i128 - low.0 as i128)
        }
        _ => float(fill, position) as i128,
    }
}

/// The sine of `angle` plus `shift` turns.
fn wave(angle: f64, shift: f64) -> f64 {
    const RECIPROCALS: [f64; 13] = {
        let (mut reciprocals, mut n) = ([0.0; 13], 13);
        while n > 0 {
            reciprocals[13 - n] = 1.0 / (2 * n * (2 * n + 1)) as f64;
            n -= 1;
        }
        reciprocals
    };
    let turns = angle * 0.159_154_943_091_895_35 + shift;
    let reduced = (turns - (turns + 0.5).floor()) * TAU;
    let square = reduced * reduced;
    reduced * RECIPROCALS.iter().fold(1.0, |sum, reciprocal| 1.0 - sum * (square * reciprocal))
}

fn unit(seed: u64, position: u64) -> f64 {
    (mix(seed, position) >> 11) as f64 / (1u64 << 53) as f64
}

fn mix(seed: u64, position: u64) -> u64 {
    let state = seed.wrapping_add((position + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ state >> 31
}

/// Rounds once, to nearest even. Going through f32 would round twice.
fn to_16_bits(value: f64, fraction: u32) -> u64 {
    let (infinity, bias) = (0x7fff >> fraction << fraction, 0x3fff_i64 >> fraction);
    if value.is_nan() {
        return infinity | 1 << (fraction - 1);
    }
    let exponent = ((value.abs().to_bits() >> 52) as i64 - 1023).clamp(1 - bias, bias + 1);
    let per_step = f64::from_bits(((1023 + i64::from(fraction) - exponent) as u64) << 52);
    let steps = (value.abs() * per_step).round_ties_even() as u64;
    // A normal number's leading one, and any carry, add themselves to the exponent.
    let magnitude = (((exponent + bias - 1) as u64) << fraction).saturating_add(steps);
    value.to_bits() >> 63 << 15 | magnitude.min(infinity)
}

/// By way of `f32`. `greatest` has the bits of the greatest magnitude that is no NaN.
fn to_8_bits(value: f64, fraction: u32, greatest: u64) -> u64 {
    let (value, bias) = (f64::from(value as f32), 0x3f_i32 >> fraction);
    let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(1 - bias, bias + 2);
    let steps = (value.abs() * 2f64.powi(fraction as i32 - exponent)).round_ties_even() as u64;
    let magnitude = (((exponent + bias - 1) as u64) << fraction).saturating_add(steps);
    value.to_bits() >> 63 << 7 | if value.is_nan() { 0x7f } else { magnitude.min(greatest) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waves_are_sines_and_cosines() {
        for angle in (-2000..2000).map(|step| 0.173 * f64::from(step)) {
            assert!((wave(angle, 0.0) - angle.sin()).abs() < 1e-12);
            assert!((wave(angle, 0.25) - angle.cos()).abs() < 1e-12);
        }
    }

    #[test]
    fn the_mixer_is_splitmix64() {
        assert_eq!([mix(0, 0), mix(0, 1)], [0xe220_a839_7b1d_cdaf, 0x6e78_9e6a_a1b9_65f4]);
    }

    #[test]
    fn narrowing_an_f32_agrees_with_a_library() {
        let mut random = fastrand::Rng::with_seed(1);
        // Clearing low bits makes ties common.
        let values = std::iter::repeat_with(|| random.u32(..) & u32::MAX << random.u32(..24));
        let values = values.map(f32::from_bits).filter(|value| !value.is_nan()).take(200_000);
        for value in values.chain([f32::INFINITY, -0.0, 65519.0, 65520.0, f32::MAX]) {
            assert_eq!(to_16_bits(value.into(), 10) as u16, half::f16::from_f32(value).to_bits());
            assert_eq!(to_16_bits(value.into(), 7) as u16, half::bf16::from_f32(value).to_bits());
        }
    }

    #[test]
    fn narrowing_rounds_once() {
        assert_eq!(to_16_bits(1.0 + 2f64.powi(-11) + 2f64.powi(-50), 10), 0x3c01);
        assert_eq!(to_16_bits(-1.0 - 2f64.powi(-8) - 2f64.powi(-50), 7), 0xbf81);
        assert_eq!(to_16_bits(f64::MAX, 7), 0x7f80);
        assert_eq!(to_16_bits(-f64::NAN, 10), 0x7e00);
    }

    #[test]
    fn integers_must_fit_their_dtype() {
        let uniform = |low, high| Fill::Uniform { low: Decimal(low), high: Decimal(high), seed: 0 };
        assert_eq!(misfit(uniform(-128.0, 128.0), DType::I8), None);
        for (low, high) in [(-129.0, 0.0), (0.0, 129.0), (1.0, 1.0), (0.5, 2.0), (0.0, f64::NAN)] {
            assert!(misfit(uniform(low, high), DType::I8).is_some());
        }
        assert!(misfit(Fill::Constant { value: Decimal(2.0) }, DType::Bool).is_some());
        let (widest, mut bytes) = (uniform(i64::MIN as f64, -(i64::MIN as f64)), [0; 8]);
        assert_eq!(misfit(widest, DType::I64), None);
        generate(widest, DType::I64, &mut bytes);
        assert_eq!(u64::from_le_bytes(bytes), mix(0, 0) ^ 1 << 63);
    }
}
