//! The integers that a launch works out, since dims may be open and only the board knows its cores.

use tilex_xir::sym::Sym;

/// An integer that a launch works out from its dims. A test gives 1 or 0.
pub trait Integer: Clone + From<i64> + for<'a> From<&'a Self> {
    fn plus(&self, other: impl Into<Self>) -> Self;
    fn minus(&self, other: impl Into<Self>) -> Self;
    /// Saturates.
    fn times(&self, other: impl Into<Self>) -> Self;
    fn over(&self, other: impl Into<Self>) -> Self;
    fn div_up(&self, other: impl Into<Self>) -> Self;
    fn least(&self, other: impl Into<Self>) -> Self;
    fn most(&self, other: impl Into<Self>) -> Self;
    fn at_least(&self, other: impl Into<Self>) -> Self;
    fn and(&self, other: impl Into<Self>) -> Self;
    fn select(&self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self;
}

/// Where the formulas are written down.
pub trait Formulas {
    type Int: Integer;

    fn cores(&self) -> Self::Int;
    /// Of the dims alone.
    fn length(&self, length: &Sym) -> Self::Int;
    /// Gives a value a name, by which the device's code and the report know it.
    fn define(&mut self, name: &str, value: Self::Int) -> Self::Int;
}

/// A multiple of `unit` near `total / n`, for the least `n` that keeps it within `most`.
pub fn even_part<N: Integer>(total: &N, most: impl Into<N>, unit: i64) -> N {
    total.div_up(total.div_up(most.into().most(1))).div_up(unit).times(unit)
}
