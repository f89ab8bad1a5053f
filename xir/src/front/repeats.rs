//! `repeat`, whose length only its counts tell.
//!
//! A tile needs a length that the dims bound. So a `repeat` first gets a stand-in, and if that
//! meets a length of dims, as when the result is stored, the kernel is elaborated again with it.

use super::arguments::Given;
use super::elaborator::Elaborator;
use super::items::Operand;
use crate::diagnostic::Diagnostic;
use crate::ir::{Check, Op, Site, Subscript, Value};
use crate::sym::{PairOp, Sym};
use crate::syntax::Result;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use tilex_abi::{DType, Number, Scalar, limits};

/// A call of `repeat`: the calls of helpers that lead to it, and then its own site.
type Call = Vec<Site>;

#[derive(Default)]
pub struct Lengths {
    known: FxHashMap<Call, Length>,
    /// The stand-ins of this attempt.
    open: FxHashMap<Sym, Call>,
    /// The calls that have one, and whether the dims bound the sum of their counts.
    waiting: BTreeMap<Call, bool>,
}

#[derive(Clone)]
enum Length {
    Met(Sym),
    /// A scalar count times the length of the axis.
    Product,
}

impl Lengths {
    /// Notes that two lengths have to be equal.
    pub fn meet(&mut self, a: &Sym, b: &Sym) {
        for (stand_in, length) in [(a, b), (b, a)] {
            if let Some(call) = self.open.get(stand_in).filter(|_| length.is_static()) {
                self.known.entry(call.clone()).or_insert_with(|| Length::Met(length.clone()));
            }
        }
    }

    /// Ends an attempt at the kernel. `false` asks for another, since more lengths are known.
    pub fn settle(&mut self) -> Result<bool> {
        self.open.clear();
        let waiting = std::mem::take(&mut self.waiting);
        let Some(first) = waiting.keys().next() else { return Ok(true) };
        if waiting.keys().any(|call| self.known.contains_key(call)) {
            return Ok(false);
        }
        let bounded = waiting.iter().filter(|&(_, &is_bounded)| is_bounded);
        self.known.extend(bounded.map(|(call, _)| (call.clone(), Length::Product)));
        if waiting.values().any(|&is_bounded| is_bounded) {
            return Ok(false);
        }
        Err(Diagnostic::new(first[first.len() - 1], "nothing gives the length of this `repeat`")
            .with_help("store it to an axis of an output, or pass `output_size=`"))
    }
}

impl<'m> Elaborator<'m> {
    pub fn repeat(
        &mut self,
        x: Given<'m>,
        counts: Given<'m>,
        axis: Option<Given<'m>>,
        output_size: Option<Given<'m>>,
    ) -> Result<Value> {
        let (tile, axis) = self.along_axis(x, axis)?;
        let sources = self.builder.ty(tile).shape[axis].clone();
        let (site, given) = (counts.site, self.given(counts)?);
        let counts = self.at(site, |this| this.counts(given, &sources))?;
        let each = self.builder.ty(counts).is_scalar().then(|| self.facts().exact(counts));
        let product = each.map(|each| each * &sources);
        let len = match (output_size, &product) {
            (Some(size), _) => {
                let (site, size) = (size.site, self.given_integer(size, "`output_size`")?);
                self.at(site, |this| this.new_length(this.facts().exact(size)))?
            }
            (None, Some(product))
                if matches!(given, Operand::Weak(_)) || self.inference.lacks_a_shape() =>
            {
                self.new_length(product.clone())?
            }
            (None, _) => self.repeat_length(product.clone())?,
        };
        self.check(Check::Counts { counts, sources, len: len.clone() });
        Ok(self.value(Op::Repeat { tile, counts, axis, len }))
    }

    fn counts(&mut self, given: Operand, sources: &Sym) -> Result<Value> {
        if let Operand::Weak(Number::Int(..0)) = given {
            return Err(self.error("a count cannot be negative"));
        }
        let (counts, shape) = (self.integers(given, "a count")?, std::slice::from_ref(sources));
        let fitted = match self.shape(given).len() {
            0 => Some(counts),
            1 => self.fit(counts, shape)?,
            _ => None,
        };
        fitted.ok_or_else(|| {
            let (found, wanted) = (self.show_shape(self.shape(given)), self.show_shape(shape));
            self.error(format!("the counts have the shape {found}"))
                .with_help(format!("give a scalar, or one count for each position: {wanted}"))
        })
    }

    fn repeat_length(&mut self, product: Option<Sym>) -> Result<Sym> {
        let calls = self.callers.iter().chain([&self.frame]).map(|frame| frame.called_at);
        let call: Call = calls.chain([self.builder.site]).collect();
        self.spend(call.len())?;
        if let Some(Length::Met(length)) = self.repeat_lengths.known.get(&call) {
            return Ok(length.clone());
        }
        let product = product.and_then(|product| {
            let product = self.size(&product);
            self.new_length(self.facts().exact(product)).ok()
        });
        match (self.repeat_lengths.known.get(&call), product) {
            (Some(Length::Product), Some(product)) => Ok(product),
            (known, product) => {
                let is_bounded = known.is_none() && product.is_some();
                let stand_in = self.stand_in();
                self.repeat_lengths.known.remove(&call);
                self.repeat_lengths.open.insert(stand_in.clone(), call.clone());
                self.repeat_lengths.waiting.insert(call, is_bounded);
                Ok(stand_in)
            }
        }
    }

    /// A length that equals no other, and of which nothing is known. It never runs.
    fn stand_in(&mut self) -> Sym {
        let serial = Scalar::from_bits(DType::F64, self.repeat_lengths.open.len() as u64);
        let serial = self.value(Op::Const(serial));
        // Going through a tile hides the constant from folding and from the range analysis.
        let tile = self.splat(serial, &[1.into()]);
        let tile = self.cast(tile.into(), DType::I64);
        let unknown = self.value(Op::Extract { tile, at: vec![Subscript::Point(0.into())] });
        let length = Sym::pair(PairOp::Max, unknown.into(), 0.into());
        Sym::pair(PairOp::Min, length, (limits::DIM - 1).into())
    }
}
