//! The [windows](tilex_planner::npu::Window) in which a core keeps the rows that its next programs read too.
//!
//! A window has the halo, and then the new rows of a batch, a group or one program. Afterwards the last rows become the
//! halo. One with lines does the same with those, and each line has all the rows of a strip.

use super::memory::{Home, Memory};
use super::moves::Rows;
use super::operand::{Operand, Position};
use super::region::Region;
use super::stage::{Source, Write};
use super::state::{Lowering, TOO_MANY};
use crate::describe::{Control, Expr, Pieces, View, int};
use tilex_planner::npu::{ASCEND_910B, Piece, Reach, Window};
use tilex_xir::elementwise::Elementwise::FloorDiv;
use tilex_xir::ir::Value;

/// A window's rows in UB.
#[derive(Clone)]
pub struct Slider {
    view: View,
    /// The rows of a line, and the elements from each to the next.
    rows: Expr,
    pitch: Expr,
    /// The last coordinate of the first program that it serves.
    first: Expr,
}

/// The programs that a window serves at a time.
pub struct Stretch {
    pub count: Expr,
    pub most: Expr,
}

/// How far the program at `coordinate` is from the one at 0.
fn base(reach: &Reach, coordinate: &Expr) -> Expr {
    coordinate / reach.divisor * reach.step
}

/// How many positions of the program at `coordinate` the one before it has had.
fn overlap(reach: &Reach, coordinate: &Expr) -> Expr {
    match reach.divisor {
        1 => int(reach.halo()),
        divisor => (coordinate % divisor).equals(0).select(reach.halo(), reach.span),
    }
}

/// How far on the program is that comes `count` after the one at `coordinate`.
fn advance(reach: &Reach, coordinate: &Expr, count: &Expr) -> Expr {
    base(
        reach,
        &if reach.divisor == 1 { count.clone() } else { coordinate % reach.divisor + count },
    )
}

/// `position`, or where the axis of `len` wraps, what that stands for.
fn wrapped(reach: &Reach, position: &Expr, len: &Expr) -> Expr {
    if reach.wraps { (position % len + len) % len } else { position.clone() }
}

impl Lowering<'_> {
    /// Builds `programs`, with the windows moved to the `stretch` that starts at the present coordinates.
    pub fn with_windows(&mut self, stretch: &Stretch, programs: impl FnOnce(&mut Self)) {
        let windows = &self.variant.windows;
        let Some(rank) = windows.first().map(|window| window.reaches.len()) else {
            return programs(self);
        };
        let [first, along] = [1, rank].map(|back| self.coordinate(back).first());
        // A core's programs follow each other, and each run of the coordinate starts anew.
        let has_slid = self.unit.at_start(|unit| unit.k.variable("hasSlid", 0));
        let has_halo = self.unit.k.define("hasHalo", has_slid.and(along.greater(0)));
        self.sliders = Vec::from_iter(windows.iter().map(|it| self.slider(it, &first, stretch)));
        for (window, slider) in windows.iter().zip(self.sliders.clone()) {
            let outer = self.subscripts(&window.track.outer, &[]);
            let kept = &has_halo * overlap(&window.reaches[0], &along);
            match window.lines() {
                Some(lines) => {
                    self.fill_lines((window, lines), &slider, stretch, outer, [&along, &kept])
                }
                None => self.fill(window, &slider, stretch, outer, &kept),
            }
        }
        programs(self);
        for (window, slider) in windows.iter().zip(self.sliders.clone()) {
            self.slide(window, slider, &along, stretch);
        }
        self.unit.k.assign(&has_slid, 1);
    }

    /// Moves to the front what the programs after a `stretch` at `along` need too.
    fn slide(&mut self, window: &Window, slider: Slider, along: &Expr, stretch: &Stretch) {
        let (Slider { view, rows, pitch, .. }, reach) = (slider, &window.reaches[0]);
        let (count, len) = match window.lines() {
            Some(_) => (int(1), rows * pitch),
            None => (stretch.count.clone(), pitch),
        };
        let (by, mut kept) = (advance(reach, along, &count), overlap(reach, &(along + count)));
        if reach.divisor > 1 {
            kept = by.greater(0).select(kept, 0);
        }
        if reach.is_shared() {
            self.unit.steps("r", [&int(0), &kept, &int(1)], |unit, r| {
                unit.k.copy(&view.from(r * &len), &view.from((r + by) * &len), &len);
            });
            self.unit.k.may_be_empty();
        }
    }

    /// The last if `back` is 1.
    fn coordinate(&self, back: usize) -> Position {
        let counters = &self.kernel[self.phase.body].params;
        self.scalars[&counters[counters.len() - back]].position()
    }

    fn pitch_of(&self, window: &Window) -> Expr {
        self.shared.length(&window.track.len).round_up(self.row_unit)
    }

    /// What the windows take of UB for each program of a stretch, with a line on its way in.
    pub fn window_bytes(&self) -> Expr {
        let bytes = |window: &Window| {
            let rows = window.rows().step * window.lines().map_or(1, |lines| lines.span + 1);
            let size = self.tensor(window.track.tensor).elem().size();
            self.pitch_of(window).least(TOO_MANY) * (rows * size)
        };
        self.variant.windows.iter().map(bytes).fold(int(0), |all, each| all + each)
    }

    fn slider(&mut self, window: &Window, first: &Expr, stretch: &Stretch) -> Slider {
        let (elem, pitch) = (self.tensor(window.track.tensor).elem(), self.pitch_of(window));
        let rows = &stretch.most * window.rows().step + window.rows().halo();
        let room = &rows * pitch.least(TOO_MANY) * window.lines().map_or(1, |lines| lines.span);
        let view = self.unit.at_start(|unit| unit.buffer(elem, &room));
        Slider { view, rows, pitch, first: first.clone() }
    }

    /// Loads the lines of the programs at `along`, but for the `kept` first.
    fn fill_lines(
        &mut self,
        (window, lines): (&Window, &Reach),
        slider: &Slider,
        stretch: &Stretch,
        outer: Vec<Position>,
        [along, kept]: [&Expr; 2],
    ) {
        let height = &self.tensor(window.track.tensor).shape[outer.len()];
        let [number, line] = ["number", "line"].map(|stem| self.unit.name(stem));
        self.steps(&number, [kept, &int(lines.span), &int(1)], |this, number| {
            let own = wrapped(lines, &(base(lines, along) + lines.first + number), &height.most(1));
            let line = this.unit.k.define(&line, own);
            let view = slider.view.from(number * &slider.rows * &slider.pitch);
            this.when(line.at_least(0).and(line.less(height)), |this| {
                let outer = [outer, vec![line.into()]].concat();
                this.fill(window, &Slider { view, ..slider.clone() }, stretch, outer, &int(0));
            });
        });
        self.unit.k.may_be_empty();
    }

    /// Loads the rows that the `stretch` takes of the line at `outer`, but for the `kept` first.
    fn fill(
        &mut self,
        window: &Window,
        slider: &Slider,
        stretch: &Stretch,
        outer: Vec<Position>,
        kept: &Expr,
    ) {
        let (reach, tensor) = (window.rows(), self.tensor(window.track.tensor));
        let (top, height) = (base(reach, &slider.first) + reach.first, &tensor.shape[outer.len()]);
        let mut begin = &top + kept;
        let mut end = &top + advance(reach, &slider.first, &(&stretch.count - 1)) + reach.span;
        if reach.wraps {
            end = height.greater(0).select(end, &begin);
        } else {
            (begin, end) = (begin.most(0), end.least(height));
        }
        // Apart, the short rows of a strip's halo would take a piece of their own.
        let is_one_copy = self.variant.is_grouped() || self.is_packed() && window.lines().is_some();
        let most = match is_one_copy {
            true => slider.rows.least(int(ASCEND_910B.gather_count) / slider.pitch.most(1)).most(1),
            false => stretch.most.clone(),
        };
        let [next, row, count] = ["next", "row", "rows"].map(|stem| self.unit.name(stem));
        let next = &self.unit.k.variable(&next, begin);
        self.repeat_while(next.less(&end), |this| {
            let row = this.unit.k.define(&row, wrapped(reach, next, height));
            let count = this.unit.k.define(&count, most.least((&end - next).least(height - &row)));
            let first = [outer, vec![row.into(), this.length(&window.track.start).into()]].concat();
            let to = (slider, next - &top);
            match is_one_copy {
                true => this.load_at_once(window, &first, to, &count),
                false => this.load_as_a_stage(window, first, to, &count),
            }
            this.unit.k.assign(next, next + count);
        });
        self.unit.k.may_be_empty();
    }

    /// Brings `count` rows from the element `first` to a row of a slider: a batch of them, or one in chunks.
    fn load_as_a_stage(
        &mut self,
        window: &Window,
        mut first: Vec<Position>,
        (Slider { view, pitch, .. }, row): (&Slider, Expr),
        count: &Expr,
    ) {
        let (tensor, frame) = (self.tensor(window.track.tensor), self.unit.frame.clone());
        let mut row = Position::from(row);
        if self.is_batched() {
            self.unit.frame.rows = count.clone();
            (row.per_row, first[tensor.shape.len() - 2].per_row) = (int(1), int(1));
        }
        let to = Memory::new(Home::Local(view.clone()), tensor.dtype, std::slice::from_ref(pitch));
        let to = Memory { origin: row.times(pitch), ..to };
        let mut work = self.over(std::slice::from_ref(&window.track.len));
        work.writes.push(Write::whole(Source::Rows(tensor, first), to));
        self.run(&work, &mut |_, _, _, _| {});
        self.unit.frame = frame;
    }

    /// The same in one copy.
    fn load_at_once(
        &mut self,
        window: &Window,
        first: &[Position],
        (Slider { view, rows, pitch, .. }, row): (&Slider, Expr),
        count: &Expr,
    ) {
        let (tensor, len) = (self.tensor(window.track.tensor), self.length(&window.track.len));
        let (from, to) = (Region::new(&tensor, first).first(), view.from(row * pitch));
        let stride = &tensor.shape[first.len() - 1];
        if *stride != len {
            return self.unit.k.load(&to, from, Pieces::rows(count, &len, stride).pitched(pitch));
        }
        self.copies.merged.push(Piece::whole(len.clone(), view.elem.size()));
        let rows = Rows { count: count.clone(), len, room: rows * pitch.least(TOO_MANY) };
        self.copy_group(true, from, (&to, pitch), &rows);
    }

    /// What the load `value` gives, if a window serves it.
    pub fn load_from_window(&mut self, value: Value, inner: &[Position]) -> Option<Operand> {
        let (window, Slider { view, rows, pitch, first }, at) =
            self.variant.windows.iter().zip(&self.sliders).find_map(|(window, slider)| {
                let (_, at) = window.loads.iter().find(|(load, _)| *load == value)?;
                Some((window, slider.clone(), at))
            })?;
        let (mut index, axis) = (self.subscripts(at, inner), at.len() - 2);
        let (reach, coordinate) = (window.rows(), self.coordinate(1));
        let moved = match (self.is_batched(), reach.divisor) {
            (false, _) if !self.variant.is_grouped() => 0.into(),
            (false, divisor) => (coordinate.first() / divisor - first / divisor).into(),
            (true, 1) => Position::rows_from(int(0)),
            (true, divisor) => {
                let own = self.integers(FloorDiv, [coordinate, divisor.into()]);
                own.plus(&(int(0) - first / divisor).into())
            }
        };
        index[axis] = index[axis].plus(&moved.times(&int(reach.step)));
        let shape =
            Vec::from_iter(window.lines().map(|it| int(it.span)).into_iter().chain([rows, pitch]));
        let memory = Memory::new(Home::Local(view), self.kernel.ty(value).dtype, &shape);
        Some(self.read(&memory, &index, &[0]))
    }
}
