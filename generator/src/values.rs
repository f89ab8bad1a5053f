//! The elements of arguments.

use crate::random::Random;
use tilex_abi::{DType, Scalar};

const SPECIAL_FLOATS: &[f64] = &[
    0.0,
    0.5,
    2.5,
    f64::NAN,
    f64::INFINITY,
    1e-7,
    1e-40,
    1e-310,
    88.7,
    255.5,
    65520.0,
    2147483648.0,
    9223372036854775808.0,
    3.4e38,
];

/// What the tensors in one set of inputs have in common.
pub struct Flavour {
    /// The percentage of special values. It is often 0, as one NaN can hide every other mistake.
    special: usize,
    /// The percentage of indices and divisors that are bad.
    bad: usize,
    /// Whether floats are few and round, so that they tie.
    coarse: bool,
}

impl Flavour {
    pub fn new(data: u64) -> Self {
        let random = Random::new(data, "");
        Self {
            special: random.pick(&[0, 0, 0, 0, 3, 30]),
            bad: random.pick(&[0, 0, 0, 0, 3, 30]),
            coarse: random.percent(25),
        }
    }

    pub fn data(&self, random: &Random, dtype: DType) -> u64 {
        let is_special = random.percent(self.special);
        let small = random.between(0..=18) as i64 - 9;
        let top = 1u64 << (8 * dtype.size() - 1);
        match dtype {
            _ if is_special && random.percent(30) => random.bits(),
            DType::Bool => random.bits() & 1,
            _ if dtype.is_float() => {
                let value = match (is_special, self.coarse) {
                    (true, _) => random.pick(SPECIAL_FLOATS) * random.pick(&[1.0, -1.0]),
                    (false, true) => small as f64 / 2.0,
                    (false, false) => random.fraction() * 6.0 - 3.0,
                };
                Scalar::float(dtype, value).bits()
            }
            _ if is_special => random.pick(&[top, top - 1, u64::MAX, 0, 31, 32, 64]),
            _ => small as u64,
        }
    }

    pub fn divisor(&self, random: &Random, dtype: DType) -> u64 {
        match Scalar::from_bits(dtype, self.data(random, dtype)).bits() {
            _ if random.percent(self.bad) => 0,
            0 => u64::MAX,
            bits => bits,
        }
    }

    pub fn index(&self, random: &Random, dtype: DType, size: usize) -> u64 {
        if size == 0 || random.percent(self.bad) {
            let size = size as i64;
            return random.pick(&[size, -size - 1, size + 7, 1 << 32, i64::MIN]) as u64;
        }
        let from_end = !dtype.is_unsigned() && random.percent(20);
        let most = if dtype.size() == 1 { size.min(128) } else { size };
        let position = random.between(0..=most - 1) as u64;
        if from_end { !position } else { position }
    }
}
