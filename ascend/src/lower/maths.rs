//! The maths functions, composed of the chip's `Exp`, `Ln`, `Sqrt` and `Div`.
//!
//! The CPU's formulas rest on fused multiply-adds, which the chip lacks. Its own `Rsqrt` and
//! `Reciprocal` are only estimates, and its library's `Tanh` cancels near 0.

use super::operand::{Lanes, Operand, Spread};
use super::unit::Unit;
use crate::describe::{Control, Elem, Function, Vector, int};
use std::f32::consts::{FRAC_1_PI, LN_2, LOG2_E};
use tilex_abi::DType::{Bool, F32, I32};
use tilex_xir::elementwise::Elementwise::{self, *};
use tilex_xir::ir::ReduceKind;
use tilex_xir::maths::ERF_F32;

/// Up to this, an angle holds fewer than 2^16 half turns.
const MODERATE_ANGLE: f32 = 131_072.0;

/// A constant, or an operand.
trait Float {
    fn operand(self) -> Operand;
}

impl Float for f32 {
    fn operand(self) -> Operand {
        Operand::float(self)
    }
}

impl Float for &Operand {
    fn operand(self) -> Operand {
        self.clone()
    }
}

impl Unit {
    /// `y` is the second operand of a power.
    pub(super) fn maths(&mut self, op: Elementwise, x: &Operand, y: &Operand) -> Operand {
        match op {
            Sqrt => self.unary(Vector::Sqrt, x),
            Exp => self.unary(Vector::Exp, x),
            Log => self.unary(Vector::Ln, x),
            Rsqrt => {
                let root = self.one(Sqrt, x);
                self.two(Div, 1.0, &root)
            }
            Exp2 => self.exp2(x, &0.0.operand()),
            Log2 => {
                let [whole, rest] = self.log2(x);
                self.two(Add, &whole, &rest)
            }
            Sigmoid => self.times_sigmoid(&Operand::float(1.0), x),
            Expm1 => self.expm1(x),
            Log1p => self.log1p(x),
            Tanh => {
                let held = self.clamped(x, 10.0);
                let twice = self.two(Mul, &held, 2.0);
                let above = self.expm1(&twice);
                let below = self.two(Add, &above, 2.0);
                let quotient = self.two(Div, &above, &below);
                self.clamped(&quotient, 1.0)
            }
            Erf => self.erf(x),
            Sin => self.sine(x, 0.0),
            Cos => self.sine(x, 0.5),
            Pow => self.power(x, y),
            _ => unreachable!("{op:?} is no maths function"),
        }
    }

    /// `factor * sigmoid(x)`, with one division and no multiplication.
    pub fn times_sigmoid(&mut self, factor: &Operand, x: &Operand) -> Operand {
        let negated = self.one(Neg, x);
        let power = self.one(Exp, &negated);
        let divisor = self.two(Add, &power, 1.0);
        self.two(Div, factor, &divisor)
    }

    fn one(&mut self, op: Elementwise, x: &Operand) -> Operand {
        self.map(op, F32, &[x])
    }

    fn two(&mut self, op: Elementwise, a: impl Float, b: impl Float) -> Operand {
        self.map(op, F32, &[&a.operand(), &b.operand()])
    }

    fn pick(&mut self, condition: &Operand, a: impl Float, b: impl Float) -> Operand {
        self.map(Select, F32, &[condition, &a.operand(), &b.operand()])
    }

    fn clamped(&mut self, x: &Operand, most: f32) -> Operand {
        let above = self.two(Maximum, x, -most);
        self.two(Minimum, &above, most)
    }

    /// `factor` times a polynomial in `x`, whose constant term comes first.
    fn polynomial(&mut self, factor: &Operand, x: &Operand, coefficients: &[f64]) -> Operand {
        let mut terms = coefficients.iter().rev().map(|&each| each as f32);
        let highest = Operand::float(terms.next().expect("it has a term"));
        let sum = terms.fold(highest, |sum, term| self.map(Fma, F32, &[x, &sum, &term.operand()]));
        self.two(Mul, &sum, factor)
    }

    /// The nearest whole number, held to where any float would overflow or vanish by that exponent.
    fn exponent_near(&mut self, x: &Operand) -> Operand {
        let held = self.clamped(x, 200.0);
        self.one(Round, &held)
    }

    /// `x * 2^exponent`, by two factors that are each a normal float.
    fn scaled(&mut self, x: &Operand, exponent: &Operand) -> Operand {
        let half = self.two(Mul, exponent, 0.5);
        let first = self.one(Floor, &half);
        [self.two(Sub, exponent, &first), first].iter().fold(x.clone(), |x, part| {
            let unit = (1 << 23) as f32;
            let bits = self.map(Fma, F32, &[part, &unit.operand(), &(127.0 * unit).operand()]);
            let lanes = self.lanes(&bits, Elem::F32, Spread::for_vector([&bits]));
            let integers = self.converted(&lanes, Elem::I32);
            let factor = self.map(Bitcast(F32), I32, &[&integers.into()]);
            self.two(Mul, &x, &factor)
        })
    }

    /// `2^(high + low)`. It is exact for a whole number, as scales for quantisation need.
    fn exp2(&mut self, high: &Operand, low: &Operand) -> Operand {
        let sum = self.two(Add, high, low);
        let whole = self.exponent_near(&sum);
        let fraction = self.two(Sub, high, &whole);
        let fraction = self.two(Add, &fraction, low);
        let natural = self.two(Mul, &fraction, LN_2);
        let power = self.one(Exp, &natural);
        self.scaled(&power, &whole)
    }

    /// A whole number and the rest, which is 0 for a power of two.
    fn log2(&mut self, x: &Operand) -> [Operand; 2] {
        let estimate = |unit: &mut Self, x: &Operand| {
            let natural = unit.one(Log, x);
            unit.two(Mul, &natural, LOG2_E)
        };
        let rough = estimate(self, x);
        let whole = self.exponent_near(&rough);
        let negated = self.one(Neg, &whole);
        let near_one = self.scaled(x, &negated);
        [whole, estimate(self, &near_one)]
    }

    fn expm1(&mut self, x: &Operand) -> Operand {
        let taylor = [1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0].map(f64::recip);
        let near = self.polynomial(x, x, &taylor);
        let (size, power) = (self.one(Abs, x), self.one(Exp, x));
        let (is_near, far) = (self.two(Lt, &size, 0.35), self.two(Sub, &power, 1.0));
        self.pick(&is_near, &near, &far)
    }

    /// `log(u) * x / (u - 1)` for `u = 1 + x`, in which the rounding of `u` cancels.
    fn log1p(&mut self, x: &Operand) -> Operand {
        let u = self.two(Add, x, 1.0);
        let (logarithm, kept) = (self.one(Log, &u), self.two(Sub, &u, 1.0));
        let ratio = self.two(Div, x, &kept);
        let (corrected, is_exact) = (self.two(Mul, &logarithm, &ratio), self.two(Eq, &kept, x));
        let ordinary = self.pick(&is_exact, &logarithm, &corrected);
        let is_tiny = self.two(Eq, &u, 1.0);
        self.pick(&is_tiny, x, &ordinary)
    }

    /// As on a CPU: `u / sqrt(u^2 + 0.75^2)`, for an odd polynomial `u`.
    fn erf(&mut self, x: &Operand) -> Operand {
        let held = self.clamped(x, 5.0);
        let square = self.two(Mul, &held, &held);
        let u = self.polynomial(&held, &square, ERF_F32);
        let sum = self.map(Fma, F32, &[&u, &u, &Operand::float(0.75 * 0.75)]);
        let root = self.one(Sqrt, &sum);
        let quotient = self.two(Div, &u, &root);
        self.clamped(&quotient, 1.0)
    }

    /// `sin(x + shift * pi)`, by Cody and Waite's reduction to within a quarter turn of 0.
    fn sine(&mut self, x: &Operand, shift: f32) -> Operand {
        let mut rest = self.moderated(x);
        let turns = self.map(Fma, F32, &[&rest, &FRAC_1_PI.operand(), &shift.operand()]);
        let whole = self.one(Round, &turns);
        let taken = self.two(Sub, &whole, shift);
        // Each part of pi but the last has 7 bits, so that its product with `taken` is exact.
        let mut pi = std::f64::consts::PI;
        for bits in [7, 7, 7, 7, 24] {
            let part = f32::from_bits((pi as f32).to_bits() >> (24 - bits) << (24 - bits));
            pi -= f64::from(part);
            rest = self.map(Fma, F32, &[&taken, &(-part).operand(), &rest]);
        }
        let taylor = [1.0, -6.0, 120.0, -5040.0, 362_880.0, -39_916_800.0].map(f64::recip);
        let square = self.two(Mul, &rest, &rest);
        let value = self.polynomial(&rest, &square, &taylor);
        let parity = self.parity(&whole);
        let sign = self.map(Fma, F32, &[&parity, &(-2.0).operand(), &1.0.operand()]);
        let signed = self.two(Mul, &value, &sign);
        self.clamped(&signed, 1.0)
    }

    /// 0 for an even number, and 1 for an odd one.
    fn parity(&mut self, whole: &Operand) -> Operand {
        let half = self.two(Mul, whole, 0.5);
        let pairs = self.one(Floor, &half);
        self.map(Fma, F32, &[&pairs, &(-2.0).operand(), whole])
    }

    /// A copy of some angles. Scalar code reduces the large ones, in rows that have any.
    fn moderated(&mut self, x: &Operand) -> Operand {
        let Operand::Vector(copy) = self.arithmetic(Vector::Mul, Elem::F32, [x, &1.0.operand()])
        else {
            unreachable!("an instruction gives a vector")
        };
        let sizes = self.unary(Vector::Abs, &copy.clone().into());
        let peaks = match &sizes {
            Operand::Vector(column @ Lanes { spread: Spread::Column, .. }) => column.clone(),
            _ => self.fold_lanes(ReduceKind::Max, F32, &sizes),
        };
        let Lanes { view, spread, .. } = &copy;
        let rows = if spread.by_row() { Spread::Column } else { Spread::Uniform };
        let lanes = if spread.by_lane() { self.frame.lanes.clone() } else { 1.into() };
        self.each_element(rows, |unit, [r, _]| {
            unit.when(peaks.view.get(r).at_most(MODERATE_ANGLE).equals(0), |unit| {
                unit.each("j", 0, lanes, |unit, j| {
                    let at = unit.frame.offset(*spread, [r, j]);
                    let (angle, bits) = (view.get(&at), view.view(Elem::U32).get(&at));
                    let size = Function::Maximum.of(&angle, int(0) - &angle);
                    unit.when(size.greater(MODERATE_ANGLE).and(size.less(f32::INFINITY)), |unit| {
                        unit.k.assign(&angle, Function::Wrapped.of_one(bits));
                    });
                });
            });
        });
        if x.spread() == Spread::Uniform { self.first(&copy.into(), F32) } else { copy.into() }
    }

    /// `exp2(y * log2(|x|))`, with the special cases of C99.
    fn power(&mut self, x: &Operand, y: &Operand) -> Operand {
        let size = self.one(Abs, x);
        let [whole, rest] = self.log2(&size);
        // `leading` has 15 bits of y, so that its product with `whole` is exact.
        let held = self.clamped(y, 256.0);
        let steps = self.two(Mul, &held, 64.0);
        let steps = self.one(Round, &steps);
        let leading = self.two(Mul, &steps, 1.0 / 64.0);
        let (trailing, logarithm) = (self.two(Sub, y, &leading), self.two(Add, &whole, &rest));
        let (high, low) = (self.two(Mul, &leading, &whole), self.two(Mul, &leading, &rest));
        let low = self.map(Fma, F32, &[&trailing, &logarithm, &low]);
        // An infinite logarithm makes a NaN of that sum.
        let (is_number, plain) = (self.two(Eq, &low, &low), self.two(Mul, y, &logarithm));
        let low = self.pick(&is_number, &low, &plain);
        let general = self.exp2(&high, &low);
        let tests = [self.two(Eq, &size, 1.0), self.two(Eq, y, 0.0)];
        let is_one = self.map(Or, Bool, &tests.each_ref());
        let magnitude = self.pick(&is_one, 1.0, &general);

        // The reciprocal shows the sign of a zero.
        let inverse = self.two(Div, 1.0, x);
        let (lower, parity) = (self.two(Minimum, x, &inverse), self.parity(y));
        let tests = [self.two(Lt, &lower, 0.0), self.two(Eq, &parity, 1.0)];
        let (flips, negated) = (self.map(And, Bool, &tests.each_ref()), self.one(Neg, &magnitude));
        let signed = self.pick(&flips, &negated, &magnitude);

        let whole = self.one(Floor, y);
        let tests = [self.two(Lt, x, 0.0), self.two(Lt, f32::NEG_INFINITY, x)];
        let tests = [self.map(And, Bool, &tests.each_ref()), self.two(Ne, &whole, y)];
        let is_complex = self.map(And, Bool, &tests.each_ref());
        self.pick(&is_complex, f32::NAN, &signed)
    }
}
