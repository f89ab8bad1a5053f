//! Makes a checked call ready to run: outputs exist, nothing overlaps them, and the slots are full.
#![allow(unsafe_code)]

use super::addressing::{SlotArray, describe};
use super::arguments::{Argument, Arguments, Operand, operands};
use super::overlap::{self, Overlap};
use super::{Call, complaints};
use crate::{Error, Result, Tensor, View};
use tilex_abi::{Addressing, AxisOrder, ParameterKind, Role, Scalar, Signature, Slots};

/// Everything that a back end needs for one run.
#[derive(Debug)]
pub struct Launch<'a> {
    call: &'a Call<'a>,
    /// Some point into `outputs` and `copies`, so none may be lent for longer than `self`.
    arguments: Arguments<'a>,
    outputs: Vec<Tensor>,
    copies: Vec<Tensor>,
    addressing: Addressing,
    slots: SlotArray,
    is_empty: bool,
}

impl Call<'_> {
    /// Allocates the missing outputs, refuses outputs that overlap, and copies each input that
    /// overlaps an output. One that is exactly an output stays where it is if
    /// `may_stay(input, output)`.
    pub fn prepare(&self, may_stay: impl Fn(usize, usize) -> bool) -> Result<Launch<'_>> {
        Launch::new(self, &may_stay)
    }
}

impl<'a> Launch<'a> {
    fn new(call: &'a Call<'a>, may_stay: &dyn Fn(usize, usize) -> bool) -> Result<Self> {
        let signature = call.signature;
        let mut launch = Self {
            call,
            arguments: Arguments::new(&call.arguments),
            outputs: Vec::new(),
            copies: Vec::new(),
            addressing: Addressing::dense(signature),
            slots: SlotArray::new(),
            is_empty: true,
        };
        for output in operands(signature, &call.arguments).filter(is_written) {
            launch.is_empty &= output.view.is_empty();
            launch.separate(&output, may_stay)?;
        }
        launch.addressing.in_place.sort_unstable();
        for (index, parameter) in signature.parameters.iter().enumerate() {
            if let (ParameterKind::Tensor { .. }, Argument::Missing) =
                (&parameter.kind, &call.arguments[index])
            {
                launch.allocate(index)?;
            }
        }
        let Self { arguments, addressing, slots, .. } = &mut launch;
        let layout = describe(signature, arguments, &call.dims, addressing, slots);
        launch.fill_scalars(&layout)?;
        Ok(launch)
    }

    /// Whether all tensors have one shape, and lie without gaps in one order that is not row-major.
    #[inline]
    pub fn has_one_other_order(&self) -> bool {
        let mut views = operands(self.signature(), &self.arguments).map(|operand| operand.view);
        let Some(first) = views.next().filter(|first| !first.is_dense()) else { return false };
        let order = AxisOrder::of(first.shape(), first.strides());
        order.is_some()
            && views.all(|view| {
                view.shape() == first.shape()
                    && AxisOrder::of(view.shape(), view.strides()) == order
            })
    }

    /// If it [has one other order](Self::has_one_other_order), describes the tensors as row-major. Each
    /// covers the same memory either way, so a point-wise kernel cannot tell.
    pub fn ignore_order(&mut self) {
        assert!(self.has_one_other_order(), "row-major addresses would leave a tensor");
        let signature = self.signature();
        let old = (Slots::new(signature, &self.addressing), self.slots.clone());
        self.addressing = Addressing {
            in_place: self.addressing.in_place.clone(),
            ..Addressing::dense(signature)
        };
        let layout = Slots::new(signature, &self.addressing);
        self.slots = SlotArray::from_elem(0, layout.count());
        for (dim, &size) in self.call.dims().iter().enumerate() {
            self.slots[layout.dim(dim)] = size;
        }
        for parameter in 0..signature.parameters.len() {
            self.slots[layout.parameter(parameter)] = old.1[old.0.parameter(parameter)];
        }
    }

    #[inline]
    pub fn call(&self) -> &Call<'a> {
        self.call
    }

    /// The most that code may assume about these arguments.
    #[inline]
    pub fn addressing(&self) -> &Addressing {
        &self.addressing
    }

    /// The array that compiled code receives. Strides are there even for dense tensors.
    #[inline]
    pub fn slots(&self) -> &[i64] {
        &self.slots
    }

    /// Whether every output is empty, so that there is nothing to compile or run.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// The value of a scalar parameter.
    pub fn scalar(&self, parameter: usize) -> Result<Scalar> {
        self.call.scalar(parameter)
    }

    /// A tensor parameter, broadcast to its whole batch: in row-major order it has the declared shape.
    pub fn tensor(&self, parameter: usize) -> Result<View<'_>> {
        match &self.arguments[parameter] {
            Argument::Tensor(view) => view.broadcast_to(&self.call.shape_without(parameter, &[])?),
            _ => Err(Error::Type(format!(
                "`{}` is not a tensor",
                self.signature().parameters[parameter].name
            ))),
        }
    }

    /// The arguments, if they alone decide the launch: none was allocated, copied or reshaped, none is
    /// in place, and no dim was given by name.
    #[inline]
    pub(crate) fn plain_arguments(&self) -> Option<&[Argument<'a>]> {
        let is_plain = self.call.arguments.is_as_given()
            && !self.call.has_named_dims
            && self.arguments.is_as_given()
            && self.addressing.in_place.is_empty();
        is_plain.then_some(&self.arguments)
    }

    pub(crate) fn writes(&self, parameter: usize) -> bool {
        Operand::of(self.signature(), &self.arguments, parameter).is_some_and(|it| is_written(&it))
    }

    /// The outputs that were allocated, in declared order.
    #[inline]
    pub fn into_outputs(self) -> Vec<Tensor> {
        self.outputs
    }

    #[inline]
    pub(crate) fn signature(&self) -> &'a Signature {
        self.call.signature
    }

    /// Sees to it that nothing overlaps `output`, but for inputs that may stay in place.
    #[inline]
    fn separate(
        &mut self,
        output: &Operand,
        may_stay: &dyn Fn(usize, usize) -> bool,
    ) -> Result<()> {
        let (call, signature) = (self.call, self.signature());
        match overlap::within(output.view) {
            Overlap::No => {}
            verdict => {
                return Err(complaints::output_overlaps_itself(
                    signature,
                    output,
                    verdict == Overlap::Yes,
                ));
            }
        }
        for parameter in (0..self.arguments.len()).filter(|&other| other != output.parameter) {
            let Some(other) = Operand::of(signature, &self.arguments, parameter) else { continue };
            let verdict = overlap::between(other.view, output.view);
            if verdict == Overlap::No {
                continue;
            }
            if is_written(&other) {
                let certain = verdict == Overlap::Yes;
                return Err(complaints::outputs_overlap(
                    signature,
                    output.parameter,
                    parameter,
                    certain,
                ));
            }
            if overlap::identical(other.view, output.view)
                && !other.is_broadcast(call.dims())
                && may_stay(parameter, output.parameter)
            {
                self.addressing.in_place.push((parameter, output.parameter));
            } else {
                let input = *other.view;
                self.copy_input(parameter, &input)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn copy_input(&mut self, parameter: usize, input: &View) -> Result<()> {
        let copy = input.without_repeats()?.to_tensor()?;
        let view = copy.view().broadcast_to(input.shape())?;
        // SAFETY: `self.copies` keeps the elements alive, in place and unwritten as long as `self`.
        let view = unsafe { View::from_layout(view.as_ptr(), *view.layout(), false) };
        self.copies.push(copy);
        self.arguments.replace(parameter, view);
        Ok(())
    }

    fn allocate(&mut self, parameter: usize) -> Result<()> {
        let (dtype, shape) = (self.call.dtype(parameter), self.call.output_shape(parameter)?);
        let mut output = Tensor::zeros(dtype, &shape).map_err(|error| {
            let name = &self.signature().parameters[parameter].name;
            Error::Memory(format!("{error}, for the output `{name}`"))
        })?;
        let first = output.view_mut()?.as_ptr();
        let declared = self.call.shape_without(parameter, &[])?;
        // SAFETY: the shapes differ only by axes of size 1. `self.outputs` keeps the elements alive
        // and in place as long as `self`, and nothing else reaches them until it is consumed.
        let view = unsafe { View::from_raw(first, dtype, &declared, None, true) }?;
        self.is_empty &= view.is_empty();
        self.outputs.push(output);
        self.arguments.replace(parameter, view);
        Ok(())
    }

    #[inline]
    fn fill_scalars(&mut self, layout: &Slots) -> Result<()> {
        for (index, parameter) in self.signature().parameters.iter().enumerate() {
            if let ParameterKind::Scalar { .. } = parameter.kind {
                self.slots[layout.parameter(index)] = self.call.scalar(index)?.bits() as i64;
            }
        }
        Ok(())
    }
}

fn is_written(operand: &Operand) -> bool {
    operand.role != Role::In
}
