//! Spells the index operations, scans and sorts out: as programs, loops, `Lookup`s and checks of scalars.
//!
//! The [router](tilex_xir::analysis::routes) gives each a pattern, and [`Mode`] says what becomes of it.
//! Element-wise work on an operand is done where an element of it is needed, and that on the result
//! is done on the way to its store. A whole-tensor result that goes anywhere else gets a scratch
//! tensor.

mod buckets;
mod checks;
mod fusion;
mod gather;
mod in_place;
mod mode;

mod repeat;
mod scatter;

pub(super) use in_place::{update_in_place, updated_pair};
pub use mode::Mode;

use super::writer::{Canvas, Output, Writer};
use fusion::Fusions;
use rustc_hash::FxHashMap;
use tilex_xir::analysis::{Route, routes};
use tilex_xir::ir::{Check, Indices, Inst, Kernel, Op, Subscript, Value};
use tilex_xir::transform::{Copier, Rewrite, remove_dead_code};

/// Takes a kernel with no dead code, and gives one. [`Mode::Buckets`] needs `f64`.
pub(super) fn expand(kernel: Kernel, lacks_f64: bool) -> Kernel {
    // A gather stays in the first pass, for its users to take parts of. Most are then dead.
    [false, true].into_iter().fold(kernel, |kernel, ends_gathers| {
        if !kernel.insts.values().any(|inst| is_expanded(&inst.op)) {
            return kernel;
        }
        let routes: FxHashMap<_, _> =
            routes(&kernel).into_iter().map(|route| (route.inst, route)).collect();
        let fusions = if ends_gathers { Fusions::default() } else { Fusions::of(&kernel, &routes) };
        let mut copier = Copier::new(&kernel);
        let mut expander =
            Expander { routes, fusions, ends_gathers, lacks_f64, is_in_program: false };
        copier.insts(kernel.body, &mut expander);
        remove_dead_code(&copier.builder.finish())
    })
}

fn is_expanded(op: &Op) -> bool {
    matches!(
        op,
        Op::Gather { .. }
            | Op::Scatter(_)
            | Op::Repeat { .. }
            | Op::Scan(_)
            | Op::Sort(_)
            | Op::Print { .. }
            | Op::Check(Check::Indices(_) | Check::Counts { .. } | Check::Fits { .. })
    )
}

struct Expander {
    routes: FxHashMap<Inst, Route>,
    fusions: Fusions,
    ends_gathers: bool,
    lacks_f64: bool,
    is_in_program: bool,
}

impl Rewrite for Expander {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let data = &copier.source[inst];
        match &data.op {
            Op::Parallel { .. } => {
                self.is_in_program = true;
                copier.copy(inst, self);
                self.is_in_program = false;
            }
            Op::Print { .. } => {}
            Op::Check(_) if self.fusions.is_postponed(inst) => {}
            op @ Op::Check(_) if is_expanded(op) => {
                let Op::Check(check) = copier.op(op) else { unreachable!("a check") };
                self.writer(copier).check(&check);
            }
            Op::Store { .. } if self.fusions.of_store(inst).is_some() => self.store(copier, inst),
            Op::Gather { .. } if !self.ends_gathers => copier.copy(inst, self),
            op if is_expanded(op) => {
                copier.copy(inst, self);
                if !self.fusions.is_fused(inst) {
                    let result = self.alone(copier, inst);
                    copier.bind(data.results[0], result);
                }
            }
            _ => copier.copy(inst, self),
        }
    }
}

impl Expander {
    fn writer<'b>(&self, copier: &'b mut Copier<'_>) -> Writer<'b> {
        Writer { b: &mut copier.builder, is_in_program: self.is_in_program }
    }

    /// Runs an index operation and the work that leads from it to the store `inst`.
    fn store(&self, copier: &mut Copier<'_>, inst: Inst) {
        let (source, fusion) = (copier.source, self.fusions.of_store(inst).expect("it is fused"));
        let Op::Store { tensor, at, .. } = copier.op(&source[inst].op) else {
            unreachable!("a store")
        };
        let copy = |inst: &Inst| copier.values[&source[*inst].results[0]];
        let output = Output {
            canvas: Canvas::Tensor { tensor, at },
            result: copy(&fusion.operation),
            work: fusion.work.iter().map(copy).collect(),
            is_in_place: fusion.is_in_place,
        };
        let check = fusion.check.map(|check| match copier.op(&source[check].op) {
            Op::Check(Check::Indices(indices)) => indices,
            op => unreachable!("{op:?} cannot wait"),
        });
        self.run(copier, fusion.operation, output, check.as_ref());
    }

    /// Runs an index operation into a tile or a scratch tensor of its own.
    fn alone(&self, copier: &mut Copier<'_>, inst: Inst) -> Value {
        let result = copier.values[&copier.source[inst].results[0]];
        if let Op::Scatter(scatter) = &copier.source[inst].op
            && mode::is_carried(copier.source, scatter.tile)
        {
            let Op::Scatter(scatter) = copier.op(&copier.source[inst].op) else {
                unreachable!("a scatter")
            };
            // The loop runs in order, and so is one program.
            return Writer { b: &mut copier.builder, is_in_program: true }.update(scatter, result);
        }
        let (ty, mut w) = (copier.builder.ty(result).clone(), self.writer(copier));
        let whole = Subscript::whole(&ty.shape);
        let canvas = w.temporary("indexed", ty);
        let output = Output { canvas, result, work: Vec::new(), is_in_place: false };
        let canvas = self.run(copier, inst, output, None);
        self.writer(copier).read(&canvas, &whole)
    }

    /// Gives the output's canvas afterwards. `check` is one that has waited for the programs.
    fn run(
        &self,
        copier: &mut Copier<'_>,
        inst: Inst,
        mut output: Output,
        check: Option<&Indices>,
    ) -> Canvas {
        let mode = match Mode::of(copier.source, &self.routes[&inst]) {
            Mode::Buckets if self.lacks_f64 => Mode::OwnedColumns,
            mode => mode,
        };
        copier.builder.site = copier.source[inst].site;
        let (op, mut w) = (copier.op(&copier.source[inst].op), self.writer(copier));
        match op {
            Op::Gather { .. } => w.gather(mode, &mut output, check),
            Op::Scatter(scatter) => w.scatter(&scatter, mode, &mut output, check),
            Op::Scan(scan) => w.scan(&scan, mode, &mut output),
            Op::Sort(sort) => w.sort(&sort, &mut output),
            Op::Repeat { tile, counts, axis, len } => {
                w.repeat(&repeat::Repeat { tile, counts, axis, len }, mode, &mut output)
            }
            op => unreachable!("{op:?} is no index operation"),
        }
        output.canvas
    }
}
