//! A core's own results of the [reductions](tilex_planner::npu::Fold) that run across its programs.

use super::memory::{Home, Memory};
use super::operand::{Lanes, Operand, Position, Spread};
use super::reduce::{Reduction, constant};
use super::region::Region;
use super::stage::{Source, Write};
use super::state::{Lowering, tensor_of};
use crate::describe::{Control, Elem, Expr, int};
use tilex_abi::DType;
use tilex_planner::npu::{Fold, Kind};
use tilex_xir::ir::{Param, Value};

fn reduction(fold: &Fold) -> Reduction {
    Reduction {
        kind: fold.kind,
        dtype: DType::F32,
        identity: constant(fold.kind.identity(DType::F32)),
    }
}

impl Lowering<'_> {
    /// Builds the loop over `programs`, for each of the core's segments. Each leaves a row of each fold.
    pub fn with_folds(&mut self, programs: impl FnOnce(&mut Self)) {
        if self.variant.folds.is_empty() {
            return programs(self);
        }
        let ((core, cores), each) = (self.unit.k.core(), self.fields.segments.clone());
        self.each("segment", &core * &each, (&core + 1) * &each, |this, segment| {
            this.segment = (segment.clone(), cores * &each);
            this.begin_folds();
            programs(this);
            this.end_folds();
        });
    }

    /// A batch has a partial result for each of its rows. A streamed variant has them in GM.
    fn begin_folds(&mut self) {
        for fold in &self.variant.folds {
            if self.variant.kind == Kind::Streamed {
                self.unit.k.watch(tensor_of(self.kernel, fold.tensor));
                continue;
            }
            let len = self.tensor(fold.tensor).shape.remove(1);
            let memory = self.in_ub(DType::F32, Elem::F32, vec![len], self.is_batched());
            let (Home::Local(view), Operand::Scalar(identity, _)) =
                (&memory.home, reduction(fold).identity)
            else {
                unreachable!("it is a constant, for UB")
            };
            let rows = if self.is_batched() { self.fields.size.clone() } else { int(1) };
            self.unit.k.fill(view, identity, &(rows * &memory.shape[0]));
            self.partials.insert(fold.tensor, memory);
        }
    }

    fn row_of(&self, tensor: Param, row: &Expr) -> Memory {
        let all = self.tensor(tensor);
        let origin = (row * &all.shape[1]).into();
        Memory { origin, ..Memory::new(all.home, all.dtype, &all.shape[1..]) }
    }

    /// What stands for a store of `value` to `tensor`, if that is folded.
    pub fn folded_store<'w>(&self, tensor: Param, value: Value) -> Option<Write<'w>> {
        let fold = self.variant.folds.iter().find(|fold| fold.tensor == tensor)?;
        let to = self
            .partials
            .get(&tensor)
            .cloned()
            .unwrap_or_else(|| self.row_of(tensor, &self.fold_row.0));
        let from = Source::Joined(value, reduction(fold), to.clone());
        // A short batch must leave the partial results after its own alone, and packed rows have no padding to spare.
        Some(Write { fills_rows: !self.is_packed(), ..Write::whole(from, to) })
    }

    /// The partial results so far.
    pub fn so_far(
        &mut self,
        reduction: &Reduction,
        memory: &Memory,
        index: &[Position],
    ) -> Operand {
        if let Home::Local(_) = memory.home {
            return self.read(memory, index, &[0]);
        }
        let to = self.unit.register(Elem::F32, Spread::Row);
        self.unit.either(
            self.fold_row.1.clone(),
            |unit| unit.assign(&to, &reduction.identity),
            |unit| unit.copy_dense(true, &Region::new(memory, index), &to),
        );
        to.into()
    }

    fn end_folds(&mut self) {
        for fold in self.variant.folds.iter().filter(|_| self.variant.kind != Kind::Streamed) {
            let (from, to) =
                (self.partials[&fold.tensor].clone(), self.row_of(fold.tensor, &self.segment.0));
            let (Home::Local(view), true) = (from.home.clone(), self.is_batched()) else {
                let mut work = self.over(&self.kernel[fold.tensor].ty.shape[1..]);
                work.writes.push(Write::whole(Source::Memory(from), to));
                self.run(&work, &mut |_, _, _, _| {});
                continue;
            };
            self.unit.frame.rows = self.fields.size.clone();
            self.unit.frame = self.batch_frame(&to.shape[0]);
            let region = Region::new(&to, &[Position::lanes_from(int(0))]);
            self.unit.with_padding(
                &[&Lanes { view, spread: Spread::Block, is_mask: false }],
                |unit, rows| {
                    let total = unit.across_rows(&reduction(fold), rows).remove(0);
                    let total = unit.lanes(&total, Elem::F32, Spread::Row);
                    unit.copy_dense(false, &region, &total);
                },
            );
        }
    }
}
