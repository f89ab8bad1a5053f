//! One variant of a phase as a device kernel: what a core does first, and its loop over programs.

use super::loads::Runs;
use super::memory::Home;
use super::moves::Offsets;
use super::operand::{Lanes, Operand, Position, Spread};
use super::stage::{Source, Write};
use super::state::{Fields, Lowering, Shared, tensor_of};
use super::steps::RECORD;
use super::unit::{Capacities, Unit};
use super::windows::Stretch;
use crate::describe::{Builder, Control, Elem, Expr, Node, Statement, Tensor, int};
use tilex_abi::DType;
use tilex_planner::npu::{ASCEND_910B, Kind, Layout, Order, Variant, Variants};
use tilex_planner::{Forced, Phase};
use tilex_xir::analysis::{Relation, relation};
use tilex_xir::ir::{Kernel, Op};

/// Rows start on a block in every type that the phase's tiles have.
fn row_unit(kernel: &Kernel, phase: &Phase) -> i64 {
    let mut smallest = 4;
    kernel.walk(phase.body, &mut |inst| {
        let (op, results) = (&kernel[inst].op, &kernel[inst].results);
        let (value, is_copied) = match (op, &results[..]) {
            (Op::Store { value, .. }, _) => (*value, true),
            (_, &[result]) => (result, matches!(op, Op::Load { .. })),
            _ => return,
        };
        let ty = kernel.ty(value);
        if !ty.is_scalar() && (is_copied || ty.dtype != DType::Bool) {
            smallest = smallest.min(ty.dtype.size() as i64);
        }
    });
    ASCEND_910B.block_bytes / smallest
}

fn capacities(shared: &Shared, variant: &Variant, size: &Expr, row_unit: i64) -> Capacities {
    let shapes = variant.shapes();
    if variant.kind != Kind::Batched {
        let has_rows = shapes.iter().any(|shape| shape.len() > 1);
        let column = int(if has_rows { ASCEND_910B.most_rows() } else { 1 });
        return Capacities { block: size.clone(), row: size.clone(), column, ramp: size.clone() };
    }
    let hoisted = variant.hoisted.iter().map(|&row| &shared.problem.kernel.ty(row).shape[..]);
    let mut lengths: Vec<_> = shapes.into_iter().chain(hoisted).flatten().collect();
    lengths.sort();
    lengths.dedup();
    let pitches = lengths.into_iter().map(|len| shared.length(len).round_up(row_unit));
    let row = pitches.reduce(|a, b| a.most(b)).unwrap_or(int(0));
    Capacities { block: size * &row, ramp: size + &row, row, column: size.clone() }
}

impl<'a> Lowering<'a> {
    /// `scratch` is the number of the first scratch tensor that it may make.
    pub fn of(
        shared: &'a Shared<'a>,
        (phase, variants, variant): (&'a Phase, &'a Variants, &'a Variant),
        fields: Fields,
        forced: &Forced,
        (earlier_records, scratch): (i64, u32),
    ) -> Self {
        let (kernel, row_unit) = (shared.problem.kernel, row_unit(shared.problem.kernel, phase));
        let joins_rows = variant.kind != Kind::Batched && forced.npu.layout != Some(Layout::Padded);
        let mut this = Self {
            unit: Unit::new(capacities(shared, variant, &fields.size, row_unit), joins_rows),
            shared,
            kernel,
            phase,
            variant,
            host_checks: &variants.host_checks,
            fields,
            row_unit,
            earlier_records,
            copies: Default::default(),
            scalars: Default::default(),
            hoisted: Default::default(),
            partials: Default::default(),
            tables: Default::default(),
            sliders: Vec::new(),
            grouped: Default::default(),
            group: None,
            runs: None,
            temps: Default::default(),
            slab: int(0),
            part: int(0),
            segment: Builder::default().core(),
            fold_row: (int(0), int(1)),
            longest_row: int(0),
            reads: &[],
            computed: Default::default(),
            scratch,
            slabs: Vec::new(),
            narrows: false,
            can_fail: false,
        };
        this.begin(variants);
        let extents: Vec<_> = phase.extents.iter().map(|extent| this.length(extent)).collect();
        this.with_folds(|this| {
            if this.is_batched() {
                this.batches(&extents);
            } else if variant.is_grouped() {
                this.group = Some(this.groups(&extents));
            } else {
                this.one_by_one(&extents);
            }
        });
        this
    }

    fn begin(&mut self, variants: &Variants) {
        if self.earlier_records > 0 {
            self.unit.k.comment("What a phase that has failed left behind is not safe to use.");
            self.each("word", 0, &self.shared.cores * self.earlier_records, |this, word| {
                let kind = Expr::from(Node::Global(Tensor::Status.at(Elem::I64, word * RECORD)));
                this.when(kind.differs(0), |this| this.unit.k.push(Statement::Return));
            });
        }
        self.watch_tensors();
        for &scalar in &variants.scalars {
            self.scalar(self.kernel[scalar].inst.expect("it has a definition"));
        }
        self.load_tables();
        for &row in &self.variant.hoisted {
            let ty = self.kernel.ty(row);
            let to = self.in_ub(
                ty.dtype,
                self.lane_elem(row),
                vec![self.shared.length(&ty.shape[0])],
                false,
            );
            self.narrows |= ty.dtype == DType::I64 && to.elem() == Elem::I32;
            let mut work = self.over(&ty.shape);
            work.writes.push(Write::whole(Source::Snapshot(row), to.clone()));
            self.run(&work, &mut |_, _, _, _| {});
            if let (Home::Local(view), Elem::F32 | Elem::I32) = (&to.home, to.elem())
                && self.is_packed()
            {
                self.unit.tile_once(view, &self.shared.length(&ty.shape[0]));
            }
            self.hoisted.insert(row, to);
        }
    }

    /// Those of which each program writes its own elements.
    pub fn written_tensors(&self) -> Vec<Tensor> {
        let is_folded = |param| self.variant.folds.iter().any(|fold| fold.tensor == param);
        let stored =
            self.kernel.params.keys().filter(|&param| self.is_stored(param) && !is_folded(param));
        stored.map(|param| tensor_of(self.kernel, param)).collect()
    }

    /// Has the flags cover each tensor of which an element may be touched twice, once to write it.
    fn watch_tensors(&mut self) {
        let (kernel, body, facts) = (self.kernel, self.phase.body, &self.shared.problem.facts);
        let repeats =
            self.phase.is_ordered() || kernel.contains(body, |op| matches!(op, Op::For { .. }));
        for param in kernel.params.keys() {
            let (mut stores, mut is_loaded) = (Vec::new(), false);
            kernel.walk(body, &mut |inst| match &kernel[inst].op {
                Op::Store { tensor, at, .. } if *tensor == param => stores.push(at),
                Op::Load { tensor, .. } => is_loaded |= *tensor == param,
                _ => {}
            });
            let meets_earlier = |at: usize| {
                stores[..at].iter().any(|it| relation(facts, it, stores[at]) != Relation::Disjoint)
            };
            if !stores.is_empty() && (repeats || is_loaded || (0..stores.len()).any(meets_earlier))
            {
                self.unit.k.watch(tensor_of(kernel, param));
            }
        }
    }

    /// The present segment of `0..total`.
    pub fn share(&mut self, total: Expr) -> [Expr; 2] {
        self.unit.k.share_of(self.segment.clone(), total, 1)
    }

    /// Sets the coordinates from the number of a program.
    pub fn locate(&mut self, extents: &[Expr], mut number: Expr) {
        let counters = &self.kernel[self.phase.body].params;
        for (axis, (&counter, extent)) in counters.iter().zip(extents).enumerate().rev() {
            let coordinate = self
                .unit
                .define(Elem::I64, if axis == 0 { number.clone() } else { &number % extent });
            let coordinate = match self.is_batched() && axis + 1 == extents.len() {
                true => Position::rows_from(coordinate).into(),
                false => Operand::integer(coordinate),
            };
            self.scalars.insert(counter, coordinate);
            number = number / extent;
        }
    }

    /// Starts the program with this number.
    pub fn enter(&mut self, extents: &[Expr], number: Expr) {
        self.locate(extents, number);
        if !self.phase.is_ordered() {
            self.unit.k.push(Statement::Apart(self.written_tensors()));
        }
        self.allocate_temporaries();
    }

    /// Runs a program or a batch. `pass` is as in [`Self::run_steps`].
    fn run_program(&mut self, pass: Option<i64>) {
        let stretch = match self.is_batched() {
            true => Stretch { count: self.unit.frame.rows.clone(), most: self.fields.size.clone() },
            false => Stretch { count: int(1), most: int(1) },
        };
        self.with_windows(&stretch, |this| this.run_steps(&this.variant.schedule.steps, pass));
        assert!(self.copies.has_stored_all(), "a part of a row is still waiting for the others");
    }

    /// A batch lies along one coordinate, and those before it are the same for all of it.
    fn batches(&mut self, extents: &[Expr]) {
        let (size, last) = (self.fields.size.clone(), extents.len() - 1);
        if !self.variant.spans_runs {
            return self.each_batch(extents, &size, |this, first, rows| {
                this.unit.frame.rows = rows;
                this.enter(extents, first);
                this.run_program(None);
            });
        }
        let len = self.shared.length(&self.shared.problem.facts.expand(&self.phase.extents[last]));
        let numbers = Offsets::new(size.clone(), int(0), vec![[len.clone(), int(1)]]);
        let numbers = Lanes {
            view: self.unit.offsets_in_ub(numbers, 1),
            spread: Spread::Column,
            is_mask: false,
        };
        self.each_batch(&extents[..last], &(size / &len), |this, first, count| {
            this.unit.frame.rows = this.unit.k.define("rows", &count * &len);
            this.enter(&extents[..last], first);
            let counters = &this.kernel[this.phase.body].params[last - 1..];
            let runs =
                Runs { first: this.scalars[&counters[0]].position().first(), count, len, numbers };
            this.scalars
                .extend(counters.iter().copied().zip(runs.coordinates().map(Operand::from)));
            this.runs = Some(runs);
            this.run_program(None);
        });
    }

    /// Runs this core's batches of up to `size` along the last of `extents`. `batch` is given the number of the
    /// first point of each, and how many it has.
    pub fn each_batch(
        &mut self,
        extents: &[Expr],
        size: &Expr,
        batch: impl FnOnce(&mut Self, Expr, Expr),
    ) {
        let (line, outer) = extents.split_last().expect("a batch has programs");
        let [mut begin, mut end] = self.share(Expr::product(extents));
        // Where the last coordinate is outermost: the start and the length of the batch that has the `n`th point,
        // and the points before that one in all the batches that have the same start.
        let batch_of = |n: &Expr| {
            let lines = Expr::product(outer);
            let first = n / (size * &lines) * size;
            (first.clone(), size.least(line - &first), n - first * lines)
        };
        let is_turned = self.variant.order == Order::LastOutermost;
        if is_turned {
            [begin, end] = [("from", begin), ("to", end)].map(|(name, n)| {
                let (_, len, before) = batch_of(&n);
                self.unit.k.define(name, n - before % len.most(1))
            });
        }
        let next = &self.unit.k.variable("next", begin);
        self.repeat_while(next.less(&end), |this| {
            let (first, count) = if is_turned {
                let (first, len, before) = batch_of(next);
                let len = this.unit.k.define("batch", len);
                (this.unit.k.define("first", before / &len * line + first), len)
            } else {
                let left = if outer.is_empty() {
                    &end - next
                } else {
                    (&end - next).least(line - next % line)
                };
                (next.clone(), this.unit.k.define("batch", size.least(left)))
            };
            batch(this, first, count.clone());
            this.unit.k.assign(next, next + count);
        });
        self.unit.k.may_be_empty();
        self.unit.k.alternate();
    }

    fn one_by_one(&mut self, extents: &[Expr]) {
        let splits = self.variant.kind == Kind::Streamed && self.variant.can_split;
        let parts = &if splits { self.fields.parts.clone() } else { int(1) };
        let programs = if self.variant.is_collapsed() { int(1) } else { Expr::product(extents) };
        let [begin, end] = &self.share(&programs * parts);
        self.steps("unit", [begin, end, &int(1)], |this, unit| {
            // Programs differ in size, as the last band of columns does, and first parts have more to do. So a core
            // takes neighbouring programs, and a different part of each.
            let mut program = if splits { unit % &programs } else { unit.clone() };
            let part = (unit / &programs + &program) % parts;
            if let ([outer @ .., line], Order::LastOutermost) = (extents, this.variant.order) {
                let lines = Expr::product(outer);
                program = this.unit.k.define("program", &program % &lines * line + program / lines);
            }
            this.part = this.unit.define(Elem::I64, part);
            // The parts of a program run on several cores, so its temporaries cannot be a core's.
            let is_split = parts.greater(1);
            this.slab = is_split.select(&program, this.unit.k.core().0);
            this.fold_row =
                (is_split.select(&program, &this.segment.0), is_split.or(unit.equals(begin)));
            this.enter(extents, program);
            this.run_program(splits.then_some(0));
        });
        self.unit.k.may_be_empty();
        if self.variant.kind == Kind::Resident {
            self.unit.k.alternate();
        }
    }
}
