//! Cuts the positions of a value into boxes, in each of which every concatenation reads just one tile.

use super::trace::trace;
use crate::partition::writer::{Parts, run};
use tilex_xir::Builder;
use tilex_xir::analysis::Facts;
use tilex_xir::ir::{Op, Subscript, Value};
use tilex_xir::sym::Sym;

/// Each is code of its own. A 3 x 3 stencil over a padded image of unknown size has 16.
const MOST_PIECES: usize = 32;

pub(super) struct Piece {
    pub at: Vec<Subscript>,
    pub parts: Parts,
}

/// Along one axis, the positions from the greatest of `lows` up to the least of `highs`. Kept apart, these
/// stay simple enough to compare, in whatever order the dims put them.
#[derive(Clone)]
struct Span {
    lows: Vec<Sym>,
    highs: Vec<Sym>,
}

impl Span {
    /// Whether all its positions are at least `cut`, or none is.
    fn is_past(&self, facts: &Facts, cut: &Sym) -> Option<bool> {
        let all = self.lows.iter().any(|low| facts.is_at_most(cut, low));
        (all || self.highs.iter().any(|high| facts.is_at_most(high, cut))).then_some(all)
    }

    fn subscript(&self, facts: &Facts) -> Subscript {
        let start = self.lows.iter().cloned().reduce(|a, b| facts.max(a, b)).expect("a bound");
        let end = self.highs.iter().cloned().reduce(|a, b| facts.min(a, b)).expect("a bound");
        match facts.max(end - &start, 0.into()) {
            len if len.is(1) && self.lows.len() + self.highs.len() > 2 => Subscript::Point(start),
            len => run(start, len),
        }
    }
}

/// `None` if there would be too many.
pub(super) fn pieces(b: &Builder, value: Value) -> Option<Vec<Piece>> {
    let (kernel, facts) = (b.kernel(), b.facts());
    let whole = |length: &Sym| Span { lows: vec![0.into()], highs: vec![length.clone()] };
    let (mut pending, mut pieces) =
        (vec![Vec::from_iter(kernel.ty(value).shape.iter().map(whole))], Vec::new());
    while let Some(spans) = pending.pop() {
        let at = Vec::from_iter(spans.iter().map(|span| span.subscript(facts)));
        let (mut parts, mut next_cut) = (Parts::default(), None);
        trace(kernel, value, |joined, op, map| {
            let Op::Concatenate { tiles, axis } = op else { return Vec::new() };
            let (along, mut offset) = (&map.at[*axis], Sym::default());
            let Some((counter, step)) = map.loops[*axis]
                .and_then(|counter| Some((counter, map.along(counter)?.1.as_constant()?)))
            else {
                return Vec::new();
            };
            for (number, &tile) in tiles.iter().enumerate() {
                let end = &offset + &kernel.ty(tile).shape[*axis];
                let distance = &end - along.start();
                if !distance.is_static() && !facts.is_moderate(&distance)
                    || step.unsigned_abs() > 1 << 32
                {
                    break;
                }
                // The first trip on the other side of `end`.
                let cut = match step > 0 {
                    true => Sym::quotient(distance + (step - 1), step.into()),
                    false => Sym::quotient(-&distance, (-step).into()) + 1,
                };
                let is_past = if number + 1 == tiles.len() {
                    Some(step < 0)
                } else {
                    spans[counter].is_past(facts, &cut)
                };
                match is_past {
                    None => {
                        next_cut.get_or_insert((counter, cut));
                        break;
                    }
                    Some(is_past) if is_past == (step > 0) => offset = end,
                    Some(_) => {
                        let taken =
                            Subscript::compose(std::slice::from_ref(along), &at[counter..=counter])
                                .remove(0);
                        parts.holders.insert((joined, taken), number);
                        let mut map = map.clone();
                        map.at[*axis] =
                            Subscript::compose(&[run(-&offset, end)], std::slice::from_ref(along))
                                .remove(0);
                        return vec![(tile, map)];
                    }
                }
            }
            Vec::new()
        });
        match next_cut {
            None if at.iter().any(
                |at| matches!(at, Subscript::Range { len, .. } if facts.capacity(len).is_none()),
            ) =>
            {
                return None;
            }
            None => pieces.push(Piece { at, parts }),
            Some((axis, cut)) => {
                let [mut before, mut after] = [spans.clone(), spans];
                before[axis].highs.push(cut.clone());
                after[axis].lows.push(cut);
                pending.extend([after, before]);
            }
        }
        if pieces.len() + pending.len() > MOST_PIECES {
            return None;
        }
    }
    Some(pieces)
}
