//! The element-wise operations, each by the quickest of three means: a formula of the row and the
//! lane, vector instructions, or scalar code for each element.

use super::operand::{Lanes, Operand, Position, Spread};
use super::unit::{Unit, element, scalar_elem};
use crate::describe::{Comparison, Elem, Expr, Function, Rounding, Vector, int};
use tilex_abi::DType;
use tilex_xir::elementwise::Elementwise::{self, *};

#[derive(Clone, Copy)]
pub struct Types {
    /// Of the last operand.
    pub dtype: DType,
    /// Whether the operands and the result, where they are integers, fit 32 bits with no wrapping.
    pub is_narrow: bool,
}

impl From<DType> for Types {
    fn from(dtype: DType) -> Self {
        Self { dtype, is_narrow: false }
    }
}

impl Unit {
    pub fn map(&mut self, op: Elementwise, types: impl Into<Types>, args: &[&Operand]) -> Operand {
        let types @ Types { dtype, .. } = types.into();
        let dtypes = |at: usize| if op == Select && at == 0 { DType::Bool } else { dtype };
        let result =
            op.result(&Vec::from_iter((0..args.len()).map(dtypes))).expect("it is verified");
        if let Some(operand) = self.rewritten(op, types, args) {
            return operand;
        }
        let spread = Spread::of_all(args.iter().copied());
        let at = |args: &[&Operand], frame: &_, at: [&Expr; 2]| {
            let each = args.iter().enumerate().map(|(n, arg)| element(frame, arg, dtypes(n), at));
            formula(op, dtype, &each.collect::<Vec<_>>())
        };
        if spread == Spread::Uniform {
            if let Some(value) = at(args, &self.frame, [&int(0), &int(0)]) {
                return Operand::Scalar(
                    self.define(scalar_elem(result), value),
                    scalar_elem(result),
                );
            }
            let vector = self.vectorised(op, types, args).expect("one unit or the other has it");
            return self.first(&vector, result);
        }
        if let Some(vector) = self.vectorised(op, types, args) {
            return vector;
        }
        let args: Vec<_> = args.iter().map(|arg| self.readable(arg)).collect();
        let elem = if result.is_integer() { Elem::I64 } else { Elem::F32 };
        let lanes = self.by_scalars(elem, spread, |frame, place| {
            let value =
                at(&Vec::from_iter(&args), frame, place).expect("one unit or the other has it");
            if result == DType::Bool { value.select(1.0, 0.0) } else { value }
        });
        lanes.into()
    }

    /// What is another operation in disguise, or none at all.
    fn rewritten(&mut self, op: Elementwise, types: Types, args: &[&Operand]) -> Option<Operand> {
        let (Types { dtype, is_narrow }, a) = (types, args[0]);
        let is_scalar = a.spread() == Spread::Uniform;
        Some(match op {
            Cast(to) if to == dtype => a.clone(),
            Cast(DType::Bool) if dtype.is_float() => {
                self.map(Ne, DType::F32, &[a, &Operand::float(0.0)])
            }
            Cast(DType::Bool) => self.map(Ne, types, &[a, &Operand::integer(0)]),
            Cast(DType::F32) if dtype.is_float() && is_scalar => a.clone(),
            Cast(to)
                if dtype.is_integer() && to.is_integer() && (is_narrow || to == DType::I64) =>
            {
                a.clone()
            }
            Cast(to)
                if dtype.is_float()
                    && to.is_integer()
                    && ![DType::I32, DType::I64].contains(&to) =>
            {
                let [least, most] =
                    super::ranges::of_dtype(to).map(|end| Operand::integer(end as i64));
                let wider = if to.size() < 4 { DType::I32 } else { DType::I64 };
                let wide = self.map(Cast(wider), types, args);
                let above = self.map(Maximum, wider, &[&wide, &least]);
                self.map(Minimum, wider, &[&above, &most])
            }
            Add | Sub | Neg | Mul if dtype == DType::I64 => return self.affine(op, args),
            Lt | Le if dtype == DType::I64 && !is_narrow => return self.threshold(op, args),
            _ => return None,
        })
    }

    fn affine(&mut self, op: Elementwise, args: &[&Operand]) -> Option<Operand> {
        let is_formula = |arg: &&Operand| !matches!(arg, Operand::Vector(_));
        if !args.iter().all(is_formula) || args.iter().all(|arg| arg.spread() == Spread::Uniform) {
            return None;
        }
        let sum = match (op, args) {
            (Neg, [a]) => a.position().times(&int(-1)),
            (Add, [a, b]) => a.position().plus(&b.position()),
            (Sub, [a, b]) => a.position().plus(&b.position().times(&int(-1))),
            (_, [a, Operand::Scalar(factor, _)] | [Operand::Scalar(factor, _), a]) => {
                a.position().times(factor)
            }
            _ => return None,
        };
        // With names for the parts, a chain of sums stays as short as its source.
        let [base, per_row, per_lane] =
            [sum.base, sum.per_row, sum.per_lane].map(|part| self.define(Elem::I64, part));
        Some(Position { base, per_row, per_lane, ..sum }.into())
    }

    /// A mask such as `arange(N) <= r + offset`. Its right side is clamped to the lanes of the frame,
    /// and the two are then exact as floats.
    fn threshold(&mut self, op: Elementwise, args: &[&Operand]) -> Option<Operand> {
        let counter = Operand::from(Position::lanes_from(self.frame.start.clone()));
        let side = args.iter().position(|&arg| *arg == counter)?;
        let other = args[1 - side];
        if other.spread().by_lane() {
            return None;
        }
        let clamped = |frame: &super::operand::Frame, at: [&Expr; 2]| {
            let bound = element(frame, other, DType::I64, at);
            (bound.held(&frame.start - 1, &frame.start + &frame.lanes) - &frame.start)
                .cast(Elem::F32)
        };
        let bound = match other.spread() {
            Spread::Uniform => {
                let bound = clamped(&self.frame, [&int(0), &int(0)]);
                Operand::Scalar(self.define(Elem::F32, bound), Elem::F32)
            }
            spread => self.by_scalars(Elem::F32, spread, clamped).into(),
        };
        let lanes =
            Lanes { view: self.ramp(Elem::F32), spread: Spread::Row, is_mask: false }.into();
        Some(self.map(op, DType::F32, &if side == 0 { [&lanes, &bound] } else { [&bound, &lanes] }))
    }

    fn vectorised(&mut self, op: Elementwise, types: Types, args: &[&Operand]) -> Option<Operand> {
        let (Types { dtype, is_narrow }, a, b) = (types, args[0], args[args.len() - 1]);
        let spread = Spread::for_vector(args.iter().copied());
        let elem = match dtype {
            _ if !dtype.is_integer() => Elem::F32,
            _ if dtype == DType::I32 || is_narrow => Elem::I32,
            _ => Elem::I64,
        };
        Some(match (op, elem) {
            (Bitcast(to), _) if to.is_float() || dtype.is_float() => {
                let from = self.lanes(a, Elem::of(dtype)?, spread);
                Lanes { view: from.view.view(Elem::of(to)?), ..from }.into()
            }
            (Cast(to), _) if to.is_float() || !dtype.is_integer() => {
                let own = match a {
                    Operand::Vector(lanes) if dtype.is_float() => lanes.clone(),
                    _ => self.lanes(a, elem, spread),
                };
                let to =
                    if dtype == DType::Bool && to.is_integer() { Elem::I32 } else { Elem::of(to)? };
                self.converted(&own, to).into()
            }
            (_, Elem::I64) | (Cast(_) | Bitcast(_) | FloorDiv | Mod | Random | Shl | Shr, _) => {
                return None;
            }
            (Select, _) => self.choose(a, elem, [args[1], b]),
            (And, _) if dtype == DType::Bool => self.logic(Vector::And, args),
            (Or, _) if dtype == DType::Bool => self.logic(Vector::Or, args),
            (Not, _) if dtype == DType::Bool => self.logic(Vector::Not, args),
            (Xor, _) if dtype == DType::Bool => self.map(Ne, dtype, args),
            (Add, _) => self.arithmetic(Vector::Add, elem, [a, b]),
            (Sub, _) => self.arithmetic(Vector::Sub, elem, [a, b]),
            (Mul, _) => self.arithmetic(Vector::Mul, elem, [a, b]),
            (Div, _) => self.arithmetic(Vector::Div, elem, [a, b]),
            (Minimum, _) => self.arithmetic(Vector::Min, elem, [a, b]),
            (Maximum, _) => self.arithmetic(Vector::Max, elem, [a, b]),
            (Eq, _) => self.compare(Comparison::Eq, elem, [a, b]).into(),
            // The chip's own is false of a NaN.
            (Ne, _) => {
                let equal = self.compare(Comparison::Eq, elem, [a, b]);
                self.logic(Vector::Not, &[&equal.into()])
            }
            (Neg, Elem::I32) => self.arithmetic(Vector::Mul, elem, [a, &Operand::integer(-1)]),
            (Abs, Elem::I32) => {
                let negated = self.map(Neg, DType::I32, args);
                self.arithmetic(Vector::Max, elem, [a, &negated])
            }
            (Le, Elem::I32) => {
                let lesser = self.arithmetic(Vector::Min, elem, [a, b]);
                self.compare(Comparison::Eq, elem, [&lesser, a]).into()
            }
            (Lt, Elem::I32) => {
                let opposite = self.map(Le, DType::I32, &[b, a]);
                self.logic(Vector::Not, &[&opposite])
            }
            (_, Elem::I32) => return None,
            (Lt, _) => self.compare(Comparison::Lt, elem, [a, b]).into(),
            (Le, _) => self.compare(Comparison::Le, elem, [a, b]).into(),
            (Neg, _) => self.arithmetic(Vector::Mul, elem, [a, &Operand::float(-1.0)]),
            (Abs, _) => self.unary(Vector::Abs, a),
            (Floor, _) => self.unary(Vector::Cast(Rounding::Floor), a),
            (Ceil, _) => self.unary(Vector::Cast(Rounding::Ceil), a),
            (Round, _) => self.unary(Vector::Cast(Rounding::Nearest), a),
            (Fma, _) => {
                let product = self.map(Mul, dtype, &args[..2]);
                self.map(Add, dtype, &[&product, b])
            }
            _ => self.maths(op, a, b),
        })
    }
}

/// What the scalar unit can do by itself. The operands and the result are in their scalar types.
fn formula(op: Elementwise, dtype: DType, args: &[Expr]) -> Option<Expr> {
    let (a, b) = (&args[0], &args[args.len() - 1]);
    let wrapped = |value: Expr, dtype: DType| match dtype {
        DType::I64 | DType::Bool => Some(value),
        _ if dtype.is_float() => Some(value),
        _ => Some(value.cast(Elem::of(dtype)?).cast(Elem::I64)),
    };
    let either = |float: Function, integer: Function| {
        if dtype.is_float() { float } else { integer }.of(a, b)
    };
    let value = match op {
        Eq => return Some(a.equals(b)),
        Ne => return Some(a.differs(b)),
        Lt => return Some(a.less(b)),
        Le => return Some(a.at_most(b)),
        Select => return Some(a.select(&args[1], b)),
        Random => return Some(Function::Random.of(a, b)),
        Cast(to) if to.is_float() => {
            let float = if dtype.is_float() { a.clone() } else { a.cast(Elem::F32) };
            return Some(match to {
                DType::F16 => float.cast(Elem::F16).cast(Elem::F32),
                DType::BF16 => Function::ToFloat.of_one(Function::ToBfloat16.of_one(float)),
                _ => float,
            });
        }
        Cast(to) | Bitcast(to) if !dtype.is_float() && !to.is_float() => {
            return wrapped(a.clone(), to);
        }
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Fma => a * &args[1] + b,
        Neg => int(0) - a,
        Minimum => either(Function::Minimum, Function::Least),
        Maximum => either(Function::Maximum, Function::Most),
        FloorDiv => either(Function::FloatQuotient, Function::Quotient),
        Mod => either(Function::FloatModulo, Function::Modulo),
        Abs if dtype.is_float() => Function::Maximum.of(a, int(0) - a),
        Abs => a.most(int(0) - a),
        Sqrt => Function::Sqrt.of_one(a.clone()),
        Rsqrt => Expr::from(1.0) / Function::Sqrt.of_one(a.clone()),
        And => a.bit_and(b),
        Or => a.bit_or(b),
        Xor => a.bit_xor(b),
        Not => a.bit_xor(if dtype == DType::Bool { 1 } else { -1 }),
        Shl => Function::ShiftUp.of(a, b),
        Shr => Function::ShiftDown.of(a, b),
        Pow if dtype.is_integer() => Function::Power.of(a, b),
        _ => return None,
    };
    wrapped(value, dtype)
}
