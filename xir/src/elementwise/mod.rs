//! The element-wise operations of the language. None of them can fail.

mod casts;
mod expand;
mod reference;
#[cfg(test)]
mod tests;

pub use expand::expand;
pub use reference::evaluate;

use tilex_abi::DType;

/// An element-wise operation. Operands share one dtype, but for the condition of `Select`.
/// Narrow floats take part only in `Select` and the casts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elementwise {
    Add,
    Sub,
    Mul,
    /// Floats only.
    Div,
    /// As Python's `//`. A zero integer divisor, which a check rules out beforehand, gives 0.
    FloorDiv,
    /// As Python's `%`, and exact. A zero divisor gives 0 for integers and NaN for floats.
    Mod,
    /// For integers, a negative power gives 0 unless the base is 1 or -1.
    Pow,
    Neg,
    Abs,
    /// `a * b + c` with one rounding. Floats only.
    Fma,
    /// NaN wins, and -0.0 is less than 0.0.
    Minimum,
    Maximum,
    And,
    Or,
    Xor,
    Not,
    /// An amount that is negative or at least the width shifts everything out.
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
    Select,
    Floor,
    Ceil,
    /// Ties go to even.
    Round,
    Sqrt,
    /// `1 / sqrt(a)`, with two roundings.
    Rsqrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log1p,
    Tanh,
    Sigmoid,
    Erf,
    Sin,
    Cos,
    /// A uniform `f32` in [0, 1), from an `i64` seed and an `i64` position.
    Random,
    /// The same bits as another dtype of the same size, neither being bool.
    Bitcast(DType),
    /// Floats round to nearest even. Float to integer truncates and saturates, with 0 for NaN.
    /// Integers wrap, and reach `f16` and `bf16` through `f64`. Anything but zero is true.
    Cast(DType),
}

impl Elementwise {
    /// Every operation but the casts, with its name in the text form.
    pub const NAMED: &[(Elementwise, &str)] = {
        use Elementwise::*;
        &[
            (Add, "add"),
            (Sub, "sub"),
            (Mul, "mul"),
            (Div, "div"),
            (FloorDiv, "floordiv"),
            (Mod, "mod"),
            (Pow, "pow"),
            (Neg, "neg"),
            (Abs, "abs"),
            (Fma, "fma"),
            (Minimum, "minimum"),
            (Maximum, "maximum"),
            (And, "and"),
            (Or, "or"),
            (Xor, "xor"),
            (Not, "not"),
            (Shl, "shl"),
            (Shr, "shr"),
            (Eq, "eq"),
            (Ne, "ne"),
            (Lt, "lt"),
            (Le, "le"),
            (Select, "select"),
            (Floor, "floor"),
            (Ceil, "ceil"),
            (Round, "round"),
            (Sqrt, "sqrt"),
            (Rsqrt, "rsqrt"),
            (Exp, "exp"),
            (Exp2, "exp2"),
            (Expm1, "expm1"),
            (Log, "log"),
            (Log2, "log2"),
            (Log1p, "log1p"),
            (Tanh, "tanh"),
            (Sigmoid, "sigmoid"),
            (Erf, "erf"),
            (Sin, "sin"),
            (Cos, "cos"),
            (Random, "random"),
        ]
    };

    pub fn name(self) -> &'static str {
        let cast = if matches!(self, Self::Bitcast(_)) { "bitcast" } else { "cast" };
        Self::NAMED.iter().find(|(op, _)| *op == self).map_or(cast, |(_, name)| name)
    }

    /// The result's dtype, or `None` if the operation does not take such operands.
    pub fn result(self, operands: &[DType]) -> Option<DType> {
        use Elementwise::*;
        let &dtype = operands.last()?;
        let float = matches!(dtype, DType::F32 | DType::F64);
        let number = float || dtype.is_integer();
        let logic = dtype.is_integer() || dtype == DType::Bool;
        let (arity, allowed, result) = match self {
            Select => return (operands == [DType::Bool, dtype, dtype]).then_some(dtype),
            Cast(to) => (1, true, to),
            Bitcast(to) => {
                (1, to.size() == dtype.size() && ![to, dtype].contains(&DType::Bool), to)
            }
            Random => (2, dtype == DType::I64, DType::F32),
            Add | Sub | Mul | FloorDiv | Mod | Pow | Minimum | Maximum => (2, number, dtype),
            Div => (2, float, dtype),
            Fma => (3, float, dtype),
            Neg | Abs => (1, number, dtype),
            And | Or | Xor => (2, logic, dtype),
            Not => (1, logic, dtype),
            Shl | Shr => (2, dtype.is_integer(), dtype),
            Eq | Ne => (2, float || logic, DType::Bool),
            Lt | Le => (2, number, DType::Bool),
            Floor | Ceil | Round | Sqrt | Rsqrt | Exp | Exp2 | Expm1 | Log | Log2 | Log1p
            | Tanh | Sigmoid | Erf | Sin | Cos => (1, float, dtype),
        };
        let uniform = operands.len() == arity && operands.iter().all(|&each| each == dtype);
        (allowed && uniform).then_some(result)
    }
}
