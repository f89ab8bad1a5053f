//! Describes a launch's strides as simply as they allow, and writes them into its slots.

use super::arguments::{Argument, Operand, operands};
use super::dims::{Batch, Dims};
use smallvec::SmallVec;
use tilex_abi::{Addressing, AxisOrder, Signature, Slots, Strides};

pub type SlotArray = SmallVec<[i64; 36]>;

/// Sets `addressing.strides` and `addressing.batch_axes`, and every slot but those of scalars.
pub fn describe(
    signature: &Signature,
    arguments: &[Argument],
    dims: &Dims,
    addressing: &mut Addressing,
    slots: &mut SlotArray,
) -> Slots {
    let tensors = operands(signature, arguments);
    let mut merged = SmallVec::<[Merged; 8]>::new();
    for batch in dims.batches() {
        let members = tensors.clone().filter(|operand| operand.batch == Some(batch.dim));
        let axes = Merged::new(batch, members);
        addressing.batch_axes[batch.dim] = axes.iter().count().max(1);
        merged.push(axes);
    }

    let layout = Slots::new(signature, addressing);
    slots.resize(layout.count(), 0);
    let slots = &mut slots[..];
    for (dim, &value) in dims.values().iter().enumerate() {
        slots[layout.dim(dim)] = value;
    }
    for (batch, axes) in dims.batches().iter().zip(&merged) {
        let mut start = 0;
        for (index, last) in axes.iter().enumerate() {
            let size: usize = batch.shape[start..=last].iter().product();
            slots[layout.batch_size(batch.dim, index)] = size as i64;
            start = last + 1;
        }
    }

    for operand in tensors {
        let Operand { parameter, view, .. } = operand;
        slots[layout.parameter(parameter)] = view.as_ptr().expose_provenance() as i64;
        let mut first_declared = 0;
        if let Some(dim) = operand.batch {
            first_declared = addressing.batch_axes[dim];
            let mut batches = dims.batches().iter().zip(&merged);
            if let Some((batch, axes)) = batches.find(|(batch, _)| batch.dim == dim) {
                for (index, axis) in axes.iter().enumerate() {
                    slots[layout.stride(parameter, index)] =
                        batch_stride(&operand, batch, axis) as i64;
                }
            }
        }
        let declared = &view.strides()[operand.leading().len()..];
        for (index, &stride) in declared.iter().enumerate() {
            slots[layout.stride(parameter, first_declared + index)] = stride as i64;
        }
        let has_no_elements =
            view.is_empty() || operand.batch.is_some_and(|dim| dims.values()[dim] == 0);
        addressing.strides[parameter] =
            if has_no_elements || view.is_dense() && !operand.is_broadcast(dims.values()) {
                Strides::Dense
            } else if let Some(order) = axis_order(&operand, dims, addressing, &layout, slots) {
                Strides::Permuted(order)
            } else if declared.last() == Some(&1) {
                Strides::UnitLast
            } else if declared.last() == Some(&0) && view.shape().last() != Some(&1) {
                Strides::ZeroLast
            } else if let Some(axis) = unit_axis(&operand, addressing, &layout, slots) {
                Strides::UnitAt(axis)
            } else {
                Strides::Any
            };
    }
    layout
}

/// The order of a tensor's declared axes, if it is packed and its batch comes to one axis.
fn axis_order(
    operand: &Operand,
    dims: &Dims,
    addressing: &Addressing,
    layout: &Slots,
    slots: &[i64],
) -> Option<AxisOrder> {
    if operand.batch.is_some_and(|dim| addressing.batch_axes[dim] > 1) {
        return None;
    }
    let batch = operand.batch.map(|dim| dims.values()[dim] as usize);
    let declared = &operand.view.shape()[operand.leading().len()..];
    let shape: SmallVec<[usize; 8]> = batch.into_iter().chain(declared.iter().copied()).collect();
    let stride = |axis| slots[layout.stride(operand.parameter, axis)] as isize;
    AxisOrder::of(&shape, &(0..shape.len()).map(stride).collect::<SmallVec<[isize; 8]>>())
}

/// The declared axis before the last that has stride 1, if the tensor's batch comes to one axis.
fn unit_axis(
    operand: &Operand,
    addressing: &Addressing,
    layout: &Slots,
    slots: &[i64],
) -> Option<u8> {
    let declared = operand.view.shape().len() - operand.leading().len();
    let rank = declared + operand.batch.map_or(0, |dim| addressing.batch_axes[dim]);
    let is_plain = operand.batch.is_none_or(|dim| addressing.batch_axes[dim] == 1);
    let is_unit = |&axis: &usize| is_plain && slots[layout.stride(operand.parameter, axis)] == 1;
    (0..rank.saturating_sub(1)).rfind(is_unit).map(|axis| axis as u8)
}

/// What is left of a batch's axes after merging: a set that holds the last axis of each group.
#[derive(Clone, Copy)]
struct Merged(u8);

impl Merged {
    #[inline]
    fn new<'s, 'a: 's>(
        batch: &Batch,
        members: impl Iterator<Item = Operand<'s, 'a>> + Clone,
    ) -> Self {
        let mut set = 0;
        if batch.shape.contains(&0) {
            return Self(set);
        }
        let mut previous = None;
        for (axis, &size) in batch.shape.iter().enumerate().filter(|&(_, &size)| size > 1) {
            if let Some(outer) = previous.replace(axis) {
                let continues = |operand: Operand| {
                    let whole = batch_stride(&operand, batch, axis).checked_mul(size as isize);
                    operand.view.is_empty() || whole == Some(batch_stride(&operand, batch, outer))
                };
                if members.clone().all(continues) {
                    set &= !(1 << outer);
                }
            }
            set |= 1 << axis;
        }
        Self(set)
    }

    #[inline]
    fn iter(self) -> impl Iterator<Item = usize> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let axis = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(axis)
        })
    }
}

/// A tensor's stride along an axis of its batch: zero where it is broadcast.
#[inline]
fn batch_stride(operand: &Operand, batch: &Batch, axis: usize) -> isize {
    let leading = operand.leading();
    match (axis + leading.len()).checked_sub(batch.shape.len()) {
        Some(own) if leading[own] != 1 => operand.view.strides()[own],
        _ => 0,
    }
}
