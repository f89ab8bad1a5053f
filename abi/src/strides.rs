//! The classes of strides that code is compiled for.

use crate::limits::RANK;
use smallvec::SmallVec;

/// What compiled code may assume about one tensor's strides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Strides {
    /// Row-major with no gaps and no broadcasting. The stride slots are not read.
    #[default]
    Dense,
    /// As `Dense`, with the axes in another order: transposed, say, or channels last.
    Permuted(AxisOrder),
    /// The last axis, which is not a batch, has stride 1. The others come from the slots.
    UnitLast,
    /// This other axis has stride 1, as in a slice of a transposed tensor. No batch has several axes.
    UnitAt(u8),
    /// As `UnitLast`, with stride 0: the tensor repeats along its last axis.
    ZeroLast,
    /// Every stride comes from the slots.
    Any,
}

impl Strides {
    /// Whether code for this class is right for a tensor of the class `other`.
    pub fn includes(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Any, _) | (Self::UnitLast, Self::Dense))
    }

    /// Whether the strides follow from the shape.
    pub fn is_packed(self) -> bool {
        matches!(self, Self::Dense | Self::Permuted(_))
    }

    /// Whether the axes are known not to lie as declared.
    pub fn is_permuted(self) -> bool {
        matches!(self, Self::Permuted(_) | Self::UnitAt(_))
    }

    /// The axis whose stride is known though the tensor has gaps or repeats, and that stride.
    pub fn fixed_stride(self, rank: usize) -> Option<(usize, i64)> {
        match self {
            Self::UnitLast => Some((rank - 1, 1)),
            Self::UnitAt(axis) => Some((axis.into(), 1)),
            Self::ZeroLast => Some((rank - 1, 0)),
            Self::Dense | Self::Permuted(_) | Self::Any => None,
        }
    }

    /// The axes from outermost to innermost. They are taken as declared unless known otherwise.
    pub fn order(self, rank: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..rank).map(move |place| match self {
            Self::Permuted(order) => usize::from(order.0[place]),
            Self::UnitAt(axis) if place + 1 == rank => axis.into(),
            Self::UnitAt(axis) => place + usize::from(place >= axis.into()),
            _ => place,
        })
    }
}

/// A tensor's axes as they lie in memory, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AxisOrder([u8; RANK]);

impl AxisOrder {
    /// The order of a tensor that has no gaps and no repeats. Axes of size 1 come first, since their
    /// strides mean nothing.
    pub fn of(shape: &[usize], strides: &[isize]) -> Option<Self> {
        let mut axes: SmallVec<[usize; RANK]> = (0..shape.len()).collect();
        axes.sort_by_key(|&axis| (shape[axis] != 1).then_some(std::cmp::Reverse(strides[axis])));
        let mut packed = 1isize;
        for &axis in axes.iter().rev().filter(|&&axis| shape[axis] != 1) {
            if strides[axis] != packed {
                return None;
            }
            packed = packed.checked_mul(shape[axis].try_into().ok()?)?;
        }
        let mut order = [0; RANK];
        for (place, axis) in axes.into_iter().enumerate() {
            *order.get_mut(place)? = axis as u8;
        }
        Some(Self(order))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_packed_tensor_has_an_order() {
        let order = |shape: &[usize], strides: &[isize]| {
            let order = AxisOrder::of(shape, strides)?;
            Some(Vec::from_iter(Strides::Permuted(order).order(shape.len())))
        };
        assert_eq!(order(&[2, 3, 4, 5], &[60, 1, 15, 3]), Some(vec![0, 2, 3, 1]));
        assert_eq!(order(&[3, 4, 1], &[1, 3, -7]), Some(vec![2, 1, 0]));
        for strides in [[1, 4], [2, 6], [1, 0], [1, 1], [-1, 3], [1, -3]] {
            assert_eq!(order(&[3, 4], &strides), None);
        }
    }
}
