//! One variant of a phase as a device kernel: what a core does first, and its loop over programs.

use super::memory::{Home, Memory};
use super::operand::{Operand, Position};
use super::reduce::elem_of;
use super::stage::{Source, Write};
use super::state::{Fields, Lowering, Shared, TOO_MANY, tensor_of};
use super::steps::RECORD;
use super::unit::{Capacities, Unit};
use crate::describe::{Control, Elem, Expr, Function, Node, Pieces, Statement, Tensor, int};
use tilex_abi::DType;
use tilex_planner::Phase;
use tilex_planner::npu::{ASCEND_910B, Grouped, Kind, Piece, Variant, Variants, group_size};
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
    let stages = variant.schedule.stages();
    if variant.kind != Kind::Batched {
        let has_rows = stages.iter().any(|stage| stage.shape.len() > 1);
        let column = int(if has_rows { ASCEND_910B.most_rows() } else { 1 });
        return Capacities { block: size.clone(), row: size.clone(), column, ramp: size.clone() };
    }
    let hoisted = variant.hoisted.iter().map(|&row| &shared.problem.kernel.ty(row).shape);
    let mut lengths: Vec<_> = stages.iter().map(|it| &it.shape).chain(hoisted).flatten().collect();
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
        earlier_records: i64,
        scratch: u32,
    ) -> Self {
        let (kernel, row_unit) = (shared.problem.kernel, row_unit(shared.problem.kernel, phase));
        let mut this = Self {
            unit: Unit::new(capacities(shared, variant, &fields.size, row_unit)),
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
            grouped: Default::default(),
            temps: Default::default(),
            slab: int(0),
            part: int(0),
            reads: &[],
            computed: Default::default(),
            scratch,
            slabs: Vec::new(),
            narrows: false,
            can_fail: false,
        };
        this.begin(variants);
        let extents: Vec<_> = phase.extents.iter().map(|extent| this.length(extent)).collect();
        if this.is_batched() {
            this.batches(&extents)
        } else if !variant.grouped.is_empty() {
            this.groups(&extents)
        } else {
            this.one_by_one(&extents)
        }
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
            work.writes.push(Write {
                from: Source::Snapshot(row),
                to: to.clone(),
                at: None,
                fills_rows: true,
            });
            self.run(&work, &mut |_, _, _, _| {});
            if let (Home::Local(view), Elem::F32 | Elem::I32) = (&to.home, to.elem())
                && self.is_packed()
            {
                self.unit.tile_once(view, &self.shared.length(&ty.shape[0]));
            }
            self.hoisted.insert(row, to);
        }
    }

    pub fn written_tensors(&self) -> Vec<Tensor> {
        let stored = self.kernel.params.keys().filter(|&param| self.is_stored(param));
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

    /// Sets the coordinates from the number of a program, and starts it.
    fn enter(&mut self, extents: &[Expr], mut number: Expr) {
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
        if !self.phase.is_ordered() {
            self.unit.k.push(Statement::Apart(self.written_tensors()));
        }
        self.allocate_temporaries();
    }

    /// A batch stays within one run of the last coordinate, so the others are the same for all of it.
    fn batches(&mut self, extents: &[Expr]) {
        let [begin, end] = &self.unit.k.share(Expr::product(extents), 1);
        let next = &self.unit.k.variable("next", begin);
        self.repeat_while(next.less(end), |this| {
            let line = &extents[extents.len() - 1];
            let left = if extents.len() == 1 {
                end - next
            } else {
                (end - next).least(line - next % line)
            };
            let rows = this.unit.k.define("rows", this.fields.size.least(left));
            this.unit.frame.rows = rows.clone();
            this.enter(extents, next.clone());
            this.run_steps(&this.variant.schedule.steps, None);
            this.unit.k.assign(next, next + rows);
        });
        self.unit.k.may_be_empty();
        self.unit.k.alternate();
    }

    /// The programs run one by one, on rows that come and go together.
    fn groups(&mut self, extents: &[Expr]) {
        let (kernel, grouped) = (self.kernel, &self.variant.grouped);
        let piece = |each: &Grouped| {
            let ty = &kernel[each.tensor].ty;
            let lengths = ty.shape[1..].iter().map(|len| self.shared.length(len));
            let len = lengths.fold(int(1), |all, len| Function::Times.of(all, len));
            Piece { parts: 1, len, bytes: elem_of(ty.dtype).size(), is_load: !each.is_stored }
        };
        let pieces = Vec::from_iter(grouped.iter().map(piece));
        let size = &group_size(&ASCEND_910B, &pieces);
        let [begin, end] = &self.unit.k.share(extents[0].clone(), 1);
        self.chunks(["first", "rows"], [begin, end, size], |this, first, rows| {
            let mut stores = Vec::new();
            for (each, Piece { len, .. }) in grouped.iter().zip(&pieces) {
                let memory = this.tensor(each.tensor);
                let view = this.unit.buffer(memory.elem(), &(size * len.least(TOO_MANY)));
                let global = tensor_of(kernel, each.tensor).at(view.elem, first * len);
                if each.is_loaded {
                    this.unit.k.load(&view, global.clone(), Pieces::one(rows * len));
                }
                stores.extend(each.is_stored.then(|| (global, view.clone(), rows * len)));
                let (home, origin) = (Home::Local(view), (int(0) - first * len).into());
                this.grouped
                    .insert(each.tensor, Memory { home, origin, is_grouped: true, ..memory });
            }
            this.each("program", first, first + rows, |this, program| {
                this.enter(extents, program.clone());
                this.run_steps(&this.variant.schedule.steps, None);
            });
            for (global, view, len) in stores {
                this.unit.k.store(global, &view, Pieces::one(len));
            }
        });
        self.unit.k.may_be_empty();
        self.unit.k.alternate();
        self.copies.merged = pieces;
    }

    fn one_by_one(&mut self, extents: &[Expr]) {
        let splits = self.variant.kind == Kind::Streamed && self.variant.can_split;
        let parts = &if splits { self.fields.parts.clone() } else { int(1) };
        let programs = if self.variant.is_collapsed() { int(1) } else { Expr::product(extents) };
        let [begin, end] = &self.unit.k.share(programs * parts, 1);
        self.steps("unit", [begin, end, &int(1)], |this, unit| {
            let program = if this.variant.is_collapsed() { int(0) } else { unit / parts };
            this.part = this.unit.define(Elem::I64, unit % parts);
            // The parts of a program run on several cores, so its temporaries cannot be a core's.
            this.slab = parts.greater(1).select(&program, this.unit.k.core().0);
            this.enter(extents, program);
            this.run_steps(&this.variant.schedule.steps, splits.then_some(0));
        });
        self.unit.k.may_be_empty();
        if self.variant.kind == Kind::Resident {
            self.unit.k.alternate();
        }
    }
}
