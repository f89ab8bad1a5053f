//! Scans, sorting and top-k.

use super::Sort::{self, *};
use super::Writer;
use super::lengths::{Length, resized};

impl Writer<'_> {
    /// For a shape with at least one axis.
    pub(super) fn ordered(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        let axis = self.random.between(0..=shape.len() - 1);
        let gives_positions = sort == Integer && self.random.percent(50);
        let (of, flag) = (if gives_positions { self.sort() } else { sort }, self.literal(Bool));
        match self.random.between(0..=2) {
            0 if sort != Bool => {
                let name = self.random.pick(&["cumsum", "cumsum", "cumprod"]);
                let of = if of == Bool { Bool } else { sort };
                format!("{name}({}, axis={axis})", self.expression(of, shape, depth))
            }
            1 => {
                let name = if gives_positions { "argsort" } else { "sort" };
                format!(
                    "{name}({}, axis={axis}, descending={flag})",
                    self.expression(of, shape, depth)
                )
            }
            _ => {
                let k = &shape[axis];
                let length = match *k {
                    // It may be too short, which is an error to compare.
                    Length::Fixed(..=5) if self.random.percent(50) => Length::Padded("N"),
                    _ => k.container(self.random),
                };
                let x = self.expression(of, &resized(shape, axis, &length), depth);
                format!(
                    "topk({x}, {k}, axis={axis}, largest={flag})[{}]",
                    u8::from(gives_positions)
                )
            }
        }
    }
}
