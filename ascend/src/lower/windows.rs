//! The [windows](tilex_planner::npu::Window) in which a core keeps the rows that its next programs read too.
//!
//! A window has the halo, and then the new rows of a batch or of one program. Afterwards the last rows become the halo.

use super::memory::{Home, Memory};
use super::operand::{Operand, Position};
use super::stage::{Source, Write};
use super::state::{Lowering, TOO_MANY};
use crate::describe::{Control, Expr, View, int};
use tilex_planner::npu::Window;
use tilex_xir::ir::{Subscript, Value};

/// A window's rows in UB.
#[derive(Clone)]
pub struct Slider {
    view: View,
    pitch: Expr,
}

impl Lowering<'_> {
    /// Builds a `program` or a batch, with the windows moved to it.
    pub fn with_windows(&mut self, program: impl FnOnce(&mut Self)) {
        let windows = &self.variant.windows;
        let Some(counter) =
            self.kernel[self.phase.body].params.last().filter(|_| !windows.is_empty())
        else {
            return program(self);
        };
        let first = self.scalars[counter].position().first();
        let count = if self.is_batched() { self.unit.frame.rows.clone() } else { int(1) };
        // A core's programs follow each other, and each run of the last coordinate starts anew.
        let has_slid = self.unit.at_start(|unit| unit.k.variable("hasSlid", 0));
        let has_halo = self.unit.k.define("hasHalo", has_slid.and(first.greater(0)));
        self.sliders =
            windows.iter().map(|it| self.fill(it, [&first, &count], &has_halo)).collect();
        program(self);
        for (window, Slider { view, pitch }) in windows.iter().zip(self.sliders.clone()) {
            let by = &count * window.track.step;
            self.unit.each("r", 0, window.halo, |unit, r| {
                unit.k.copy(&view.from(r * &pitch), &view.from((r + by) * &pitch), &pitch);
            });
        }
        self.unit.k.assign(&has_slid, 1);
    }

    /// Loads the rows that `count` programs from the `first` lack.
    fn fill(&mut self, window: &Window, [first, count]: [&Expr; 2], has_halo: &Expr) -> Slider {
        let (Window { track, halo, .. }, tensor) = (window, self.tensor(window.track.tensor));
        let pitch = self.length(&track.len).round_up(self.row_unit);
        let at_once = if self.is_batched() { self.fields.size.clone() } else { int(1) };
        let room = (&at_once * track.step + *halo) * pitch.least(TOO_MANY);
        let view = self.unit.at_start(|unit| unit.buffer(tensor.elem(), &room));
        let local = Memory::new(Home::Local(view.clone()), tensor.dtype, &[pitch.clone()]);

        let top = first * track.step + window.first;
        let begin = (&top + has_halo * *halo).most(0);
        let end = (&top + count * track.step + *halo).least(&tensor.shape[track.outer.len()]);
        let (outer, frame) = (self.subscripts(&track.outer, &[]), self.unit.frame.clone());
        let names = ["row", "rows"].map(|stem| self.unit.name(stem));
        self.chunks([&names[0], &names[1]], [&begin, &end, &at_once], |this, row, rows| {
            let from = |row: Expr| match this.is_batched() {
                true => Position::rows_from(row),
                false => row.into(),
            };
            let to = Memory { origin: from(row - &top).times(&pitch), ..local };
            let corner =
                [outer, vec![from(row.clone()), this.length(&track.start).into()]].concat();
            if this.is_batched() {
                this.unit.frame.rows = rows.clone();
            }
            let mut work = this.over(std::slice::from_ref(&track.len));
            work.writes.push(Write::whole(Source::Rows(tensor, corner), to));
            this.run(&work, &mut |_, _, _, _| {});
        });
        self.unit.k.may_be_empty();
        self.unit.frame = frame;
        Slider { view, pitch }
    }

    /// What the load `value` gives, if a window serves it. `along` is its last subscript.
    pub fn load_from_window(
        &mut self,
        value: Value,
        along: &Subscript,
        inner: &[Position],
    ) -> Option<Operand> {
        let (window, Slider { view, pitch }, row) =
            self.variant.windows.iter().zip(&self.sliders).find_map(|(window, slider)| {
                let (_, row) = window.loads.iter().find(|(load, _)| *load == value)?;
                Some((window, slider.clone(), row))
            })?;
        let Subscript::Range { start, step, len } = along.clone() else { return None };
        let along = Subscript::Range { start: start - &window.track.start, step, len };
        let mut index = self.subscripts(&[Subscript::Point(row.clone()), along], inner);
        if self.is_batched() {
            index[0] = index[0].plus(&Position::rows_from(int(0)).times(&int(window.track.step)));
        }
        let dtype = self.kernel.ty(value).dtype;
        let rows = Memory::new(Home::Local(view), dtype, &[int(TOO_MANY), pitch]);
        Some(self.read(&rows, &index, &[0]))
    }
}
