//! Gives each temporary its layout, and turns its abstract accesses into loads and stores.
//!
//! With two programs `a` and `b` of two lanes each, and four elements to a program:
//!
//! ```text
//! SoA, [slot][lane]:               a0 a1 b0 b1 a2 a3 b2 b3
//! AoS, [lane][slot]:               a0 a2 a1 a3 b0 b2 b1 b3
//! AoS when refused, [program][..]: a0 a1 a2 a3 b0 b1 b2 b3
//! ```

mod closed;

pub use closed::{Refusal, refusals};

use crate::memory::{Run, Transfer, prefix_mask};
use crate::packet::{Builder, Expr, Function, Limits, Rewriter, Stmt, TempPosition, Val, walk};
use rustc_hash::FxHashMap;
use tilex_planner::schedule::Temp;
use tilex_planner::{Layout, MaskedAccess, Packet};

/// `layout` answers `None` for a temporary that the closed-alloca check refused.
pub fn lay_out(
    function: &Function,
    packet: Packet,
    masked: MaskedAccess,
    layout: impl Fn(Temp) -> Option<Layout>,
) -> Function {
    let mut arrays = FxHashMap::default();
    let mut addresses = FxHashMap::default();
    walk(&function.body, &mut |stmt| match stmt {
        Stmt::Def(val, Expr::Alloca { temp, .. }) => {
            arrays.extend(layout(*temp).map(|layout| (*val, layout)))
        }
        Stmt::Def(val, Expr::Slot(place)) => addresses.extend([(*val, (*place, None))]),
        Stmt::Def(val, Expr::Element { place, step }) => {
            addresses.extend([(*val, (*place, Some(*step)))])
        }
        _ => {}
    });
    let locate = |copy: &Rewriter, address: Val| {
        let (place, step): (TempPosition, Option<Val>) = addresses[&address];
        let [array, elements, position] =
            [place.array, place.elements, place.position].map(|val| copy.val(val));
        let layout = arrays.get(&place.array).copied();
        Located {
            place: TempPosition { array, elements, position, ..place },
            step: step.map(|step| copy.val(step)),
            layout,
            packet,
            masked,
        }
    };
    Rewriter::run(function, &|copy, stmt| {
        match *stmt {
            Stmt::Def(val, Expr::Alloca { storage, .. }) => copy.bind(val, copy.val(storage)),
            Stmt::Def(val, Expr::Slot(place) | Expr::Element { place, .. }) => {
                copy.bind(val, copy.val(place.array))
            }
            Stmt::Def(val, Expr::LoadLanes { address, .. }) => {
                let Stmt::Def(_, Expr::LoadLanes { limits, .. }) = copy.renamed(stmt) else {
                    unreachable!()
                };
                let loaded = locate(copy, address).load(&mut copy.b, limits);
                let loaded = copy.b.widen(loaded, function.vals[val].lanes());
                copy.bind(val, loaded);
            }
            Stmt::StoreLanes { address, .. } => {
                let Stmt::StoreLanes { value, limits, .. } = copy.renamed(stmt) else {
                    unreachable!()
                };
                locate(copy, address).store(&mut copy.b, value, limits);
            }
            _ => return false,
        }
        true
    })
}

struct Located {
    place: TempPosition,
    /// `None` for a lane's own slot.
    step: Option<Val>,
    layout: Option<Layout>,
    packet: Packet,
    masked: MaskedAccess,
}

impl Located {
    /// Under SoA, a slot that all lanes have in common is one run.
    fn common_slot(&self, b: &mut Builder, limits: Limits) -> Option<Transfer> {
        let TempPosition { array, dtype, position, .. } = self.place;
        (self.layout == Some(Layout::Soa) && b.lanes(position) == 1).then(|| {
            let run = Run {
                start: b.offset(array, position, self.packet.programs() * dtype.size()),
                step: b.int(1),
            };
            Transfer {
                dtype,
                runs: vec![run],
                lanes: self.packet.width,
                count: None,
                masked: self.masked,
            }
            .guarded(b, limits.guard)
        })
    }

    fn by_program(&self, b: &mut Builder, limits: Limits) -> Transfer {
        let TempPosition { array, dtype, elements, position } = self.place;
        let (lanes, size, one) = (self.packet.local_lanes, dtype.size(), b.int(1));
        let run = |program: usize| {
            let position = b.lane(position, program * lanes);
            if self.layout == Some(Layout::Soa) {
                let first = b.offset(array, (program * lanes) as i64, size);
                return Run {
                    start: b.offset(first, position, self.packet.programs() * size),
                    step: one,
                };
            }
            let before = b.mul(elements, program as i64);
            let first = b.offset(array, before, size);
            let (index, step) = match self.layout {
                Some(_) => (
                    b.shr(position, i64::from(lanes.ilog2())),
                    b.shr(elements, i64::from(lanes.ilog2())),
                ),
                None => (position, self.step.unwrap_or(one)),
            };
            Run { start: b.offset(first, index, size), step }
        };
        let runs = (0..self.packet.programs()).map(run).collect();
        Transfer { dtype, runs, lanes, count: limits.count, masked: self.masked }
            .guarded(b, limits.guard)
    }

    fn load(&self, b: &mut Builder, limits: Limits) -> Val {
        let access = self.common_slot(b, limits).unwrap_or_else(|| self.by_program(b, limits));
        access.load(b, 1)[0]
    }

    fn store(&self, b: &mut Builder, mut value: Val, limits: Limits) {
        let Some(access) = self.common_slot(b, limits) else {
            return self.by_program(b, limits).store(b, &[value]);
        };
        let tail = limits
            .count
            .map(|count| prefix_mask(b, count, self.packet.local_lanes, self.packet.width));
        if let Some(mask) =
            tail.into_iter().chain(limits.guard.map(|guard| guard.mask)).reduce(|a, c| b.and(a, c))
        {
            let old = access.load(b, 1)[0];
            value = b.select(mask, value, old);
        }
        access.store(b, &[value]);
    }
}
