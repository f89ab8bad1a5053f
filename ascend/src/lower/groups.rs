//! Programs that run one by one, on rows that come into UB and leave it together.

use super::memory::{Home, Memory};
use super::moves::Rows;
use super::operand::Operand;
use super::reduce::elem_of;
use super::state::{Lowering, TOO_MANY, saturating_product, tensor_of};
use super::unit::LANES;
use super::windows::Stretch;
use crate::describe::{Control, Expr, Global, Pieces, View, int};
use tilex_planner::npu::{ASCEND_910B, Grouped, Piece, group_size, own_subscripts, strip_size};

/// What one program has of a grouped tensor: `rows` of `len`, which lie `pitch` apart in UB.
struct Portion {
    rows: Expr,
    len: Expr,
    pitch: Expr,
}

impl Lowering<'_> {
    /// Gives the size of a group.
    pub fn groups(&mut self, extents: &[Expr]) -> Expr {
        let (kernel, grouped) = (self.kernel, &self.variant.grouped);
        let extents = &extents[..own_subscripts(self.shared.problem, self.phase).len()];
        let band = &kernel[self.phase.body].params[extents.len()..];
        self.scalars.extend(band.iter().map(|&counter| (counter, Operand::integer(0))));
        let portions =
            Vec::from_iter(grouped.iter().map(|each| self.portion_of(each, extents.len())));
        let mut bytes = int(0);
        for (each, Portion { rows, len, pitch }) in grouped.iter().zip(&portions) {
            let size = elem_of(kernel[each.tensor].ty.dtype).size();
            bytes = bytes + (rows * pitch).least(TOO_MANY) * size;
            self.copies.merged.push(Piece::whole(rows * len, size));
        }
        let (windows, line) = (self.window_bytes(), &extents[extents.len() - 1]);
        let size = &match self.variant.has_strips() {
            true => strip_size(&ASCEND_910B, [&bytes, &windows], [&self.fields.each, line]),
            false => group_size(&ASCEND_910B, &(bytes + windows)),
        };
        // A window starts anew with each run, so there a group has no more than one.
        let all = [Expr::product(extents)];
        let runs = if self.variant.windows.is_empty() { &all } else { extents };
        self.each_batch(runs, size, |this, first, count| {
            let (first, count) = (&first, &count);
            let mut stores = Vec::new();
            for (each, portion) in grouped.iter().zip(&portions) {
                let (memory, padded) = (this.tensor(each.tensor), &portion.rows * &portion.pitch);
                let room = size * padded.least(TOO_MANY);
                let view = this.unit.buffer(memory.elem(), &room);
                let global = tensor_of(kernel, each.tensor)
                    .at(view.elem, first * &portion.rows * &portion.len);
                let rows = Rows { count: count * &portion.rows, len: portion.len.clone(), room };
                if each.is_loaded {
                    this.copy_group(true, global.clone(), (&view, &portion.pitch), &rows);
                }
                stores.extend(each.is_stored.then(|| (global, view.clone(), &portion.pitch, rows)));

                let mut shape = memory.shape;
                if let Some(len) = shape[extents.len()..].last_mut() {
                    *len = portion.pitch.clone();
                }
                let local = Memory::new(Home::Local(view), memory.dtype, &shape);
                let origin = (int(0) - first * padded).into();
                this.grouped.insert(each.tensor, Memory { origin, ..local });
            }
            if !this.variant.windows.is_empty() {
                this.locate(extents, first.clone());
            }
            this.with_windows(&Stretch { count: count.clone(), most: size.clone() }, |this| {
                this.each("program", first, first + count, |this, program| {
                    this.enter(extents, program.clone());
                    this.run_steps(&this.variant.schedule.steps, None);
                });
            });
            for (global, view, pitch, rows) in stores {
                this.copy_group(false, global, (&view, pitch), &rows);
            }
        });
        size.clone()
    }

    fn portion_of(&self, grouped: &Grouped, coordinates: usize) -> Portion {
        let memory = self.tensor(grouped.tensor);
        let Some((len, outer)) = memory.shape[coordinates..].split_last() else {
            return Portion { rows: int(1), len: int(1), pitch: int(1) };
        };
        let pitch = len.round_up(self.row_unit.max(memory.elem().per_block()));
        Portion { rows: saturating_product(outer), len: len.clone(), pitch }
    }

    pub fn copy_group(
        &mut self,
        is_load: bool,
        global: Global,
        local: (&View, &Expr),
        rows: &Rows,
    ) {
        let is_dense = if rows.len == *local.1 { int(1) } else { rows.len.equals(local.1) };
        let all = Pieces::one(&rows.count * &rows.len);
        // The buffers are next to nothing where the dims do not call for them.
        let room = &rows.room * is_dense.equals(0) + LANES;
        let rows = &Rows { count: rows.count.clone(), len: rows.len.clone(), room };
        self.unit.either(
            is_dense,
            |unit| unit.k.transfer(is_load, local.0, global.clone(), all),
            |unit| unit.copy_joined(is_load, global.clone(), local, rows),
        );
    }
}
