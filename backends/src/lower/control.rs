//! A schedule's steps. Loops and branches are real where the packet's programs agree, and masked
//! where they do not.

use super::Lowering;
use super::frame::ArrayAddress;
use super::position::Trip;
use super::tiles::Elements;
use crate::packet::{Emit, Ty, Val, Var};
use tilex_planner::schedule::{Prefetch, Step, Temp};
use tilex_xir::ir::{Block, Inst, Op, Value};

impl Lowering<'_> {
    pub(super) fn steps(&mut self, steps: &[Step]) {
        let mut is_stale = true;
        for step in steps {
            if is_stale {
                self.refresh_active();
            }
            match step {
                Step::Scalar { inst, .. } => self.scalar(*inst),
                Step::Stage(stage) if self.is_blank(stage) => {}
                Step::Stage(stage) => self.nest(stage, &self.nests[stage.number]),
                Step::Product { inst, .. } => self.product(*inst),
                Step::For { inst, body, swaps, prefetches } => {
                    self.for_loop(*inst, body, swaps, prefetches)
                }
                Step::If { inst, then, otherwise } => self.if_else(*inst, then, otherwise),
            }
            is_stale = !matches!(step, Step::Scalar { inst, .. } if !self.kernel[*inst].results.is_empty());
        }
    }

    fn scalar(&mut self, inst: Inst) {
        match &self.kernel[inst].op {
            Op::Check(check) => self.check_scalars(inst, check),
            Op::Prefetch { tensor, at } => self.prefetch_part(*tensor, at),
            Op::Load { .. } | Op::Extract { .. } => {
                let result = self.kernel[inst].results[0];
                let val = self.compute(result, &[], &mut Elements::new(Trip::SINGLE, &[]))[0];
                self.frame.scalars.insert(result, val);
            }
            _ => self.frame.lower_pure(&mut self.b, inst),
        }
    }

    /// The scalars among `values`. Tiles travel through their buffers.
    fn scalars_of(&self, values: &[Value]) -> Vec<Value> {
        values.iter().copied().filter(|&value| self.kernel.ty(value).is_scalar()).collect()
    }

    fn vals_of(&self, values: &[Value]) -> Vec<Val> {
        self.scalars_of(values).iter().map(|value| self.frame.scalars[value]).collect()
    }

    fn bind(&mut self, values: &[Value], vals: Vec<Val>) {
        let scalars = self.scalars_of(values);
        self.frame.scalars.extend(scalars.into_iter().zip(vals));
    }

    /// Runs a block on `path`, and returns the scalars that it yields.
    fn block(&mut self, block: Block, steps: &[Step], path: Option<Val>) -> Vec<Val> {
        let outer = std::mem::replace(&mut self.masks.path, path);
        self.steps(steps);
        self.masks.path = outer;
        self.vals_of(&self.kernel[block].yields)
    }

    fn if_else(&mut self, inst: Inst, then_steps: &[Step], otherwise_steps: &[Step]) {
        let Op::If { condition, then, otherwise } = self.kernel[inst].op else {
            unreachable!("a branch")
        };
        let (condition, results, path) =
            (self.frame.scalars[&condition], &self.kernel[inst].results, self.masks.path);
        if self.b.lanes(condition) == 1 {
            let vals = self.branch(
                condition,
                false,
                |this| this.block(then, then_steps, path),
                |this| this.block(otherwise, otherwise_steps, path),
            );
            return self.bind(results, vals);
        }
        let negated = self.b.not(condition);
        let sides = [
            (then, then_steps, self.where_active(condition)),
            (otherwise, otherwise_steps, self.where_active(negated)),
        ];
        let [taken, other] = sides.map(|(block, steps, mask)| {
            let any = self.b.any(mask);
            let skipped = |this: &mut Self| {
                let scalars = this.scalars_of(results);
                scalars
                    .into_iter()
                    .map(|value| this.b.zero(Ty::Data(this.kernel.ty(value).dtype, 1)))
                    .collect()
            };
            if steps.is_empty() {
                self.block(block, steps, Some(mask))
            } else {
                self.branch(any, false, |this| this.block(block, steps, Some(mask)), skipped)
            }
        });
        let vals = taken
            .into_iter()
            .zip(other)
            .map(|(taken, other)| self.b.select(condition, taken, other))
            .collect();
        self.bind(results, vals);
    }

    fn for_loop(
        &mut self,
        inst: Inst,
        steps: &[Step],
        swaps: &[(Temp, Temp)],
        prefetches: &[Prefetch],
    ) {
        let kernel = self.kernel;
        let Op::For { count, carried, body } = &kernel[inst].op else { unreachable!("a loop") };
        let (&counter, params) = kernel[*body].params.split_first().expect("a counter");
        let mut vars: Vec<Var> = Vec::new();
        for (param, initial) in self.scalars_of(params).into_iter().zip(self.vals_of(carried)) {
            let initial = self.b.widen(
                initial,
                if self.phase.varying.value(param) { self.varying_lanes() } else { 1 },
            );
            vars.push(self.b.variable(initial));
        }
        let current = |this: &mut Self| vars.iter().map(|&var| this.b.get(var)).collect::<Vec<_>>();
        // `mask` has the programs that make this trip, where not all do.
        let trip = |this: &mut Self, index: Val, mask: Option<Val>| {
            let old = current(this);
            this.frame.scalars.insert(counter, index);
            this.bind(params, old.clone());
            let new = this.block(*body, steps, mask.or(this.masks.path));
            for ((&var, new), old) in vars.iter().zip(new).zip(old) {
                let next = mask.map_or(new, |mask| this.b.select(mask, new, old));
                this.b.set(var, next);
            }
            this.swap(swaps);
        };

        let (zero, count) = (self.b.int(0), self.frame.sym(&mut self.b, count));
        if self.b.lanes(count) == 1 {
            self.count(zero, count, 1, |this, index| {
                this.prefetch_in_loop(prefetches, index, count);
                trip(this, index, None);
            });
        } else {
            let next = self.b.variable(zero);
            self.repeat(|this| {
                this.refresh_active();
                let index = this.b.get(next);
                let within = this.b.lt(index, count);
                let mask = this.where_active(within);
                let (any, following) = (this.b.any(mask), this.b.add(index, 1));
                this.when(any, |this| trip(this, index, Some(mask)));
                this.b.set(next, following);
                any
            });
        }
        let results = current(self);
        self.bind(&kernel[inst].results, results);
    }

    fn swap(&mut self, swaps: &[(Temp, Temp)]) {
        let var = |temp: Temp| match self.storage.arrays[temp].address {
            ArrayAddress::Swapped(var) => var,
            ArrayAddress::Fixed(_) => unreachable!("{temp} swaps its storage"),
        };
        let moves: Vec<_> =
            swaps.iter().map(|&(to, from)| (var(to), self.b.get(var(from)))).collect();
        moves.into_iter().for_each(|(to, address)| self.b.set(to, address));
    }
}
