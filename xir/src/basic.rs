//! The basic operations, which every back end has and which give the same bits on all of them.
//!
//! Maths functions and the awkward element-wise operations are written once against [`Basic`].
//! [`Direct`] computes them on the spot; a back end implements the trait to emit them instead.

use tilex_abi::{DType, Scalar};

/// A basic operation. Operands share one dtype unless noted. Narrow floats take part only in
/// `Select`, `Convert` and `Bitcast`, and `bool` only in those, `Eq`, `Ne` and the logic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    /// Integers wrap, here and in `Sub`, `Mul`, `Neg` and `Abs`.
    Add,
    Sub,
    Mul,
    /// An integer quotient truncates. Its divisor must be neither 0 nor -1.
    Div,
    Neg,
    Abs,
    /// `a * b + c` with one rounding. Floats only, as are the next four.
    Fma,
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    /// `if a < b { a } else { b }`, so a NaN on either side gives `b`.
    Min,
    /// `if a > b { a } else { b }`.
    Max,
    /// Integers and bools only, as are the next three.
    And,
    Or,
    Xor,
    Not,
    /// The amount counts modulo the width, in all three shifts.
    Shl,
    /// Shifts the sign in, if the dtype has one.
    Shr,
    /// Shifts zeros in.
    ShrLogical,
    /// Comparisons give a bool. Only `Ne` holds for a NaN.
    Eq,
    Ne,
    Lt,
    Le,
    /// `if a { b } else { c }` for a bool `a`.
    Select,
    /// Integer or bool to integer (wraps), integer to `f32` or `f64`, `f32` to and from `f64` or
    /// `f16` (nearest even), and `f32` or `f64` to `i32` or `i64`. That last kind truncates, and
    /// its result is arbitrary for a NaN or a value that does not fit.
    Convert(DType),
    /// The same bits as another dtype of the same size, neither being bool.
    Bitcast(DType),
}

impl Prim {
    /// The result's dtype, given the last operand's.
    pub fn result(self, last_operand: DType) -> DType {
        match self {
            Self::Eq | Self::Ne | Self::Lt | Self::Le => DType::Bool,
            Self::Convert(dtype) | Self::Bitcast(dtype) => dtype,
            _ => last_operand,
        }
    }

    /// Computes the operation.
    #[inline(always)]
    pub fn evaluate(self, args: &[Scalar]) -> Scalar {
        let dtype = args[0].dtype();
        match self {
            Self::Select => args[if args[0].bits() != 0 { 1 } else { 2 }],
            Self::Bitcast(to) => Scalar::from_bits(to, args[0].bits()),
            Self::Convert(to) => convert(args[0], to),
            _ if dtype == DType::F32 => self.evaluate_f32(args),
            _ if dtype == DType::F64 => self.evaluate_f64(args),
            _ => self.evaluate_integer(args),
        }
    }

    #[inline(always)]
    fn evaluate_integer(self, args: &[Scalar]) -> Scalar {
        let dtype = args[0].dtype();
        let (a, b) = (args[0].as_i128(), args[args.len() - 1].as_i128());
        let amount = b & (8 * dtype.size() as i128 - 1);
        let result = match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a / b,
            Self::Neg => a.wrapping_neg(),
            Self::Abs => a.wrapping_abs(),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Not if dtype == DType::Bool => a ^ 1,
            Self::Not => !a,
            Self::Shl => a << amount,
            Self::Shr => a >> amount,
            Self::ShrLogical => (args[0].bits() >> amount).into(),
            Self::Eq => return Scalar::bool(a == b),
            Self::Ne => return Scalar::bool(a != b),
            Self::Lt => return Scalar::bool(a < b),
            Self::Le => return Scalar::bool(a <= b),
            _ => panic!("{self:?} is not defined on {dtype}"),
        };
        Scalar::int(dtype, result as i64)
    }
}

macro_rules! evaluate_float {
    ($name:ident, $float:ty, $dtype:expr) => {
        impl Prim {
            #[inline(always)]
            fn $name(self, args: &[Scalar]) -> Scalar {
                let arg = |index: usize| <$float>::from_bits(args[index].bits() as _);
                let a = arg(0);
                let result = match self {
                    Self::Add => a + arg(1),
                    Self::Sub => a - arg(1),
                    Self::Mul => a * arg(1),
                    Self::Div => a / arg(1),
                    Self::Neg => -a,
                    Self::Abs => a.abs(),
                    Self::Fma => a.mul_add(arg(1), arg(2)),
                    Self::Sqrt => a.sqrt(),
                    Self::Floor => a.floor(),
                    Self::Ceil => a.ceil(),
                    Self::Round => a.round_ties_even(),
                    Self::Min if a < arg(1) => a,
                    Self::Max if a > arg(1) => a,
                    Self::Min | Self::Max => arg(1),
                    Self::Eq => return Scalar::bool(a == arg(1)),
                    Self::Ne => return Scalar::bool(a != arg(1)),
                    Self::Lt => return Scalar::bool(a < arg(1)),
                    Self::Le => return Scalar::bool(a <= arg(1)),
                    _ => panic!("{self:?} is not defined on {}", $dtype),
                };
                Scalar::from_bits($dtype, result.to_bits().into())
            }
        }
    };
}
evaluate_float!(evaluate_f32, f32, DType::F32);
evaluate_float!(evaluate_f64, f64, DType::F64);

#[inline(always)]
fn convert(value: Scalar, to: DType) -> Scalar {
    match (value.dtype().is_float(), to) {
        (true, _) if to.is_float() => Scalar::float(to, value.as_f64()),
        (true, _) => Scalar::int(to, value.as_f64() as i64),
        (false, DType::F32) => value.integer_to_f32(),
        (false, DType::F64) => Scalar::float(to, value.as_f64()),
        (false, _) => Scalar::int(to, value.as_i64()),
    }
}

/// Something that can carry out basic operations, on one value or on many lanes at once.
pub trait Basic: Sized {
    type Value: Copy;

    fn constant(&mut self, value: Scalar) -> Self::Value;

    fn apply(&mut self, prim: Prim, args: &[Self::Value]) -> Self::Value;

    fn dtype(&self, value: Self::Value) -> DType;

    /// The value, if it is known now. Only for choosing cheaper code that gives the same bits.
    fn known(&self, value: Self::Value) -> Option<Scalar>;

    /// `special` where `condition` holds and `usual` elsewhere. `special` runs, on all lanes, only
    /// when some lane needs it.
    fn unlikely<const N: usize>(
        &mut self,
        condition: Self::Value,
        usual: [Self::Value; N],
        special: impl FnOnce(&mut Self) -> [Self::Value; N],
    ) -> [Self::Value; N];

    /// Applies `step` to each lane's state for as long as `condition` holds there. Lanes past the
    /// end of a tile hold arbitrary values, so this must end soon for every input.
    fn repeat_while<const N: usize>(
        &mut self,
        state: [Self::Value; N],
        condition: impl Fn(&mut Self, [Self::Value; N]) -> Self::Value,
        step: impl Fn(&mut Self, [Self::Value; N]) -> [Self::Value; N],
    ) -> [Self::Value; N];
}

/// Computes each operation at once, on one value.
pub struct Direct;

impl Basic for Direct {
    type Value = Scalar;

    #[inline(always)]
    fn constant(&mut self, value: Scalar) -> Scalar {
        value
    }

    #[inline(always)]
    fn apply(&mut self, prim: Prim, args: &[Scalar]) -> Scalar {
        prim.evaluate(args)
    }

    #[inline(always)]
    fn dtype(&self, value: Scalar) -> DType {
        value.dtype()
    }

    #[inline(always)]
    fn known(&self, _: Scalar) -> Option<Scalar> {
        None
    }

    #[inline(always)]
    fn unlikely<const N: usize>(
        &mut self,
        condition: Scalar,
        usual: [Scalar; N],
        special: impl FnOnce(&mut Self) -> [Scalar; N],
    ) -> [Scalar; N] {
        if condition.bits() != 0 { special(self) } else { usual }
    }

    fn repeat_while<const N: usize>(
        &mut self,
        mut state: [Scalar; N],
        condition: impl Fn(&mut Self, [Scalar; N]) -> Scalar,
        step: impl Fn(&mut Self, [Scalar; N]) -> [Scalar; N],
    ) -> [Scalar; N] {
        while condition(self, state).bits() != 0 {
            state = step(self, state);
        }
        state
    }
}
