//! One kernel with everything bound: its tensors, and how their contents are made and judged.

use super::TorchFunction;
use super::syntax::{Cases, Settings};
use crate::elements::encode;
use crate::error::{list, refuse};
use crate::fill::{Fill, Text};
use crate::{Compiler, Error, KernelSource, Result};
use std::collections::BTreeMap;
use std::sync::Arc;
use tilex_abi::{
    Bindings, DType, DTypeSpec, Number, ParameterKind, Role, Scalar, Signature, Size, limits,
};
use tilex_xir::{Diagnostic, Module, ir};

/// Of all a case's tensors. The copies and the oracle take several times as much again.
const BYTES_LIMIT: usize = 2 << 30;

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: String,
    pub dtype: DType,
    pub role: Role,
    pub shape: Vec<usize>,
    /// The axes in memory, outermost first, unless it is row-major.
    pub order: Option<Vec<usize>>,
    pub fill: Option<Fill>,
    pub tolerance: f64,
}

impl Tensor {
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, &length| count.saturating_mul(length))
    }

    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.size())
    }

    /// In elements, by axis.
    pub fn strides(&self) -> Vec<isize> {
        let (mut strides, mut packed) = (vec![0; self.shape.len()], 1);
        for axis in self.order.clone().unwrap_or((0..self.shape.len()).collect()).into_iter().rev()
        {
            strides[axis] = packed;
            packed *= self.shape[axis] as isize;
        }
        strides
    }

    /// The place in memory of each element, in row-major order.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        let strides = self.strides();
        let place = move |mut index: usize| {
            let axes = self.shape.iter().zip(&strides).rev();
            axes.fold(0, |place, (&length, &stride)| {
                let position = index % length;
                index /= length;
                place + position * stride as usize
            })
        };
        (0..self.elements()).map(place)
    }
}

pub struct Case {
    pub name: String,
    pub groups: Vec<String>,
    pub source: KernelSource,
    /// What peers compute for it.
    pub operation: Option<String>,
    /// What PyTorch runs for it, in place of that.
    pub torch: Option<TorchFunction>,
    /// The settings that picked an instance of a generic kernel.
    choices: BTreeMap<String, String>,
    /// The function in the source that runs, and all its compile-time parameters.
    pub origin: (String, Vec<(String, String)>),
    pub signature: Arc<Signature>,
    /// Nothing is left open.
    pub bindings: Bindings,
    pub dims: Vec<i64>,
    /// By parameter; `None` for a tensor.
    pub scalars: Vec<Option<Scalar>>,
    pub tensors: Vec<Tensor>,
    pub xir: ir::Kernel,
}

impl Case {
    pub(super) fn new(
        source: &KernelSource,
        written: &Cases,
        shape: &Settings,
        torch: Option<TorchFunction>,
        compiler: &dyn Compiler,
    ) -> Result<Self> {
        let rendered = |mistake: Diagnostic| {
            let text = mistake.render(&source.file, &source.text);
            Error(text.strip_prefix("error: ").unwrap_or(&text).into())
        };
        let module = Module::parse(&source.text).map_err(rendered)?;
        let names = || module.kernels().iter().map(|kernel| &kernel.signature.name);
        let Some(position) = names().position(|name| *name == source.kernel) else {
            refuse!("there is no such kernel in {}; it has {}", source.file, list(names()));
        };
        let given = written.set.iter().chain(shape);
        let mut set =
            BTreeMap::from_iter(given.map(|(name, Text(value))| (name.as_str(), value.as_str())));
        let (mut declared, mut choices) = (module.kernels()[position].clone(), BTreeMap::new());
        let mut bindings = Bindings::open(&declared.signature);
        if declared.template.is_some() {
            (declared, bindings) = compiler.instance(source, &set)?;
            let is_choice = |name: &&str| {
                name.ends_with(".ndim") || declared.literals.iter().any(|(each, _)| each == name)
            };
            choices.extend(
                set.extract_if(.., |name, _| is_choice(name))
                    .map(|(name, value)| (name.into(), value.into())),
            );
        }
        let (signature, origin) = (Arc::new(declared.signature.clone()), module.origin(&declared));
        bind(&signature, &mut bindings, set)?;
        let xir = module.elaborate_declared(&declared, &bindings).map_err(rendered)?;
        let dims: Vec<i64> = bindings.dims.iter().flatten().copied().collect();

        let (mut scalars, mut tensors) = (Vec::new(), Vec::new());
        let declared = signature.parameters.iter().zip(&bindings.parameters);
        for ((parameter, number), typed) in declared.zip(xir.params.values()) {
            let (name, dtype) = (parameter.name.clone(), typed.ty.dtype);
            if let DTypeSpec::Variable(variable) = parameter.dtype {
                bindings.dtype_variables[variable] = Some(dtype);
            }
            scalars.push(number.and_then(|number| number.to_scalar(dtype)));
            match &parameter.kind {
                ParameterKind::Scalar { .. } if scalars.last() == Some(&None) => {
                    refuse!("`{name}` is {dtype}, which cannot hold what it is set to")
                }
                ParameterKind::Scalar { .. } => {}
                ParameterKind::Tensor { role, shape } => {
                    let lengths = shape.iter().map(|axis| length(axis, &dims));
                    let Some(shape) = lengths.collect() else {
                        refuse!("these dims give `{name}` a length that is negative or too large");
                    };
                    let (role, tolerance) = (*role, written.tolerance.unwrap_or(tolerance(dtype)));
                    let order = written.order.get(&name).cloned();
                    tensors.push(Tensor { name, dtype, role, shape, order, fill: None, tolerance });
                }
            }
        }
        let built_in = source.is_built_in.then(|| source.kernel.clone());
        let mut case = Self {
            name: String::new(),
            groups: written.groups.clone(),
            source: source.clone(),
            operation: written.like.clone().or(built_in),
            torch,
            choices,
            origin,
            signature,
            bindings,
            dims,
            scalars,
            tensors,
            xir,
        };
        case.name = case.title(written.name.as_deref());
        case.check_sizes()?;
        case.check_orders(written)?;
        case.choose_inputs(written)?;
        Ok(case)
    }

    /// A given name may mention settings, as in `gather {A}x{K}`.
    fn title(&self, given: Option<&str>) -> String {
        if let Some(given) = given {
            let substitute = |name: String, (key, value): (_, String)| {
                name.replace(&format!("{{{key}}}"), &value)
            };
            return self.settings().into_iter().fold(given.into(), substitute);
        }
        let first = &self.tensors[0];
        let shape = list(&first.shape).replace(", ", "x");
        let dtype = if first.dtype == DType::F32 { "" } else { first.dtype.name() };
        let words = [&self.source.kernel, &shape, dtype];
        Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(" ")
    }

    fn check_sizes(&self) -> Result<()> {
        if self.tensors.iter().map(Tensor::bytes).fold(0, usize::saturating_add) > BYTES_LIMIT {
            refuse!(
                "its tensors are past the limit of {} GiB; use smaller dims",
                BYTES_LIMIT >> 30
            );
        }
        match self.tensors.iter().find(|tensor| tensor.elements() == 0) {
            Some(empty) => refuse!("`{}` has no elements to time; use larger dims", empty.name),
            None => Ok(()),
        }
    }

    fn check_orders(&self, written: &Cases) -> Result<()> {
        for (name, order) in &written.order {
            let Some(tensor) = self.tensors.iter().find(|tensor| tensor.name == *name) else {
                refuse!(
                    "`{name}` is not a tensor; they are {}",
                    list(self.tensors.iter().map(|each| &each.name))
                );
            };
            let rank = tensor.shape.len();
            if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
                refuse!("the `order` of `{name}` must name each of its {rank} axes once, from 0");
            }
        }
        Ok(())
    }

    fn choose_inputs(&mut self, written: &Cases) -> Result<()> {
        let inputs = || self.tensors.iter().filter(|tensor| tensor.role != Role::Out);
        let mut mentioned = written.inputs.keys();
        if let Some(name) = mentioned.find(|name| inputs().all(|input| input.name != **name)) {
            refuse!("`{name}` is not an input; they are {}", list(inputs().map(|each| &each.name)));
        }
        if written.tolerance.is_some_and(|tolerance| !(0.0..1.0).contains(&tolerance)) {
            refuse!("`tolerance` must be at least 0 and less than 1");
        }
        let settings = self.settings();
        let shortest = self.dims.iter().copied().min().unwrap_or(2).max(1);
        let mut floats = 0..;
        for (seed, tensor) in (0..).zip(&mut self.tensors) {
            if tensor.role == Role::Out {
                continue;
            }
            let below = |high: i64| Fill::Uniform { low: Text::of(0), high: Text::of(high), seed };
            let usual = match tensor.dtype {
                dtype if dtype.is_float() => Fill::usual(floats.next().unwrap_or(0)),
                DType::Bool => below(2),
                dtype => below(shortest.min(i64::MAX >> (64 - 8 * dtype.size()))),
            };
            let mut fill = written.inputs.get(&tensor.name).cloned().unwrap_or(usual);
            if let Fill::Uniform { high: size, .. } | Fill::Constant { value: size } = &mut fill
                && let Some(value) = settings.get(&size.0)
            {
                *size = Text::of(value);
            }
            let fits = fill.generator(tensor.dtype).map(drop);
            fits.map_err(|error| error.within(format_args!("the input `{}`", tensor.name)))?;
            tensor.fill = Some(fill);
        }
        Ok(())
    }

    /// Every dim, dtype variable, scalar and choice, as `--set` spells them.
    pub fn settings(&self) -> BTreeMap<String, String> {
        let (signature, bindings) = (&self.signature, &self.bindings);
        let dims = signature.dims.iter().zip(&self.dims);
        let dtypes = signature.dtype_variables.iter().zip(&bindings.dtype_variables);
        let scalars = signature.parameters.iter().zip(&bindings.parameters);
        (dims.map(|(dim, size)| (dim.name.clone(), size.to_string())))
            .chain(dtypes.filter_map(|(name, dtype)| Some((name.clone(), (*dtype)?.to_string()))))
            .chain(scalars.filter_map(|(each, set)| Some((each.name.clone(), (*set)?.to_string()))))
            .chain(self.choices.clone())
            .collect()
    }

    /// With their positions among the tensors.
    pub fn outputs(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.tensors.iter().enumerate().filter(|(_, tensor)| tensor.role != Role::In)
    }

    /// The bytes of each tensor, and none for an `Out` one.
    pub fn generate_inputs(&self) -> Result<Vec<Vec<u8>>> {
        let generate = |tensor: &Tensor| match &tensor.fill {
            Some(fill) => {
                Ok(encode((0..tensor.elements() as u64).map(fill.generator(tensor.dtype)?)))
            }
            None => Ok(Vec::new()),
        };
        self.tensors.iter().map(generate).collect()
    }
}

/// A little over two units in the last place for the narrow floats.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F8E4M3 => 0.26,
        DType::F8E5M2 => 0.51,
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        DType::F32 => 5e-5,
        DType::F64 => 1e-9,
        _ => 0.0,
    }
}

fn length(axis: &Size, dims: &[i64]) -> Option<usize> {
    axis.evaluate(&|dim| dims[dim])?.try_into().ok()
}

/// Binds every dim and scalar, and the dtype variables that are set.
fn bind(
    signature: &Signature,
    bindings: &mut Bindings,
    settings: BTreeMap<&str, &str>,
) -> Result<()> {
    let mut scalars = Vec::new();
    for (position, parameter) in signature.parameters.iter().enumerate() {
        if let ParameterKind::Scalar { default } = parameter.kind {
            bindings.parameters[position] = default;
            scalars.push((&parameter.name, position));
        }
    }
    let dims = || signature.dims.iter().map(|dim| &dim.name);
    for (name, value) in settings {
        let unfit = |wanted| Error(format!("cannot set `{name}` to {value}: it takes {wanted}"));
        if let Some(dim) = dims().position(|dim| dim == name) {
            let size = value.parse().ok().filter(|size| (0..=limits::DIM).contains(size));
            bindings.dims[dim] = Some(size.ok_or_else(|| unfit("a whole number, 0 to 2^48"))?);
        } else if let Some(at) = signature.dtype_variables.iter().position(|each| each == name) {
            let dtype = DType::from_name(value).ok_or_else(|| unfit("a dtype such as f32"))?;
            bindings.dtype_variables[at] = Some(dtype);
        } else if let Some(&(_, position)) = scalars.iter().find(|(each, _)| *each == name) {
            bindings.parameters[position] = Some(number(value).ok_or_else(|| unfit("a number"))?);
        } else {
            let scalars = scalars.iter().map(|&(name, _)| name);
            let names = list(dims().chain(&signature.dtype_variables).chain(scalars));
            refuse!("it has no dim, dtype variable or scalar called `{name}`; it has {names}");
        }
    }
    let open_dims = dims().zip(&bindings.dims).filter(|(_, size)| size.is_none());
    let open_scalars = scalars.iter().filter(|&&(_, at)| bindings.parameters[at].is_none());
    let open = list(open_dims.map(|(name, _)| name).chain(open_scalars.map(|&(name, _)| name)));
    if !open.is_empty() {
        refuse!("{open} must have a value; give it with --set, or in `set` or `shapes`");
    }
    Ok(())
}

fn number(text: &str) -> Option<Number> {
    match text {
        "True" | "true" => Some(Number::Bool(true)),
        "False" | "false" => Some(Number::Bool(false)),
        _ => text
            .parse()
            .map(Number::Int)
            .or_else(|_| text.parse().map(Number::Large))
            .or_else(|_| text.parse().map(Number::Float))
            .ok(),
    }
}
