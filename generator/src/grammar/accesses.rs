//! Subscripts: finds or declares something from which a part of a given shape can be taken.

use super::lengths::{Length, ONE};
use super::{Holder, Sort, Writer};
use crate::parameter::Purpose;
use tilex_abi::Role;

/// Past this many, inputs are declared only if none will do.
const ENOUGH_INPUTS: usize = 4;

/// For each axis of a holder, the axis of the wanted shape that it gives and the slice that does it.
type Slices = Vec<Option<(usize, String)>>;

impl Writer<'_> {
    /// A load, or a read of a variable.
    pub(super) fn read(
        &mut self,
        sort: Sort,
        shape: &[Length],
        purpose: &Purpose,
    ) -> Option<String> {
        let suits = |holder: &&Holder| holder.sort == sort && holder.purpose == *purpose;
        let mut holders = self.random.shuffled(self.holders.iter().filter(suits).cloned());
        if self.random.percent(70) {
            holders.sort_by_key(|holder| (!holder.is_unread, holder.role.is_some()));
        }
        let inputs = self.parameters.iter().filter(|each| each.role == Role::In).count();
        if inputs >= ENOUGH_INPUTS || self.random.percent(85) {
            for holder in holders {
                // Reading another program's part of an output would make the programs ordered.
                let keeps_apart = matches!(holder.role, Some(Role::Out | Role::InOut));
                let reserved =
                    if keeps_apart && self.random.percent(95) { self.programs } else { 0 };
                if let Some(text) = self.part(&holder, shape, reserved) {
                    self.set_unread(&holder.name, false);
                    return Some(text);
                }
            }
        }
        let counters = self.counters.iter().enumerate();
        let chance = |index| if index < self.programs { 80 } else { 50 };
        let points = counters.filter(|(index, _)| self.random.percent(chance(*index)));
        let mut axes: Vec<_> = points.map(|(_, counter)| counter.below.clone()).collect();
        if axes.len() + shape.len() < 3 && self.random.percent(15) && *purpose == Purpose::Data {
            axes.push(self.length());
        }
        let axes = self.containing(axes, shape);
        if !self.can_declare(&axes) {
            return None;
        }
        let holder = self.declare(Role::In, sort, axes, purpose.clone());
        self.part(&holder, shape, 0)
    }

    /// A part of an output that belongs to this program, and the output's sort.
    pub(super) fn target(&mut self, sort: Sort, shape: &[Length]) -> Option<(String, Sort)> {
        let is_output = |holder: &&Holder| matches!(holder.role, Some(Role::Out | Role::InOut));
        if self.random.percent(40) {
            for holder in self.random.shuffled(self.holders.iter().filter(is_output).cloned()) {
                if let Some(text) = self.place(&holder, shape) {
                    return Some((text, holder.sort));
                }
            }
        }
        let (programs, loops) = self.counters.split_at(self.programs);
        let kept = programs.iter().chain(loops.iter().filter(|_| self.random.percent(70)));
        let mut axes = self.containing(kept.map(|each| each.below.clone()).collect(), shape);
        let is_scattered = self.programs > 0 && self.random.percent(6);
        if is_scattered {
            axes[0] = Length::Dim("M");
        }
        if !self.can_declare(&axes) {
            return None;
        }
        let role = self.random.pick(&[Role::Out, Role::Out, Role::InOut]);
        let holder = self.declare(role, sort, axes, Purpose::Data);
        if !is_scattered {
            return Some((self.place(&holder, shape)?, sort));
        }
        // Every counter has a say in the row, so no conflict between programs can be proven.
        let axes = self.counters[..self.programs].iter().map(|each| each.below.clone()).collect();
        let rows = self.declare(Role::In, Sort::Integer, axes, Purpose::Index("M".into()));
        let mut points = self.coordinates();
        points[0] = format!("{}[{}]", rows.name, points.join(", "));
        Some((self.subscript(&holder, shape, points, true)?, sort))
    }

    /// A part of `holder` that this program may assign to.
    pub(super) fn place(&mut self, holder: &Holder, shape: &[Length]) -> Option<String> {
        let reserved = if holder.is_shared { self.programs } else { 0 };
        let points = self.own_points(holder, reserved)?;
        self.subscript(holder, shape, points, true)
    }

    fn part(&mut self, holder: &Holder, shape: &[Length], reserved: usize) -> Option<String> {
        let points = self.own_points(holder, reserved)?;
        self.subscript(holder, shape, points, false)
    }

    fn coordinates(&self) -> Vec<String> {
        self.counters[..self.programs].iter().map(|counter| counter.name.clone()).collect()
    }

    /// The first `count` coordinates, if they suit the first axes of `holder`.
    fn own_points(&self, holder: &Holder, count: usize) -> Option<Vec<String>> {
        let mut pairs = self.counters.iter().zip(holder.axes.get(..count)?);
        pairs
            .all(|(counter, axis)| counter.below.fits(axis))
            .then(|| self.coordinates()[..count].into())
    }

    /// Axes to declare: one for each of `points`, then those that `shape` is sliced from.
    fn containing(&self, mut points: Vec<Length>, shape: &[Length]) -> Vec<Length> {
        let sliced = shape.iter().filter(|&length| *length != ONE);
        points.truncate((5 - sliced.clone().count().min(5)).max(self.programs));
        let exact =
            |length: Length| length.dim().filter(|_| length.is_part()).map_or(length, Length::Dim);
        points
            .into_iter()
            .map(exact)
            .chain(sliced.map(|each| each.container(self.random)))
            .collect()
    }

    /// Matches `shape` to the axes of `holder` after the first `skipped`, from the last axis back.
    fn slices(&self, holder: &Holder, shape: &[Length], skipped: usize) -> Option<Slices> {
        let mut slices = vec![None; holder.axes.len()];
        let mut end = holder.axes.len();
        for (wanted, length) in shape.iter().enumerate().rev().filter(|(_, each)| **each != ONE) {
            let slice_at =
                |axis: usize| Some((axis, length.slice_of(&holder.axes[axis], self.random)?));
            let mut found = (skipped..end).rev().filter_map(slice_at);
            let last = found.next()?;
            let (axis, slice) =
                found.next().filter(|_| wanted == 0 && self.random.percent(20)).unwrap_or(last);
            (slices[axis], end) = (Some((wanted, slice)), axis);
        }
        Some(slices)
    }

    /// `holder[...]` of the given shape, which starts with `entries`.
    fn subscript(
        &mut self,
        holder: &Holder,
        shape: &[Length],
        mut entries: Vec<String>,
        is_target: bool,
    ) -> Option<String> {
        let slices = self.slices(holder, shape, entries.len())?;
        let (mut given, mut used) = (0, entries.clone());
        for (axis, slice) in holder.axes.iter().zip(slices).skip(entries.len()) {
            let Some((wanted, mut slice)) = slice else {
                let point = self.point(axis, &used);
                used.push(point.clone());
                entries.push(point);
                continue;
            };
            if slice.contains("{}") {
                slice = slice.replace("{}", &format!("(i64({}) % 3)", self.varying()));
            }
            entries.extend((given..wanted).map(|_| "None".into()).chain([slice]));
            given = wanted + 1;
        }
        entries.extend((given..shape.len()).map(|_| "None".into()));
        Some(match entries.iter().all(|entry| entry == ":") {
            true if is_target => format!("{}[...]", holder.name),
            true => holder.name.clone(),
            false => format!("{}[{}]", holder.name, entries.join(", ")),
        })
    }

    /// A position along `axis`, which is rarely out of range. Counters in `used` come last.
    fn point(&mut self, axis: &Length, used: &[String]) -> String {
        let mut counters: Vec<_> =
            self.counters.iter().filter(|each| each.below.fits(axis)).collect();
        counters.sort_by_key(|counter| used.contains(&counter.name));
        if let Some(counter) = counters.first().filter(|_| self.random.percent(90)) {
            let forms = ["(i - 1)", "(n - 1 - i)", "((i + 1) % (n))", "(i // 2)"];
            let form = if self.random.percent(85) { "i" } else { self.random.pick(&forms) };
            return form.replace('i', &counter.name).replace('n', &axis.to_string());
        }
        let purpose = Purpose::Index(axis.to_string());
        match self.random.between(0..=9) {
            0..=2 => self.random.pick(&["0", "-1"]).into(),
            3..=5 if !axis.is_part() && self.random.percent(30 + self.daring) => {
                self.shallowly(|this| this.read(Sort::Integer, &[], &purpose)).unwrap_or("0".into())
            }
            6 => {
                let tile = self.shallowly(|this| {
                    Some(this.expression(this.sort(), std::slice::from_ref(axis), 0))
                });
                tile.map_or("0".into(), |tile| format!("argmax({tile})"))
            }
            _ => format!("(i64({}) % ({axis}))", self.varying()),
        }
    }

    /// An integer scalar that tends to differ between programs and between trips.
    pub(super) fn varying(&mut self) -> String {
        let counter = self.random.any(&self.counters).map(|counter| counter.name.clone());
        let computed =
            |this: &mut Self| Some(this.expression(Sort::Integer, &[], this.random.between(0..=1)));
        (counter.clone().filter(|_| self.random.percent(40)))
            .or_else(|| self.shallowly(computed))
            .or(counter)
            .unwrap_or("1".into())
    }

    /// Runs `write`, unless this is inside a subscript's own computation already.
    fn shallowly(&mut self, write: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        if std::mem::replace(&mut self.is_in_subscript, true) {
            return None;
        }
        let text = write(self);
        self.is_in_subscript = false;
        text
    }
}
