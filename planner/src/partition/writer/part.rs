//! Computes part of a tile from parts of its operands, so that the whole never has to exist.

use super::{Writer, renumber, run, with};
use crate::partition::is_costly;
use rustc_hash::FxHashMap;
use tilex_abi::{DType, Role};
use tilex_xir::elementwise::Elementwise::{Add, Lt, Select};
use tilex_xir::ir::{Op, ParamKind, Reduce, Reshape, Subscript, Value};
use tilex_xir::sym::Sym;

/// How many operations one part may repeat. The rest are computed whole, once.
const BUDGET: usize = 64;

#[derive(Default)]
pub struct Parts {
    /// For a concatenation and a subscript along its axis: the one tile that holds those positions.
    pub holders: FxHashMap<(Value, Subscript), usize>,
    /// Whether reductions are computed in parts too.
    pub reduces: bool,
    known: FxHashMap<(Value, Vec<Subscript>), Value>,
    visited: usize,
}

impl Parts {
    /// Says what `at` takes of `value`.
    pub fn add(&mut self, value: Value, at: &[Subscript], part: Value) {
        self.known.insert((value, at.to_vec()), part);
    }
}

impl Writer<'_> {
    /// What `at` takes of `value`.
    pub fn part(&mut self, value: Value, at: &[Subscript]) -> Value {
        self.part_of(value, at, false, &mut Parts::default())
    }

    /// As [`part`](Self::part), where other programs want the same one. Costly work is left to be done once.
    pub fn reused_part(&mut self, value: Value, at: &[Subscript]) -> Value {
        self.part_of(value, at, true, &mut Parts::default())
    }

    pub fn part_with(&mut self, value: Value, at: &[Subscript], parts: &mut Parts) -> Value {
        self.part_of(value, at, false, parts)
    }

    /// The positions that `index` names along an axis of length `size`.
    pub fn positions(&mut self, index: Value, size: &Sym) -> Value {
        let wide = self.cast(index, DType::I64);
        if self.b.ty(index).dtype.is_unsigned() {
            return wide;
        }
        let [zero, size] = [0.into(), size.clone()].map(|sym: Sym| self.int(sym));
        let (is_negative, wrapped) =
            (self.with_scalar(Lt, wide, zero), self.with_scalar(Add, wide, size));
        self.b.map(Select, &[is_negative, wrapped, wide])
    }

    /// Asks for the inputs that computing `part` would read.
    pub fn prefetch(&mut self, part: Value) {
        let mut pending = vec![part];
        for _ in 0..BUDGET {
            let kernel = self.b.kernel();
            let Some(value) = pending.pop() else { break };
            match kernel.definition(value) {
                Some(Op::Map(_, args)) => pending.extend(args),
                Some(Op::Load { tensor, at })
                    if kernel[*tensor].kind == ParamKind::Tensor(Role::In)
                        && !kernel.ty(value).is_scalar() =>
                {
                    self.b.push(Op::Prefetch { tensor: *tensor, at: at.clone() });
                }
                _ => {}
            }
        }
    }

    /// `is_reused` says that an element of `value` may be wanted many times.
    fn part_of(
        &mut self,
        value: Value,
        at: &[Subscript],
        is_reused: bool,
        parts: &mut Parts,
    ) -> Value {
        let key = (value, at.to_vec());
        if let Some(&known) = parts.known.get(&key) {
            return known;
        }
        parts.visited += 1;
        let op = self.b.kernel().definition(value).filter(|_| parts.visited <= BUDGET).cloned();
        let part = match op {
            _ if at.is_empty() => value,
            Some(Op::Map(op, args)) if !(is_reused && is_costly(op)) => {
                let args: Vec<Value> =
                    args.iter().map(|&arg| self.part_of(arg, at, is_reused, parts)).collect();
                self.b.map(op, &args)
            }
            Some(Op::Broadcast { value, axes, .. }) => {
                let inner: Vec<Subscript> = axes.iter().map(|&axis| at[axis].clone()).collect();
                let value = self.part_of(value, &inner, true, parts);
                let kept = axes.iter().filter(|&&axis| matches!(at[axis], Subscript::Range { .. }));
                let axes = kept.map(|&axis| renumber(at, axis)).collect();
                self.b.value(Op::Broadcast { value, axes, shape: Subscript::shape(at) })
            }
            Some(Op::Reshape(reshape)) => self.reshaped_part(&reshape, at, is_reused, parts),
            Some(Op::Concatenate { tiles, axis })
                if let Some((tile, within)) = self.holder(
                    &tiles,
                    axis,
                    &at[axis],
                    parts.holders.get(&(value, at[axis].clone())),
                ) =>
            {
                self.part_of(tile, &with(at, axis, within), is_reused, parts)
            }
            Some(Op::Reduce(reduce)) if parts.reduces => {
                let mut at = at.to_vec();
                at.insert(
                    reduce.axis,
                    Subscript::prefix(self.shape(reduce.value)[reduce.axis].clone()),
                );
                let mut operand = |value| self.part_of(value, &at, false, parts);
                let (value, times) = (operand(reduce.value), reduce.times.map(operand));
                self.b.value(Op::Reduce(Reduce {
                    value,
                    times,
                    axis: renumber(&at, reduce.axis),
                    ..reduce
                }))
            }
            Some(Op::Iota(_)) => self.b.positions_of(&at[0]),
            Some(Op::Extract { tile, at: outer }) => {
                self.part_of(tile, &Subscript::compose(&outer, at), is_reused, parts)
            }
            Some(Op::Gather { tile, index, axis }) => self.gathered(tile, index, axis, at, parts),
            _ => self.b.value(Op::Extract { tile: value, at: at.to_vec() }),
        };
        parts.known.insert(key, part);
        part
    }

    /// The one of `tiles` that holds all of `at` along `axis`, if that is `known` or proven, and `at` within it.
    fn holder(
        &self,
        tiles: &[Value],
        axis: usize,
        at: &Subscript,
        known: Option<&usize>,
    ) -> Option<(Value, Subscript)> {
        let (facts, mut offset) = (self.b.facts(), Sym::default());
        let last = match at {
            Subscript::Point(position) => position.clone(),
            Subscript::Range { start, step, len } => (len - 1) * step + start,
        };
        for (number, &tile) in tiles.iter().enumerate() {
            let end = &offset + &self.b.ty(tile).shape[axis];
            let is_inside = |position: &Sym| {
                facts.is_at_most(&offset, position) && facts.is_less(position, &end)
            };
            if known
                .map_or_else(|| is_inside(at.start()) && is_inside(&last), |&known| known == number)
            {
                return Some((
                    tile,
                    Subscript::compose(&[run(-&offset, end)], std::slice::from_ref(at)).remove(0),
                ));
            }
            offset = end;
        }
        None
    }

    fn reshaped_part(
        &mut self,
        reshape: &Reshape,
        at: &[Subscript],
        is_reused: bool,
        parts: &mut Parts,
    ) -> Value {
        let (made, sources) = (reshape.made(), self.shape(reshape.tile));
        let around = |inner: &[Subscript]| [&at[..made.start], inner, &at[made.end..]].concat();
        let (mut wanted, mut lengths) = (at[made.clone()].to_vec(), reshape.lengths.clone());
        let mut taken = Subscript::whole(&sources[reshape.axes.clone()]);
        if !reshape.is_merge() {
            if let Some(flat) = Reshape::flatten(&wanted, &lengths) {
                return self.part_of(reshape.tile, &around(&[flat]), is_reused, parts);
            }
            // Single positions of the outer axes leave one run of the operand.
            let points =
                wanted.iter().take_while(|each| matches!(each, Subscript::Point(_))).count();
            let start =
                wanted.iter().take(points).enumerate().fold(Sym::default(), |sum, (axis, each)| {
                    sum + &(each.start() * &Sym::product(&lengths[axis + 1..]))
                });
            (wanted, lengths) = (wanted.split_off(points), lengths.split_off(points));
            if points > 0 {
                taken = vec![run(start, Sym::product(&lengths))];
            }
        }
        let (tile, first) = (
            self.part_of(reshape.tile, &around(&taken), is_reused, parts),
            renumber(at, made.start),
        );
        let tile =
            self.b.value(Op::Reshape(Reshape { tile, axes: first..first + taken.len(), lengths }));
        let mut at = Subscript::whole(&self.shape(tile));
        at.splice(first..first + wanted.len(), wanted);
        self.b.value(Op::Extract { tile, at })
    }

    fn gathered(
        &mut self,
        tile: Value,
        index: Value,
        axis: usize,
        at: &[Subscript],
        parts: &mut Parts,
    ) -> Value {
        let (size, is_shared) =
            (self.shape(tile)[axis].clone(), self.b.kernel().is_shared_index(tile, index));
        let index =
            self.part_of(index, if is_shared { &at[axis..=axis] } else { at }, is_shared, parts);
        let positions = self.positions(index, &size);
        if self.b.ty(positions).is_scalar() {
            return self.part_of(
                tile,
                &with(at, axis, Subscript::Point(positions.into())),
                true,
                parts,
            );
        }
        let tile = self.part_of(tile, &with(at, axis, Subscript::prefix(size)), true, parts);
        // A lookup keeps its axis, so a single position along it is a run of one.
        let (is_point, axis) = (matches!(at[axis], Subscript::Point(_)), renumber(at, axis));
        let mut shape = Subscript::shape(at);
        if is_point {
            shape.insert(axis, 1.into());
        }
        let keeps =
            |&each: &usize| if is_shared { each == axis } else { !is_point || each != axis };
        let (axes, whole) = ((0..shape.len()).filter(keeps).collect(), Subscript::whole(&shape));
        let positions = self.b.value(Op::Broadcast { value: positions, axes, shape });
        let tile = self.b.value(Op::Lookup { tile, positions, axis });
        match is_point {
            true => self
                .b
                .value(Op::Extract { tile, at: with(&whole, axis, Subscript::Point(0.into())) }),
            false => tile,
        }
    }
}
