//! `transpose`, `reshape`, `concatenate`, `stack`, `pad` and `bitcast`.

use super::Sort::{self, *};
use super::Writer;
use super::lengths::Length::{self, *};
use super::lengths::{resized, tuple};

impl Writer<'_> {
    /// For a shape with at least one axis.
    pub(super) fn reshaped(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        let axis = self.random.between(0..=shape.len() - 1);
        match self.random.between(0..=5) {
            0 if shape.len() > 1 => self.transpose(sort, shape, depth),
            0..=2 => self.reshape(sort, shape, axis, depth),
            3 => self.stack(sort, shape, axis, depth),
            _ => self.join(sort, shape, axis, depth),
        }
    }

    fn transpose(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        let (order, mut from) = (self.random.shuffled(0..shape.len()), shape.to_vec());
        order.iter().zip(shape).for_each(|(&axis, length)| from[axis] = length.clone());
        let x = self.expression(sort, &from, depth);
        match order.is_sorted_by(|a, b| a > b) {
            true => format!("({x}).T"),
            false => format!("transpose({x}, {order:?})"),
        }
    }

    /// From a shape with as many elements: in another order, or with axes merged or split.
    fn reshape(&mut self, sort: Sort, shape: &[Length], axis: usize, depth: usize) -> String {
        let mut from = shape.to_vec();
        let (replaced, lengths) = match shape[axis..] {
            _ if self.random.percent(30) => (0..shape.len(), self.random.shuffled(shape.to_vec())),
            [Fixed(a), Fixed(b), ..] => (axis..axis + 2, vec![Fixed(a * b)]),
            [Fixed(2), Dim(dim), ..] | [Dim(dim), Fixed(2), ..] => {
                (axis..axis + 2, vec![Double(dim)])
            }
            _ => match halved(&shape[axis]).filter(|_| shape.len() < 3) {
                Some(half) => (axis..axis + 1, self.random.shuffled([half, Fixed(2)])),
                None => return self.pairs(sort, shape, axis, depth),
            },
        };
        from.splice(replaced, lengths);
        let form = self.random.pick(&["@", "@", "reshape(@, -1)"]);
        format!("reshape({}, {})", self.fill(form, sort, &from, depth), tuple(shape))
    }

    /// Splits an axis of twice the length in two, and then drops the one of length 2.
    fn pairs(&mut self, sort: Sort, shape: &[Length], axis: usize, depth: usize) -> String {
        let Some(twice) = doubled(&shape[axis]) else { return self.join(sort, shape, axis, depth) };
        let (mut split, at) = (shape.to_vec(), axis + self.random.between(0..=1));
        split.insert(at, Fixed(2));
        let x = self.expression(sort, &resized(shape, axis, &twice), depth);
        match self.random.percent(50) {
            true => format!("max(reshape({x}, {}), axis={at})", tuple(&split)),
            false => format!("reshape({x}, {})[{}1]", tuple(&split), ":, ".repeat(at)),
        }
    }

    fn stack(&mut self, sort: Sort, shape: &[Length], axis: usize, depth: usize) -> String {
        if let Fixed(count @ 1..=4) = shape[axis] {
            let parts = "@, ".repeat(count);
            let each = [&shape[..axis], &shape[axis + 1..]].concat();
            return self.fill(&format!("stack(({parts}), axis={axis})"), sort, &each, depth);
        }
        match halved(&shape[axis]) {
            Some(half) => {
                let form = format!("stack((@, @), axis={})", axis + self.random.between(0..=1));
                let pairs = self.fill(&form, sort, &resized(shape, axis, &half), depth);
                format!("reshape({pairs}, {})", tuple(shape))
            }
            None => self.fill(
                &format!("stack((@, @), axis={axis})[{}i64(?) % 2]", ":, ".repeat(axis)),
                sort,
                shape,
                depth,
            ),
        }
    }

    fn join(&mut self, sort: Sort, shape: &[Length], axis: usize, depth: usize) -> String {
        let length = &shape[axis];
        let (parts, is_longer) = match *length {
            Fixed(size @ 2..) => {
                let first = self.random.between(1..=size - 1);
                ([Fixed(first), Fixed(size - first)], false)
            }
            Double(dim) => ([Dim(dim), Dim(dim)], false),
            Padded(dim) => ([Dim(dim), Fixed(2)], false),
            _ => ([length.clone(), self.random.pick(&[Fixed(1), Fixed(2), self.length()])], true),
        };
        let joined = match parts[1] {
            Fixed(width) if self.random.percent(50) => {
                let (mut widths, before) =
                    (vec![(0, 0); shape.len()], self.random.between(0..=width));
                widths[axis] = (before, width - before);
                let x = self.expression(sort, &resized(shape, axis, &parts[0]), depth);
                format!("pad({x}, {widths:?}, value={})", self.literal(sort))
            }
            _ => {
                let parts = self.random.shuffled(parts).into_iter();
                let parts =
                    Vec::from_iter(parts.map(|length| {
                        self.expression(sort, &resized(shape, axis, &length), depth)
                    }));
                format!("concatenate(({}), axis={axis})", parts.join(", "))
            }
        };
        match is_longer {
            true => format!("{joined}[{}:{length}]", ":, ".repeat(axis)),
            false => joined,
        }
    }

    pub(super) fn bitcast(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        let [from, to] = [self.random.pick(&[Float, Integer]), sort].map(|sort| self.dtype(sort));
        let x = |this: &mut Self, shape: &[Length]| {
            format!("{from}({})", this.expression(this.sort(), shape, depth))
        };
        let (last, ratio) = (shape.len().saturating_sub(1), from.size() / to.size());
        match shape.last().and_then(doubled) {
            _ if ratio == 1 => format!("bitcast({}, {to})", x(self, shape)),
            Some(twice) if to.size() == 2 * from.size() => {
                format!("bitcast({}, {to})", x(self, &resized(shape, last, &twice)))
            }
            Some(_) if ratio > 1 => {
                let first = self.random.between(0..=ratio - 1);
                format!("bitcast({}, {to})[..., {first}::{ratio}]", x(self, shape))
            }
            _ => format!("bitcast(u{}({}), {to})", 8 * to.size(), x(self, shape)),
        }
    }
}

fn doubled(length: &Length) -> Option<Length> {
    match *length {
        Fixed(size) => Some(Fixed(2 * size)),
        Dim(dim) if dim != super::ROWS => Some(Double(dim)),
        _ => None,
    }
}

fn halved(length: &Length) -> Option<Length> {
    match *length {
        Fixed(size) if size % 2 == 0 => Some(Fixed(size / 2)),
        Double(dim) => Some(Dim(dim)),
        _ => None,
    }
}
