//! Matrix products.

use super::lengths::{Length, ONE};
use super::{Sort, Writer};

impl Writer<'_> {
    /// For floats or integers.
    pub(super) fn product(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        let terms = match self.random.percent(15) {
            true => Length::Fixed(self.random.pick(&[32, 40, 71, 1024, 1100])),
            false => self.length(),
        };
        self.count_work(&[shape, std::slice::from_ref(&terms)].concat());
        let of = |before: &[Length], last: &[&Length]| {
            Vec::from_iter(before.iter().chain(last.iter().copied()).cloned())
        };
        let [left, mut right] = match shape {
            [] => [of(&[], &[&terms]), of(&[], &[&terms])],
            [columns] if self.random.percent(50) => {
                [of(&[], &[&terms]), of(&[], &[&terms, columns])]
            }
            [batch @ .., columns] if !batch.is_empty() && self.random.percent(85) => {
                let batch = &batch[..batch.len() - 1];
                let own = self.random.pick(&[batch.to_vec(), Vec::new(), vec![ONE; batch.len()]]);
                [of(&shape[..shape.len() - 1], &[&terms]), of(&own, &[&terms, columns])]
            }
            _ => [of(shape, &[&terms]), of(&[], &[&terms])],
        };
        // Checkpoints store weights by rows.
        let is_by_rows = right.len() == 2 && self.random.percent(50);
        if is_by_rows {
            right.reverse();
        }
        // Only narrow operands meet a dot instruction.
        let narrow: &[&str] = if sort == Sort::Float { &["bf16"] } else { &["i8", "u8"] };
        let is_narrow = self.random.percent(25);
        let [left, right] = [left, right].map(|shape| {
            let cast = if is_narrow { self.random.pick(narrow) } else { "" };
            let depth = if shape.len() > 3 { 0 } else { depth };
            format!("{cast}({})", self.expression(sort, &shape, depth))
        });
        format!("({left} @ {right}{})", if is_by_rows { ".T" } else { "" })
    }
}
