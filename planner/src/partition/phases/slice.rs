//! The part of a tile that one program needs, and how it passes from a result to the operands.

use tilex_xir::ir::{Kernel, Op, Subscript, Value};
use tilex_xir::sym::Sym;

/// What a program takes along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Pick {
    Whole,
    /// The position that is this coordinate of the program.
    Program(usize),
    /// The run of positions that is this coordinate of the program.
    Band(usize),
    /// A position known to exist.
    Fixed(i64),
}

impl Pick {
    pub fn is_coordinate(self) -> bool {
        matches!(self, Self::Program(_) | Self::Band(_))
    }
}

/// One pick for each axis of a tile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Slice(pub Vec<Pick>);

impl Slice {
    pub fn whole(kernel: &Kernel, value: Value) -> Self {
        Self(vec![Pick::Whole; kernel.ty(value).shape.len()])
    }

    /// What an `Extract` takes, if that is whole axes and positions that need no check. NumPy's
    /// broadcasting of an axis of length 1 comes to this.
    pub fn of_extract(kernel: &Kernel, tile: Value, at: &[Subscript]) -> Option<Self> {
        let pick = |(subscript, len): (&Subscript, &Sym)| match subscript {
            Subscript::Point(position) => {
                let (position, len) = position.as_constant().zip(len.as_constant())?;
                (0..len).contains(&position).then_some(Pick::Fixed(position))
            }
            range => (*range == Subscript::prefix(len.clone())).then_some(Pick::Whole),
        };
        at.iter().zip(&kernel.ty(tile).shape).map(pick).collect::<Option<_>>().map(Self)
    }

    pub fn is_whole(&self) -> bool {
        self.0.iter().all(|&pick| pick == Pick::Whole)
    }

    /// How many of the program's coordinates it depends on.
    pub fn coordinates(&self) -> usize {
        self.0.iter().filter(|pick| pick.is_coordinate()).count()
    }

    /// The entries of `axes` that belong to axes which remain.
    pub fn remaining<T>(&self, axes: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        let kept = axes
            .into_iter()
            .zip(&self.0)
            .filter(|(_, pick)| matches!(pick, Pick::Whole | Pick::Band(_)));
        kept.map(|(entry, _)| entry)
    }

    /// Where `axis` is once the axes picked from are gone.
    pub fn renumber(&self, axis: usize) -> usize {
        self.remaining(0..axis).count()
    }

    /// Narrows `at`, which takes the whole tile, to this slice of it.
    pub fn narrow(&self, at: &[Subscript], coordinates: &[Subscript]) -> Vec<Subscript> {
        let subscript = |(pick, len): (&Pick, Sym)| match *pick {
            Pick::Whole => Subscript::prefix(len),
            Pick::Program(coordinate) | Pick::Band(coordinate) => coordinates[coordinate].clone(),
            Pick::Fixed(position) => Subscript::Point(position.into()),
        };
        let inner: Vec<_> = self.0.iter().zip(Subscript::shape(at)).map(subscript).collect();
        Subscript::compose(at, &inner)
    }

    /// The slice of its tile operands from which `op` computes this slice of its result. `None` if
    /// it takes no tile, or must subscript one.
    pub fn of_operands(&self, kernel: &Kernel, op: &Op) -> Option<Self> {
        let mut picks = self.0.clone();
        match op {
            Op::Map(..) => {}
            Op::Broadcast { axes, .. } => picks = axes.iter().map(|&axis| self.0[axis]).collect(),
            Op::Reshape(reshape) => {
                drop(picks.splice(reshape.made(), reshape.axes.clone().map(|_| Pick::Whole)))
            }
            Op::Reduce(reduce) => picks.insert(reduce.axis, Pick::Whole),
            Op::Extract { tile, at } => {
                picks = Self::of_extract(kernel, *tile, at)?.0;
                let kept = picks.iter_mut().filter(|pick| **pick == Pick::Whole);
                kept.zip(&self.0).for_each(|(pick, own)| *pick = *own);
            }
            _ => return None,
        }
        Some(Self(picks))
    }
}
