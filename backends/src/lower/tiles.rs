//! The elements of tile values at one point of a stage.

use super::Lowering;
use super::bundle::{self, Bundle};
use super::position::{Position, Trip};
use rustc_hash::FxHashMap;
use tilex_abi::Scalar;
use tilex_planner::schedule::Place;
use tilex_xir::analysis::is_nonpositive;
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{IndexMap, Op, Value};

const STACK_RESERVE: usize = 256 << 10;
const STACK_SEGMENT: usize = 8 << 20;

/// What one trip has computed so far.
pub struct Elements {
    pub trip: Trip,
    /// Whether a position's `spread` may differ between the lanes of one program.
    pub is_scattered: bool,
    known: FxHashMap<(Value, Vec<Position>), Bundle>,
}

impl Elements {
    pub fn new(trip: Trip, index: &[Position]) -> Self {
        let settled = (trip.settled)
            .map(|(side, val)| ((side.mask, index.to_vec()), Bundle::from_slice(&[val])));
        Self { trip, is_scattered: false, known: settled.into_iter().collect() }
    }
}

impl Lowering<'_> {
    /// The elements of `value` at `index`, from its buffer if it has one.
    pub(super) fn elements(
        &mut self,
        value: Value,
        index: &[Position],
        elements: &mut Elements,
    ) -> Bundle {
        if self.kernel.ty(value).is_scalar() {
            return Bundle::from_slice(&[self.frame.scalars[&value]]);
        }
        let key = (value, index.to_vec());
        match (elements.known.get(&key), self.schedule.buffers.get(&value)) {
            (Some(known), _) => known.clone(),
            (None, Some(&buffer)) => {
                let read = self.read(Place::Temp(buffer), index, elements);
                elements.known.insert(key, read.clone());
                read
            }
            // A chain of inlined values is as long as the kernel.
            (None, None) => stacker::maybe_grow(STACK_RESERVE, STACK_SEGMENT, || {
                self.compute(value, index, elements)
            }),
        }
    }

    /// The elements of `value` at `index`, from its operands.
    pub(super) fn compute(
        &mut self,
        value: Value,
        index: &[Position],
        elements: &mut Elements,
    ) -> Bundle {
        let trip = elements.trip;
        let op = self.kernel.definition(value).expect("an inlined value has a definition");
        let at = IndexMap::of(op).map_or_else(Vec::new, |map| self.locate(&map, index));
        let computed = match op {
            Op::Iota(_) => {
                (0..trip.chunks).map(|chunk| self.by_lane(index[0], chunk, Trip::SINGLE)).collect()
            }
            Op::Map(..)
                if let &[at] = index
                    && self.is_consecutive(at)
                    && let Some(threshold) = self.uniform_threshold(value) =>
            {
                self.threshold_mask((value, threshold), at, trip)
            }
            Op::Map(op, operands) => {
                let args: Vec<Bundle> = operands
                    .iter()
                    .map(|&operand| self.elements(operand, index, elements))
                    .collect();
                match op {
                    Elementwise::Exp
                        if is_nonpositive(self.kernel, &self.problem.uses, operands[0]) =>
                    {
                        bundle::exp_nonpositive(&mut self.b, &args)
                    }
                    _ if let Some(cast) = self.bf16_cast(*op, &args[0]) => cast,
                    _ => bundle::apply(&mut self.b, *op, &args),
                }
            }
            Op::Load { tensor, .. } => self.read(Place::Tensor(*tensor), &at, elements),
            Op::Broadcast { value: tile, .. } | Op::Extract { tile, .. } => {
                self.elements(*tile, &at, elements)
            }
            Op::Reshape(reshape) => self.reshaped(reshape, index, elements),
            Op::Lookup { tile, positions, axis } => {
                self.lookup(*tile, *positions, *axis, index, elements)
            }
            Op::Blank(ty) => Bundle::from_slice(&[self.b.constant(Scalar::from_bits(ty.dtype, 0))]),
            op => unreachable!("{op:?} cannot be inlined"),
        };
        elements.known.insert((value, index.to_vec()), computed.clone());
        computed
    }
}
