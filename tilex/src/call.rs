//! Gathers the arguments of one call.

use crate::wording::alternatives;
use crate::{Argument, DType, Error, ErrorKind, Kernel, ParameterKind, Report, Result, Tensor};
use tilex_abi::Number;
use tilex_ascend::model::Counters;
use tilex_runtime as runtime;

/// Kernels with more parameters than this keep their arguments on the heap.
const INLINE: usize = 8;

type OutputType = (tilex_abi::DType, runtime::Shape);

/// Gives the shape that a caller knows an output by, from its place among those that were left out and the
/// shape that it has in the kernel that runs.
pub(crate) type Relabel<'r> = &'r dyn Fn(usize, &[usize]) -> runtime::Shape;

/// Arguments for a [`Kernel`], gathered in the manner of [`std::process::Command`]. It can be run
/// any number of times.
///
/// Arguments may overlap: the result is as if every input were read first. Outputs may not overlap
/// each other.
#[derive(Clone, Debug)]
#[must_use = "a call does nothing until it is run"]
pub struct Call<'a> {
    kernel: &'a Kernel,
    // Not a `SmallVec`, whose destructor would keep the tensors borrowed to the end of the scope.
    few: [runtime::Argument<'a>; INLINE],
    many: Vec<runtime::Argument<'a>>,
    positional: usize,
    dims: Vec<(&'a str, i64)>,
    mistake: Option<Error>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn new(kernel: &'a Kernel) -> Self {
        let (count, missing) = (kernel.parameters().len(), runtime::Argument::Missing);
        Self {
            kernel,
            few: [missing; INLINE],
            many: if count > INLINE { vec![missing; count] } else { Vec::new() },
            positional: 0,
            dims: Vec::new(),
            mistake: None,
        }
    }

    /// Passes the next parameter in declared order, which includes the outputs. Pass
    /// `Argument::default()` to skip one.
    #[inline]
    pub fn arg(&mut self, argument: impl Into<Argument<'a>>) -> &mut Self {
        self.positional += 1;
        self.pass(self.positional - 1, argument.into().0)
    }

    /// Passes a parameter by name, or gives the value of a dim that no tensor determines.
    pub fn named(&mut self, name: &str, argument: impl Into<Argument<'a>>) -> &mut Self {
        let argument = argument.into().0;
        match self.kernel.parameters().iter().position(|parameter| parameter.name() == name) {
            Some(parameter) => self.pass(parameter, argument),
            None => self.pass_dim(name, argument),
        }
    }

    /// Runs the kernel, and returns the `Out` tensors that were not passed, in declared order.
    ///
    /// The first call with these dtypes and this kind of strides compiles, and so does the one at which
    /// a shape [earns code of its own](crate::Options::specialise_after). Others take no lock,
    /// and allocate nothing if the outputs are passed. After an error in the data, such as an
    /// index out of range, the contents of the outputs are unspecified.
    pub fn run(&self) -> Result<Vec<Tensor>> {
        self.run_counting(&mut None)
    }

    /// A run on the model of the 910B also fills in `counters`.
    #[inline]
    pub(crate) fn run_counting(&self, counters: &mut Option<Counters>) -> Result<Vec<Tensor>> {
        self.resolved(|call, relabel| {
            if call.is_plain()
                && let Some(outcome) = call.kernel.repeat(call.arguments())
            {
                return outcome.map(|()| Vec::new());
            }
            let outputs = call.fitted(|checked| call.kernel.run(checked, counters))?;
            let Some(relabel) = relabel else { return Ok(outputs) };
            let reshape = |(place, Tensor(output))| {
                let shape = relabel(place, output.shape());
                Tensor(output.reshape(&shape).expect("it has as many elements"))
            };
            Ok(outputs.into_iter().enumerate().map(reshape).collect())
        })
    }

    /// The plan that [`run`](Self::run) would follow, and why. Nothing is run.
    pub fn explain(&self) -> Result<Report> {
        self.resolved(|call, _| call.fitted(|checked| call.kernel.explain_call(checked)))
    }

    /// The dtype and shape of each tensor that [`run`](Self::run) would return, for a caller that
    /// allocates its own.
    pub fn output_types(&self) -> Result<Vec<(DType, Vec<usize>)>> {
        self.resolved(|call, relabel| {
            let publish = |types: &[OutputType]| {
                let one = |(place, (dtype, own)): (usize, &OutputType)| {
                    (
                        DType::from_abi(*dtype),
                        relabel
                            .map_or_else(|| own.to_vec(), |relabel| relabel(place, own).to_vec()),
                    )
                };
                types.iter().enumerate().map(one).collect()
            };
            let (launch_cache, given) = (&call.kernel.launch_cache, call.arguments());
            if call.is_plain()
                && let Some(published) = launch_cache.recall_outputs(given, publish)
            {
                return Ok(published);
            }
            let types = call.declared_output_types()?;
            let published = publish(&types);
            if call.is_plain() {
                launch_cache.record_outputs(given, types);
            }
            Ok(published)
        })
    }

    /// The order in memory, outermost first, in which to lay out the axes of the new output `name`:
    /// that of the first tensor with the same `shape`, declared alike, or channels last for a batch of images that was. `None` stands for row-major.
    #[inline]
    pub fn output_order(&self, name: &str, shape: &[usize]) -> Option<Vec<usize>> {
        let tensors = || {
            self.arguments().iter().enumerate().filter_map(|(position, argument)| match argument {
                runtime::Argument::Tensor(view) => Some((position, view)),
                _ => None,
            })
        };
        if tensors().all(|(_, view)| view.is_dense()) || self.kernel.operation.is_some() {
            return None;
        }
        if self.kernel.generic.is_some() {
            return self.resolved(|call, _| Ok(call.output_order(name, shape))).ok().flatten();
        }
        let parameters = &self.kernel.signature().parameters;
        let declared = |position: usize| match &parameters[position].kind {
            tilex_abi::ParameterKind::Tensor { shape, .. } => Some(shape),
            tilex_abi::ParameterKind::Scalar { .. } => None,
        };
        let axes = declared(parameters.iter().position(|each| each.name == name)?)?;
        let alike = tensors()
            .find(|&(position, view)| declared(position) == Some(axes) && view.shape() == shape);
        let Some((_, model)) = alike else {
            let ((position, first), channels_last) = (tensors().next()?, [0, 2, 3, 1]);
            let is_image = |axes: &Vec<_>, shape: &[usize]| axes.len() == 4 && shape.len() == 4;
            let is_batch = is_image(axes, shape)
                && is_image(declared(position)?, first.shape())
                && declared(position)?[0] == axes[0];
            let inwards = || {
                channels_last
                    .into_iter()
                    .filter(|&axis| first.shape()[axis] > 1)
                    .map(|axis| first.strides()[axis])
            };
            return (is_batch
                && !first.is_dense()
                && inwards().is_sorted_by(|a, b| a > b && *b > 0))
            .then(|| channels_last.into());
        };
        // Within a batch of several axes, only a point-wise kernel's loops can follow.
        let is_pointwise =
            || self.fitted(|call| self.kernel.typed(call.dtype_variables())?.is_pointwise());
        let can_follow = shape.len() == axes.len() || is_pointwise().unwrap_or(false);
        let mut order = Vec::from_iter(0..shape.len());
        let apart =
            |axis: usize| (shape[axis] != 1).then_some(model.strides()[axis].unsigned_abs());
        order.sort_by_key(|&axis| apart(axis).map(std::cmp::Reverse));
        let is_row_major = order.iter().filter(|&&axis| shape[axis] != 1).is_sorted();
        let repeats = (0..shape.len()).any(|axis| apart(axis) == Some(0));
        (can_follow && !is_row_major && !repeats && !model.is_empty()).then_some(order)
    }

    fn declared_output_types(&self) -> Result<Vec<OutputType>> {
        self.fitted(|call| {
            let is_missing = |&parameter: &usize| {
                self.kernel.parameters()[parameter].kind() == ParameterKind::Out
                    && matches!(self.arguments()[parameter], runtime::Argument::Missing)
            };
            let output_type = |parameter| {
                let shape = call.output_shape(parameter).map_err(Error::runtime)?;
                Ok((call.dtype(parameter), shape))
            };
            (0..self.arguments().len()).filter(is_missing).map(output_type).collect()
        })
    }

    /// Lends `work` this call or, for an operation of the library or a generic kernel, the call of the ordinary
    /// kernel that it comes to.
    #[inline]
    pub(crate) fn resolved<T>(
        &self,
        work: impl FnOnce(&Call, Option<Relabel>) -> Result<T>,
    ) -> Result<T> {
        let (given, dims) = (self.arguments(), &self.dims);
        match (&self.mistake, &self.kernel.operation, &self.kernel.generic) {
            (Some(mistake), ..) => Err(mistake.clone()),
            (None, None, None) => work(self, None),
            (None, Some(operation), _) => {
                operation.resolve(given, dims, |call, relabel| work(call, Some(relabel)))
            }
            (None, _, Some(generic)) => {
                generic.resolve(given, dims, |call, relabel| work(call, Some(relabel)))
            }
        }
    }

    /// Lends `work` the arguments, once they are known to fit the signature of the
    /// [resolved](Self::resolved) call's kernel.
    #[inline]
    pub(crate) fn checked<T>(&self, work: impl FnOnce(&runtime::Call) -> Result<T>) -> Result<T> {
        self.resolved(|call, _| call.fitted(work))
    }

    #[inline]
    fn fitted<T>(&self, work: impl FnOnce(&runtime::Call) -> Result<T>) -> Result<T> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone());
        }
        let (signature, bindings) = (self.kernel.signature(), self.kernel.bindings());
        // Matching by reference spares a copy of the large result.
        match runtime::Call::check(signature, bindings, self.arguments(), &self.dims) {
            Ok(ref call) => work(call),
            Err(error) => Err(Error::runtime(error)),
        }
    }

    pub(crate) fn kernel(&self) -> &Kernel {
        self.kernel
    }

    /// Whether its arguments say all there is to it, so that an earlier call can stand for it.
    #[inline]
    fn is_plain(&self) -> bool {
        self.dims.is_empty() && self.mistake.is_none()
    }

    #[inline]
    pub(crate) fn arguments(&self) -> &[runtime::Argument<'a>] {
        self.few.get(..self.kernel.parameters().len()).unwrap_or(&self.many)
    }

    #[inline]
    fn pass(&mut self, parameter: usize, argument: runtime::Argument<'a>) -> &mut Self {
        let arguments = self.few.get_mut(..self.kernel.parameters().len());
        match arguments.unwrap_or(&mut self.many).get_mut(parameter) {
            Some(place @ runtime::Argument::Missing) => *place = argument,
            Some(_) if matches!(argument, runtime::Argument::Missing) => {}
            _ => self.refuse_parameter(parameter),
        }
        self
    }

    fn pass_dim(&mut self, name: &str, argument: runtime::Argument) -> &mut Self {
        let signature = self.kernel.signature();
        let dims = || signature.dims.iter().map(|dim| dim.name.as_str());
        let of_output = || self.kernel.generic.as_ref()?.output_dim(name);
        match (dims().find(|&dim| dim == name).or_else(of_output), argument) {
            (Some(dim), runtime::Argument::Number(Number::Int(size))) => {
                self.dims.push((dim, size));
            }
            (Some(_), runtime::Argument::Missing) => {}
            (Some(dim), _) => self.refuse(format!("`{dim}` is a dim, and takes a whole number")),
            (None, _) => {
                let parameters = self.kernel.parameters().iter().map(|parameter| parameter.name());
                let (kernel, others) =
                    (&signature.name, alternatives(name, parameters.chain(dims())));
                self.refuse(format!(
                    "`{kernel}` has no parameter or dim called `{name}`; {others}"
                ));
            }
        }
        self
    }

    #[cold]
    fn refuse_parameter(&mut self, parameter: usize) {
        self.refuse(match self.kernel.parameters().get(parameter) {
            Some(parameter) => format!("`{}` was passed twice", parameter.name()),
            None => format!("too many arguments for `{}`", self.kernel),
        });
    }

    fn refuse(&mut self, message: String) {
        self.mistake.get_or_insert_with(|| Error::new(ErrorKind::Type, message));
    }
}
