//! `bf16` terms in pairs, for x86's `vdpbf16ps`.
//!
//! That instruction is two fused multiply-adds, the high half of each word first, which flush subnormals. A word holds
//! two terms that follow each other in a stripe, so the order is the usual one. And if no term but zero is below
//! 2^-56, each product and each partial is a multiple of 2^-126, so nothing is flushed. Other blocks take the usual loop.

use super::{Block, Lowering, Operand, STRIPES, TRIP};
use crate::packet::{Builder, Emit, Expr, Ty, Val, Var};
use tilex_abi::{DType, Scalar};
use tilex_xir::basic::Prim;

const HIGH_HALF: i64 = 0xffff_0000;
const LEAST_SAFE_BITS: i64 = (127 - 56) << 23;

/// An operand's panel of words, and by lane the least magnitude in it, less one so that zeros wrap to the top.
#[derive(Clone, Copy)]
pub(super) struct Pairs {
    pub words: Operand,
    least: Var,
}

impl Lowering<'_> {
    /// Pairs up the terms in the first `lines` lines of a packed operand. The panel at `memory` has room for them.
    pub(super) fn pair_up(
        &mut self,
        block: &Block,
        packed: Operand,
        lines: Val,
        memory: Val,
    ) -> Pairs {
        let (b, ty) = (&mut self.b, Ty::Data(DType::U32, STRIPES));
        let (zero, end, top) =
            (b.int(0), b.round_up(block.depth, TRIP), b.constant(Scalar::int(DType::U32, -1)));
        let top = b.widen(top, STRIPES);
        let pairs = Pairs {
            words: Operand { dtype: DType::U32, panel: Some(memory), ..packed },
            least: b.variable(top),
        };
        self.count(zero, lines, 1, |this, line| {
            this.count(zero, end, 2 * STRIPES, |this, at| {
                let b = &mut this.b;
                let [high, low] = [0, STRIPES as i64].map(|later| {
                    let at = b.add(at, later);
                    let pointer = packed.packed(b, line, at);
                    let (bits, least) = (b.load(pointer, ty), b.get(pairs.least));
                    let magnitude = b.and(bits, i64::from(i32::MAX));
                    let below = b.sub(magnitude, 1);
                    let least = b.min(least, below);
                    b.set(pairs.least, least);
                    bits
                });
                let (low, half) = (b.shr(low, 16), b.shr(at, 1));
                let (word, pointer) = (b.or(high, low), pairs.words.packed(b, line, half));
                b.store(pointer, word);
            });
        });
        pairs
    }

    /// Runs `body` on the block as words if that flushes nothing, and else on the block as it is. The words of
    /// `left` start `skipped` terms before the block.
    pub(super) fn with_pairs(
        &mut self,
        block: &Block,
        [left, right]: [Pairs; 2],
        skipped: Val,
        body: &dyn Fn(&mut Self, &Block),
    ) {
        let b = &mut self.b;
        let [own, other] = [left, right].map(|side| b.get(side.least));
        let least = b.min(own, other);
        let is_small = b.lt(least, LEAST_SAFE_BITS - 1);
        let (would_flush, zero) = (b.any(is_small), b.int(0));
        let (skipped, padded) = (b.shr(skipped, 1), b.round_up(block.depth, TRIP));
        let left = Operand { panel: Some(left.words.packed(b, zero, skipped)), ..left.words };
        let words = Block { left, right: right.words, depth: b.shr(padded, 1), ..*block };
        self.either(would_flush, |this| body(this, block), |this| body(this, &words));
    }

    /// A plan may ask for the instruction on a machine without it, and then gets what it would compute.
    pub(super) fn dot_of_pairs(&mut self, sums: Val, left: Val, right: Val) -> Val {
        let b = &mut self.b;
        if self.problem.machine.rounds_to_bf16 {
            return b.define(Expr::Dot([sums, left, right]), b.ty(sums));
        }
        [0, 16].into_iter().fold(sums, |sums, shift| {
            let [left, right] = [left, right].map(|word| {
                let shift = b.constant(Scalar::int(DType::U32, shift));
                let moved = b.apply(Prim::Shl, &[word, shift]);
                let bits = b.and(moved, HIGH_HALF);
                let term = b.apply(Prim::Bitcast(DType::F32), &[bits]);
                flushed(b, term)
            });
            let sums = b.apply(Prim::Fma, &[left, right, sums]);
            flushed(b, sums)
        })
    }
}

fn flushed(b: &mut Builder, value: Val) -> Val {
    let (magnitude, least) = (
        b.apply(Prim::Abs, &[value]),
        b.constant(Scalar::float(DType::F32, f32::MIN_POSITIVE.into())),
    );
    let (is_subnormal, zero) = (b.lt(magnitude, least), b.mul(value, 0));
    b.select(is_subnormal, zero, value)
}
