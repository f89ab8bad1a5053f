//! The dtype in which operands meet, and the conversions to it.

use super::elaborator::Elaborator;
use super::items::Operand;
use crate::elementwise::{self, Elementwise};
use crate::ir::{Op, Value};
use crate::syntax::Result;
use tilex_abi::{DType, Number, Scalar};

const MASK_HELP: &str =
    "a mask does not index; choose with `where`, as in `t = where(t < 0, 0, t)`";

/// How many subscripts and broadcasts are looked through, which keeps the time linear.
const MOST_VIEWS: usize = 16;

/// What an operand brings to promotion.
#[derive(Clone, Copy)]
pub enum Kind {
    Typed(DType),
    /// An integer or a float literal.
    Weak(Number),
    /// That of an [`Operand::Precise`].
    Precise,
}

impl Kind {
    /// Its dtype where it meets no other.
    pub fn dtype(self) -> DType {
        match self {
            Self::Typed(dtype) => dtype,
            Self::Weak(Number::Float(_)) | Self::Precise => DType::F32,
            Self::Weak(Number::Large(_)) => DType::U64,
            Self::Weak(_) => DType::I64,
        }
    }

    pub fn is_weak(self) -> bool {
        matches!(self, Self::Weak(_))
    }

    /// The kind that holds both. A narrow float stays narrow where that loses nothing.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Typed(a), Self::Typed(b)) => Self::Typed(wider(a, b)),
            (Self::Weak(number), Self::Weak(Number::Float(_))) => {
                Self::Weak(Number::Float(scalar(number).as_f64()))
            }
            (Self::Weak(Number::Int(_)), Self::Weak(Number::Large(_))) => other,
            (Self::Weak(_), Self::Weak(_)) => self,
            (Self::Precise, Self::Typed(dtype)) | (Self::Typed(dtype), Self::Precise) => {
                Self::Typed(wider(DType::F32, dtype))
            }
            (Self::Precise, _) | (_, Self::Precise) => Self::Precise,
            (Self::Typed(dtype), Self::Weak(number)) | (Self::Weak(number), Self::Typed(dtype)) => {
                Self::Typed(match (dtype, number) {
                    _ if dtype.is_narrow_float() && !is_exact(number, dtype) => DType::F32,
                    (_, Number::Float(_)) if !dtype.is_float() => DType::F32,
                    (DType::Bool, _) => Self::Weak(number).dtype(),
                    _ => dtype,
                })
            }
        }
    }

    /// `value` as an operand of this kind.
    pub fn operand(self, value: Value) -> Operand {
        if matches!(self, Self::Precise) { Operand::Precise(value) } else { value.into() }
    }

    pub fn fits(self, dtype: DType) -> bool {
        !matches!(self, Self::Weak(number) if number.to_scalar(dtype).is_none())
    }
}

fn wider(a: DType, b: DType) -> DType {
    use DType::*;
    match (a.min(b), a.max(b)) {
        (Bool, other) => other,
        (other, narrow) if narrow.is_narrow_float() && other != narrow => F32,
        // No integer holds both. NumPy says the same.
        (signed, U64) | (U64, signed) if signed.is_integer() && !signed.is_unsigned() => F64,
        (lesser, greater)
            if lesser.is_unsigned()
                && !greater.is_unsigned()
                && lesser.size() == greater.size()
                && greater.is_integer() =>
        {
            DType::signed(2 * greater.size())
        }
        (lesser, greater) if greater.is_unsigned() && !lesser.is_unsigned() => {
            DType::signed(2 * greater.size())
        }
        (_, widest) => widest,
    }
}

fn is_exact(number: Number, dtype: DType) -> bool {
    let value = scalar(number).as_f64();
    value.is_nan() || Scalar::float(dtype, value).as_f64() == value
}

/// The dtype in which values of `dtype` are computed with.
pub fn arithmetic(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::I64 } else { widened(dtype) }
}

pub fn widened(dtype: DType) -> DType {
    if dtype.is_narrow_float() { DType::F32 } else { dtype }
}

/// The dtype of a quotient or a maths function of `dtype`.
pub fn floating(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

/// A literal at its full width.
pub fn scalar(number: Number) -> Scalar {
    match number {
        Number::Bool(value) => Scalar::bool(value),
        Number::Int(value) => Scalar::int(DType::I64, value),
        Number::Large(value) => Scalar::from_bits(DType::U64, value),
        Number::Float(value) => Scalar::float(DType::F64, value),
    }
}

impl Elaborator<'_> {
    pub fn kind(&self, operand: Operand) -> Kind {
        match operand {
            Operand::Weak(Number::Bool(_)) => Kind::Typed(DType::Bool),
            Operand::Weak(number) => Kind::Weak(number),
            Operand::Precise(_) => Kind::Precise,
            Operand::Typed(value) => match self.builder.ty(value).dtype {
                dtype if !self.unsettled.contains(&value) => Kind::Typed(dtype),
                dtype if dtype.is_float() => Kind::Weak(Number::Float(0.0)),
                _ => Kind::Weak(Number::Int(0)),
            },
        }
    }

    pub fn dtype(&self, operand: Operand) -> DType {
        self.kind(operand).dtype()
    }

    pub fn common(&self, a: Operand, b: Operand) -> DType {
        self.kind(a).join(self.kind(b)).dtype()
    }

    /// Whether arithmetic on `operands` gives an [`Operand::Precise`].
    pub fn stays_precise(&self, operands: &[Operand]) -> bool {
        let is_exact = |&operand: &Operand| match operand {
            Operand::Weak(_) | Operand::Precise(_) => true,
            Operand::Typed(_) if !self.shape(operand).is_empty() => false,
            Operand::Typed(_) => self.is_unsettled(operand) || !self.dtype(operand).is_float(),
        };
        operands.iter().any(|operand| matches!(operand, Operand::Precise(_)))
            && operands.iter().all(is_exact)
    }

    /// Its kind before any exact operations widened it.
    pub fn narrowest(&self, operand: Operand) -> Kind {
        let Operand::Typed(value) = operand else { return self.kind(operand) };
        let source = |&value: &Value| match self.builder.kernel().definition(value)? {
            Op::Broadcast { value: tile, .. } | Op::Extract { tile, .. } => Some(*tile),
            _ => None,
        };
        let mut sources = std::iter::successors(Some(value), source).take(MOST_VIEWS);
        let narrow = sources.find_map(|each| self.widened.get(&each));
        narrow.map_or(self.kind(operand), |&dtype| Kind::Typed(dtype))
    }

    /// Records that `result` holds only numbers that the dtypes of `sources` can.
    pub fn note_exact(&mut self, result: Operand, sources: &[Operand]) {
        let Operand::Typed(value) = result else { return };
        match sources.iter().map(|&each| self.narrowest(each)).reduce(Kind::join) {
            Some(Kind::Typed(dtype)) if dtype.is_narrow_float() => {
                self.widened.insert(value, dtype)
            }
            _ => self.widened.remove(&value),
        };
    }

    pub fn is_unsettled(&self, operand: Operand) -> bool {
        matches!(operand, Operand::Typed(value) if self.unsettled.contains(&value))
    }

    /// The operand as a value of its own dtype.
    pub fn materialise(&mut self, operand: Operand) -> Value {
        self.cast(operand, self.dtype(operand))
    }

    /// An explicit conversion, which may wrap, round or saturate.
    pub fn cast(&mut self, operand: Operand, dtype: DType) -> Value {
        let cast = Elementwise::Cast(dtype);
        match operand {
            Operand::Weak(number) => {
                self.value(Op::Const(elementwise::evaluate(cast, &[scalar(number)])))
            }
            Operand::Typed(value) if self.builder.ty(value).dtype == dtype => value,
            Operand::Typed(value) | Operand::Precise(value) => self.map(cast, &[value]),
        }
    }

    /// `value` with its dtype for good, as when the source names that dtype.
    pub fn pinned(&mut self, value: Value) -> Value {
        self.widened.remove(&value);
        // A cast to the same dtype would fold away. A pass that has unsettled values is discarded.
        match self.is_unsettled(value.into()) {
            true => self.map(Elementwise::Maximum, &[value, value]),
            false => value,
        }
    }

    /// An implicit conversion: a literal has to fit, and a float does not become an integer.
    pub fn convert(&mut self, operand: Operand, dtype: DType) -> Result<Value> {
        let from = self.dtype(operand);
        if from.is_float() && dtype.is_integer() {
            let error = (self.error(format!("converting {from} to {dtype} needs a cast")))
                .with_help(format!("write `{dtype}(...)` to truncate, or `{dtype}(round(...))`"));
            return Err(self.blame(operand, error));
        }
        if let Operand::Weak(number) = operand
            && dtype.is_integer()
            && number.to_scalar(dtype).is_none()
        {
            return Err(self.error(format!("{number} does not fit in {dtype}")).with_help(format!(
                "work in a wider type, as in `i64(...)`, or write `{dtype}({number})` to wrap it"
            )));
        }
        Ok(self.cast(operand, dtype))
    }

    /// An `i64` scalar, to serve as `what`.
    pub fn integer(&mut self, operand: Operand, what: &str) -> Result<Value> {
        if !self.shape(operand).is_empty() {
            let shape = self.show_shape(self.shape(operand));
            let help = match self.dtype(operand) {
                DType::Bool => MASK_HELP,
                _ => "take one element at a time in a loop, or index with `gather` or `scatter`",
            };
            return Err(self
                .error(format!("{what} must be a scalar, but this is a tile of shape {shape}"))
                .with_help(help));
        }
        let value = self.integers(operand, what)?;
        Ok(self.cast(value.into(), DType::I64))
    }

    /// A scalar or a tile of any integer dtype but `u64`, to serve as `what`.
    pub fn integers(&mut self, operand: Operand, what: &str) -> Result<Value> {
        let dtype = self.dtype(operand);
        if !dtype.is_integer() {
            let help = match dtype {
                DType::Bool if !self.shape(operand).is_empty() => MASK_HELP,
                DType::Bool => "cast it with `i64(...)`",
                _ => "cast it with `i64(...)`, or divide with `//` rather than `/`",
            };
            let error = self.error(format!("{what} must be an integer, but this is {dtype}"));
            return Err(self.blame(operand, error.with_help(help)));
        }
        let value = self.materialise(operand);
        self.defaults.note_index(value);
        if dtype != DType::U64 {
            return Ok(value);
        }
        // Wrapped, a huge one would count from the end.
        let capped = self.compute(Elementwise::Minimum, &[value.into(), i64::MAX.into()], dtype)?;
        Ok(self.cast(capped, DType::I64))
    }
}
