//! Counts the distinct elements of each tensor that a run needs to read or write.
//!
//! A load alone says too little: `gather(table, ids)` loads all of `table`, but compiled code reads
//! only what `ids` names. So a loaded tile keeps its origin, and its elements count when they are
//! used. A slice narrows the origin, a gather counts what it picks, and any other use counts it all.

use super::index::{spread, targets};
use super::tile::{View, element_count};
use super::{Error, Machine};
use crate::elementwise::Elementwise;
use crate::ir::{Inst, Op, Param, ParamKind, Value};
use cranelift_entity::{EntityRef, SecondaryMap};
use tilex_abi::Role;

/// The part of a tensor that a tile stands for.
#[derive(Clone, PartialEq)]
struct Origin {
    tensor: Param,
    view: View,
}

pub(super) struct Footprint {
    /// By parameter, then by element.
    touched: Vec<Vec<bool>>,
    /// Of the tiles whose elements have not all been counted.
    origins: SecondaryMap<Value, Option<Origin>>,
}

impl Footprint {
    pub fn new(machine: &Machine) -> Self {
        let params = machine.kernel.params.values().zip(&machine.tensors);
        // What a kernel leaves out of an `Out` tensor is written too, with zeros.
        let touched = params.map(|(param, view)| {
            vec![param.kind == ParamKind::Tensor(Role::Out); element_count(&view.shape)]
        });
        Self { touched: touched.collect(), origins: SecondaryMap::new() }
    }

    /// By parameter.
    pub fn counts(&self) -> Vec<usize> {
        self.touched.iter().map(|tensor| tensor.iter().filter(|&&each| each).count()).collect()
    }

    fn touch(&mut self, tensor: Param, places: impl Iterator<Item = isize>) {
        places.for_each(|place| self.touched[tensor.index()][place as usize] = true);
    }

    pub fn use_whole(&mut self, values: &[Value]) {
        for &value in values {
            if let Some(Origin { tensor, view }) = self.origins[value].take() {
                self.touch(tensor, view.places());
            }
        }
    }

    /// Comes before `inst` runs.
    pub fn note(&mut self, machine: &Machine, inst: Inst) -> Result<(), Error> {
        let (kernel, op) = (machine.kernel, &machine.kernel[inst].op);
        let part = |tensor: Param, view: &View, at| Origin {
            tensor,
            view: view.select(&machine.picks(at)),
        };
        let origin = match op {
            Op::Load { tensor, at } => Some(part(*tensor, &machine.tensors[tensor.index()], at)),
            Op::Extract { tile, at } => {
                self.origins[*tile].as_ref().map(|whole| part(whole.tensor, &whole.view, at))
            }
            Op::Map(Elementwise::Cast(_), args) => self.origins[args[0]].clone(),
            Op::Gather { tile, index, axis } => {
                self.pick(machine, [*tile, *index], *axis)?;
                None
            }
            // The elements that a scatter leaves alone are still the tensor's.
            Op::Scatter(scatter) => {
                self.pick(machine, [scatter.tile, scatter.index], scatter.axis)?;
                self.use_whole(&[scatter.updates]);
                self.origins[scatter.tile].clone()
            }
            Op::Store { tensor, at, value } => {
                let stored = part(*tensor, &machine.tensors[tensor.index()], at);
                // Storing elements back where they came from moves nothing.
                if self.origins[*value].as_ref() != Some(&stored) {
                    self.use_whole(&[*value]);
                    self.touch(*tensor, stored.view.places());
                }
                None
            }
            _ => {
                self.use_whole(&op.uses());
                None
            }
        };
        if let &[result] = &kernel[inst].results[..] {
            self.origins[result] = origin;
            if kernel.ty(result).is_scalar() {
                self.use_whole(&[result]);
            }
        }
        Ok(())
    }

    /// Counts `index`, and the elements of `tile` that it names.
    fn pick(
        &mut self,
        machine: &Machine,
        [tile, index]: [Value; 2],
        axis: usize,
    ) -> Result<(), Error> {
        if let Some(Origin { tensor, view }) = self.origins[tile].clone() {
            let spread = spread(&machine.tile(tile)?, &machine.tile(index)?, axis);
            self.touch(tensor, targets(&view, &spread, axis, true));
        }
        self.use_whole(&[index]);
        Ok(())
    }
}
