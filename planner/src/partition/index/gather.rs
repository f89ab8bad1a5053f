//! P1, P2 and P5: each program computes one row of the result.

use super::Mode;
use crate::partition::writer::Output;
use crate::partition::writer::{Share, Writer, with};
use tilex_xir::ir::{Indices, Op, Subscript};

/// How many rows ahead of the one being moved to ask for, where an index picks the rows.
pub(super) const ROWS_AHEAD: i64 = 4;

impl Writer<'_> {
    pub fn gather(&mut self, mode: Mode, output: &mut Output, check: Option<&Indices>) {
        let result = output.result;
        let Some(&Op::Gather { axis, .. }) = self.b.kernel().definition(result) else {
            unreachable!("a gather")
        };
        let shape = self.shape(result);
        self.programs(&shape, &Share::for_elements(&shape), |w, at, _| {
            if let Some(check) = check {
                w.check_part(check, at);
            }
            if let (Mode::RowCopies, Subscript::Point(row)) = (mode, &at[axis]) {
                let ahead = w.min(row + ROWS_AHEAD, &shape[axis] - 1);
                let later = w.part(result, &with(at, axis, Subscript::Point(ahead)));
                w.prefetch(later);
            }
            let part = w.part(result, at);
            w.put(output, at, part);
        });
    }
}
