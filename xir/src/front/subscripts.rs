//! Subscripts: reading and writing parts of tensors and tiles.

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use crate::elementwise::Elementwise;
use crate::ir::{Check, Op, Param, Site, Subscript, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use crate::syntax::ast::{Expr, ExprKind};
use tilex_abi::{Number, limits};

pub enum Holder {
    Tensor(Param),
    Tile(Value),
}

/// What a subscript selects.
pub struct Part {
    at: Vec<Subscript>,
    /// The shape of the selection, with the axes that `None` adds.
    shape: Vec<Sym>,
    /// The axes of `shape` that come from `at`.
    axes: Vec<usize>,
}

impl Part {
    fn of(at: Vec<Subscript>) -> Self {
        let shape = Subscript::shape(&at);
        Self { at, axes: (0..shape.len()).collect(), shape }
    }

    fn has_new_axes(&self) -> bool {
        self.axes.len() < self.shape.len()
    }
}

/// A part of a variable that can be assigned to.
pub struct Assignable<'m> {
    name: &'m str,
    pub holder: Holder,
    pub part: Part,
}

enum Entry {
    Index(Value),
    Slice([Option<Value>; 3]),
    NewAxis,
    Ellipsis,
}

impl<'m> Elaborator<'m> {
    /// `base[entries]`.
    pub fn read(&mut self, base: &'m Expr, entries: &'m [Expr]) -> Result<Item<'m>> {
        let (holder, shape) = match self.reference(base)? {
            Item::Tuple(items) => return self.tuple_item(&items, entries),
            item => self.holder(item)?,
        };
        let part = self.part(&shape, entries)?;
        Ok(self.take(&holder, &part).into())
    }

    fn tuple_item(&mut self, items: &[Item<'m>], entries: &'m [Expr]) -> Result<Item<'m>> {
        let length = items.len() as i64;
        if let [Expr { kind: ExprKind::Slice(parts), .. }] = entries
            && let [start, stop, None] = &**parts
        {
            let mut bound = |bound: &'m Option<Expr>, default| match bound
                .as_ref()
                .map(|bound| self.operand(bound))
                .transpose()?
            {
                None => Ok(default),
                Some(Operand::Weak(Number::Int(at))) => {
                    Ok(if at < 0 { at + length } else { at }.clamp(0, length) as usize)
                }
                Some(_) => Err(self.error("the bounds of a slice of a tuple are literals")),
            };
            let (start, stop) = (bound(start, 0)?, bound(stop, items.len())?);
            return Ok(Item::Tuple(items[start..stop.max(start)].into()));
        }
        if let [entry] = entries
            && let Operand::Weak(Number::Int(index)) = self.operand(entry)?
            && (-length..length).contains(&index)
        {
            return Ok(items[index.rem_euclid(length) as usize].clone());
        }
        Err(self.error(format!("a tuple of {length} takes one literal index within that length")))
    }

    fn holder(&mut self, item: Item<'m>) -> Result<(Holder, Vec<Sym>)> {
        if let Item::Tensor(tensor) = item {
            return Ok((Holder::Tensor(tensor.param), tensor.shape.to_vec()));
        }
        let operand = self.operand_of(item)?;
        Ok((Holder::Tile(self.materialise(operand)), self.shape(operand).to_vec()))
    }

    pub fn take(&mut self, holder: &Holder, part: &Part) -> Value {
        let at = part.at.clone();
        let value = self.value(match *holder {
            Holder::Tensor(tensor) => Op::Load { tensor, at },
            Holder::Tile(tile) => Op::Extract { tile, at },
        });
        if !part.has_new_axes() {
            return value;
        }
        self.value(Op::Broadcast { value, axes: part.axes.clone(), shape: part.shape.clone() })
    }

    /// The place that a name with any number of subscripts stands for.
    pub fn place(&mut self, target: &'m Expr) -> Result<Assignable<'m>> {
        if let ExprKind::Subscript(base, entries) = &target.kind {
            let outer = self.at(base.site, |this| this.place(base))?;
            if outer.part.has_new_axes() {
                return Err(self.error("only the last subscript of a target can hold `None`"));
            }
            let inner = self.part(&outer.part.shape, entries)?;
            let at = Subscript::compose(&outer.part.at, &inner.at);
            return Ok(Assignable { part: Part { at, ..inner }, ..outer });
        }
        let name = target.as_name().expect("the parser has checked the target");
        self.localise(name);
        match self.lookup(name)? {
            Item::Tensor(tensor) if !tensor.is_writable => Err(self
                .error(format!("`{name}` is an input, so it cannot be stored to"))
                .with_help(format!(
                    "declare it `Out[...]` or `InOut[...]`, or copy it: `t = {name}`"
                ))),
            Item::Tuple(_) => Err(self.error("a tuple cannot be changed")),
            item => {
                let (holder, shape) = self.holder(item)?;
                Ok(Assignable { name, holder, part: Part::of(Subscript::whole(&shape)) })
            }
        }
    }

    pub fn write(&mut self, place: Assignable<'m>, operand: Operand) -> Result<()> {
        let Assignable { name, holder, part } = place;
        let dtype = match holder {
            Holder::Tensor(tensor) => self.builder.kernel()[tensor].ty.dtype,
            Holder::Tile(tile) => self.builder.ty(tile).dtype,
        };
        let value = self.convert(operand, dtype)?;
        let Some(mut value) = self.fit(value, &part.shape)? else {
            let (from, to) = (self.show_shape(self.shape(operand)), self.show_shape(&part.shape));
            return Err(self
                .error(format!("a tile of shape {from} cannot be assigned to one of shape {to}"))
                .with_help("slice or reduce the value, or give equal axes the same dim"));
        };
        if part.has_new_axes() {
            let mut at = vec![Subscript::Point(0.into()); part.shape.len()];
            part.axes
                .iter()
                .for_each(|&axis| at[axis] = Subscript::prefix(part.shape[axis].clone()));
            value = self.value(Op::Extract { tile: value, at });
        }
        match holder {
            Holder::Tensor(tensor) => drop(self.push(Op::Store { tensor, at: part.at, value })),
            Holder::Tile(tile) => {
                let changed = self.value(Op::Insert { tile, at: part.at, value });
                self.bind(name, changed.into());
            }
        }
        Ok(())
    }

    fn entries(&mut self, exprs: &'m [Expr]) -> Result<Vec<(Entry, Site)>> {
        let mut entries = Vec::new();
        for expr in exprs {
            match &expr.kind {
                ExprKind::Ellipsis => entries.push((Entry::Ellipsis, expr.site)),
                ExprKind::Slice(parts) => {
                    let [start, stop, step] = &**parts;
                    let parts = [self.bound(start)?, self.bound(stop)?, self.step(step)?];
                    entries.push((Entry::Slice(parts), expr.site));
                }
                _ => {
                    let items = match self.expression(expr)? {
                        Item::Tuple(items) if exprs.len() == 1 => items.to_vec(),
                        item => vec![item],
                    };
                    for item in items {
                        let index = self.at(expr.site, |this| this.optional(item, "an index"))?;
                        entries.push((index.map_or(Entry::NewAxis, Entry::Index), expr.site));
                    }
                }
            }
        }
        Ok(entries)
    }

    fn optional(&mut self, item: Item<'m>, what: &str) -> Result<Option<Value>> {
        if let Item::None = item {
            return Ok(None);
        }
        let operand = self.operand_of(item)?;
        self.integer(operand, what).map(Some)
    }

    fn bound(&mut self, expr: &'m Option<Expr>) -> Result<Option<Value>> {
        let Some(expr) = expr else { return Ok(None) };
        let item = self.expression(expr)?;
        self.at(expr.site, |this| this.optional(item, "a slice's bound"))
    }

    fn step(&mut self, expr: &'m Option<Expr>) -> Result<Option<Value>> {
        let Some(expr) = expr else { return Ok(None) };
        match self.expression(expr)? {
            Item::None => Ok(None),
            item => self.at(expr.site, |this| {
                let operand = this.operand_of(item)?;
                this.nonzero_step(operand).map(Some)
            }),
        }
    }

    fn part(&mut self, shape: &[Sym], entries: &'m [Expr]) -> Result<Part> {
        let mut entries = self.entries(entries)?;
        let count =
            |test: fn(&Entry) -> bool| entries.iter().filter(|(each, _)| test(each)).count();
        let given = count(|entry| matches!(entry, Entry::Index(_) | Entry::Slice(_)));
        let Some(skipped) = shape.len().checked_sub(given) else {
            let what = match shape {
                [] => "a scalar".into(),
                _ => format!("shape {}", self.show_shape(shape)),
            };
            return Err(self.error(format!("too many subscripts: {given} for {what}")));
        };
        match count(|entry| matches!(entry, Entry::Ellipsis)) {
            0 => entries.push((Entry::Ellipsis, self.builder.site)),
            1 => {}
            _ => return Err(self.error("a subscript can hold only one `...`")),
        }

        let mut part = Part::of(Vec::new());
        for (entry, site) in entries {
            let sizes = &shape[part.at.len()..];
            let taken = match entry {
                Entry::Index(index) => vec![self.at(site, |this| this.point(index, &sizes[0]))?],
                Entry::Slice(parts) => vec![self.at(site, |this| this.slice(parts, &sizes[0]))?],
                Entry::Ellipsis => Subscript::whole(&sizes[..skipped]),
                Entry::NewAxis => {
                    part.shape.push(1.into());
                    continue;
                }
            };
            for length in Subscript::shape(&taken) {
                part.axes.push(part.shape.len());
                part.shape.push(length);
            }
            part.at.extend(taken);
        }
        self.check_rank(part.shape.len())?;
        Ok(part)
    }

    fn point(&mut self, index: Value, size: &Sym) -> Result<Subscript> {
        let exact = self.facts().exact(index);
        self.spend_on_proofs([&exact, size])?;
        if !self.facts().is_in_range(&exact, size) {
            let facts = self.facts();
            if let Some(literal) = size.as_constant()
                && self.guards == 0
                && (facts.is_at_most(size, &exact) || facts.is_less(&exact, &-size))
            {
                let error = self.error(format!("this index is out of range for size {literal}"));
                return Err(match literal {
                    0 => error,
                    _ => error.with_help(format!("indices run from -{literal} to {}", literal - 1)),
                });
            }
            let position = self.position(index);
            self.check(Check::Index { index, size: size.clone(), position });
        }
        Ok(Subscript::Point(self.count_from_start(exact, size)))
    }

    /// An index or a bound that counts from the end if it is negative, counted from the start.
    pub fn count_from_start(&mut self, index: Sym, size: &Sym) -> Sym {
        if self.facts().is_nonnegative(&index) {
            return index;
        }
        if self.facts().is_less(&index, &0.into()) {
            return index + size;
        }
        let [index, size, zero] = [&index, size, &0.into()].map(|sym| self.size(sym));
        let is_negative = self.map(Elementwise::Lt, &[index, zero]);
        let wrapped = self.map(Elementwise::Add, &[index, size]);
        self.map(Elementwise::Select, &[is_negative, wrapped, index]).into()
    }

    /// Where a faulty index is said to be: in what it was read from, else in the innermost loop.
    fn position(&mut self, index: Value) -> Sym {
        let trip = self.counter.map_or(0.into(), Sym::from);
        self.origin(index).map_or(trip, |(first, _)| first)
    }

    /// Where `index` lies in the tensor or tile that it was read from, if it was: the row-major
    /// position of its first element, and the step along each of its axes.
    pub fn origin(&mut self, mut index: Value) -> Option<(Sym, Vec<Sym>)> {
        let kernel = self.builder.kernel();
        // An index is cast at most a few times; a longer trail is not worth following.
        for _ in 0..limits::RANK {
            match kernel.definition(index) {
                Some(Op::Map(Elementwise::Cast(_), args)) => index = args[0],
                _ => break,
            }
        }
        let (at, shape) = match kernel.definition(index)? {
            Op::Load { tensor, at } => (at.clone(), kernel[*tensor].ty.shape.clone()),
            Op::Extract { tile, at } => (at.clone(), kernel.ty(*tile).shape.clone()),
            _ => return None,
        };
        Some(self.row_major(&at, &shape))
    }

    /// The row-major position in `shape` of the first element that `at` takes, and its steps.
    pub fn row_major(&mut self, at: &[Subscript], shape: &[Sym]) -> (Sym, Vec<Sym>) {
        let (mut first, mut steps) = (Sym::default(), Vec::new());
        for (subscript, size) in at.iter().zip(shape) {
            steps = steps.into_iter().map(|step| self.lighten(step * size)).collect();
            let (Subscript::Point(start) | Subscript::Range { start, .. }) = subscript;
            first = self.lighten(first * size + start);
            if let Subscript::Range { step, .. } = subscript {
                steps.push(step.clone());
            }
        }
        (first, steps)
    }
}
