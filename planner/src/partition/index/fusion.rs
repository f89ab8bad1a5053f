//! Finds the index operations whose results go through element-wise work to a single store.

use super::Mode;
use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use tilex_abi::Role;
use tilex_xir::analysis::{Pattern, Route, User, Uses};
use tilex_xir::ir::{Check, Inst, Kernel, Op, ParamKind, Value};

/// Caps the operations that follow a result, and the distance searched, to keep the time linear.
const MAX_WORK: usize = 256;
const MAX_DISTANCE: usize = 1024;

/// What a store takes over.
pub(super) struct Fusion {
    pub operation: Inst,
    /// The `Map`s between it and the store, in order.
    pub work: Vec<Inst>,
    /// The check of its index, if each program is to check its own part.
    pub check: Option<Inst>,
    /// Whether it is a scatter that is stored back where its tile came from.
    pub is_in_place: bool,
}

#[derive(Default)]
pub(super) struct Fusions {
    by_store: FxHashMap<Inst, Fusion>,
    fused: EntitySet<Inst>,
    postponed: EntitySet<Inst>,
}

impl Fusions {
    pub fn of(kernel: &Kernel, routes: &FxHashMap<Inst, Route>) -> Self {
        let (finder, mut fusions) = (Finder { kernel, uses: Uses::of(kernel) }, Self::default());
        let mut candidates: Vec<&Route> = (routes.values())
            .filter(|route| match kernel[route.inst].op {
                Op::Gather { .. } => !route.is_in_program,
                ref op => {
                    matches!(op, Op::Scatter(_) | Op::Repeat { .. } | Op::Scan(_) | Op::Sort(_))
                }
            })
            .collect();
        // A gather gives any part of its result on demand, so it can follow another's lead.
        let is_gather = |inst: Inst| matches!(kernel[inst].op, Op::Gather { .. });
        candidates.sort_by_key(|route| (is_gather(route.inst), route.inst));
        for route in candidates {
            let operation = route.inst;
            let Some((work, store)) = finder.way_to_store(operation) else { continue };
            if fusions.by_store.contains_key(&store) {
                continue;
            }
            let check = finder.check_that_can_wait(route, store);
            let is_in_place = work.is_empty() && finder.is_in_place(operation, store);
            fusions.fused.insert(operation);
            fusions.postponed.extend(check);
            fusions.by_store.insert(store, Fusion { operation, work, check, is_in_place });
        }
        fusions
    }

    pub fn of_store(&self, store: Inst) -> Option<&Fusion> {
        self.by_store.get(&store)
    }

    pub fn is_fused(&self, operation: Inst) -> bool {
        self.fused.contains(operation)
    }

    pub fn is_postponed(&self, check: Inst) -> bool {
        self.postponed.contains(check)
    }
}

struct Finder<'a> {
    kernel: &'a Kernel,
    uses: Uses,
}

impl<'a> Finder<'a> {
    fn way_to_store(&self, operation: Inst) -> Option<(Vec<Inst>, Inst)> {
        let (kernel, block) = (self.kernel, self.uses.block_of(User::Inst(operation)));
        let (mut work, mut store, mut pending) = (Vec::new(), None, vec![operation]);
        while let Some(inst) = pending.pop() {
            for &user in self.uses.users(kernel[inst].results[0]) {
                let User::Inst(next) = user else { return None };
                match kernel[next].op {
                    _ if self.uses.block_of(user) != block || work.len() > MAX_WORK => return None,
                    Op::Map(..) if work.contains(&next) => {}
                    Op::Map(..) => {
                        work.push(next);
                        pending.push(next);
                    }
                    Op::Store { .. } if store.is_none() => store = Some(next),
                    _ => return None,
                }
            }
        }
        work.sort_by_key(|&inst| self.uses.position(User::Inst(inst)));
        Some((work, store?))
    }

    /// The instructions after `first` and before `last`, if the two are near each other in a block.
    fn between(&self, first: Inst, last: Inst) -> Option<&'a [Inst]> {
        let position = |inst: &Inst| self.uses.position(User::Inst(*inst));
        let insts = &self.kernel[self.uses.block_of(User::Inst(last))].insts;
        let [first, last] =
            [first, last].map(|inst| insts.binary_search_by_key(&position(&inst), position).ok());
        Some(&insts[first? + 1..last?]).filter(|insts| insts.len() <= MAX_DISTANCE)
    }

    /// Checking each program's part just before it is used saves a pass over the index. That takes
    /// programs that follow the index's order, and an output that an error may leave half done.
    fn check_that_can_wait(&self, route: &Route, store: Inst) -> Option<Inst> {
        let kernel = self.kernel;
        let index: Value = match (&kernel[route.inst].op, route.pattern) {
            (&Op::Gather { index, .. }, Pattern::Take | Pattern::Gather) => index,
            (Op::Scatter(scatter), Pattern::Scatter | Pattern::ScatterReduce)
                if Mode::of(kernel, route) == Mode::OwnedRows =>
            {
                scatter.index
            }
            _ => return None,
        };
        // No other user may rely on the check.
        let &[User::Inst(check), _] = self.uses.users(index) else { return None };
        let is_quiet = |&inst: &Inst| {
            let op = &kernel[inst].op;
            op.blocks().is_empty() && !matches!(op, Op::Check(_) | Op::Store { .. })
        };
        let Op::Store { tensor, .. } = kernel[store].op else { unreachable!("a store") };
        let can_wait = matches!(kernel[check].op, Op::Check(Check::Indices(_)))
            && kernel[tensor].kind != ParamKind::Tensor(Role::InOut)
            && self.between(check, store)?.iter().all(is_quiet);
        can_wait.then_some(check)
    }

    fn is_in_place(&self, operation: Inst, store: Inst) -> bool {
        let kernel = self.kernel;
        let (Op::Scatter(scatter), Op::Store { tensor, at, .. }) =
            (&kernel[operation].op, &kernel[store].op)
        else {
            return false;
        };
        let leaves_alone = |&inst: &Inst| {
            let mut stores = false;
            let mut visit = |inst: Inst| {
                stores |= matches!(kernel[inst].op, Op::Store { tensor: to, .. } if to == *tensor);
            };
            visit(inst);
            kernel[inst].op.blocks().into_iter().for_each(|block| kernel.walk(block, &mut visit));
            !stores
        };
        kernel[scatter.tile].inst.is_some_and(|load| {
            kernel[load].op == Op::Load { tensor: *tensor, at: at.clone() }
                && self.between(load, store).is_some_and(|insts| insts.iter().all(leaves_alone))
        })
    }
}
