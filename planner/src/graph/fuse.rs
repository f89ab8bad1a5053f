//! Producer-consumer fusion, from the outputs backwards.
//!
//! A value joins the kernel of its users if they all have the same one, and each can take its kind of work. In
//! `softmax(x @ w + b)`, the sum joins the softmax. The product is stored, since it is computed in blocks, and
//! the softmax takes whole rows.

use super::{Group, Kind, Operator, Reason, View};

/// This keeps compile time short, and lets equal layers share their kernels.
const MOST_MEMBERS: usize = 48;

/// The kinds of work that may be computed where a value is read.
#[derive(Clone, Copy)]
struct Kinds(u8);

impl Kinds {
    fn of(kinds: &[Kind]) -> Self {
        Self(kinds.iter().map(|&kind| 1 << kind as u8).sum())
    }

    /// What may lie under a kernel's store.
    fn any() -> Self {
        Self::of(&[Kind::Pointwise, Kind::Reduction, Kind::Product, Kind::Lookup, Kind::Join])
    }

    fn has(self, kind: Kind) -> bool {
        self.0 >> kind as u8 & 1 == 1
    }

    fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// For the operands of an operator that is itself computed where `self` may be.
    fn under(self, kind: Kind) -> Self {
        match kind {
            Kind::Pointwise => self,
            Kind::Reduction => Self::of(&[Kind::Pointwise, Kind::Reduction, Kind::Lookup]),
            Kind::Join => Self::of(&[Kind::Pointwise, Kind::Join]),
            Kind::Product | Kind::Lookup | Kind::Last => Self::of(&[Kind::Pointwise]),
            Kind::Call => Self::of(&[]),
        }
    }

    fn through(self, view: View) -> Self {
        self.and(Self::of(match view {
            View::Broadcast => &[Kind::Pointwise, Kind::Reduction],
            View::Reshape => &[Kind::Pointwise, Kind::Product],
            View::IndexMap => &[Kind::Pointwise],
            View::Memory => &[],
        }))
    }
}

pub(super) fn groups(operators: &[Operator]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    // For each operator: the groups that use it, and what all of them can take.
    let mut users = vec![Vec::<usize>::new(); operators.len()];
    let mut allowed = vec![Kinds::any(); operators.len()];
    for (at, operator) in operators.iter().enumerate().rev() {
        let mut own = std::mem::take(&mut users[at]);
        own.sort_unstable();
        own.dedup();
        let is_full = own.iter().any(|&user| groups[user].members.len() >= MOST_MEMBERS);
        let reason = match own.len() {
            _ if operator.is_output => Some(Reason::Output),
            0 => None,
            _ if !allowed[at].has(operator.kind) => Some(Reason::CannotFuse),
            // What reads nothing costs less to make again than to load.
            _ if operator.operands.is_empty() => None,
            1 => is_full.then_some(Reason::KernelIsFull),
            _ => Some(Reason::Shared),
        };
        if let Some(reason) = reason {
            (own, allowed[at]) = (vec![groups.len()], Kinds::any());
            groups.push(Group { members: Vec::new(), reason, buffer: None });
        }
        let under = allowed[at].under(operator.kind);
        for user in own {
            groups[user].members.push(at);
            for operand in &operator.operands {
                let Some(source) = operand.source else { continue };
                let kinds = operand.views.iter().copied().fold(under, Kinds::through);
                users[source].push(user);
                allowed[source] = allowed[source].and(kinds);
            }
        }
    }
    groups.reverse();
    groups
}
