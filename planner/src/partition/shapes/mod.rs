//! Makes transposes, reshapes and concatenations cost no copy.
//!
//! Subscripts and reshapes move through element-wise work to the loads, where they are index maps. A store
//! takes apart the axes that its value merges, and is cut where a concatenation goes from tile to tile:
//!
//! ```text
//! y[...] = concatenate((a, b)) * c        y[:A] = a * c[:A];  y[A:] = b * c[A:]
//! y[...] = reshape(t.T, -1)               for j: y[j * I:(j + 1) * I] = t[:, j]
//! ```
//!
//! A concatenation that anything else reads as a whole is written to a temporary, in the same way.

mod pieces;
mod reshape;
mod store;
mod trace;

use super::writer::{Canvas, Writer, run, with};
use tilex_xir::analysis::{User, Uses};
use tilex_xir::ir::{Inst, Kernel, Op, Subscript, Value};
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Rewrite, remove_dead_code};

/// How many subscripts and broadcasts are looked through for a shape operation.
const MOST_VIEWS: usize = 16;
/// In later rounds a concatenation is written tile by tile, whatever those are, so that the rounds end.
const THOROUGH_ROUNDS: usize = 3;

/// Takes a kernel with no dead code and no index operation, and gives one with no concatenation either.
pub(super) fn expand(mut kernel: Kernel) -> Kernel {
    for round in 0.. {
        let is_due = |op: &Op| {
            if round == 0 { is_shape_operation(op) } else { matches!(op, Op::Concatenate { .. }) }
        };
        if !kernel.insts.values().any(|inst| is_due(&inst.op)) {
            break;
        }
        let mut copier = Copier::new(&kernel);
        copier.insts(
            kernel.body,
            &mut Expander { round, uses: Uses::of(&kernel), is_in_program: false },
        );
        kernel = remove_dead_code(&copier.builder.finish());
    }
    kernel
}

fn is_shape_operation(op: &Op) -> bool {
    match op {
        Op::Broadcast { axes, .. } => !axes.is_sorted(),
        _ => matches!(op, Op::Reshape(_) | Op::Concatenate { .. }),
    }
}

fn is_reshaped(kernel: &Kernel, tile: Value) -> bool {
    let source = |op: &&Op| match **op {
        Op::Broadcast { value: tile, .. } | Op::Extract { tile, .. } => kernel.definition(tile),
        _ => None,
    };
    std::iter::successors(kernel.definition(tile), source).take(MOST_VIEWS).any(is_shape_operation)
}

struct Expander {
    round: usize,
    uses: Uses,
    is_in_program: bool,
}

impl Rewrite for Expander {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let (source, data) = (copier.source, &copier.source[inst]);
        if !data.op.blocks().is_empty() {
            let outside = self.is_in_program;
            self.is_in_program |= matches!(data.op, Op::Parallel { .. });
            copier.copy(inst, self);
            self.is_in_program = outside;
            return;
        }
        let is_joined = |user: &User| matches!(user, User::Inst(user) if matches!(source[*user].op, Op::Concatenate { .. }));
        let (op, is_thorough) = (copier.op(&data.op), self.round < THOROUGH_ROUNDS);
        let mut w = Writer { b: &mut copier.builder, is_in_program: self.is_in_program };
        let result = match op {
            Op::Store { tensor, at, value } if self.round == 0 => {
                return w.store(&mut Canvas::Tensor { tensor, at }, value);
            }
            Op::Reshape(reshape) if self.round == 0 => w.reshape(reshape),
            Op::Extract { tile, at } if self.round == 0 && is_reshaped(w.b.kernel(), tile) => {
                w.part(tile, &at)
            }
            // One that is only part of others goes straight to its places in them.
            Op::Concatenate { tiles, axis }
                if self.round > 0
                    && !(is_thorough && self.uses.users(data.results[0]).iter().all(is_joined)) =>
            {
                let ty =
                    w.b.kernel()
                        .result_types(&Op::Concatenate { tiles: tiles.clone(), axis })
                        .remove(0);
                let (whole, mut start) = (Subscript::whole(&ty.shape), Sym::default());
                let mut canvas = w.temporary("joined", ty);
                for tile in tiles {
                    let len = w.shape(tile).swap_remove(axis);
                    let at = with(&whole, axis, run(start.clone(), len.clone()));
                    if is_thorough {
                        w.store_at(&mut canvas, &at, tile, 0)
                    } else {
                        w.write(&mut canvas, &at, tile)
                    }
                    start = start + &len;
                }
                w.read(&canvas, &whole)
            }
            _ => return copier.copy(inst, self),
        };
        copier.bind(data.results[0], result);
    }
}
