//! Statements, and the blocks that hold them.

use super::lengths::Length::{self, *};
use super::{Counter, Holder, ROWS, Sort, Writer};
use crate::parameter::Purpose;
use tilex_abi::Role;

const DEEPEST_INDENT: usize = 4;

impl Writer<'_> {
    pub(super) fn top_level(&mut self) {
        let whole_tensors = self.random.pick(&[0, 0, 0, 40, 100]);
        while self.budget > 0 {
            if self.random.percent(whole_tensors) { self.statement() } else { self.parallel() }
        }
        self.store_unread(0);
        while self.parameters.iter().all(|parameter| parameter.role == Role::In) {
            self.store();
        }
    }

    fn depth(&self) -> usize {
        self.random.pick(&[0, 1, 1, 1, 2, 2, 2, 3])
    }

    fn statement(&mut self) {
        self.budget = self.budget.saturating_sub(1);
        let can_nest = self.indent < DEEPEST_INDENT && self.budget > 0;
        let own = self.random.any(self.holders.iter().filter(|each| self.is_own(each)).cloned());
        // Changing a variable matters most where a loop or a branch must carry the change out.
        let is_nested = self.indent > 1 + usize::from(self.programs > 0);
        match (self.random.between(0..=if is_nested { 139 } else { 99 }), own) {
            (0..=15, _) if can_nest => self.range(),
            (16..=27, _) if can_nest => self.branch(),
            (28..=34, _) if can_nest => self.new_length(),
            (35..=37, _) if self.random.percent(self.daring) => {
                let form =
                    self.random.pick(&["N != 3", "N + 30 > M", "? % 29 != 1", "? < 1 << 62"]);
                let condition = form.replace('?', &format!("i64({})", self.varying()));
                self.line(format!("assert {condition}"));
            }
            (35..=57, _) => self.store(),
            (58..=66 | 100..=119, Some(variable)) => self.reassign(&variable),
            (67..=78 | 120..=131, Some(_)) => self.assign_part(),
            (79..=81 | 132..=139, Some(variable)) => self.swap(&variable),
            _ => self.define(self.sort(), self.shape()),
        }
    }

    /// Writes `header` and a block under it, in which `counters` and `lengths` are known.
    fn block(&mut self, header: String, counters: &[Counter], lengths: &[Length], most: usize) {
        self.line(header);
        let (holders, known, written) = (self.holders.len(), self.lengths.len(), self.body.len());
        self.counters.extend_from_slice(counters);
        // A trip takes time even if it computes nothing.
        self.count_work(&[]);
        self.lengths.extend_from_slice(lengths);
        self.indent += 1;
        let rest = self.budget.saturating_sub(most);
        while self.budget > rest || self.body.len() == written {
            self.statement();
        }
        self.store_unread(holders);
        self.indent -= 1;
        self.lengths.truncate(known);
        self.counters.truncate(self.counters.len() - counters.len());
        let inner = self.holders.split_off(holders);
        self.holders.extend(inner.into_iter().filter(|holder| holder.role.is_some()));
    }

    fn parallel(&mut self) {
        let extents = match self.random.between(0..=19) {
            0..=13 => vec![Dim(ROWS)],
            14..=16 => vec![Dim(ROWS), Dim("A")],
            17 => vec![Dim(ROWS), Fixed(3)],
            _ => vec![self.random.pick(&[Dim("N"), Dim("A"), Fixed(5)])],
        };
        let counter = |below: &Length| Counter { name: self.name("p"), below: below.clone() };
        let counters: Vec<_> = extents.iter().map(counter).collect();
        let names: Vec<_> = counters.iter().map(|counter| counter.name.as_str()).collect();
        let extents: Vec<_> = extents.iter().map(Length::to_string).collect();
        let header = format!("for {} in parallel({}):", names.join(", "), extents.join(", "));
        self.programs = counters.len();
        self.block(header, &counters, &[], self.random.pick(&[2, 3, 9, 9, 9]));
        self.programs = 0;
    }

    /// Makes it likely that a loop or a branch has variables to carry.
    fn prepare_to_carry(&mut self) {
        if !self.holders.iter().any(|holder| self.is_own(holder)) && self.random.percent(80) {
            let (sort, shape) = (self.sort(), self.shape());
            for _ in 0..self.random.pick(&[1, 1, 2]) {
                self.define(sort, shape.clone());
            }
        }
    }

    fn range(&mut self) {
        self.prepare_to_carry();
        let (name, dim) = (self.name("k"), self.random.pick(&["N", "N", "M"]));
        let mut lengths = Vec::new();
        let (arguments, below) = match self.random.between(0..=9) {
            0..=1 => {
                let count = self.random.between(1..=4);
                (count.to_string(), Fixed(count))
            }
            2..=4 => (format!("({} % 5)", self.varying()), Fixed(4)),
            5 => (format!("(i64({}) % 3), {dim}", self.varying()), Dim(dim)),
            6 => {
                let step = self.random.pick(&[2, 4, 8, 20]);
                lengths.push(Part(dim, vec![format!("{name}:{name} + {step}")]));
                (format!("0, {dim}, {step}"), Dim(dim))
            }
            _ => {
                let form = self.random.pick(&["n", "n", "n", "1, n", "n - 1, -1, -1"]);
                let slice = self.random.pick(&[":i + 1", "i:"]).replace('i', &name);
                lengths.extend(self.random.percent(20).then(|| Part(dim, vec![slice])));
                (form.replace('n', dim), Dim(dim))
            }
        };
        let header = format!("for {name} in range({arguments}):");
        self.block(header, &[Counter { name, below }], &lengths, self.random.between(1..=3));
    }

    fn branch(&mut self) {
        self.prepare_to_carry();
        for (keyword, chance) in [("if", 100), ("elif", 20)] {
            if self.random.percent(chance) {
                let condition = match self.random.between(0..=2) {
                    0 => format!("({} % 3 != 1)", self.varying()),
                    _ => self.expression(Sort::Bool, &[], self.random.between(1..=2)),
                };
                self.block(format!("{keyword} {condition}:"), &[], &[], self.random.between(1..=2));
            }
        }
        if self.random.percent(45) {
            self.block("else:".into(), &[], &[], 1);
        }
    }

    /// Brings in a length that is sliced from a dim, or is known only at run time.
    fn new_length(&mut self) {
        let dim = self.random.pick(&["N", "N", "M"]);
        let is_computed = self.random.percent(60);
        const COMPUTED: &[&[&str]] =
            &[&[":n"], &[":n", "d - n:"], &["n:"], &["n:n + 3"], &["n::-1"], &["::n + 1"]];
        const FIXED: &[&[&str]] =
            &[&["1:", ":-1"], &["::2", "::-2"], &["1::2"], &[":5"], &["2:-1:3"]];
        // These agree at some sizes only, and at others one of them has the length 1.
        const UNEQUAL: &[&[&str]] = &[
            &[":", ":M"],
            &[":", "3:"],
            &[":", ":1"],
            &["1:", "::2"],
            &[":2", "-3:"],
            &["4:", ":"],
        ];
        let slices = self.random.pick(match is_computed {
            _ if self.random.percent(self.daring) => UNEQUAL,
            true => COMPUTED,
            false => FIXED,
        });
        let name = self.name("n");
        if is_computed {
            // A dim alone, or a counter too, decides whether programs can share a packet.
            let value = match self.random.between(0..=3) {
                0 => format!("{dim} // 2"),
                1 => format!("minimum({dim}, M + 1)"),
                2 => format!("clamp(i64({}), 0, {dim})", self.varying()),
                _ => format!("i64({}) % ({dim} + 1)", self.varying()),
            };
            self.line(format!("{name} = {value}"));
        }
        let spell = |slice: &&str| slice.replace('n', &name).replace('d', dim);
        self.lengths.push(Part(dim, slices.iter().map(spell).collect()));
    }

    fn define(&mut self, sort: Sort, axes: Vec<Length>) {
        let value = match self.random.percent(18) {
            true if axes.is_empty() => self.literal(sort).into(),
            true => self.constant(sort, &axes),
            false => self.expression(sort, &axes, self.depth()),
        };
        let name = self.name("v");
        self.line(format!("{name} = {value}"));
        let (purpose, is_shared) = (Purpose::Data, self.programs == 0);
        self.holders.push(Holder {
            name,
            sort,
            axes,
            role: None,
            purpose,
            is_shared,
            is_unread: true,
        });
    }

    fn update(&self, sort: Sort) -> &'static str {
        self.random.pick(match sort {
            Sort::Float => &["+=", "+=", "-=", "*="],
            Sort::Integer => &["+=", "+=", "-=", "*=", "^="],
            Sort::Bool => &["|=", "&=", "^="],
        })
    }

    /// Assigns to a subscript, from a value that may broadcast.
    fn assign(&mut self, target: &str, sort: Sort, shape: &[Length]) {
        let operator = if self.random.percent(25) { self.update(sort) } else { "=" };
        let value = match self.random.percent(80) {
            true => self.expression(sort, shape, self.depth()),
            false => self.operand(sort, shape, self.depth()),
        };
        self.line(format!("{target} {operator} {value}"));
    }

    fn reassign(&mut self, Holder { name, sort, axes, .. }: &Holder) {
        // Paths must provably agree on a shape, which two spellings of one part may not.
        if axes.iter().any(Length::is_part) {
            self.assign(&format!("{name}[...]"), *sort, axes);
        } else if !axes.is_empty() && self.random.percent(self.indexing) {
            let value = self.scatter(name, *sort, axes, self.depth().min(1));
            self.line(format!("{name} = {value}"));
        } else if self.random.percent(50) {
            let value = self.operand(*sort, axes, self.depth());
            self.line(format!("{name} {} {value}", self.update(*sort)));
        } else {
            let value = self.expression(*sort, axes, self.depth());
            self.line(format!("{name} = {value}"));
        }
        self.set_unread(name, true);
    }

    fn assign_part(&mut self) {
        let tiles = self.holders.iter().filter(|each| each.role.is_none() && !each.axes.is_empty());
        let Some(tile) = self.random.any(tiles.cloned()) else { return self.store() };
        let skipped = if tile.is_shared { self.programs } else { 0 };
        let kept = tile.axes.iter().skip(skipped).filter(|_| self.random.percent(45));
        let part = |axis: &Length| match *axis {
            Dim(dim) if self.random.percent(70) => {
                let known = self.lengths.iter().rfind(|each| each.is_part() && each.fits(axis));
                let slices = self.random.pick(&[["1:", ":-1"], ["::2", "::-2"]]);
                known.cloned().unwrap_or(Part(dim, slices.map(Into::into).into()))
            }
            Fixed(size) => Fixed(self.random.between(size.min(2)..=size)),
            _ => axis.clone(),
        };
        let shape: Vec<_> = kept.map(part).collect();
        let Some(target) = self.place(&tile, &shape) else { return self.store() };
        self.assign(&target, tile.sort, &shape);
        self.set_unread(&tile.name, true);
    }

    fn swap(&mut self, first: &Holder) {
        let is_alike = |other: &&Holder| {
            self.is_own(other)
                && other.name != first.name
                && (other.sort, &other.axes) == (first.sort, &first.axes)
        };
        match self.random.any(self.holders.iter().filter(is_alike).cloned()) {
            Some(second) if !first.axes.iter().any(Length::is_part) => {
                let forms = ["a, b = b, a", "a, b = b, a", "a, b = b, (a ^ b)", "a = b"];
                let form = self.random.pick(&forms);
                let form =
                    if first.sort == Sort::Float { form.replace('^', "+") } else { form.into() };
                self.line(form.replace('a', &first.name).replace('b', &second.name));
                self.set_unread(&first.name, true);
                self.set_unread(&second.name, true);
            }
            _ => self.reassign(first),
        }
    }

    fn store(&mut self) {
        let shape = self.shape();
        if let Some((target, sort)) = self.target(self.sort(), &shape) {
            self.assign(&target, sort, &shape);
        }
    }

    /// Stores the variables from `first` on that would otherwise be dead code.
    fn store_unread(&mut self, first: usize) {
        for index in first..self.holders.len() {
            let Holder { name, sort, axes, is_unread, .. } = self.holders[index].clone();
            if is_unread && let Some((target, into)) = self.target(sort, &axes) {
                let value =
                    if into == sort { name } else { format!("{}({name})", self.dtype(into)) };
                self.line(format!("{target} = {value}"));
            }
        }
    }
}
