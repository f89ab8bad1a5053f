//! The [windows](tilex_planner::npu::Window) in which a core keeps the rows that its next programs read too.
//!
//! A window has the halo, and then the new rows of a batch or of one program. Afterwards the last rows become the halo.

use super::memory::{Home, Memory};
use super::operand::{Operand, Position};
use super::stage::{Source, Write};
use super::state::{Lowering, TOO_MANY};
use crate::describe::{Control, Expr, View, int};
use tilex_planner::npu::Window;
use tilex_xir::ir::Value;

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
        let local =
            Memory::new(Home::Local(view.clone()), tensor.dtype, std::slice::from_ref(&pitch));

        let (top, height) = (first * track.step + window.first, &tensor.shape[track.outer.len()]);
        let (mut begin, mut end) = (&top + has_halo * *halo, &top + count * track.step + *halo);
        if window.wraps {
            end = height.greater(0).select(end, &begin);
        } else {
            (begin, end) = (begin.most(0), end.least(height));
        }
        let (outer, frame) = (self.subscripts(&track.outer, &[]), self.unit.frame.clone());
        let [next, row, rows] = ["next", "row", "rows"].map(|stem| self.unit.name(stem));
        let next = &self.unit.k.variable(&next, begin);
        self.repeat_while(next.less(&end), |this| {
            let row = match window.wraps {
                true => this.unit.k.define(&row, (next % height + height) % height),
                false => next.clone(),
            };
            let mut place: fn(Expr) -> Position = Position::from;
            if this.is_batched() {
                let count = at_once.least((&end - next).least(height - &row));
                (this.unit.frame.rows, place) =
                    (this.unit.k.define(&rows, count), Position::rows_from);
            }
            let to = Memory { origin: place(next - &top).times(&pitch), ..local };
            let corner = [outer, vec![place(row), this.length(&track.start).into()]].concat();
            let mut work = this.over(std::slice::from_ref(&track.len));
            work.writes.push(Write::whole(Source::Rows(tensor.clone(), corner), to));
            this.run(&work, &mut |_, _, _, _| {});
            let step = if this.is_batched() { this.unit.frame.rows.clone() } else { int(1) };
            this.unit.k.assign(next, next + step);
        });
        self.unit.k.may_be_empty();
        self.unit.frame = frame;
        Slider { view, pitch }
    }

    /// What the load `value` gives, if a window serves it.
    pub fn load_from_window(&mut self, value: Value, inner: &[Position]) -> Option<Operand> {
        let (window, Slider { view, pitch }, at) =
            self.variant.windows.iter().zip(&self.sliders).find_map(|(window, slider)| {
                let (_, at) = window.loads.iter().find(|(load, _)| *load == value)?;
                Some((window, slider.clone(), at))
            })?;
        let mut index = self.subscripts(at, inner);
        if self.is_batched() {
            index[0] = index[0].plus(&Position::rows_from(int(0)).times(&int(window.track.step)));
        }
        let dtype = self.kernel.ty(value).dtype;
        let rows = Memory::new(Home::Local(view), dtype, &[int(TOO_MANY), pitch]);
        Some(self.read(&rows, &index, &[0]))
    }
}
