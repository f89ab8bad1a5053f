//! `gather`, `scatter` and `repeat`.

use super::lengths::{Length, ONE, resized};
use super::{Sort, Writer};
use crate::parameter::Purpose;

impl Writer<'_> {
    /// For a shape with at least one axis.
    pub(super) fn indexed(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        let axis = self.random.between(0..=shape.len() - 1);
        match self.random.between(0..=4) {
            0..=1 => self.gather(sort, shape, axis, depth),
            2 if !shape[axis].is_part() => self.repeat(sort, shape, axis, depth),
            _ => {
                let x = self.expression(sort, shape, depth);
                self.scatter(&x, sort, shape, depth)
            }
        }
    }

    fn gather(&mut self, sort: Sort, shape: &[Length], axis: usize, depth: usize) -> String {
        let size = self.length();
        let x = self.expression(sort, &resized(shape, axis, &size), depth);
        format!("gather({x}, {}, axis={axis})", self.index(shape, axis, &size))
    }

    pub(super) fn scatter(
        &mut self,
        x: &str,
        sort: Sort,
        shape: &[Length],
        depth: usize,
    ) -> String {
        let axis = self.random.between(0..=shape.len() - 1);
        let updates = resized(shape, axis, &self.length());
        let index = self.index(&updates, axis, &shape[axis]);
        let src = self.expression(sort, &updates, depth);
        let options = match self.random.pick(&["", "", "sum", "sum", "prod", "mean", "max", "min"])
        {
            "" => String::new(),
            reduce => {
                format!(r#", reduce="{reduce}", include_self={}"#, self.literal(Sort::Bool))
            }
        };
        format!("scatter({x}, {index}, {src}, axis={axis}{options})")
    }

    fn repeat(&mut self, sort: Sort, shape: &[Length], axis: usize, depth: usize) -> String {
        let length = &shape[axis];
        let (sources, counts) = match *length {
            Length::Double(dim) => (Length::Dim(dim), "2".into()),
            Length::Fixed(size) if size % 2 == 0 => (Length::Fixed(size / 2), "2".into()),
            Length::Fixed(size) if size % 3 == 0 => (Length::Fixed(size / 3), "3".into()),
            _ if self.random.percent(25) => (ONE, format!("({length})")),
            _ => {
                // Differences of a rising sequence from 0 to the length, so that they add up to it.
                let sources = self.length();
                let [next, this] = ["1", "0"].map(|step| {
                    let (positions, count) = (sources.arange(), format!("({sources})"));
                    format!("(({positions} + {step}) ** 2 * ({length}) // {count} ** 2)")
                });
                (sources, format!("({next} - {this})"))
            }
        };
        let x = self.expression(sort, &resized(shape, axis, &sources), depth);
        format!("repeat({x}, {counts}, axis={axis}, output_size={length})")
    }

    /// Positions below `size`, for each element of `shape` or shared by all its other axes.
    fn index(&mut self, shape: &[Length], axis: usize, size: &Length) -> String {
        let shape = if self.random.percent(50) { shape } else { &shape[axis..=axis] };
        let loaded = (!size.is_part() && self.random.percent(60))
            .then(|| self.read(Sort::Integer, shape, &Purpose::Index(size.to_string())));
        loaded.flatten().unwrap_or_else(|| {
            let depth = self.random.between(0..=1);
            format!("(i64({}) % ({size}))", self.expression(Sort::Integer, shape, depth))
        })
    }
}
