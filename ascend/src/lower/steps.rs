//! The steps of a program: scalars, checks, stages, loops and branches.

use super::copies::Store;
use super::memory::{Home, Memory};
use super::operand::{Frame, Operand, Position, Spread};
use super::reduce::{Partial, Reduction, constant, elem_of};
use super::region::Region;
use super::stage::{Source, Work, Write};
use super::state::Lowering;
use super::unit::scalar_elem;
use crate::describe::{Control, Elem, Expr, LINE_BYTES, Pieces, Statement, Tensor, int};
use crate::limits::condition;
use tilex_abi::{DType, FaultKind};
use tilex_planner::npu::{ASCEND_910B, CHUNK_UNIT};
use tilex_planner::schedule::{Sink, Stage, Step, Temp};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Check, Inst, Op, Reduce, ReduceKind, Site, Subscript, Value};
use tilex_xir::sym::{Atom, Sym};

/// The `int64_t`s of a core's status word.
pub const RECORD: i64 = LINE_BYTES / 8;

impl<'a> Lowering<'a> {
    /// `pass` numbers the launch that runs the first stage, where cores may share the program.
    pub fn run_steps(&mut self, steps: &'a [Step], pass: Option<i64>) {
        for (at, step) in steps.iter().enumerate() {
            match (step, pass) {
                (Step::Scalar { inst, footprint }, _) => {
                    self.reads = &footprint.reads;
                    self.scalar(*inst);
                }
                (Step::Stage(stage), Some(pass)) => {
                    return self.split_stage(stage, &steps[at + 1..], pass);
                }
                (Step::Stage(stage), None) => {
                    let work = self.work(stage);
                    let results = self.results(stage);
                    self.run(&work, &mut |this, totals, index, spread| {
                        this.deliver(&results, totals, index, spread)
                    });
                }
                (Step::For { inst, body, swaps, .. }, _) => self.for_loop(*inst, body, swaps),
                (Step::If { inst, then, otherwise }, _) => self.branch(*inst, [then, otherwise]),
                (Step::Product { .. }, _) => unreachable!("the planner refuses products"),
            }
        }
    }

    pub fn scalar(&mut self, inst: Inst) {
        let data = &self.kernel[inst];
        self.computed.clear();
        match (&data.op, &data.results[..]) {
            (Op::Check(_), _) if self.host_checks.contains(&inst) => {}
            (Op::Check(check), _) => self.check(check, data.site),
            (_, &[result]) if !self.scalars.contains_key(&result) => {
                let operand = self.compute(result, &[]);
                self.scalars.insert(result, operand);
            }
            _ => {}
        }
    }

    fn check(&mut self, check: &Check, site: Site) {
        let mut operands: Vec<(Sym, Position)> = Vec::new();
        condition(check, &mut |sym| {
            let position = match sym.as_atom() {
                Some(Atom::Value(value)) if self.kernel.ty(*value).dtype == DType::Bool => {
                    let operand = self.scalars[value].clone();
                    self.unit
                        .map(Elementwise::Cast(DType::I64), DType::Bool, &[&operand])
                        .position()
                }
                _ => self.sym(sym),
            };
            operands.push((sym.clone(), position));
            int(0)
        });
        let spread = operands.iter().fold(Spread::Uniform, |all, (_, it)| all.join(it.spread()));
        self.require(spread, (check.fault(), site), |frame, at| {
            let of = |sym: &Sym| {
                operands
                    .iter()
                    .find(|(each, _)| each == sym)
                    .expect("it was listed")
                    .1
                    .at(frame, at)
            };
            condition(check, &mut { of })
        });
    }

    /// Ends the core's work, and leaves a record, at the first element whose `test` fails.
    pub fn require(
        &mut self,
        spread: Spread,
        (kind, site): (FaultKind, Site),
        test: impl FnOnce(&Frame, [&Expr; 2]) -> (Expr, [Expr; 3]),
    ) {
        self.can_fail = true;
        let word = (&self.shared.cores * self.earlier_records + self.unit.k.core().0) * RECORD;
        let record = self.unit.at_start(|unit| unit.buffer(Elem::I64, &int(0)));
        self.unit.each_element(spread, |unit, at| {
            let (holds, details) = test(&unit.frame, at);
            unit.when(holds.equals(0), |unit| {
                let fields = [kind as i64, site.line.into(), site.column.into()].map(int);
                for (at, field) in (0..).zip(fields.into_iter().chain(details)) {
                    unit.k.assign(&record.get(at), field);
                }
                unit.k.store(Tensor::Status.at(Elem::I64, word), &record, Pieces::one(6));
                unit.k.push(Statement::Return);
            });
        });
    }

    fn work(&mut self, stage: &'a Stage) -> Work<'a> {
        let kernel = self.kernel;
        self.reads = &stage.footprint.reads;
        let mut work = self.over(&stage.shape);
        if self.variant.is_collapsed() {
            let programs = self.phase.extents.iter().map(|extent| self.shared.length(extent));
            work.ranges[0][1] = programs.fold(work.ranges[0][1].clone(), |all, each| all * each);
        }
        for &sink in &stage.sinks {
            let whole = Write::whole;
            let held = |value| self.held(value).expect("the schedule gives it a temporary");
            match sink {
                // The snapshot goes to the same place.
                Sink::Store(inst) if self.variant.updates.iter().any(|it| it.store == inst) => {}
                Sink::Snapshot(value) => {
                    work.writes.push(whole(Source::Snapshot(value), held(value)))
                }
                Sink::Copy { value, to } => {
                    work.writes.push(whole(Source::Value(value), self.temps[&to].clone()))
                }
                Sink::Insert(inst) | Sink::Store(inst) | Sink::Reduce(inst) | Sink::Check(inst) => {
                    match &kernel[inst].op {
                        Op::Store { tensor, at, value } => {
                            let write = Write {
                                at: Some(at),
                                part: self.member(*tensor, at, true),
                                ..whole(Source::Value(*value), self.tensor(*tensor))
                            };
                            work.writes.push(self.folded_store(*tensor, *value).unwrap_or(write));
                        }
                        Op::Insert { tile, at, value } => {
                            let fills_rows =
                                at.last() == Subscript::whole(&kernel.ty(*tile).shape).last();
                            let (from, to) = (Source::Value(*value), held(kernel[inst].results[0]));
                            work.writes.push(Write { at: Some(at), fills_rows, ..whole(from, to) });
                        }
                        Op::Reduce(reduce) => {
                            let source =
                                reduce.times.map_or(Source::Value(reduce.value), |times| {
                                    Source::Product([reduce.value, times])
                                });
                            work.reductions.push((
                                self.reduction(reduce, kernel[inst].results[0]),
                                vec![source],
                            ));
                            work.axis = reduce.axis;
                        }
                        &Op::Check(Check::Divisor(tile)) => {
                            work.divisor = Some((tile, kernel[inst].site))
                        }
                        op => unreachable!("{op:?} is no sink"),
                    }
                }
            }
        }
        let schedule = &self.variant.schedule;
        // The first trip must still wait for a scalar load of what it overwrites.
        let reads_own = |step: &Step| {
            let Step::Scalar { footprint, .. } = step else { return false };
            footprint.reads.iter().any(|read| stage.writes.iter().any(|it| it.place == read.place))
        };
        if !schedule.walk().any(reads_own)
            && schedule.stages().len() == 1
            && schedule.outermost_stages().count() == 1
            && !self.phase.is_ordered()
        {
            work.apart = self.written_tensors();
        }
        work
    }

    /// Work that does nothing yet at each point of `shape`.
    pub fn over(&mut self, shape: &[Sym]) -> Work<'a> {
        let ranges = shape.iter().map(|len| [int(0), self.length(len)]).collect();
        let capacity = shape.last().map(|len| self.shared.capacity(len));
        Work { ranges, capacity, alternates: true, ..Work::default() }
    }

    fn reduction(&mut self, reduce: &Reduce, result: Value) -> Reduction {
        let (ranges, own) = (&self.shared.ranges, self.kernel.ty(reduce.value).dtype);
        // Over nothing, an extreme is the end of its own dtype's range.
        let is_narrow = match reduce.kind {
            ReduceKind::Sum => ranges.is_exact_in_i32(result) && ranges.fits_i32(reduce.value),
            _ => own != DType::I64 && ranges.fits_i32(reduce.value) && own != DType::U32,
        };
        self.narrows |= is_narrow && own == DType::I64;
        let identity = reduce.kind.identity(own);
        let (dtype, identity) = match own {
            DType::Bool => (DType::F32, Operand::float(identity.bits() as f32)),
            DType::F32 => (own, constant(identity)),
            _ => (if is_narrow { DType::I32 } else { DType::I64 }, constant(identity)),
        };
        Reduction { kind: reduce.kind, dtype, identity }
    }

    /// The results of a stage's reductions. A lone program's scalars get variables now.
    fn results(&mut self, stage: &Stage) -> Vec<Value> {
        let results = stage.reductions(self.kernel).map(|(inst, _)| self.kernel[inst].results[0]);
        let results: Vec<_> = results.collect();
        if !self.is_batched() {
            self.declare(&results, None);
        }
        results
    }

    fn deliver(
        &mut self,
        results: &[Value],
        totals: Vec<Partial>,
        index: &[Position],
        spread: Spread,
    ) {
        for (&result, total) in results.iter().zip(totals) {
            let total = &total[total.len() - 1];
            match (self.held(result), self.scalars.get(&result).cloned()) {
                (Some(memory), _) => self.put(&memory, index, total, spread),
                (None, Some(Operand::Scalar(variable, _))) => {
                    let first = self.unit.first(total, self.kernel.ty(result).dtype);
                    self.unit.k.assign(&variable, scalar(&first));
                }
                (None, _) => drop(self.scalars.insert(result, total.clone())),
            }
        }
    }

    fn put(&mut self, memory: &Memory, index: &[Position], value: &Operand, spread: Spread) {
        match &memory.home {
            Home::Local(view) => {
                self.unit.write_local((memory, view, index), (value, spread), true)
            }
            Home::Global { .. } => {
                let lanes = self.stored(memory, value, spread);
                let store = Store { region: Region::new(memory, index), lanes };
                self.copies.store_all(&mut self.unit, &[store]);
            }
        }
    }

    /// Where a program has several parts, each takes a share of the stage's first axis, in a launch
    /// of its own. Reductions along that axis leave partial results, which later launches join.
    fn split_stage(&mut self, stage: &'a Stage, rest: &'a [Step], mut pass: i64) {
        let (parts, launch, part) =
            (self.fields.parts.clone(), self.fields.pass.clone(), self.part.clone());
        let (is_whole, is_split) = (parts.equals(1), parts.greater(1));
        let (mut work, results) = (self.work(stage), self.results(stage));
        let is_partial = !work.reductions.is_empty() && work.axis == 0;
        let mut joining = Work { alternates: false, ..self.over(&stage.shape) };
        for (reduction, _) in work.reductions.iter().filter(|_| is_partial) {
            let inner = stage.shape[1..].iter().map(|len| self.shared.capacity(len));
            let shape: Vec<_> = [parts.clone()].into_iter().chain(inner).collect();
            let source =
                |dtype| Source::Memory(self.in_workspace(dtype, elem_of(dtype), shape.clone()));
            joining
                .reductions
                .push((reduction.clone(), reduction.dtypes().into_iter().map(source).collect()));
        }

        let is_mine = if work.ranges.is_empty() { part.equals(0) } else { int(1) };
        self.when(is_whole.or(launch.equals(pass).and(is_mine)), |this| {
            if let Some(range) = work.ranges.first_mut() {
                this.take_part(range, if stage.shape.len() == 1 { CHUNK_UNIT } else { 1 });
            }
            this.run(&work, &mut |this, totals, index, spread| {
                let leave = |this: &mut Self| {
                    let index = [&[part.clone().into()], index].concat();
                    let places = joining.reductions.iter().flat_map(|(_, sources)| sources);
                    for (place, total) in places.zip(totals.iter().flatten()) {
                        let Source::Memory(memory) = place else {
                            unreachable!("it was just made")
                        };
                        this.put(memory, &index, total, spread);
                    }
                };
                let is_left = if is_partial { is_split.clone() } else { int(0) };
                this.either(is_left, leave, |this| {
                    this.deliver(&results, totals.clone(), index, spread)
                });
            });
        });
        if is_partial {
            joining.ranges[0][1] = parts.clone();
            // Every later launch joins a scalar again. A tile has a launch to itself, whose parts share its columns.
            let is_due = match stage.shape.len() {
                1 => launch.greater(pass),
                _ => launch.equals(pass + 1),
            };
            pass += i64::from(stage.shape.len() > 1);
            self.when(is_split.and(is_due), |this| {
                if let [_, .., columns] = &mut joining.ranges[..] {
                    this.take_part(columns, ASCEND_910B.transfer_bytes / 4);
                }
                this.run(&joining, &mut |this, totals, index, spread| {
                    this.deliver(&results, totals, index, spread)
                });
            });
        }
        if !rest.is_empty() {
            self.when(is_whole.or(launch.greater(pass)), |this| {
                this.run_steps(rest, Some(pass + 1))
            });
        }
    }

    /// Narrows a whole axis to the present part's share, in multiples of `unit`.
    fn take_part(&mut self, [start, end]: &mut [Expr; 2], unit: i64) {
        let (units, parts) = (self.unit.define(Elem::I64, end.div_up(unit)), &self.fields.parts);
        *start = self.unit.define(Elem::I64, &units * &self.part / parts * unit);
        *end = self.unit.define(Elem::I64, (units * (&self.part + 1) / parts * unit).least(&*end));
    }

    /// Gives each scalar among `values` a variable, which starts as the matching one of `firsts`.
    fn declare(&mut self, values: &[Value], firsts: Option<&[Value]>) {
        for (at, &value) in
            values.iter().enumerate().filter(|(_, it)| self.kernel.ty(**it).is_scalar())
        {
            let (name, elem) = (self.unit.name("v"), scalar_elem(self.kernel.ty(value).dtype));
            let first = firsts.map_or(int(0), |firsts| scalar(&self.scalars[&firsts[at]]));
            self.scalars
                .insert(value, Operand::Scalar(self.unit.k.variable_as(&name, elem, first), elem));
        }
    }

    /// Assigns the variables of `to`, all at once.
    fn hand_over(&mut self, to: &[Value], from: &[Value]) {
        let pairs = to.iter().zip(from).filter(|(to, _)| self.kernel.ty(**to).is_scalar());
        let staged = |(to, from): (&Value, &Value)| {
            let elem = scalar_elem(self.kernel.ty(*to).dtype);
            (scalar(&self.scalars[to]), self.unit.define(elem, scalar(&self.scalars[from])))
        };
        for (variable, value) in pairs.map(staged).collect::<Vec<_>>() {
            self.unit.k.assign(&variable, value);
        }
    }

    fn for_loop(&mut self, inst: Inst, steps: &'a [Step], swaps: &[(Temp, Temp)]) {
        let (kernel, results) = (self.kernel, &self.kernel[inst].results);
        let Op::For { count, carried, body } = &kernel[inst].op else { unreachable!("a loop") };
        let (count, name) = (self.length(count), self.unit.name("trip"));
        self.declare(results, Some(carried));
        self.steps(&name, [&int(0), &count, &int(1)], |this, trip| {
            let params = &kernel[*body].params;
            this.scalars.insert(params[0], Operand::integer(trip));
            for (&param, result) in params[1..].iter().zip(results) {
                let variable = this.scalars.get(result).cloned();
                this.scalars.extend(variable.map(|variable| (param, variable)));
            }
            this.run_steps(steps, None);
            let shape = |temp: Temp| &kernel.ty(this.variant.schedule.temps[temp].origin).shape;
            let mut swaps: Vec<_> = swaps.iter().map(|&(to, from)| (shape(to), to, from)).collect();
            swaps.sort();
            for alike in swaps.chunk_by(|a, b| a.0 == b.0) {
                let mut work = this.over(alike[0].0);
                work.writes.extend(alike.iter().map(|(_, to, from)| {
                    let (from, to) =
                        (Source::Memory(this.temps[from].clone()), this.temps[to].clone());
                    Write::whole(from, to)
                }));
                this.run(&work, &mut |_, _, _, _| {});
            }
            this.hand_over(results, &kernel[*body].yields);
        });
        self.unit.k.may_be_empty();
    }

    fn branch(&mut self, inst: Inst, steps: [&'a Vec<Step>; 2]) {
        let (kernel, results) = (self.kernel, &self.kernel[inst].results);
        let &Op::If { condition, then, otherwise } = &kernel[inst].op else {
            unreachable!("a branch")
        };
        self.declare(results, None);
        let side = |steps: &'a [Step], block| {
            move |this: &mut Self| {
                this.run_steps(steps, None);
                this.hand_over(results, &kernel.blocks[block].yields);
            }
        };
        self.either(
            scalar(&self.scalars[&condition]).differs(0),
            side(steps[0], then),
            side(steps[1], otherwise),
        );
    }
}

fn scalar(operand: &Operand) -> Expr {
    let Operand::Scalar(value, _) = operand else {
        unreachable!("a lone program's scalars are uniform")
    };
    value.clone()
}
