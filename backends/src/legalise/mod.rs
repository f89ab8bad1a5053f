//! Rewrites packet IR for a target that has vectors of one size and little else, so that its emitter
//! only translates.
//!
//! In the result every vector fills exactly one register. A wider one has become several, and a
//! narrower one sits in the low lanes of a register whose other lanes are arbitrary. No vector holds
//! bools, no access is masked, and nothing prefetches. A few expressions mean more than they did:
//!
//! - A vector comparison gives integers of its operands' size, each 0 or -1. The vector `Select` and
//!   `MaskBits` take such a mask.
//! - A vector shift has one scalar amount.
//! - A vector `Bitcast` may change the number of lanes.
//! - A vector `Convert` to twice the size reads the low half of the lanes. One to half the size,
//!   which is always from `f64`, fills the low half.
//! - Loads and stores need no alignment, and a constant distance is an address's outermost `Offset`.

mod access;
mod convert;
mod halves;
mod lanewise;
mod masked;
mod shuffle;
mod split;

use crate::packet::{Expr, Function, Rewriter, Stmt, remove_unused, walk};
use tilex_abi::DType;
use tilex_xir::basic::Prim;

/// What a target has.
#[derive(Clone, Copy)]
pub struct Abilities {
    pub register_bytes: usize,
    /// Whether there is a vector instruction, given the dtype of the last operand. Whatever has none
    /// is done lane by lane, except for conversions of `f16`, which are spelled out.
    pub has_vector_form: fn(Prim, DType) -> bool,
}

pub fn legalise(function: &Function, abilities: Abilities) -> Function {
    let lacks = |stmt: &Stmt| match stmt {
        Stmt::MaskedStore { .. } | Stmt::Def(_, Expr::MaskedLoad { .. }) => true,
        Stmt::Def(_, Expr::Prim(prim @ Prim::Convert(to), args)) => {
            let from = function.vals[args[0]].dtype();
            (from == DType::F16 || *to == DType::F16) && !(abilities.has_vector_form)(*prim, from)
        }
        _ => false,
    };
    let mut lacks_any = false;
    walk(&function.body, &mut |stmt| lacks_any |= lacks(stmt));
    let expanded = lacks_any.then(|| {
        Rewriter::run(function, &|rewriter, stmt| {
            lacks(stmt).then(|| expand(rewriter, stmt)).is_some()
        })
    });
    let mut legal = split::split(expanded.as_ref().unwrap_or(function), abilities);
    remove_unused(&mut legal);
    legal
}

/// Spells out a masked access or a conversion of `f16`, at its full width.
fn expand(rewriter: &mut Rewriter, stmt: &Stmt) {
    let (stmt, source) = (rewriter.renamed(stmt), rewriter.source);
    let b = &mut rewriter.b;
    match stmt {
        Stmt::MaskedStore { pointer, value, mask } => masked::store(b, pointer, value, mask),
        Stmt::Def(val, expr) => {
            let copy = match expr {
                Expr::MaskedLoad { pointer, mask } => {
                    masked::load(b, pointer, mask, source.vals[val])
                }
                Expr::Prim(Prim::Convert(DType::F16), args) => halves::narrow(b, args[0]),
                Expr::Prim(_, args) => halves::widen(b, args[0]),
                _ => unreachable!("the target has this"),
            };
            rewriter.bind(val, copy);
        }
        _ => unreachable!("the target has this"),
    }
}
