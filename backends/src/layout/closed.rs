//! The closed-alloca check: may a temporary's elements be rearranged without anyone noticing?
//!
//! Only if its whole address tree is `alloca -> a lane's own slot -> load or store`.

use crate::packet::{Expr, Function, Stmt, Val, walk};
use rustc_hash::FxHashMap;
use std::fmt;
use tilex_planner::schedule::Temp;
use tilex_xir::basic::Prim;

/// Why a temporary keeps its AoS layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// An address is stored, passed on, returned or computed with.
    Escape,
    /// An address passes through a variable or a select.
    Phi,
    /// It is read or written as plain memory, not slot by slot.
    Aggregate,
    /// A lane reaches an element that another lane owns.
    Shared,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Escape => "escape: its address leaves the loads and stores",
            Self::Phi => "phi: its address passes through a variable",
            Self::Aggregate => "aggregate: it is accessed as a whole",
            Self::Shared => "shared: lanes reach each other's elements",
        })
    }
}

/// The first reason against each temporary that has one. A program has `local_lanes` lanes.
pub fn refusals(function: &Function, local_lanes: usize) -> FxHashMap<Temp, Refusal> {
    // Each address in a tree, with whether it is the root.
    let mut addresses: FxHashMap<Val, (Temp, bool)> = FxHashMap::default();
    let mut refusals = FxHashMap::default();
    walk(&function.body, &mut |stmt| {
        if let Stmt::Def(val, Expr::Alloca { temp, .. }) = stmt {
            addresses.insert(*val, (*temp, true));
        }
        for (position, operand) in stmt.operands().into_iter().enumerate() {
            let Some(&(temp, is_root)) = addresses.get(&operand) else { continue };
            let is_address = position == 0;
            let refusal = match stmt {
                Stmt::Def(val, expr @ (Expr::Slot(_) | Expr::Element { .. }))
                    if is_address && is_root =>
                {
                    addresses.insert(*val, (temp, false));
                    (matches!(expr, Expr::Element { .. }) && local_lanes > 1)
                        .then_some(Refusal::Shared)
                }
                Stmt::Def(_, Expr::LoadLanes { .. }) | Stmt::StoreLanes { .. }
                    if is_address && !is_root =>
                {
                    None
                }
                Stmt::Def(_, Expr::Load(_) | Expr::MaskedLoad { .. })
                | Stmt::Store { .. }
                | Stmt::MaskedStore { .. }
                    if is_address =>
                {
                    Some(Refusal::Aggregate)
                }
                Stmt::Set(..) | Stmt::Def(_, Expr::Prim(Prim::Select, _)) => Some(Refusal::Phi),
                _ => Some(Refusal::Escape),
            };
            if let Some(refusal) = refusal {
                refusals.entry(temp).or_insert(refusal);
            }
        }
    });
    refusals
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::{Builder, Func, Limits, TempPosition, Ty};
    use cranelift_entity::EntityRef;
    use tilex_abi::DType;

    struct Parts {
        out: Val,
        place: TempPosition,
        slot: Val,
    }

    /// The verdict on an array whose own slot is written and read, and then given to `misuse`.
    fn verdict(local_lanes: usize, misuse: impl FnOnce(&mut Builder, Parts)) -> Option<Refusal> {
        let mut b = Builder::new("f", &[Ty::Pointer; 2], None);
        let [storage, out] = b.params();
        let temp = Temp::new(0);
        let array = b.define(Expr::Alloca { temp, storage }, Ty::Pointer);
        let place =
            TempPosition { array, dtype: DType::F32, elements: b.int(16), position: b.int(8) };
        let (address, value) =
            (b.define(Expr::Slot(place), Ty::Pointer), b.zero(Ty::Data(DType::F32, 4)));
        b.push(Stmt::StoreLanes { address, value, limits: Limits::default() });
        let read = b.define(Expr::LoadLanes { address, limits: Limits::default() }, b.ty(value));
        b.store(out, read);
        misuse(&mut b, Parts { out, place, slot: address });
        refusals(&b.finish(), local_lanes).get(&temp).copied()
    }

    #[test]
    fn own_slots_are_closed() {
        assert_eq!(verdict(4, |_, _| {}), None);
    }

    #[test]
    fn an_address_that_is_stored_passed_or_computed_with_escapes() {
        assert_eq!(verdict(4, |b, parts| b.store(parts.out, parts.slot)), Some(Refusal::Escape));
        let call = |b: &mut Builder, parts: Parts| {
            _ = b.define(Expr::Call(Func::new(0), vec![parts.place.array]), Ty::I32)
        };
        assert_eq!(verdict(4, call), Some(Refusal::Escape));
        assert_eq!(verdict(4, |b, parts| _ = b.offset(parts.slot, 1, 4)), Some(Refusal::Escape));
    }

    #[test]
    fn an_address_in_a_variable_or_a_select_is_a_phi() {
        assert_eq!(verdict(4, |b, parts| _ = b.variable(parts.place.array)), Some(Refusal::Phi));
        let select = |b: &mut Builder, parts: Parts| {
            let flag = b.load(parts.out, Ty::I32);
            let condition = b.ne(flag, 0);
            b.select(condition, parts.slot, parts.out);
        };
        assert_eq!(verdict(4, select), Some(Refusal::Phi));
    }

    #[test]
    fn plain_memory_access_is_aggregate() {
        let whole = Ty::Data(DType::F32, 16);
        assert_eq!(
            verdict(4, |b, parts| _ = b.load(parts.place.array, whole)),
            Some(Refusal::Aggregate)
        );
        let fill = |b: &mut Builder, parts: Parts| {
            let zeros = b.zero(whole);
            b.store(parts.slot, zeros);
        };
        assert_eq!(verdict(4, fill), Some(Refusal::Aggregate));
    }

    #[test]
    fn any_element_is_shared_only_if_a_program_has_several_lanes() {
        let element = |b: &mut Builder, parts: Parts| {
            let step = b.int(0);
            b.define(Expr::Element { place: parts.place, step }, Ty::Pointer);
        };
        assert_eq!(verdict(4, element), Some(Refusal::Shared));
        assert_eq!(verdict(1, element), None);
    }
}
