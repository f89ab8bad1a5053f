//! Reductions, in the order that [`Order`] defines.

use super::tile::{Datum, Tile};
use super::{Error, Evaluate};
use crate::elementwise::{Elementwise, evaluate};
use crate::ir::{Order, Reduce, ReduceKind};
use std::ops::Range;
use tilex_abi::{DType, Scalar};

pub(super) fn reduce(
    op: &Reduce,
    tile: &Tile,
    times: Option<&Tile>,
    compare: Evaluate,
) -> Result<Datum, Error> {
    let (rest, len, stride) = tile.view.split(op.axis);
    let (times_rest, _, times_stride) = times.unwrap_or(tile).view.split(op.axis);
    let combine = match op.kind {
        ReduceKind::Sum => Some(Elementwise::Add),
        ReduceKind::Prod => Some(Elementwise::Mul),
        ReduceKind::Max => Some(Elementwise::Maximum),
        ReduceKind::Min => Some(Elementwise::Minimum),
        ReduceKind::ArgMax | ReduceKind::ArgMin => None,
    };
    let results = rest.places().zip(times_rest.places()).map(|(first, times_first)| {
        let element = |i: usize| tile.at(first + stride * i as isize);
        let Some(combine) = combine else { return position(op.kind, len, element, compare) };
        let take_in = |partial, i: usize| match times {
            Some(times) => {
                let factor = times.at(times_first + times_stride * i as isize);
                evaluate(Elementwise::Fma, &[element(i), factor, partial])
            }
            None => evaluate(combine, &[partial, element(i)]),
        };
        let identity = op.kind.identity(tile.dtype);
        Fold { order: op.order, combine, identity, take_in: &take_in }.blocks(0..len)
    });
    Datum::collect(if combine.is_some() { tile.dtype } else { DType::I64 }, &rest.shape, results)
}

struct Fold<'a> {
    order: Order,
    combine: Elementwise,
    identity: Scalar,
    /// A partial result after it meets one more element.
    take_in: &'a dyn Fn(Scalar, usize) -> Scalar,
}

impl Fold<'_> {
    fn blocks(&self, elements: Range<usize>) -> Scalar {
        let blocks = elements.len().div_ceil(self.order.block());
        if blocks <= 1 {
            return self.block(elements);
        }
        let split = elements.start + blocks.next_power_of_two() / 2 * self.order.block();
        evaluate(
            self.combine,
            &[self.blocks(elements.start..split), self.blocks(split..elements.end)],
        )
    }

    fn block(&self, elements: Range<usize>) -> Scalar {
        let stripes = self.order.stripes();
        let mut partials = [self.identity; Order::Striped.stripes()];
        for (i, element) in elements.enumerate() {
            partials[i % stripes] = (self.take_in)(partials[i % stripes], element);
        }
        let mut half = stripes / 2;
        while half > 0 {
            for j in 0..half {
                partials[j] = evaluate(self.combine, &[partials[j], partials[j + half]]);
            }
            half /= 2;
        }
        partials[0]
    }
}

/// The position of the first NaN, else of the first extreme.
fn position(
    kind: ReduceKind,
    len: usize,
    element: impl Fn(usize) -> Scalar,
    compare: Evaluate,
) -> Scalar {
    let mut best = 0;
    for i in 0..len {
        let (new, old) = (element(i), element(best));
        if new.as_f64().is_nan() {
            best = i;
            break;
        }
        let pair = if kind == ReduceKind::ArgMax { [old, new] } else { [new, old] };
        if compare(Elementwise::Lt, &pair).bits() != 0 {
            best = i;
        }
    }
    Scalar::int(DType::I64, best as i64)
}
