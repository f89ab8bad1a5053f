//! A notation for formulas in basic operations: calls nest, and a plain number takes the dtype of
//! the value it meets.

use crate::basic::{Basic, Prim};
use std::cell::RefCell;
use tilex_abi::{DType, Scalar};

/// Carries out the operations of one formula.
pub(crate) struct Formula<'a, B>(RefCell<&'a mut B>);

/// A value within a formula.
pub(crate) struct Term<B: Basic>(pub B::Value);

impl<B: Basic> Clone for Term<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Basic> Copy for Term<B> {}

/// A term or a plain number.
pub(crate) trait Operand<B: Basic>: Copy {
    fn dtype(self, _: &Formula<B>) -> Option<DType> {
        None
    }

    fn term(self, f: &Formula<B>, dtype: DType) -> Term<B>;
}

impl<B: Basic> Operand<B> for Term<B> {
    #[inline]
    fn dtype(self, f: &Formula<B>) -> Option<DType> {
        Some(f.dtype(self))
    }

    #[inline]
    fn term(self, _: &Formula<B>, _: DType) -> Term<B> {
        self
    }
}

impl<B: Basic> Operand<B> for f64 {
    #[inline]
    fn term(self, f: &Formula<B>, dtype: DType) -> Term<B> {
        f.constant(Scalar::float(dtype, self))
    }
}

impl<B: Basic> Operand<B> for i64 {
    #[inline]
    fn term(self, f: &Formula<B>, dtype: DType) -> Term<B> {
        f.constant(Scalar::int(dtype, self))
    }
}

macro_rules! operations {
    ($($name:ident($($operand:ident),+) = $prim:ident;)+) => {$(
        #[inline]
        pub fn $name(&self, $($operand: impl Operand<B>),+) -> Term<B> {
            let dtype = None$(.or($operand.dtype(self)))+.expect("one operand is a term");
            self.apply(Prim::$prim, [$($operand.term(self, dtype)),+])
        }
    )+};
}

impl<'a, B: Basic> Formula<'a, B> {
    #[inline]
    pub fn new(basic: &'a mut B) -> Self {
        Self(RefCell::new(basic))
    }

    #[inline]
    pub fn constant(&self, value: Scalar) -> Term<B> {
        Term(self.0.borrow_mut().constant(value))
    }

    /// `number` in the dtype of `other`.
    #[inline]
    pub fn like(&self, other: Term<B>, number: impl Operand<B>) -> Term<B> {
        number.term(self, self.dtype(other))
    }

    #[inline]
    pub fn dtype(&self, x: Term<B>) -> DType {
        self.0.borrow().dtype(x.0)
    }

    #[inline]
    pub fn known(&self, x: Term<B>) -> Option<Scalar> {
        self.0.borrow().known(x.0)
    }

    #[inline(always)]
    fn apply<const N: usize>(&self, prim: Prim, args: [Term<B>; N]) -> Term<B> {
        Term(self.0.borrow_mut().apply(prim, &args.map(|arg| arg.0)))
    }

    operations! {
        add(a, b) = Add;
        sub(a, b) = Sub;
        mul(a, b) = Mul;
        div(a, b) = Div;
        neg(a) = Neg;
        abs(a) = Abs;
        fma(a, b, c) = Fma;
        sqrt(a) = Sqrt;
        floor(a) = Floor;
        round(a) = Round;
        min(a, b) = Min;
        max(a, b) = Max;
        and(a, b) = And;
        or(a, b) = Or;
        xor(a, b) = Xor;
        shl(a, b) = Shl;
        shr(a, b) = Shr;
        shr_logical(a, b) = ShrLogical;
        eq(a, b) = Eq;
        ne(a, b) = Ne;
        lt(a, b) = Lt;
        le(a, b) = Le;
    }

    #[inline]
    pub fn select(&self, condition: Term<B>, a: impl Operand<B>, b: impl Operand<B>) -> Term<B> {
        let dtype = a.dtype(self).or(b.dtype(self)).expect("one operand is a term");
        self.apply(Prim::Select, [condition, a.term(self, dtype), b.term(self, dtype)])
    }

    /// [`Prim::Convert`], or nothing if `x` has that dtype already.
    #[inline]
    pub fn convert(&self, x: Term<B>, to: DType) -> Term<B> {
        if self.dtype(x) == to { x } else { self.apply(Prim::Convert(to), [x]) }
    }

    #[inline]
    pub fn bitcast(&self, x: Term<B>, to: DType) -> Term<B> {
        self.apply(Prim::Bitcast(to), [x])
    }

    /// The format of an `f32` or `f64`, or of its bits.
    #[inline]
    pub fn format(&self, x: Term<B>) -> Format {
        if self.dtype(x).size() == 4 { Format::SINGLE } else { Format::DOUBLE }
    }

    /// The bits of an `f32` or `f64`, as a signed integer.
    #[inline]
    pub fn bits(&self, x: Term<B>) -> Term<B> {
        self.bitcast(x, self.format(x).integer)
    }

    /// The float that has these bits.
    #[inline]
    pub fn float(&self, bits: Term<B>) -> Term<B> {
        self.bitcast(bits, self.format(bits).float)
    }

    /// The sign bit of a float, in place, as an integer.
    #[inline]
    pub fn sign(&self, x: Term<B>) -> Term<B> {
        self.and(self.bits(x), self.format(x).sign_mask())
    }

    /// `x`, negated where `sign` has the sign bit.
    #[inline]
    pub fn flip_sign(&self, x: Term<B>, sign: Term<B>) -> Term<B> {
        self.float(self.xor(self.bits(x), sign))
    }

    /// `c[0] + c[1] * x + ...` by Horner's rule.
    #[inline]
    pub fn polynomial(&self, x: Term<B>, c: &[f64]) -> Term<B> {
        let (&leading, rest) = c.split_last().expect("a polynomial has a coefficient");
        rest.iter().rev().fold(self.like(x, leading), |sum, &next| self.fma(sum, x, next))
    }

    /// See [`Basic::unlikely`]. The closure must use the formula it is given.
    #[inline]
    pub fn unlikely<const N: usize>(
        &self,
        condition: Term<B>,
        usual: [Term<B>; N],
        special: impl FnOnce(&Formula<B>) -> [Term<B>; N],
    ) -> [Term<B>; N] {
        let special = |basic: &mut B| special(&Formula::new(basic)).map(|term| term.0);
        self.0.borrow_mut().unlikely(condition.0, usual.map(|term| term.0), special).map(Term)
    }

    /// See [`Basic::repeat_while`]. The closures must use the formula they are given.
    pub fn repeat_while<const N: usize>(
        &self,
        state: [Term<B>; N],
        condition: impl Fn(&Formula<B>, [Term<B>; N]) -> Term<B>,
        step: impl Fn(&Formula<B>, [Term<B>; N]) -> [Term<B>; N],
    ) -> [Term<B>; N] {
        let state = self.0.borrow_mut().repeat_while(
            state.map(|term| term.0),
            |basic, state| condition(&Formula::new(basic), state.map(Term)).0,
            |basic, state| step(&Formula::new(basic), state.map(Term)).map(|term| term.0),
        );
        state.map(Term)
    }
}

/// The layout of `f32` or `f64`.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub float: DType,
    pub integer: DType,
    pub fraction_bits: i64,
    pub bias: i64,
}

impl Format {
    const SINGLE: Self =
        Self { float: DType::F32, integer: DType::I32, fraction_bits: 23, bias: 127 };
    const DOUBLE: Self =
        Self { float: DType::F64, integer: DType::I64, fraction_bits: 52, bias: 1023 };

    #[inline]
    pub fn pick<T>(self, single: T, double: T) -> T {
        if self.float == DType::F32 { single } else { double }
    }

    #[inline]
    pub fn sign_mask(self) -> i64 {
        self.pick(i32::MIN.into(), i64::MIN)
    }

    #[inline]
    pub fn fraction_mask(self) -> i64 {
        (1 << self.fraction_bits) - 1
    }

    #[inline]
    pub fn bits_of(self, value: f64) -> i64 {
        Scalar::float(self.float, value).bits() as i64
    }

    /// Adding this rounds a small number to an integer, which lands in the sum's low bits.
    #[inline]
    pub fn shifter(self) -> f64 {
        1.5 * two_to(self.fraction_bits)
    }

    #[inline]
    pub fn least_normal(self) -> f64 {
        two_to(1 - self.bias)
    }
}

/// A power of two in the normal range of `f64`.
#[inline]
pub(crate) const fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
