//! The built-in functions that work element by element.

use super::elaborator::Elaborator;
use super::items::Operand;
use super::promotion::{arithmetic, floating};
use crate::elementwise::Elementwise::{self, *};
use crate::ir::Value;
use crate::syntax::Result;
use crate::syntax::ast::Comparison;
use tilex_abi::{DType, Number};

#[derive(Clone, Copy)]
pub enum Pointwise {
    Maths(Elementwise),
    Rounding(Elementwise),
    Extreme(Elementwise),
    Trunc,
    Sign,
    Magnitude,
    IsNan,
    /// Compares the magnitude with infinity.
    AgainstInfinity(Comparison),
    Clamp,
    Where,
    Uniform,
}

impl Elaborator<'_> {
    pub fn pointwise(
        &mut self,
        function: Pointwise,
        x: Operand,
        rest: [Option<Operand>; 2],
    ) -> Result<Operand> {
        let dtype = self.dtype(x);
        let extreme = |this: &mut Self, op, x, other: Option<Operand>| {
            other.map_or(Ok(x), |other| {
                this.compute(op, &[x, other], arithmetic(this.common(x, other)))
            })
        };
        match (function, rest) {
            (Pointwise::Rounding(_) | Pointwise::Trunc, _) if !dtype.is_float() => Ok(x),
            (Pointwise::Maths(op) | Pointwise::Rounding(op), _) => {
                self.compute(op, &[x], floating(dtype))
            }
            (Pointwise::Magnitude, _) => self.compute(Abs, &[x], arithmetic(dtype)),
            (Pointwise::IsNan, _) => self.compare(Comparison::Ne, x, x),
            (Pointwise::Extreme(op), [other, _]) => extreme(self, op, x, other),
            (Pointwise::Clamp, [low, high]) => {
                let raised = extreme(self, Maximum, x, low)?;
                extreme(self, Minimum, raised, high)
            }
            (Pointwise::Where, [Some(a), Some(b)]) => self.select(x, a, b),
            (Pointwise::Trunc, _) => {
                let is_negative = self.compare(Comparison::Lt, x, 0.into())?;
                let (up, down) = (
                    self.compute(Ceil, &[x], floating(dtype))?,
                    self.compute(Floor, &[x], floating(dtype))?,
                );
                self.select(is_negative, up, down)
            }
            (Pointwise::Sign, _) if !dtype.is_float() => {
                let least = if dtype.is_unsigned() { 0 } else { -1 };
                self.pointwise(Pointwise::Clamp, x, [least, 1].map(|bound: i64| Some(bound.into())))
            }
            (Pointwise::Sign, _) => {
                // Adding zero turns -0.0 into 0.0, and leaves a NaN.
                let mut sign = self.compute(Add, &[x, 0.into()], floating(dtype))?;
                for (side, one) in [(Comparison::Gt, 1.0), (Comparison::Lt, -1.0)] {
                    let applies = self.compare(side, x, 0.into())?;
                    sign = self.select(applies, Operand::Weak(Number::Float(one)), sign)?;
                }
                Ok(sign)
            }
            (Pointwise::AgainstInfinity(op), _) => {
                let magnitude = self.compute(Abs, &[x], floating(dtype))?;
                self.compare(op, magnitude, Operand::Weak(Number::Float(f64::INFINITY)))
            }
            (Pointwise::Uniform, [Some(position), _]) => {
                let mut words = [self.word(x, "a seed")?, self.word(position, "a position")?];
                self.broadcast(&mut words)?;
                Ok(self.map(Random, &words).into())
            }
            _ => unreachable!("the required arguments are there"),
        }
    }

    /// The 64 bits of an integer that serves as `what`.
    fn word(&mut self, operand: Operand, what: &str) -> Result<Value> {
        if self.dtype(operand) != DType::U64 {
            self.integers(operand, what)?;
        }
        Ok(self.cast(operand, DType::I64))
    }
}
