//! Index maps: how the position in an operand follows from the counters of a loop nest.
//!
//! In a nest over `(i, j)`, with `t = x[r, 1::2]`:
//!
//! ```text
//! t[j]            x[r, 1 + 2 * j]     loops [-, 1]
//! t[:, None]      x[r, 1 + 2 * i]     loops [-, 0]
//! u transposed    u[j, i]             loops [1, 0]
//! ```
//!
//! Each operation that moves elements is one such map, and a chain of them composes into another.

use super::{Kernel, Op, Reshape, Subscript, Value};
use crate::sym::Sym;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IndexMap {
    /// For each axis of the operand, the positions that the nest takes.
    pub at: Vec<Subscript>,
    /// For each axis of the operand, the loop that steps through those positions.
    pub loops: Vec<Option<usize>>,
    /// How many loops there are.
    pub rank: usize,
    /// If `at` has a whole axis in place of positions that follow no range, as when the data picks them: a
    /// bit for each loop along which they jump about.
    gathered: Option<u64>,
}

impl IndexMap {
    /// The ranges of `at` follow the loops, in order.
    pub fn new(at: Vec<Subscript>) -> Self {
        let mut counters = 0..;
        let next =
            |at: &Subscript| matches!(at, Subscript::Range { .. }).then(|| counters.next())?;
        let loops = at.iter().map(next).collect();
        Self { at, loops, rank: counters.start, gathered: None }
    }

    pub fn identity(shape: &[Sym]) -> Self {
        Self::new(Subscript::whole(shape))
    }

    /// From the elements that `op` gives or stores to their places in the tile or tensor that it
    /// addresses. `None` if it addresses none.
    pub fn of(op: &Op) -> Option<Self> {
        match op {
            Op::Load { at, .. }
            | Op::Store { at, .. }
            | Op::Extract { at, .. }
            | Op::Insert { at, .. } => Some(Self::new(at.clone())),
            Op::Broadcast { axes, shape, .. } => Some(Self {
                at: axes.iter().map(|&axis| Subscript::prefix(shape[axis].clone())).collect(),
                loops: axes.iter().copied().map(Some).collect(),
                rank: shape.len(),
                gathered: None,
            }),
            _ => None,
        }
    }

    /// Given this map to the result of `op`, the one to what `op` reads. For a lookup, that is its
    /// tile.
    pub fn through(&self, kernel: &Kernel, op: &Op) -> Self {
        if let &Op::Lookup { tile, positions, axis } = op {
            return self.gather(kernel, tile, positions, axis);
        }
        if let Op::Reshape(reshape) = op {
            return self.reshape(kernel, reshape);
        }
        let step = Self::of(op).expect("an operation that moves elements");
        let taken: Vec<_> = step.loops.iter().flatten().map(|&own| self.at[own].clone()).collect();
        Self {
            at: Subscript::compose(&step.at, &taken),
            loops: step.loops.iter().map(|&own| self.loops[own?]).collect(),
            ..*self
        }
    }

    fn gather(&self, kernel: &Kernel, tile: Value, positions: Value, axis: usize) -> Self {
        let positions = match kernel.definition(positions) {
            Some(op @ Op::Broadcast { .. }) => &self.through(kernel, op),
            _ => self,
        };
        let changing = positions.loops.iter().flatten().fold(0, |set, each| set | 1 << each);
        let mut map =
            Self { gathered: Some(self.gathered.unwrap_or(0) | changing), ..self.clone() };
        map.at[axis] = Subscript::prefix(kernel.ty(tile).shape[axis].clone());
        map
    }

    fn reshape(&self, kernel: &Kernel, reshape: &Reshape) -> Self {
        let (mut map, made) = (self.clone(), reshape.made());
        let innermost = self.loops[made.clone()].iter().copied().max().flatten();
        let exact = Reshape::flatten(&self.at[made.clone()], &reshape.lengths)
            .filter(|_| !reshape.is_merge());
        if exact.is_none() {
            // In memory, merged axes mostly follow on from each other.
            let is_loaded = matches!(kernel.definition(reshape.tile), Some(Op::Load { .. }));
            let jumps = innermost.filter(|_| reshape.is_merge() && !is_loaded);
            map.gathered = Some(self.gathered.unwrap_or(0) | jumps.map_or(0, |each| 1 << each));
        }
        let whole = || Subscript::whole(&kernel.ty(reshape.tile).shape[reshape.axes.clone()]);
        map.at.splice(made.clone(), exact.map_or_else(whole, |exact| vec![exact]));
        map.loops.splice(made, reshape.axes.clone().map(|_| innermost));
        map
    }

    /// Whether point `i` of the nest touches element `i` of what [`at`](Self::at) takes.
    pub fn is_in_step(&self) -> bool {
        self.gathered.is_none() && self.loops.iter().flatten().copied().eq(0..self.rank)
    }

    /// The axis of the operand that a loop moves along, and by how many positions.
    pub fn along(&self, counter: usize) -> Option<(usize, &Sym)> {
        let axis = self.loops.iter().rposition(|&each| each == Some(counter))?;
        let Subscript::Range { step, .. } = &self.at[axis] else { return None };
        Some((axis, step))
    }

    /// [`along`](Self::along) the last loop.
    pub fn along_row(&self) -> Option<(usize, &Sym)> {
        self.along(self.rank.checked_sub(1)?)
    }

    /// Whether each trip of a loop jumps. With no loop, whether `at` only bounds the positions.
    pub fn is_gathered(&self, counter: Option<usize>) -> bool {
        self.gathered.is_some_and(|set| counter.is_none_or(|counter| set >> counter & 1 == 1))
    }

    /// Whether a position depends on a value that `test` selects.
    pub fn mentions(&self, test: impl Fn(Value) -> bool) -> bool {
        self.at.iter().any(|subscript| subscript.start().any_value(&test))
    }
}
