//! `reshape` and `transpose`.

use super::arguments::{Given, literal_axes};
use super::elaborator::Elaborator;
use super::items::Operand;
use super::signature::too_large;
use crate::diagnostic::Diagnostic;
use crate::elementwise::Elementwise::{Add, Eq, Le, Maximum, Mul};
use crate::ir::{Check, Op, ParamKind, Reshape, Subscript, Value};
use crate::sym::{PairOp, Sym};
use crate::syntax::Result;
use tilex_abi::{DType, FaultKind, Scalar, Size};

impl<'m> Elaborator<'m> {
    pub fn transpose(&mut self, x: Given<'m>, axes: Option<Given<'m>>) -> Result<Value> {
        let operand = self.given(x)?;
        let shape = self.shape(operand);
        let Some(axes) = axes else {
            return Ok(self.permute(operand, &Vec::from_iter((0..shape.len()).rev())));
        };
        let (site, named) = (axes.site, literal_axes(axes)?);
        if named.len() != shape.len() {
            let message = format!(
                "`axes` names {}, but the shape {} has {}",
                named.len(),
                self.show_shape(shape),
                shape.len()
            );
            return Err(
                Diagnostic::new(site, message).with_help("name every axis, in its new order")
            );
        }
        let order = self.distinct_axes(&named, shape)?;
        Ok(self.permute(operand, &order))
    }

    /// Axis `i` of the result is axis `order[i]` of the operand.
    pub fn permute(&mut self, operand: Operand, order: &[usize]) -> Value {
        let shape = order.iter().map(|&axis| self.shape(operand)[axis].clone()).collect();
        let axes =
            (0..order.len()).filter_map(|own| order.iter().position(|&axis| axis == own)).collect();
        let value = self.materialise(operand);
        self.value(Op::Broadcast { value, axes, shape })
    }

    pub fn reshape(&mut self, x: Given<'m>, shape: Given<'m>) -> Result<Value> {
        let (operand, site) = (self.given(x)?, shape.site);
        let (tile, entries) = (self.materialise(operand), shape.items());
        self.at(site, |this| {
            this.check_rank(entries.len())?;
            let (mut lengths, mut asked, mut rest) =
                (Vec::new(), Vec::new(), this.builder.ty(tile).shape.clone());
            for entry in entries {
                let value = this.given_integer(entry, "a length")?;
                let length = this.facts().expand_wrapping(&value.into());
                if let Some(kept) = rest.iter().position(|old| {
                    old.is_static() && *old == length && this.facts().is_nonnegative(old)
                }) {
                    rest.remove(kept);
                }
                asked.push((value, length));
            }
            for (value, length) in asked {
                lengths.push(match length.as_constant() {
                    Some(-1) if !lengths.contains(&None) => None,
                    Some(..0) => {
                        return Err(this
                            .error("a length cannot be negative")
                            .with_help("just one may be -1, for what the others leave"));
                    }
                    _ if length.is_static() && this.facts().is_nonnegative(&length) => Some(length),
                    _ => Some(this.length_within(value, &rest)?),
                });
            }
            this.reshaped(tile, &lengths)
        })
    }

    /// A length that only the run knows, or that may be negative. It is made of `rest`, the old axes that
    /// do not stay as they are, so outside these bounds it could not be right.
    fn length_within(&mut self, value: Value, rest: &[Sym]) -> Result<Sym> {
        let (facts, length) = (self.facts(), self.facts().exact(value));
        let clamped = facts.max(length.clone(), 0.into());
        let clamped = match facts.capacity(&clamped) {
            Some(capacity) if capacity.as_constant().is_none_or(|most| most < i32::MAX.into()) => {
                clamped
            }
            _ => {
                let most = |length| Some(facts.max(facts.capacity(length)?, 1.into()));
                let most: Option<Vec<_>> = rest.iter().map(most).collect();
                Sym::pair(
                    PairOp::Min,
                    clamped,
                    Sym::product(&most.expect("every length has a capacity")),
                )
            }
        };
        self.spend_on_proofs([&clamped])?;
        self.check(Check::SameLength(length, clamped.clone()));
        Ok(clamped)
    }

    pub fn flattened(&mut self, operand: Operand) -> Result<Operand> {
        let tile = self.materialise(operand);
        Ok(self.reshaped(tile, &[None])?.into())
    }

    /// `tile` in another shape, in which `None` stands for what the other lengths leave.
    pub fn reshaped(&mut self, tile: Value, lengths: &[Option<Sym>]) -> Result<Value> {
        let old = self.builder.ty(tile).shape.clone();
        let (new, divisor) = self.completed(&old, lengths)?;
        self.require_countable(&old)?;
        self.require_countable(&new)?;

        // Axes of length 1 take no part.
        let [from, to] = [&old, &new]
            .map(|shape| Vec::from_iter(shape.iter().filter(|length| !length.is(1)).cloned()));
        let point_or_whole = |length: &Sym| {
            if length.is(1) {
                Subscript::Point(0.into())
            } else {
                Subscript::prefix(length.clone())
            }
        };
        let mut value =
            self.value(Op::Extract { tile, at: old.iter().map(point_or_whole).collect() });
        let groups = groups(&from, &to);
        for (from, to) in &groups {
            self.require_as_many([from, to], divisor.clone(), [&old, &new])?;
        }
        // Merging first keeps the rank low on the way.
        for (axis, (from, to)) in groups.iter().enumerate() {
            value = self.merged(value, axis, from.len(), Sym::product(*to))?;
        }
        for (axis, (_, to)) in groups.iter().enumerate().rev() {
            value = match to.len() {
                1 => value,
                0 => {
                    let mut at = Subscript::whole(&self.builder.ty(value).shape);
                    at[axis] = Subscript::Point(0.into());
                    self.value(Op::Extract { tile: value, at })
                }
                _ => self.value(Op::Reshape(Reshape {
                    tile: value,
                    axes: axis..axis + 1,
                    lengths: to.to_vec(),
                })),
            };
        }
        let axes = (0..new.len()).filter(|&axis| !new[axis].is(1)).collect();
        Ok(self.value(Op::Broadcast { value, axes, shape: new }))
    }

    /// Fills in the length that is left out, and gives the divisor if that may leave a remainder.
    fn completed(
        &mut self,
        old: &[Sym],
        lengths: &[Option<Sym>],
    ) -> Result<(Vec<Sym>, Option<Sym>)> {
        let weight = |shape: &mut dyn Iterator<Item = &Sym>| {
            shape
                .fold(1usize, |product, length| product.saturating_mul(length.terms().len().max(1)))
        };
        self.spend(
            (weight(&mut old.iter()).saturating_add(weight(&mut lengths.iter().flatten())))
                .min(1 << 30)
                * 64,
        )?;
        let (mut rest, mut known) = (old.to_vec(), Vec::new());
        for length in lengths.iter().flatten() {
            match rest.iter().position(|each| each == length) {
                Some(at) => drop(rest.remove(at)),
                None => known.push(length),
            }
        }
        let (total, known) = (Sym::product(&rest), Sym::product(known));
        if !lengths.contains(&None) {
            return Ok((lengths.iter().flatten().cloned().collect(), None));
        }
        if known.is(0) {
            return Err(self
                .error("beside a length of 0, -1 could stand for any length")
                .with_help("write the length out"));
        }
        let (left, divisor) = match total.divide_exactly(&known) {
            Some(quotient) => (quotient, None),
            None => (Sym::quotient(total, known.clone()), Some(known)),
        };
        if self.facts().capacity(&left).is_none() {
            return Err(self
                .error("the dims set no bound on the length that -1 stands for")
                .with_help("write the length out"));
        }
        Ok((
            lengths.iter().map(|length| length.as_ref().unwrap_or(&left).clone()).collect(),
            divisor,
        ))
    }

    /// Requires two runs of axes of the `shapes` to have as many elements. `divisor` is what the length that
    /// was left out came from.
    pub fn require_as_many(
        &mut self,
        runs: [&[Sym]; 2],
        divisor: Option<Sym>,
        shapes: [&[Sym]; 2],
    ) -> Result<()> {
        let [have, need] = runs.map(Sym::product);
        self.spend_on_proofs([&have, &need])?;
        if self.facts().is_equal(&have, &need) {
            return Ok(());
        }
        let is_multiple = |a: &Sym, b: &Sym| {
            a.divide_exactly(b).and_then(|times| times.as_constant()).is_some_and(|times| times > 0)
        };
        let differ = (&have - &need).as_constant().is_some()
            || is_multiple(&have, &need)
            || is_multiple(&need, &have);
        if self.guards == 0 && differ {
            let [old, new] = shapes.map(|shape| self.show_shape(shape));
            let error = match divisor {
                Some(divisor) => self.error(format!(
                    "the elements of shape {old} do not divide by {}",
                    self.show(&divisor)
                )),
                None => self.error(format!("a tile of shape {old} cannot take the shape {new}")),
            };
            return Err(error.with_help("both shapes need the same number of elements"));
        }
        let sides = [&have, &need].map(|count| self.size(count));
        let condition = self.map(Eq, &sides);
        let details = match divisor {
            Some(divisor) => [have, divisor, 1.into()],
            None => [have, need, 0.into()],
        };
        self.check(Check::Holds { condition, fault: FaultKind::ShapeMismatch, details });
        Ok(())
    }

    /// With one axis of `length` in place of the `count` from `axis` on.
    pub fn merged(&mut self, tile: Value, axis: usize, count: usize, length: Sym) -> Result<Value> {
        let mut shape = self.builder.ty(tile).shape.clone();
        if self.facts().capacity(&length).is_none() {
            return Err(self
                .error("the dims set no bound on this shape")
                .with_help("give its lengths as dims"));
        }
        shape.splice(axis..axis + count, [length.clone()]);
        self.check_rank(shape.len())?;
        Ok(self.value(match count {
            0 => Op::Broadcast {
                value: tile,
                axes: (0..shape.len()).filter(|&each| each != axis).collect(),
                shape,
            },
            1 => Op::Extract { tile, at: Subscript::whole(&shape) },
            _ => Op::Reshape(Reshape { tile, axes: axis..axis + count, lengths: vec![length] }),
        }))
    }

    /// Proofs take lengths as true integers, so the number of elements in `shape` must not wrap.
    pub fn require_countable(&mut self, shape: &[Sym]) -> Result<()> {
        let elements = Sym::product(shape.iter().filter(|length| !length.is(0)));
        let most = |length: &Sym| length.as_constant().map_or(0.0, |length| length.max(1) as f64);
        let is_huge = |length: &Sym| {
            length.terms().iter().any(|term| term.coefficient.abs() > Size::MOST_PART.into())
        };
        if shape.iter().map(most).product::<f64>() > Size::MOST_PART as f64
            || shape.iter().any(is_huge)
        {
            return Err(too_large(self.builder.site));
        }
        let mut tensors =
            self.builder.kernel().params.values().filter(|param| param.kind != ParamKind::Scratch);
        if tensors.any(|param| Sym::product(&param.ty.shape).divide_exactly(&elements).is_some())
            || self.facts().is_moderate(&elements)
        {
            return Ok(());
        }
        // As a float, which cannot wrap.
        let float =
            |this: &mut Self, value: f64| this.value(Op::Const(Scalar::float(DType::F64, value)));
        let one = float(self, 1.0);
        let mut count = one;
        for length in shape {
            let mut sum = float(self, 0.0);
            for term in length.terms() {
                let mut product = float(self, term.coefficient as f64);
                for atom in &term.atoms {
                    let factor = self.size(&atom.clone().into());
                    let factor = self.cast(factor.into(), DType::F64);
                    product = self.map(Mul, &[product, factor]);
                }
                sum = self.map(Add, &[sum, product]);
            }
            let factor = self.map(Maximum, &[sum, one]);
            count = self.map(Mul, &[count, factor]);
        }
        let limit = float(self, Size::MOST_PART as f64);
        let (condition, count) =
            (self.map(Le, &[count, limit]), self.cast(count.into(), DType::I64));
        let details = [count.into(), Size::MOST_PART.into(), 0.into()];
        self.check(Check::Holds { condition, fault: FaultKind::ShapeMismatch, details });
        Ok(())
    }
}

/// Cuts two shapes into as many pairs of runs with equal products as can be seen. At most one pair is left
/// whose products are not plainly equal.
fn groups<'a>(mut from: &'a [Sym], mut to: &'a [Sym]) -> Vec<(&'a [Sym], &'a [Sym])> {
    let (mut front, mut back) = (Vec::new(), Vec::new());
    let shortest = |from: &[Sym], to: &[Sym], end: &dyn Fn(&[Sym], usize) -> Sym| {
        let counts = (1..=from.len()).flat_map(|m| (1..=to.len()).map(move |n| (m, n)));
        // One side may not run out before the other.
        let fit = |&(m, n): &(usize, usize)| {
            end(from, m) == end(to, n) && (m == from.len()) == (n == to.len())
        };
        counts.filter(fit).min_by_key(|(m, n)| m + n)
    };
    // Beside an empty axis the others need not agree.
    let is_empty = from.iter().chain(to).any(|length| length.is(0));
    while !is_empty
        && let Some((m, n)) = shortest(from, to, &|shape, count| Sym::product(&shape[..count]))
    {
        front.push((&from[..m], &to[..n]));
        (from, to) = (&from[m..], &to[n..]);
    }
    while !is_empty
        && let Some((m, n)) =
            shortest(from, to, &|shape, count| Sym::product(&shape[shape.len() - count..]))
    {
        back.push((&from[from.len() - m..], &to[to.len() - n..]));
        (from, to) = (&from[..from.len() - m], &to[..to.len() - n]);
    }
    front.extend((from.len() + to.len() > 0).then_some((from, to)));
    front.into_iter().chain(back.into_iter().rev()).collect()
}
