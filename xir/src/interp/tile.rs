//! The interpreter's values: strided views of shared bytes.

use super::Error;
use smallvec::{SmallVec, smallvec};
use std::rc::Rc;
use tilex_abi::{DType, Scalar, limits};

pub(super) type Axes<T> = SmallVec<[T; 4]>;

/// A subscript with its numbers filled in.
#[derive(Clone, Copy, Debug)]
pub(super) enum Pick {
    Point(i64),
    Range { start: i64, step: i64, len: i64 },
}

/// Where the elements of a tile lie in its storage, counting in elements.
#[derive(Clone, PartialEq)]
pub(super) struct View {
    offset: isize,
    pub shape: Axes<usize>,
    strides: Axes<isize>,
}

/// How many elements a shape has. Saturates.
pub(super) fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &len| count.saturating_mul(len))
}

impl View {
    pub fn dense(shape: &[usize]) -> Self {
        let stride = |axis: usize| element_count(&shape[axis + 1..]) as isize;
        Self { offset: 0, shape: shape.into(), strides: (0..shape.len()).map(stride).collect() }
    }

    /// The part that `picks` take.
    ///
    /// # Panics
    /// If they reach outside, which the checks before an access must rule out.
    pub fn select(&self, picks: &[Pick]) -> Self {
        assert_eq!(picks.len(), self.shape.len(), "one subscript for each axis");
        let mut part = Self { offset: self.offset, shape: Axes::new(), strides: Axes::new() };
        for ((&pick, &size), &stride) in picks.iter().zip(&self.shape).zip(&self.strides) {
            let (start, step, len) = match pick {
                Pick::Point(position) => (position, 1, 1),
                Pick::Range { start, step, len } => {
                    part.shape.push(len as usize);
                    part.strides.push(stride.wrapping_mul(step as isize));
                    (start, step, len)
                }
            };
            let last = i128::from(start) + i128::from(step) * (i128::from(len) - 1);
            let inside = [start.into(), last].iter().all(|end| (0..size as i128).contains(end));
            assert!(
                len == 0 || inside && (len == 1 || len > 1 && step != 0),
                "compiler bug: {pick:?} on an axis of length {size}"
            );
            part.offset = part.offset.wrapping_add(stride.wrapping_mul(start as isize));
        }
        part
    }

    pub fn broadcast(&self, axes: &[usize], shape: Axes<usize>) -> Self {
        let mut strides: Axes<isize> = smallvec![0; shape.len()];
        for (own, &axis) in axes.iter().enumerate() {
            assert_eq!(self.shape[own], shape[axis], "compiler bug: a broadcast changes a length");
            strides[axis] = self.strides[own];
        }
        Self { offset: self.offset, shape, strides }
    }

    /// The view without `axis`, and that axis's length and stride.
    pub fn split(&self, axis: usize) -> (Self, usize, isize) {
        let mut rest = self.clone();
        let (len, stride) = (rest.shape.remove(axis), rest.strides.remove(axis));
        (rest, len, stride)
    }

    /// Where each element lies, in row-major order.
    pub fn places(&self) -> Places<'_> {
        let (index, left) = (smallvec![0; self.shape.len()], element_count(&self.shape));
        Places { view: self, index, place: self.offset, left }
    }

    /// The place of the element at `point`.
    ///
    /// # Panics
    /// If there is no such element.
    pub fn place(&self, point: &[usize]) -> isize {
        let is_inside = point.iter().zip(&self.shape).all(|(position, len)| position < len);
        assert!(is_inside, "compiler bug: {point:?} in the shape {:?}", self.shape);
        let distance = |(&position, stride): (&usize, &isize)| position as isize * stride;
        self.offset + point.iter().zip(&self.strides).map(distance).sum::<isize>()
    }

    /// Whether no two elements share a place.
    fn is_injective(&self) -> bool {
        self.strides.iter().zip(&self.shape).all(|(&stride, &len)| stride != 0 || len <= 1)
    }
}

pub(super) struct Places<'a> {
    view: &'a View,
    index: Axes<usize>,
    place: isize,
    left: usize,
}

impl Iterator for Places<'_> {
    type Item = isize;

    fn next(&mut self) -> Option<isize> {
        self.left = self.left.checked_sub(1)?;
        let place = self.place;
        let axes = self.index.iter_mut().zip(&self.view.shape).zip(&self.view.strides);
        for ((index, &len), &stride) in axes.rev() {
            *index += 1;
            if *index < len {
                self.place += stride;
                break;
            }
            *index = 0;
            self.place -= stride * (len as isize - 1);
        }
        Some(place)
    }
}

pub(super) fn read(bytes: &[u8], dtype: DType, place: isize) -> Scalar {
    let element = &bytes[place as usize * dtype.size()..][..dtype.size()];
    Scalar::from_bits(dtype, element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}

pub(super) fn write(bytes: &mut [u8], place: isize, element: Scalar) {
    let size = element.dtype().size();
    let target = &mut bytes[place as usize * size..][..size];
    target.iter_mut().zip(element.bits().to_le_bytes()).for_each(|(byte, new)| *byte = new);
}

/// The size in bytes of a temporary, if it is within the limit.
pub(super) fn temporary_bytes(dtype: DType, shape: &[usize]) -> Result<usize, Error> {
    let bytes = element_count(shape).saturating_mul(dtype.size());
    if bytes as u64 <= limits::TEMPORARY_BYTES { Ok(bytes) } else { Err(Error::TooLarge) }
}

#[derive(Clone)]
pub(super) struct Tile {
    pub dtype: DType,
    pub bytes: Rc<Vec<u8>>,
    pub view: View,
}

impl Tile {
    /// A dense tile of `elements` in row-major order.
    pub fn collect(
        dtype: DType,
        shape: &[usize],
        elements: impl Iterator<Item = Scalar>,
    ) -> Result<Self, Error> {
        let mut bytes = vec![0; temporary_bytes(dtype, shape)?];
        (0..).zip(elements).for_each(|(place, element)| write(&mut bytes, place, element));
        Ok(Self { dtype, bytes: Rc::new(bytes), view: View::dense(shape) })
    }

    pub fn concatenate(tiles: &[Self], axis: usize) -> Result<Self, Error> {
        let mut shape = tiles[0].view.shape.clone();
        shape[axis] = tiles.iter().map(|tile| tile.view.shape[axis]).fold(0, usize::saturating_add);
        let (dtype, view, mut start) = (tiles[0].dtype, View::dense(&shape), 0);
        let mut bytes = vec![0; temporary_bytes(dtype, &shape)?];
        for tile in tiles {
            let offset = view.strides[axis].wrapping_mul(start);
            let part =
                View { offset, shape: tile.view.shape.clone(), strides: view.strides.clone() };
            Datum::Tile(tile.clone()).write_to(&mut bytes, &part);
            start += tile.view.shape[axis] as isize;
        }
        Ok(Self { dtype, bytes: Rc::new(bytes), view })
    }

    pub fn at(&self, place: isize) -> Scalar {
        read(&self.bytes, self.dtype, place)
    }

    pub fn elements(&self) -> impl Iterator<Item = Scalar> {
        self.view.places().map(|place| self.at(place))
    }

    pub fn copied(&self) -> Result<Self, Error> {
        Self::collect(self.dtype, &self.view.shape, self.elements())
    }

    /// The same tile with storage that may be written: its own, if nothing else sees that.
    pub fn into_writable(self) -> Result<Self, Error> {
        if Rc::strong_count(&self.bytes) == 1 && self.view.is_injective() {
            Ok(self)
        } else {
            self.copied()
        }
    }
}

/// A value. Scalars stay off the heap.
#[derive(Clone)]
pub(super) enum Datum {
    Scalar(Scalar),
    Tile(Tile),
}

impl Datum {
    pub fn collect(
        dtype: DType,
        shape: &[usize],
        mut elements: impl Iterator<Item = Scalar>,
    ) -> Result<Self, Error> {
        Ok(match shape {
            [] => Self::Scalar(elements.next().expect("a scalar has one element")),
            _ => Self::Tile(Tile::collect(dtype, shape, elements)?),
        })
    }

    pub fn into_tile(self) -> Result<Tile, Error> {
        match self {
            Self::Scalar(scalar) => Tile::collect(scalar.dtype(), &[], std::iter::once(scalar)),
            Self::Tile(tile) => Ok(tile),
        }
    }

    /// Writes the elements to where `view` puts them in `bytes`.
    pub fn write_to(&self, bytes: &mut [u8], view: &View) {
        match self {
            Self::Scalar(scalar) => view.places().for_each(|place| write(bytes, place, *scalar)),
            Self::Tile(tile) => {
                assert_eq!(tile.view.shape, view.shape, "compiler bug: a tile does not fit");
                view.places()
                    .zip(tile.elements())
                    .for_each(|(place, new)| write(bytes, place, new));
            }
        }
    }
}

impl From<Tile> for Datum {
    fn from(tile: Tile) -> Self {
        if tile.view.shape.is_empty() {
            Self::Scalar(tile.at(tile.view.offset))
        } else {
            Self::Tile(tile)
        }
    }
}
