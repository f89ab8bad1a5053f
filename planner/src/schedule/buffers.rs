//! Hands out temporaries, and passes one on when its value is needed no more.

use super::{Schedule, Temp, TempData, can_inline};
use crate::Analysed;
use rustc_hash::FxHashSet;
use tilex_xir::analysis::User;
use tilex_xir::ir::{Op, Value};

/// Past this many inlined users, a value is taken to be still needed.
const SEARCH_LIMIT: usize = 512;

pub(super) struct Allocator<'a> {
    pub problem: &'a Analysed<'a>,
    pub snapshots: &'a FxHashSet<Value>,
}

impl Allocator<'_> {
    /// A new temporary for `origin`.
    pub fn fresh(&self, schedule: &mut Schedule, origin: Value) -> Temp {
        let ty = self.problem.kernel.ty(origin);
        let capacity =
            |length| self.problem.facts.capacity(length).expect("verified lengths are bounded");
        schedule.temps.push(TempData {
            dtype: ty.dtype,
            capacity: ty.shape.iter().map(capacity).collect(),
            origin,
        })
    }

    /// The buffer of `value`, if it has one and nothing reads the value after position `after` on any
    /// path through `point`.
    pub fn reusable(
        &self,
        schedule: &Schedule,
        value: Value,
        point: User,
        after: u32,
    ) -> Option<Temp> {
        let buffer = *schedule.buffers.get(&value)?;
        let (kernel, uses) = (self.problem.kernel, &self.problem.uses);
        if uses.loop_between(kernel, value, point).is_some() {
            return None;
        }
        let other_branches: Vec<_> = (uses.enclosing(point))
            .filter_map(|(block, owner)| match kernel[owner].op {
                Op::If { then, otherwise, .. } if then == block => Some(uses.span(otherwise)),
                _ => None,
            })
            .collect();
        let (mut work, mut seen) = (vec![value], FxHashSet::default());
        while let Some(value) = work.pop() {
            for &user in uses.users(value).iter().rev() {
                if let User::Inst(inst) = user
                    && let [result] = kernel[inst].results[..]
                    && can_inline(kernel, result)
                    && !self.snapshots.contains(&result)
                {
                    work.extend(seen.insert(result).then_some(result));
                    continue;
                }
                let position = uses.position(user);
                if position > after && !other_branches.iter().any(|span| span.contains(&position)) {
                    return None;
                }
            }
            if seen.len() > SEARCH_LIMIT {
                return None;
            }
        }
        Some(buffer)
    }
}
