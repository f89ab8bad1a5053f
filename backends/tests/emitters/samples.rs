//! Operands that pair every special value with every other, and then random ones.

use tilex_abi::{DType, Scalar};

/// How many values a column of operands has.
pub const ROWS: usize = 1024;

fn specials(dtype: DType) -> Vec<Scalar> {
    if dtype.is_float() {
        let two_to = |exponent| 2f64.powi(exponent);
        let magnitudes = [
            0.0,
            0.5,
            1.0,
            2.5,
            65519.0,
            65520.0,
            two_to(-25),
            3.0 * two_to(-25),
            1.0 + two_to(-11),
            two_to(31),
            two_to(63),
            f64::INFINITY,
        ];
        let numbers = magnitudes.into_iter().flat_map(|x| [x, -x]).chain([f64::NAN]);
        let patterns = [1, u64::MAX].map(|bits| Scalar::from_bits(dtype, bits));
        return numbers.map(|x| Scalar::float(dtype, x)).chain(patterns).collect();
    }
    let least = -1i64 << (8 * dtype.size() - 1);
    // The last rounds to another `f32` if it goes through `f64`.
    let numbers =
        [0, 1, -1, 2, -7, 8, 16, 31, 32, 63, 64, least, !least, (1 << 60) + (1 << 36) + 1];
    numbers.map(|x| Scalar::int(dtype, x)).into()
}

/// The values of the operation's first, second or third operand.
pub fn operands(dtype: DType, position: usize, random: &mut fastrand::Rng) -> Vec<Scalar> {
    let specials = specials(dtype);
    let count = specials.len();
    let value = |row: usize| match position {
        _ if dtype == DType::Bool => Scalar::bool(random.bool()),
        0 if row < count * count => specials[row % count],
        1 if row < count * count => specials[row / count],
        _ if dtype.is_float() && random.bool() => {
            Scalar::float(dtype, (random.f64() - 0.5) * 2f64.powi(random.i32(-26..34)))
        }
        _ => Scalar::from_bits(dtype, random.u64(..)),
    };
    (0..ROWS).map(value).collect()
}
