//! Reads one operation.

use super::{Parsed, Parser, look_up};
use crate::elementwise::Elementwise;
use crate::ir::*;
use crate::text::{FAULTS, ORDERS, REDUCE_KINDS};

impl Parser<'_> {
    fn axis(&mut self) -> Parsed<usize> {
        self.keyword("axis")?;
        self.number()
    }

    fn scatter(&mut self) -> Parsed<Scatter> {
        let combine = self.word("`replace` or a way to combine", |word| match word {
            "replace" => Some(None),
            _ => look_up(Combine::NAMED, word).map(Some),
        })?;
        Ok(Scatter {
            tile: self.value()?,
            index: self.after(',', Self::value)?,
            updates: self.after(',', Self::value)?,
            axis: self.axis()?,
            combine,
            include_self: !self.eat_word("without_self"),
        })
    }

    fn check(&mut self) -> Parsed<Check> {
        Ok(if self.eat_word("index") {
            let (index, size) = (self.value()?, self.after(',', Self::sym)?);
            Check::Index { index, size, position: self.after(',', Self::sym)? }
        } else if self.eat_word("divisor") {
            Check::Divisor(self.value()?)
        } else if self.eat_word("nonempty") {
            Check::NonEmpty(self.sym()?)
        } else if self.eat_word("same_length") {
            Check::SameLength(self.sym()?, self.after(',', Self::sym)?)
        } else if self.eat_word("step") {
            Check::Step(self.sym()?)
        } else if self.eat_word("indices") {
            Check::Indices(Indices {
                index: self.value()?,
                size: self.after(',', Self::sym)?,
                first: self.after(',', Self::sym)?,
                steps: self.after(',', |parser| parser.bracketed(Self::sym))?,
            })
        } else if self.eat_word("counts") {
            let (counts, sources) = (self.value()?, self.after(',', Self::sym)?);
            Check::Counts { counts, sources, len: self.after(',', Self::sym)? }
        } else if self.eat_word("fits") {
            Check::Fits { len: self.sym()?, size: self.after(',', Self::sym)?, axis: self.axis()? }
        } else if self.eat_word("holds") {
            let condition = self.value()?;
            let fault = self.word("a kind of fault", |word| look_up(FAULTS, word))?;
            let Ok(details) = self.bracketed(Self::sym)?.try_into() else {
                return self.error("a fault has three details".into());
            };
            Check::Holds { condition, fault, details }
        } else {
            return self.expected("a kind of check");
        })
    }

    fn reduce(&mut self) -> Parsed<Reduce> {
        let kind = self.word("a kind of reduction", |word| look_up(REDUCE_KINDS, word))?;
        let value = self.value()?;
        let times = if self.eat_word("times") { Some(self.value()?) } else { None };
        let axis = self.axis()?;
        let order = self.word("`striped` or `sequential`", |word| look_up(ORDERS, word))?;
        Ok(Reduce { kind, value, times, axis, order })
    }

    /// An operation with its site and its blocks. Some take part of their meaning from `result`.
    pub(super) fn op(&mut self, result: Option<&Type>) -> Parsed<(Op, Site)> {
        let start = self.next;
        let name = self.word("an operation", Some)?;
        let op = match (name, result) {
            ("const", Some(ty)) => Op::Const(self.constant(ty.dtype)?),
            ("cast", Some(ty)) => Op::Map(Elementwise::Cast(ty.dtype), self.list(Self::value)?),
            ("bitcast", Some(ty)) => {
                Op::Map(Elementwise::Bitcast(ty.dtype), self.list(Self::value)?)
            }
            ("broadcast", Some(ty)) => {
                let (value, axes) = (self.value()?, self.bracketed(Self::number)?);
                Op::Broadcast { value, axes, shape: ty.shape.clone() }
            }
            ("blank", Some(ty)) => Op::Blank(ty.clone()),
            ("const" | "cast" | "bitcast" | "broadcast" | "blank", None) => {
                return self
                    .error(format!("`{name}` needs a result, as in `v0: f32 = {name} ...`"));
            }
            ("arg", _) => Op::Arg(self.param()?),
            ("size", _) => Op::Size(self.sym()?),
            ("iota", _) => Op::Iota(self.sym()?),
            ("load", _) => Op::Load { tensor: self.param()?, at: self.subscripts()? },
            ("prefetch", _) => Op::Prefetch { tensor: self.param()?, at: self.subscripts()? },
            ("store", _) => {
                let (tensor, at) = (self.param()?, self.subscripts()?);
                Op::Store { tensor, at, value: self.after(',', Self::value)? }
            }
            ("extract", _) => Op::Extract { tile: self.value()?, at: self.subscripts()? },
            ("insert", _) => {
                let (tile, at) = (self.value()?, self.subscripts()?);
                Op::Insert { tile, at, value: self.after(',', Self::value)? }
            }
            ("reduce", _) => Op::Reduce(self.reduce()?),
            ("reshape", _) => {
                let (tile, count): (_, usize) = (self.value()?, self.after(',', Self::number)?);
                let (lengths, first) =
                    (self.after(',', |parser| parser.bracketed(Self::sym))?, self.axis()?);
                Op::Reshape(Reshape { tile, axes: first..first.saturating_add(count), lengths })
            }
            ("concatenate", _) => {
                Op::Concatenate { tiles: self.list(Self::value)?, axis: self.axis()? }
            }
            ("product", _) => {
                Op::Product(Product { left: self.value()?, right: self.after(',', Self::value)? })
            }
            ("scan", _) => {
                let kind = self.word("a kind of reduction", |word| look_up(REDUCE_KINDS, word))?;
                Op::Scan(Scan { kind, value: self.value()?, axis: self.axis()? })
            }
            ("sort", _) => {
                let (value, count, axis) =
                    (self.value()?, self.after(',', Self::sym)?, self.axis()?);
                Op::Sort(Sort { value, axis, is_descending: self.eat_word("descending"), count })
            }
            ("print", _) => Op::Print {
                texts: self
                    .bracketed(|parser| parser.named("a text", |_, text| Some(text.to_owned())))?,
                values: self.bracketed(Self::value)?,
            },
            ("gather", _) => {
                let (tile, index) = (self.value()?, self.after(',', Self::value)?);
                Op::Gather { tile, index, axis: self.axis()? }
            }
            ("lookup", _) => {
                let (tile, positions) = (self.value()?, self.after(',', Self::value)?);
                Op::Lookup { tile, positions, axis: self.axis()? }
            }
            ("scatter", _) => Op::Scatter(self.scatter()?),
            ("repeat", _) => {
                let (tile, counts) = (self.value()?, self.after(',', Self::value)?);
                Op::Repeat { tile, counts, len: self.after(',', Self::sym)?, axis: self.axis()? }
            }
            ("check", _) => Op::Check(self.check()?),
            ("for", _) => {
                let count = self.sym()?;
                let carried = if self.eat_word("carry") { self.list(Self::value)? } else { vec![] };
                let site = self.site()?;
                return Ok((Op::For { count, carried, body: self.inner_block()? }, site));
            }
            ("if", _) => {
                let (condition, site, then) = (self.value()?, self.site()?, self.inner_block()?);
                self.keyword("else")?;
                return Ok((Op::If { condition, then, otherwise: self.inner_block()? }, site));
            }
            ("parallel", _) => {
                let (extents, site) = (self.bracketed(Self::sym)?, self.site()?);
                return Ok((Op::Parallel { extents, body: self.inner_block()? }, site));
            }
            _ if let Some(op) = look_up(Elementwise::NAMED, name) => {
                Op::Map(op, self.list(Self::value)?)
            }
            _ => {
                self.next = start;
                return self.expected("an operation");
            }
        };
        Ok((op, self.site()?))
    }
}
