//! Holds a call's arguments against the kernel's signature.

use super::arguments::{Argument, Arguments, Operand, operands, split_batch};
use super::complaints;
use super::dims::Dims;
use crate::{Result, Shape, with_default_floats};
use smallvec::SmallVec;
use tilex_abi::limits::RANK;
use tilex_abi::{Bindings, DType, DTypeSpec, ParameterKind, Role, Scalar, Signature, Size};

/// Arguments that fit a signature, and the dtypes and dims that they imply.
#[derive(Debug)]
pub struct Call<'a> {
    pub(super) signature: &'a Signature,
    bindings: &'a Bindings,
    pub(super) arguments: Arguments<'a>,
    pub(super) dims: Dims,
    dtypes: SmallVec<[DType; 8]>,
    /// The dims that only 0-d tensors stand for. Outputs leave out their axes.
    dropped: Vec<usize>,
    pub(super) has_named_dims: bool,
}

impl<'a> Call<'a> {
    /// `arguments` has one entry for each parameter. `named` gives dims by name.
    pub fn check(
        signature: &'a Signature,
        bindings: &'a Bindings,
        arguments: &'a [Argument<'a>],
        named: &[(&str, i64)],
    ) -> Result<Self> {
        let mut call = Self {
            signature,
            bindings,
            arguments: Arguments::new(arguments),
            dims: Dims::default(),
            dtypes: SmallVec::new(),
            dropped: Vec::new(),
            has_named_dims: !named.is_empty(),
        };
        call.check_kinds()?;
        call.check_dtypes()?;
        call.dims.start(signature, &bindings.dims, named)?;
        call.check_shapes()?;
        Ok(call)
    }

    /// The value of each dim. For a batch, the product of its axes.
    #[inline]
    pub fn dims(&self) -> &[i64] {
        self.dims.values()
    }

    /// The value of each dtype variable.
    #[inline]
    pub fn dtype_variables(&self) -> &[DType] {
        &self.dtypes
    }

    #[inline]
    pub fn dtype(&self, parameter: usize) -> DType {
        self.signature.dtype(parameter, |variable| self.dtypes[variable])
    }

    /// The shape that the output `parameter` must have. A caller with its own allocator makes the
    /// missing outputs, then checks again with them passed.
    pub fn output_shape(&self, parameter: usize) -> Result<Shape> {
        self.shape_without(parameter, &self.dropped)
    }

    /// The shape of `parameter` after broadcasting, less the axes that are one of `dropped`.
    pub(super) fn shape_without(&self, parameter: usize, dropped: &[usize]) -> Result<Shape> {
        let ParameterKind::Tensor { shape, .. } = &self.signature.parameters[parameter].kind else {
            return Ok(Shape::new());
        };
        // A batch that no tensor has shaped is one axis, like any other dim.
        let (mut sizes, declared) =
            match self.signature.batch_of(shape).and_then(|dim| self.dims.batch(dim)) {
                Some(batch) => (batch.shape.clone(), &shape[1..]),
                None => (Shape::new(), &shape[..]),
            };
        for axis in declared.iter().filter(|axis| !is_one_of(axis, dropped)) {
            let size = self.dims.evaluate(axis);
            let size = size.and_then(|size| usize::try_from(size).ok()).ok_or_else(|| {
                complaints::impossible_axis(self.signature, &self.dims, parameter, axis, size)
            })?;
            sizes
                .try_push(size)
                .map_err(|_| complaints::too_many_axes(self.signature, parameter))?;
        }
        Ok(sizes)
    }

    /// The value of the scalar `parameter`: the one passed, else the bound one, else the default.
    pub(super) fn scalar(&self, parameter: usize) -> Result<Scalar> {
        let (signature, dtype) = (self.signature, self.dtype(parameter));
        let bound = self.bindings.parameters[parameter];
        let number = match (&self.arguments[parameter], &signature.parameters[parameter].kind) {
            (Argument::Number(number), _) => Some(*number),
            (_, ParameterKind::Scalar { default }) => bound.or(*default),
            (_, ParameterKind::Tensor { .. }) => None,
        };
        let number = number.ok_or_else(|| complaints::missing(signature, parameter))?;
        with_default_floats(|| {
            let Some(scalar) = number.to_scalar(dtype) else {
                return Err(complaints::wrong_number(signature, parameter, number, dtype));
            };
            match bound {
                Some(bound) if bound.to_scalar(dtype) != Some(scalar) => {
                    Err(complaints::scalar_is_bound(signature, parameter, number, bound))
                }
                _ => Ok(scalar),
            }
        })
    }

    /// Tensors go where tensors are wanted, outputs are writable and inputs have their ranks.
    fn check_kinds(&mut self) -> Result<()> {
        let signature = self.signature;
        if self.arguments.len() != signature.parameters.len() {
            return Err(complaints::wrong_count(signature, self.arguments.len()));
        }
        for (index, parameter) in signature.parameters.iter().enumerate() {
            match (&parameter.kind, &self.arguments[index]) {
                (ParameterKind::Scalar { .. }, Argument::Missing | Argument::Number(_))
                | (ParameterKind::Tensor { role: Role::Out, .. }, Argument::Missing) => {}
                (_, Argument::Missing) => return Err(complaints::missing(signature, index)),
                (ParameterKind::Tensor { role, shape }, Argument::Tensor(view)) => {
                    if *role != Role::In && !view.is_writable() {
                        return Err(complaints::read_only(signature, index));
                    }
                    if *role != Role::Out
                        && view.shape().is_empty()
                        && let Some(dim) = row_dim(signature, shape)
                    {
                        let row = view.with_unit_axis(0)?;
                        self.arguments.replace(index, row);
                        self.dropped.push(dim);
                    }
                }
                (_, given) => return Err(complaints::wrong_kind(signature, index, given)),
            }
        }
        Ok(())
    }

    fn check_dtypes(&mut self) -> Result<()> {
        let signature = self.signature;
        let tensors = operands(signature, &self.arguments);
        // Inputs come first, so that a disagreement is blamed on the output.
        let source = |variable: usize| {
            let has_it = |operand: &Operand| {
                signature.parameters[operand.parameter].dtype == DTypeSpec::Variable(variable)
            };
            let mut users = tensors.clone().filter(has_it);
            users.clone().find(|operand| operand.role != Role::Out).or_else(|| users.next())
        };
        for (variable, bound) in self.bindings.dtype_variables.iter().enumerate() {
            let dtype = bound.or_else(|| Some(source(variable)?.view.dtype()));
            self.dtypes.push(dtype.ok_or_else(|| complaints::unknown_dtype(signature, variable))?);
        }
        for operand in tensors.clone() {
            let wanted = self.dtype(operand.parameter);
            if operand.view.dtype() != wanted {
                let source = match signature.parameters[operand.parameter].dtype {
                    DTypeSpec::Variable(v) if self.bindings.dtype_variables[v].is_none() => {
                        source(v)
                    }
                    _ => None,
                };
                return Err(complaints::wrong_dtype(signature, &operand, wanted, source));
            }
        }
        Ok(())
    }

    fn check_shapes(&mut self) -> Result<()> {
        let signature = self.signature;
        let is_input = |operand: &Operand| operand.role != Role::Out;
        for operand in operands(signature, &self.arguments).filter(is_input) {
            check_rank(signature, &operand)?;
            self.dims.join_batch(signature, &operand)?;
        }
        if !self.dropped.is_empty() {
            self.restore_dropped_axes()?;
        }
        let tensors = operands(signature, &self.arguments);
        for operand in tensors.clone().filter(|operand| !is_input(operand)) {
            check_rank(signature, &operand)?;
            self.dims.join_batch(signature, &operand)?;
        }
        self.dims.close_batches(signature)?;
        for operand in tensors.clone() {
            let Some(batch) = operand.batch.and_then(|dim| self.dims.batch(dim)) else { continue };
            if operand.role != Role::In && !operand.leading().iter().eq(&batch.shape) {
                return Err(complaints::output_not_batch(signature, &operand, batch));
            }
            if batch.shape.len() + operand.declared.len() > RANK {
                return Err(complaints::too_many_axes(signature, operand.parameter));
            }
        }
        // Inputs go first, so that a disagreement is blamed on the output.
        if tensors.clone().next().is_some_and(|first| !is_input(&first)) {
            self.dims.solve(signature, tensors.clone().filter(is_input))?;
        }
        self.dims.solve(signature, tensors)?;
        match (0..signature.dims.len()).find(|&dim| self.dims.known(dim).is_none()) {
            Some(dim) => Err(complaints::unknown_dim(signature, &self.arguments, dim)),
            None => Ok(()),
        }
    }

    /// Settles which dims are dropped, and gives the outputs that were passed their axes back.
    #[cold]
    fn restore_dropped_axes(&mut self) -> Result<()> {
        let signature = self.signature;
        let is_kept = |dim: usize| {
            operands(signature, self.arguments.given()).any(|operand| {
                let is_row = operand.batch.is_some() && operand.declared.len() == 1;
                let has_axis = operand.role != Role::Out && !operand.view.shape().is_empty();
                is_row && has_axis && operand.declared[0].as_dim() == Some(dim)
            })
        };
        self.dropped.retain(|&dim| !is_kept(dim));
        let outputs = operands(signature, self.arguments.given());
        for operand in outputs.filter(|operand| operand.role == Role::Out) {
            let leading = operand.batch.and_then(|dim| self.dims.batch(dim));
            let leading = leading.map_or(0, |batch| batch.shape.len());
            let axes = operand.declared.iter().enumerate();
            let mut absent = axes.filter(|(_, axis)| is_one_of(axis, &self.dropped));
            let rank = operand.view.shape().len() + absent.clone().count();
            if rank == leading + operand.declared.len() {
                let restored = absent.try_fold(*operand.view, |view, (axis, _)| {
                    view.with_unit_axis(leading + axis)
                })?;
                self.arguments.replace(operand.parameter, restored);
            }
        }
        Ok(())
    }
}

#[inline]
fn check_rank(signature: &Signature, operand: &Operand) -> Result<()> {
    let (rank, declared) = (operand.view.shape().len(), operand.declared.len());
    if rank == declared || rank > declared && operand.batch.is_some() {
        return Ok(());
    }
    Err(complaints::wrong_rank(signature, operand))
}

/// The `N` of a shape declared as `[*R, N]`.
fn row_dim(signature: &Signature, shape: &[Size]) -> Option<usize> {
    match split_batch(signature, shape) {
        (Some(_), [axis]) => axis.as_dim(),
        _ => None,
    }
}

fn is_one_of(axis: &Size, dims: &[usize]) -> bool {
    axis.as_dim().is_some_and(|dim| dims.contains(&dim))
}
