//! Element-wise operations: their typing, the folding of literals, and FMA contraction.

use super::elaborator::Elaborator;
use super::items::Operand;
use super::promotion::{arithmetic, floating, scalar, widened};
use crate::elementwise::{self, Elementwise};
use crate::ir::{Check, Value};
use crate::syntax::Result;
use crate::syntax::ast::{BinaryOp, Comparison, UnaryOp};
use tilex_abi::{DType, Number};

/// An operand of an addition.
#[derive(Clone, Copy)]
pub enum Addend {
    Plain(Operand),
    /// Two floats of one dtype whose product is not yet rounded, so that it can contract.
    Product([Value; 2]),
}

impl Addend {
    /// An operand that promotes as this does.
    pub fn representative(self) -> Operand {
        match self {
            Self::Plain(operand) => operand,
            Self::Product([factor, _]) => factor.into(),
        }
    }
}

/// `op` on literals, in the widest dtype of the same sort as `dtype`.
fn fold(op: Elementwise, operands: &[Operand], dtype: DType) -> Option<Operand> {
    let wide = match dtype {
        DType::Bool => DType::Bool,
        _ if dtype.is_float() => DType::F64,
        DType::U64 => DType::U64,
        _ => DType::I64,
    };
    let widen = |operand: &Operand| match operand {
        Operand::Weak(number) => number.to_scalar(wide),
        Operand::Typed(_) | Operand::Precise(_) => None,
    };
    let result =
        elementwise::evaluate(op, &operands.iter().map(widen).collect::<Option<Vec<_>>>()?);
    Some(Operand::Weak(result.number()))
}

/// Whether the result always fits the operands' dtype.
fn is_exact(op: Elementwise) -> bool {
    use Elementwise::*;
    matches!(op, Neg | Abs | Maximum | Minimum | Floor | Ceil | Round)
}

impl Elaborator<'_> {
    /// `op` on operands converted to `dtype` and broadcast.
    pub fn compute(&mut self, op: Elementwise, args: &[Operand], dtype: DType) -> Result<Operand> {
        if let Some(folded) = fold(op, args, dtype) {
            return Ok(folded);
        }
        let is_precise = dtype == DType::F32 && self.stays_precise(args);
        let dtype = if is_precise { DType::F64 } else { dtype };
        let values = args.iter().map(|&arg| self.convert(arg, dtype));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        if op == Elementwise::Mul && dtype.is_float() {
            self.products.record_rounded([values[0], values[1]]);
        }
        self.broadcast(&mut values)?;
        let result = self.map(op, &values);
        if is_exact(op) {
            self.note_exact(result.into(), args);
        }
        Ok(match is_precise && self.builder.ty(result).dtype == dtype {
            true => Operand::Precise(result),
            false => self.derived(result, args),
        })
    }

    /// Marks `result` as unsettled if it comes from literals alone, some of them unsettled.
    pub fn derived(&mut self, result: Value, from: &[Operand]) -> Operand {
        if from.iter().any(|&each| self.is_unsettled(each))
            && from.iter().all(|&each| self.kind(each).is_weak())
            && self.builder.ty(result).dtype != DType::Bool
        {
            self.unsettled.insert(result);
        }
        result.into()
    }

    /// Whether each element is other than zero.
    pub fn truth(&mut self, operand: Operand) -> Operand {
        match operand {
            Operand::Weak(number) => (scalar(number).as_f64() != 0.0).into(),
            _ => self.cast(operand, DType::Bool).into(),
        }
    }

    pub fn unary(&mut self, op: UnaryOp, operand: Operand) -> Result<Operand> {
        let dtype = self.dtype(operand);
        match op {
            UnaryOp::Minus if let Operand::Weak(large @ Number::Large(_)) = operand => Err(self
                .error(format!("-{large} does not fit in 64 bits"))
                .with_help("add `.0` to make it a float")),
            UnaryOp::Plus => self.power(operand, 1.into()),
            UnaryOp::Minus => self.compute(Elementwise::Neg, &[operand], arithmetic(dtype)),
            UnaryOp::Invert => self.bitwise(Elementwise::Not, &[operand], dtype),
            UnaryOp::Not => {
                let truth = self.truth(operand);
                self.compute(Elementwise::Not, &[truth], DType::Bool)
            }
        }
    }

    pub fn binary(&mut self, op: BinaryOp, a: Operand, b: Operand) -> Result<Operand> {
        let (common, args) = (self.common(a, b), &[a, b]);
        let dtype = arithmetic(common);
        match op {
            BinaryOp::Add => self.compute(Elementwise::Add, args, dtype),
            BinaryOp::Sub => self.compute(Elementwise::Sub, args, dtype),
            BinaryOp::Mul => self.compute(Elementwise::Mul, args, dtype),
            BinaryOp::Div => self.compute(Elementwise::Div, args, floating(dtype)),
            BinaryOp::FloorDiv => self.divide(Elementwise::FloorDiv, a, b, dtype),
            BinaryOp::Mod => self.divide(Elementwise::Mod, a, b, dtype),
            BinaryOp::Pow => self.power(a, b),
            BinaryOp::MatMul => Ok(self.matmul(a, b)?.into()),
            BinaryOp::And => self.bitwise(Elementwise::And, args, common),
            BinaryOp::Or => self.bitwise(Elementwise::Or, args, common),
            BinaryOp::Xor => self.bitwise(Elementwise::Xor, args, common),
            BinaryOp::Shl => self.bitwise(Elementwise::Shl, args, dtype),
            BinaryOp::Shr => self.bitwise(Elementwise::Shr, args, dtype),
        }
    }

    fn bitwise(&mut self, op: Elementwise, args: &[Operand], dtype: DType) -> Result<Operand> {
        let Some(&float) = args.iter().find(|&&arg| self.dtype(arg).is_float()) else {
            return self.compute(op, args, dtype);
        };
        let found = self.dtype(float);
        let help = match op {
            Elementwise::Xor => "for a power, write `**`",
            Elementwise::And | Elementwise::Or => {
                "put brackets round comparisons, as in `(a < b) & (c < d)`, or cast to an integer"
            }
            _ => "cast it first, as in `i32(...)`",
        };
        let error = self.error(format!("bit operations take integers or bools, not {found}"));
        Err(self.blame(float, error.with_help(help)))
    }

    fn divide(&mut self, op: Elementwise, a: Operand, b: Operand, dtype: DType) -> Result<Operand> {
        match b {
            _ if dtype.is_float() => {}
            Operand::Weak(number) if scalar(number).bits() == 0 => {
                return Err(self.error("integer division by zero"));
            }
            Operand::Typed(own) if !self.is_nonzero(own) => {
                let divisor = self.cast(b, dtype);
                self.check(Check::Divisor(divisor));
            }
            _ => {}
        }
        self.compute(op, &[a, b], dtype)
    }

    fn is_nonzero(&self, value: Value) -> bool {
        self.facts().proves(self.builder.kernel(), &Check::Divisor(value))
    }

    fn power(&mut self, base: Operand, exponent: Operand) -> Result<Operand> {
        use Elementwise::{Div, Mul, Pow};
        let mut dtype = arithmetic(self.common(base, exponent));
        let Operand::Weak(literal) = exponent else {
            return self.compute(Pow, &[base, exponent], dtype);
        };
        let literal = scalar(literal).as_f64();
        // `10 ** -5` is a small number, as in Python.
        if literal < 0.0 && matches!(base, Operand::Weak(_)) {
            dtype = DType::F32;
        }
        match literal {
            0.0 if !matches!(base, Operand::Weak(_)) => {
                let (one, shape) = (self.cast(1.into(), dtype), self.shape(base).to_vec());
                Ok(self.splat(one, &shape).into())
            }
            1.0 if matches!(base, Operand::Precise(_)) => Ok(base),
            1.0 => Ok(fold(Mul, &[base, 1.into()], dtype)
                .unwrap_or_else(|| self.cast(base, dtype).into())),
            2.0 => self.compute(Mul, &[base, base], dtype),
            3.0 | 4.0 => {
                let square = self.compute(Mul, &[base, base], dtype)?;
                self.compute(Mul, &[square, if literal == 3.0 { base } else { square }], dtype)
            }
            -1.0 if dtype.is_float() => self.compute(Div, &[1.into(), base], dtype),
            -2.0 if dtype.is_float() => {
                let square = self.compute(Mul, &[base, base], dtype)?;
                self.compute(Div, &[1.into(), square], dtype)
            }
            _ => self.compute(Pow, &[base, exponent], dtype),
        }
    }

    pub fn compare(&mut self, op: Comparison, a: Operand, b: Operand) -> Result<Operand> {
        let (a, b) = (self.rounded_like(a, b), self.rounded_like(b, a));
        let mut dtype = widened(self.common(a, b));
        let [left, right] = [a, b].map(|side| self.dtype(side));
        if (left == DType::U64) != (right == DType::U64)
            && [left, right].iter().all(|side| side.is_integer() || *side == DType::Bool)
        {
            return self.compare_with_u64(op, a, b);
        }
        if !self.kind(a).fits(dtype) || !self.kind(b).fits(dtype) {
            dtype = DType::I64;
        }
        let ordered = if dtype == DType::Bool { DType::U8 } else { dtype };
        match op {
            Comparison::Eq => self.compute(Elementwise::Eq, &[a, b], dtype),
            Comparison::Ne => self.compute(Elementwise::Ne, &[a, b], dtype),
            Comparison::Lt => self.compute(Elementwise::Lt, &[a, b], ordered),
            Comparison::Le => self.compute(Elementwise::Le, &[a, b], ordered),
            Comparison::Gt => self.compute(Elementwise::Lt, &[b, a], ordered),
            Comparison::Ge => self.compute(Elementwise::Le, &[b, a], ordered),
        }
    }

    /// Compares a `u64` with another integer exactly, though no dtype may hold both.
    fn compare_with_u64(&mut self, op: Comparison, a: Operand, b: Operand) -> Result<Operand> {
        let is_left = self.dtype(a) != DType::U64;
        let is_negative = self.compare(Comparison::Lt, if is_left { a } else { b }, 0.into())?;
        let if_negative =
            self.compare(op, i64::from(!is_left).into(), i64::from(is_left).into())?;
        if let (Operand::Weak(left), Operand::Weak(right)) = (a, b) {
            let order = scalar(left).as_i128().cmp(&scalar(right).as_i128());
            return self.compare(op, (order as i64).into(), 0.into());
        }
        let [a, b] = [a, b].map(|side| self.cast(side, DType::U64).into());
        let otherwise = self.compare(op, a, b)?;
        self.select(is_negative, if_negative, otherwise)
    }

    /// A literal that is compared with a narrow float is first rounded to that type, as the elements
    /// were. Otherwise the `bf16` nearest to 0.3 would be greater than `0.3`.
    fn rounded_like(&mut self, operand: Operand, other: Operand) -> Operand {
        match self.narrowest(other).dtype() {
            // An `f8e4m3` saturates, but 448 is not equal to 1000.
            DType::F8E4M3 if matches!(operand, Operand::Weak(number) if scalar(number).as_f64().abs() > 464.0) => {
                operand
            }
            narrow if narrow.is_narrow_float() && self.kind(operand).is_weak() => {
                self.cast(operand, narrow).into()
            }
            _ => operand,
        }
    }

    /// `where(condition, a, b)`.
    pub fn select(&mut self, condition: Operand, a: Operand, b: Operand) -> Result<Operand> {
        let (condition, dtype) = (self.truth(condition), self.common(a, b));
        if let (Operand::Weak(condition), Operand::Weak(_), Operand::Weak(_)) = (condition, a, b) {
            let taken = if condition == Number::Bool(true) { a } else { b };
            // The greater of two equal numbers is that number, in the common type.
            let op = if dtype == DType::Bool { Elementwise::Or } else { Elementwise::Maximum };
            return self.compute(op, &[taken, taken], dtype);
        }
        let is_precise = self.shape(condition).is_empty() && self.stays_precise(&[a, b]);
        let dtype = if is_precise { DType::F64 } else { dtype };
        let mut values =
            [self.materialise(condition), self.convert(a, dtype)?, self.convert(b, dtype)?];
        self.broadcast(&mut values)?;
        let result = self.map(Elementwise::Select, &values);
        self.note_exact(result.into(), &[a, b]);
        Ok(if is_precise { Operand::Precise(result) } else { self.derived(result, &[a, b]) })
    }

    /// `a * b`, left open to contraction if it is a float that only the run can compute.
    pub fn product(&mut self, a: Operand, b: Operand) -> Result<Addend> {
        let dtype = arithmetic(self.common(a, b));
        let is_literal =
            |operand| matches!(operand, Operand::Weak(_)) || self.is_unsettled(operand);
        if !dtype.is_float() || is_literal(a) && is_literal(b) || self.stays_precise(&[a, b]) {
            return self.binary(BinaryOp::Mul, a, b).map(Addend::Plain);
        }
        let factors = [self.convert(a, dtype)?, self.convert(b, dtype)?];
        match self.may_contract(factors) {
            true => Ok(Addend::Product(factors)),
            false => self.round(Addend::Product(factors)).map(Addend::Plain),
        }
    }

    /// The addend's value on its own.
    pub fn round(&mut self, addend: Addend) -> Result<Operand> {
        match addend {
            Addend::Plain(operand) => Ok(operand),
            Addend::Product(mut factors) => {
                self.broadcast(&mut factors)?;
                Ok(self.map(Elementwise::Mul, &factors).into())
            }
        }
    }

    /// As [`Self::binary`]. In a sum or a difference, the leftmost product contracts.
    pub fn contract(&mut self, op: BinaryOp, left: Addend, right: Addend) -> Result<Operand> {
        let is_sum = matches!(op, BinaryOp::Add | BinaryOp::Sub);
        let dtype = arithmetic(self.common(left.representative(), right.representative()));
        let (factors, other) = match (left, right) {
            (Addend::Product(factors), other) | (other, Addend::Product(factors)) if is_sum => {
                (factors, self.round(other)?)
            }
            _ => {
                let (left, right) = (self.round(left)?, self.round(right)?);
                return self.binary(op, left, right);
            }
        };
        let mut args =
            [factors[0].into(), factors[1].into(), other].map(|arg| self.cast(arg, dtype));
        if op == BinaryOp::Sub {
            let rank = |index: usize| self.builder.ty(args[index]).shape.len();
            let smaller_factor = usize::from(rank(1) < rank(0));
            let negated = if matches!(left, Addend::Product(_)) { 2 } else { smaller_factor };
            args[negated] = self.map(Elementwise::Neg, &[args[negated]]);
        }
        self.broadcast(&mut args)?;
        Ok(self.map(Elementwise::Fma, &args).into())
    }
}
