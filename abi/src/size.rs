//! The size of a declared axis, as a formula in dims.

use crate::limits;

/// `constant` plus multiples of dims and of compounds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub constant: i64,
    /// Indices into [`Signature::dims`](crate::Signature::dims), rising, with coefficients other than zero.
    pub terms: Vec<(usize, i64)>,
    pub compounds: Vec<(Compound, i64)>,
}

/// A part of a size that is not affine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compound {
    pub op: SizeOp,
    pub sides: [Size; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeOp {
    Mul,
    /// Rounds down. The divisor has to be positive.
    Div,
    Min,
    Max,
}

impl From<i64> for Size {
    fn from(constant: i64) -> Self {
        Self { constant, ..Self::default() }
    }
}

impl Size {
    /// No part of a size may pass this, so that code can evaluate it in `i64`.
    pub const MOST_PART: i64 = 1 << 62;

    pub fn dim(dim: usize) -> Self {
        Self { terms: vec![(dim, 1)], ..Self::default() }
    }

    /// The dim that this is, if it is nothing more.
    #[inline]
    pub fn as_dim(&self) -> Option<usize> {
        match self.terms[..] {
            [(dim, 1)] if self.constant == 0 && self.compounds.is_empty() => Some(dim),
            _ => None,
        }
    }

    pub fn as_constant(&self) -> Option<i64> {
        (self.terms.is_empty() && self.compounds.is_empty()).then_some(self.constant)
    }

    /// The dims that it mentions, rising.
    pub fn dims(&self) -> Vec<usize> {
        let inner =
            self.compounds.iter().flat_map(|(compound, _)| &compound.sides).flat_map(Self::dims);
        let mut dims: Vec<usize> = self.terms.iter().map(|&(dim, _)| dim).chain(inner).collect();
        dims.sort_unstable();
        dims.dedup();
        dims
    }

    /// `self + scale * other`, unless one of its numbers is larger than any dim.
    pub fn plus(mut self, scale: i64, other: Self) -> Option<Self> {
        let add = |total: i64, part: i64| {
            Some(total.checked_add(part.checked_mul(scale)?)?)
                .filter(|sum| (-limits::DIM..=limits::DIM).contains(sum))
        };
        fn merge<T: PartialEq>(
            sum: &mut Vec<(T, i64)>,
            parts: Vec<(T, i64)>,
            add: impl Fn(i64, i64) -> Option<i64>,
        ) -> Option<()> {
            for (part, coefficient) in parts {
                match sum.iter_mut().find(|(each, _)| *each == part) {
                    Some((_, total)) => *total = add(*total, coefficient)?,
                    None => sum.push((part, add(0, coefficient)?)),
                }
            }
            sum.retain(|&(_, coefficient)| coefficient != 0);
            Some(())
        }
        self.constant = add(self.constant, other.constant)?;
        merge(&mut self.terms, other.terms, add)?;
        merge(&mut self.compounds, other.compounds, add)?;
        self.terms.sort_unstable();
        Some(self)
    }

    /// `op(a, b)`, unless one of its numbers is larger than any dim.
    pub fn combine(op: SizeOp, a: Self, b: Self) -> Option<Self> {
        match (op, a.as_constant(), b.as_constant()) {
            (SizeOp::Mul, Some(scale), _) => Self::default().plus(scale, b),
            (SizeOp::Mul, _, Some(scale)) => Self::default().plus(scale, a),
            (_, Some(a), Some(b)) => Some((op.evaluate(a.into(), b.into())? as i64).into()),
            _ => Some(Self {
                compounds: vec![(Compound { op, sides: [a, b] }, 1)],
                ..Self::default()
            }),
        }
    }

    /// With `replace(dim)` in place of each dim.
    pub fn substitute(&self, replace: &dyn Fn(usize) -> Self) -> Option<Self> {
        let affine = self
            .terms
            .iter()
            .try_fold(self.constant.into(), |sum: Self, &(dim, by)| sum.plus(by, replace(dim)))?;
        self.compounds.iter().try_fold(affine, |sum, (Compound { op, sides: [a, b] }, by)| {
            sum.plus(*by, Self::combine(*op, a.substitute(replace)?, b.substitute(replace)?)?)
        })
    }

    /// `None` if it divides by what is not positive, or a part of it is too large.
    #[inline]
    pub fn evaluate(&self, value: &dyn Fn(usize) -> i64) -> Option<i128> {
        let term = |&(dim, by): &(usize, i64)| i128::from(by) * i128::from(value(dim));
        let affine = i128::from(self.constant) + self.terms.iter().map(term).sum::<i128>();
        self.compounds.iter().try_fold(affine, |sum, (Compound { op, sides: [a, b] }, by)| {
            let fit = |part: i128| (part.abs() <= Self::MOST_PART.into()).then_some(part);
            let part = op.evaluate(fit(a.evaluate(value)?)?, fit(b.evaluate(value)?)?)?;
            Some(sum + i128::from(*by) * fit(part)?)
        })
    }

    /// As source would spell it: `2 * N - 1`.
    pub fn spell<'a>(&self, name: &dyn Fn(usize) -> &'a str) -> String {
        let scaled = |text: String, by: i64| match by {
            1 => text,
            -1 => format!("-{text}"),
            _ => format!("{by} * {text}"),
        };
        let compound = |(Compound { op, sides }, by): &(Compound, i64)| {
            let bracketed = |side: &Self| match side.spell(name) {
                text if text.contains(' ') => format!("({text})"),
                text => text,
            };
            let [a, b] = sides.each_ref().map(bracketed);
            scaled(
                match op {
                    SizeOp::Mul => format!("{a} * {b}"),
                    SizeOp::Div if *by == 1 => format!("{a} // {b}"),
                    SizeOp::Div => format!("({a} // {b})"),
                    SizeOp::Min => format!("minimum({a}, {b})"),
                    SizeOp::Max => format!("maximum({a}, {b})"),
                },
                *by,
            )
        };
        let terms = self.terms.iter().map(|&(dim, by)| scaled(name(dim).into(), by));
        let mut terms: Vec<_> = self.compounds.iter().map(compound).chain(terms).collect();
        if self.constant != 0 || terms.is_empty() {
            terms.push(self.constant.to_string());
        }
        terms.join(" + ").replace("+ -", "- ")
    }
}

impl SizeOp {
    fn evaluate(self, a: i128, b: i128) -> Option<i128> {
        match self {
            Self::Mul => Some(a * b),
            Self::Div => (b > 0).then(|| a.div_euclid(b)),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
        }
    }
}
