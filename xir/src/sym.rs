//! Symbolic integers: the lengths of axes and the positions in them.

use crate::ir::{Dim, Value};
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

/// What a [`Sym`] is a polynomial in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Dim(Dim),
    /// An integer scalar of any width.
    Value(Value),
    Pair(PairOp, Arc<[Sym; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum PairOp {
    Min,
    Max,
    /// Rounds down. The divisor is never negative, and zero gives zero.
    Div,
}

impl PairOp {
    pub fn evaluate(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Div => a.checked_div_euclid(b).unwrap_or(0),
        }
    }
}

/// A coefficient times a sorted product of atoms.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    pub atoms: Vec<Atom>,
    /// Wider than the value, so that proofs can scale it without wrapping.
    pub coefficient: i128,
}

/// A polynomial in normal form, so equal polynomials compare equal. It evaluates modulo 2^64.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sym {
    terms: Vec<Term>,
}

impl From<i64> for Sym {
    fn from(value: i64) -> Self {
        Self::from_terms(vec![Term { atoms: Vec::new(), coefficient: value.into() }])
    }
}

impl From<Atom> for Sym {
    fn from(atom: Atom) -> Self {
        Self { terms: vec![Term { atoms: vec![atom], coefficient: 1 }] }
    }
}

impl From<Dim> for Sym {
    fn from(dim: Dim) -> Self {
        Atom::Dim(dim).into()
    }
}

impl From<Value> for Sym {
    fn from(value: Value) -> Self {
        Atom::Value(value).into()
    }
}

impl Sym {
    fn from_terms(mut unsorted: Vec<Term>) -> Self {
        unsorted.sort();
        let mut terms: Vec<Term> = Vec::with_capacity(unsorted.len());
        for term in unsorted {
            match terms.last_mut().filter(|last| last.atoms == term.atoms) {
                Some(last) => last.coefficient = last.coefficient.wrapping_add(term.coefficient),
                None => terms.push(term),
            }
        }
        terms.retain(|term| term.coefficient != 0);
        Self { terms }
    }

    /// `op(a, b)`, folding constants only. [`Facts`](crate::analysis::Facts) simplifies further.
    pub fn pair(op: PairOp, a: Sym, b: Sym) -> Self {
        match (a.as_constant(), b.as_constant()) {
            (Some(a), Some(b)) => op.evaluate(a, b).into(),
            _ if op != PairOp::Div && b < a => Atom::Pair(op, Arc::new([b, a])).into(),
            _ => Atom::Pair(op, Arc::new([a, b])).into(),
        }
    }

    /// `a / b` rounded down, for a `b` that is not negative.
    pub fn quotient(a: Sym, b: Sym) -> Sym {
        if let Some(divisor) = b.as_constant().filter(|&divisor| divisor > 0) {
            let first = a.terms().first().filter(|term| term.atoms.is_empty());
            let constant = first.map_or(0, |term| term.coefficient as i64);
            if let Some(quotient) = (&a - constant).divide_exactly(&b) {
                return quotient + constant.div_euclid(divisor);
            }
        }
        Sym::pair(PairOp::Div, a, b)
    }

    pub fn product<'a>(factors: impl IntoIterator<Item = &'a Sym>) -> Self {
        factors.into_iter().fold(1.into(), |product, factor| &product * factor)
    }

    /// The terms, the constant one first.
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub fn as_constant(&self) -> Option<i64> {
        match &self.terms[..] {
            [] => Some(0),
            [term] if term.atoms.is_empty() => term.coefficient.try_into().ok(),
            _ => None,
        }
    }

    pub fn is(&self, constant: i64) -> bool {
        self.as_constant() == Some(constant)
    }

    pub fn as_atom(&self) -> Option<&Atom> {
        match &self.terms[..] {
            [Term { atoms, coefficient: 1 }] if atoms.len() == 1 => atoms.first(),
            _ => None,
        }
    }

    /// The atoms at the top level, with repeats.
    pub fn atoms(&self) -> impl Iterator<Item = &Atom> {
        self.terms.iter().flat_map(|term| &term.atoms)
    }

    /// Visits every value mentioned, at any depth.
    pub fn for_each_value(&self, visit: &mut dyn FnMut(Value)) {
        self.atoms().for_each(|atom| atom.for_each_value(visit));
    }

    pub fn any_value(&self, mut test: impl FnMut(Value) -> bool) -> bool {
        let mut found = false;
        self.for_each_value(&mut |value| found = found || test(value));
        found
    }

    pub fn dims(&self) -> Vec<Dim> {
        let of_atom = |atom: &Atom| match atom {
            Atom::Dim(dim) => vec![*dim],
            Atom::Value(_) => Vec::new(),
            Atom::Pair(_, pair) => pair.iter().flat_map(Self::dims).collect(),
        };
        self.atoms().flat_map(of_atom).collect()
    }

    /// Whether the dims alone determine it.
    pub fn is_static(&self) -> bool {
        !self.any_value(|_| true)
    }

    /// How many terms and atoms it has, at any depth.
    pub fn weight(&self) -> usize {
        let weigh = |atom: &Atom| match atom {
            Atom::Pair(_, pair) => 1 + pair[0].weight() + pair[1].weight(),
            _ => 1,
        };
        self.terms.len() + self.atoms().map(weigh).sum::<usize>()
    }

    /// `(factor, rest)` such that `self == factor * atom + rest`.
    pub fn split(&self, atom: &Atom) -> (Sym, Sym) {
        let (mut factor, mut rest) = (Vec::new(), Vec::new());
        for mut term in self.terms.iter().cloned() {
            match term.atoms.iter().position(|each| each == atom) {
                Some(position) => {
                    term.atoms.remove(position);
                    factor.push(term);
                }
                None => rest.push(term),
            }
        }
        (Self::from_terms(factor), Self::from_terms(rest))
    }

    /// The quotient, where `divisor` is one term that divides each term here.
    pub fn divide_exactly(&self, divisor: &Sym) -> Option<Sym> {
        let [divisor] = &divisor.terms[..] else { return None };
        let mut terms = self.terms.clone();
        for term in &mut terms {
            if term.coefficient.checked_rem(divisor.coefficient)? != 0 {
                return None;
            }
            term.coefficient /= divisor.coefficient;
            for atom in &divisor.atoms {
                term.atoms.remove(term.atoms.iter().position(|each| each == atom)?);
            }
        }
        Some(Self::from_terms(terms))
    }

    /// Replaces each atom, at any depth, for which `replace` has an answer.
    pub fn substitute(&self, replace: &mut dyn FnMut(&Atom) -> Option<Sym>) -> Sym {
        let mut terms = Vec::new();
        for term in &self.terms {
            let mut product = Self { terms: vec![Term { atoms: Vec::new(), ..*term }] };
            for atom in &term.atoms {
                let factor = replace(atom).unwrap_or_else(|| match atom {
                    Atom::Pair(op, pair) => {
                        Self::pair(*op, pair[0].substitute(replace), pair[1].substitute(replace))
                    }
                    _ => atom.clone().into(),
                });
                product = &product * &factor;
            }
            terms.extend(product.terms);
        }
        Self::from_terms(terms)
    }

    /// Puts `replacement` wherever `atom` is.
    pub fn replace(&self, atom: &Atom, replacement: &Sym) -> Sym {
        self.substitute(&mut |each| (each == atom).then(|| replacement.clone()))
    }

    /// Replaces each value.
    pub fn rename(&self, rename: &mut dyn FnMut(Value) -> Value) -> Sym {
        if self.is_static() {
            return self.clone();
        }
        self.substitute(&mut |atom| match atom {
            Atom::Value(value) => Some(rename(*value).into()),
            _ => None,
        })
    }

    /// As people write it: what is added first, and constants last. `times` goes between factors.
    pub(crate) fn spell(&self, times: &str, atom: impl Fn(&Atom) -> String) -> String {
        let mut terms: Vec<_> = self.terms.iter().collect();
        terms.sort_by_key(|term| (term.coefficient < 0, term.atoms.is_empty()));
        let mut text = String::new();
        for term in terms {
            text += match (text.is_empty(), term.coefficient < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            let magnitude = term.coefficient.unsigned_abs();
            let number = (magnitude != 1 || term.atoms.is_empty()).then(|| magnitude.to_string());
            let factors: Vec<_> = number.into_iter().chain(term.atoms.iter().map(&atom)).collect();
            text += &factors.join(times);
        }
        if text.is_empty() { "0".to_owned() } else { text }
    }

    /// The value, given those of the dims and values.
    pub fn evaluate(&self, leaf: &dyn Fn(&Atom) -> i64) -> i64 {
        let factor = |atom: &Atom| match atom {
            Atom::Pair(op, pair) => op.evaluate(pair[0].evaluate(leaf), pair[1].evaluate(leaf)),
            _ => leaf(atom),
        };
        let product = |term: &Term| {
            term.atoms.iter().map(factor).fold(term.coefficient as i64, i64::wrapping_mul)
        };
        self.terms.iter().map(product).fold(0, i64::wrapping_add)
    }
}

impl Atom {
    pub fn for_each_value(&self, visit: &mut dyn FnMut(Value)) {
        match self {
            Self::Dim(_) => {}
            Self::Value(value) => visit(*value),
            Self::Pair(_, pair) => pair.iter().for_each(|sym| sym.for_each_value(visit)),
        }
    }
}

impl Add for &Sym {
    type Output = Sym;
    fn add(self, other: &Sym) -> Sym {
        Sym::from_terms(self.terms.iter().chain(&other.terms).cloned().collect())
    }
}

impl Neg for &Sym {
    type Output = Sym;
    fn neg(self) -> Sym {
        self * &Sym::from(-1)
    }
}

impl Sub for &Sym {
    type Output = Sym;
    fn sub(self, other: &Sym) -> Sym {
        self + &-other
    }
}

impl Mul for &Sym {
    type Output = Sym;
    fn mul(self, other: &Sym) -> Sym {
        let mut terms = Vec::with_capacity(self.terms.len() * other.terms.len());
        for a in &self.terms {
            for b in &other.terms {
                let mut atoms = [&a.atoms[..], &b.atoms].concat();
                atoms.sort();
                terms.push(Term { atoms, coefficient: a.coefficient.wrapping_mul(b.coefficient) });
            }
        }
        Sym::from_terms(terms)
    }
}

macro_rules! mixed_operands {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait<&Sym> for Sym {
            type Output = Sym;
            fn $method(self, other: &Sym) -> Sym {
                (&self).$method(other)
            }
        }
        impl $trait<i64> for &Sym {
            type Output = Sym;
            fn $method(self, other: i64) -> Sym {
                self.$method(&Sym::from(other))
            }
        }
        impl $trait<i64> for Sym {
            type Output = Sym;
            fn $method(self, other: i64) -> Sym {
                (&self).$method(other)
            }
        }
    )*};
}
mixed_operands!(Add add, Sub sub, Mul mul);
