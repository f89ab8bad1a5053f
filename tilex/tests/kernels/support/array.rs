//! Row-major test data of any dtype.

use tilex::{DType, bf16, f16};

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Little-endian.
    pub bytes: Vec<u8>,
}

impl Array {
    /// Rounds each value to `dtype`.
    pub fn new(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        let encode = |value: f64| match dtype {
            DType::F16 => f16::from_f64(value).to_bits().into(),
            DType::BF16 => bf16::from_f64(value).to_bits().into(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F64 => value.to_bits(),
            _ => value as i64 as u64,
        };
        Self::from_bits(dtype, shape, values.into_iter().map(encode))
    }

    pub fn from_fn(dtype: DType, shape: &[usize], value: impl FnMut(usize) -> f64) -> Self {
        Self::new(dtype, shape, (0..shape.iter().product()).map(value))
    }

    pub fn from_bits(dtype: DType, shape: &[usize], bits: impl IntoIterator<Item = u64>) -> Self {
        let mut bytes = Vec::new();
        bits.into_iter().for_each(|bits| bytes.extend(&bits.to_le_bytes()[..dtype.size()]));
        assert_eq!(bytes.len(), shape.iter().product::<usize>() * dtype.size());
        Self { dtype, shape: shape.to_vec(), bytes }
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn bits(&self, position: usize) -> u64 {
        let (mut bytes, size) = ([0; 8], self.dtype.size());
        bytes[..size].copy_from_slice(&self.bytes[position * size..][..size]);
        u64::from_le_bytes(bytes)
    }

    pub fn value(&self, position: usize) -> f64 {
        let bits = self.bits(position);
        match self.dtype {
            DType::F16 => f16::from_bits(bits as u16).into(),
            DType::BF16 => bf16::from_bits(bits as u16).into(),
            DType::F32 => f32::from_bits(bits as u32).into(),
            DType::F64 => f64::from_bits(bits),
            DType::Bool | DType::U8 => bits as f64,
            signed => {
                let unused = 64 - 8 * signed.size();
                ((bits as i64) << unused >> unused) as f64
            }
        }
    }

    pub fn values(&self) -> Vec<f64> {
        (0..self.len()).map(|position| self.value(position)).collect()
    }

    /// The runs along the last axis, even if they are empty.
    pub fn rows(&self) -> Vec<Vec<f64>> {
        let (&len, batch) = self.shape.split_last().unwrap();
        let row = |r| (r * len..(r + 1) * len).map(|position| self.value(position)).collect();
        (0..batch.iter().product()).map(row).collect()
    }

    /// One step of the first axis, which it keeps.
    pub fn row(&self, r: usize) -> Self {
        let size = self.bytes.len() / self.shape[0];
        let shape = [&[1], &self.shape[1..]].concat();
        Self { dtype: self.dtype, shape, bytes: self.bytes[r * size..][..size].to_vec() }
    }

    /// The copy that NumPy's broadcasting describes.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let source = |mut position: usize| {
            let (mut source, mut stride) = (0, 1);
            for (&from, &to) in self.shape.iter().rev().zip(shape.iter().rev()) {
                source += position % to % from * stride;
                (position, stride) = (position / to, stride * from);
            }
            self.bits(source)
        };
        Self::from_bits(self.dtype, shape, (0..shape.iter().product()).map(source))
    }

    /// Where the bits first differ. Any NaN equals any NaN.
    pub fn difference(&self, expected: &Self) -> Option<String> {
        if (self.dtype, &self.shape) != (expected.dtype, &expected.shape) {
            let show = |array: &Self| format!("{}{:?}", array.dtype, array.shape);
            return Some(format!("is {}, not {}", show(self), show(expected)));
        }
        if self.bytes == expected.bytes {
            return None;
        }
        let both_nan = |at| self.value(at).is_nan() && expected.value(at).is_nan();
        let at = (0..self.len()).find(|&at| self.bits(at) != expected.bits(at) && !both_nan(at))?;
        Some(format!("has {:?} at {at}, not {:?}", self.value(at), expected.value(at)))
    }
}
