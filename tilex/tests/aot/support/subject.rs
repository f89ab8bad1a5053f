//! Makes up arguments for any kernel from its signature alone, so a new one needs no new test.
#![allow(unsafe_code)]

use fastrand::Rng;
use tilex::{Argument, Call, Kernel, Options, Setting, Source, View};
use tilex_abi::{Bindings, DType, DTypeSpec, Number, ParameterKind, Role, Size};
use tilex_abi::{Scalar, Signature};
use tilex_xir::template::{Axis, Choice, Form, Literal};

/// What an `Out` tensor's bytes are before a call.
const UNWRITTEN: u64 = u64::from_le_bytes([0xA5; 8]);

pub struct Subject {
    pub source: Source,
    pub signature: Signature,
    /// By parameter.
    pub dtypes: Vec<DType>,
    /// What a generic kernel is given for its compile-time parameters.
    literals: Vec<(String, Literal)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filling {
    /// Floats are between -3 and 3, and integers are below every dim, so that they can be indices.
    Tame,
    /// Likewise, but some floats are NaN, infinite, zero, huge or tiny.
    Wild,
    /// As `Tame`, but integers are 1, so that they can be counts.
    Ones,
}

#[derive(Clone)]
pub struct Tensor {
    pub parameter: usize,
    pub role: Role,
    pub dtype: DType,
    shape: Vec<usize>,
    /// Of the whole call.
    dims: Vec<i64>,
    /// Words, for their alignment.
    words: Vec<u64>,
}

impl Subject {
    pub fn library(name: &str, floats: DType) -> Self {
        // As plain text, an operation's kernel takes just the arguments that its export does.
        let library = Source::library(name).unwrap();
        Self::new(Source::text(library.name(), library.code()).select(name), floats)
    }

    /// Each dtype variable that would be `f32` is `floats`.
    pub fn new(source: Source, floats: DType) -> Self {
        let kernel = Kernel::new(&source, &Options::new().disk_cache(false)).unwrap();
        let module = tilex_xir::Module::parse(source.code()).unwrap();
        let names = source.kernels().unwrap();
        let position = names.iter().position(|each| each == kernel.name()).unwrap();
        let mut declared = module.kernels()[position].clone();
        let mut variables = vec![None; declared.signature.dtype_variables.len()];
        if let Some(template) = &declared.template {
            let choice = |(at, form): (usize, &Form)| match (
                form,
                &template.signature.parameters[at].kind,
            ) {
                _ if template.optional.contains(&at) => Choice::Literal(Literal::None),
                (Form::AnyRank(_), ParameterKind::Tensor { role: Role::In | Role::InOut, .. }) => {
                    Choice::Axes(vec![Axis::Any; 2])
                }
                (Form::Literal | Form::Pair(_), _) => {
                    Choice::Literal(template.default(at).unwrap_or(Literal::Number(Number::Int(1))))
                }
                (Form::Word(_), _) => Choice::Literal(Literal::Word("sum".into())),
                _ => Choice::Open,
            };
            let instance = Vec::from_iter(template.forms.iter().enumerate().map(choice));
            declared = module.instantiate(position, &instance, &mut variables).unwrap();
        }
        let bindings =
            Bindings { dtype_variables: variables, ..Bindings::open(&declared.signature) };
        let xir = module.elaborate_declared(&declared, &bindings).unwrap();
        let (signature, literals) = (declared.signature, declared.literals);
        let dtypes = (signature.parameters.iter().zip(xir.params.values()))
            .map(|(declared, param)| match (declared.dtype, param.ty.dtype) {
                (DTypeSpec::Variable(_), DType::F32) => floats,
                (_, dtype) => dtype,
            })
            .collect();
        Self { source, signature, dtypes, literals }
    }

    /// `options`, with the dtype variables and the compile-time parameters set.
    pub fn typed(&self, mut options: Options) -> Options {
        for (name, literal) in self.literals.iter().filter(|(_, literal)| *literal != Literal::None)
        {
            options = options.set(name, literal.to_string().parse::<Setting>().unwrap());
        }
        for (declared, dtype) in self.signature.parameters.iter().zip(&self.dtypes) {
            if let DTypeSpec::Variable(variable) = declared.dtype {
                let dtype: Setting = dtype.name().parse().unwrap();
                options = options.set(&self.signature.dtype_variables[variable], dtype);
            }
        }
        options
    }

    /// `options`, with the dims set.
    pub fn bound(&self, options: Options, dims: &[i64]) -> Options {
        let dims = self.signature.dims.iter().zip(dims);
        dims.fold(options, |options, (dim, &size)| options.set(&dim.name, size))
    }

    pub fn kernel(&self, options: Options) -> Kernel {
        Kernel::new(&self.source, &self.typed(options)).unwrap()
    }

    /// What a scalar parameter is given.
    pub fn scalar(&self, parameter: usize) -> Option<Number> {
        let ParameterKind::Scalar { default } = self.signature.parameters[parameter].kind else {
            return None;
        };
        // Every switch is on, so that attention takes more heads of queries than of keys.
        let default = default.filter(|_| self.dtypes[parameter] != DType::Bool);
        Some(default.unwrap_or(match self.dtypes[parameter] {
            DType::Bool => Number::Bool(true),
            dtype if dtype.is_float() => Number::Float(1.5),
            _ => Number::Int(0),
        }))
    }

    /// `None` if some tensor would have a negative size, or more than `most` elements.
    pub fn tensors(&self, dims: &[i64], filling: Filling, most: usize) -> Option<Vec<Tensor>> {
        let mut random = Rng::with_seed(dims.iter().sum::<i64>() as u64);
        let least_dim = dims.iter().copied().min().unwrap_or(1).max(1);
        let size = |axis: &Size| usize::try_from(axis.evaluate(&|dim| dims[dim])?).ok();
        let mut tensors = Vec::new();
        for (parameter, declared) in self.signature.parameters.iter().enumerate() {
            let ParameterKind::Tensor { role, shape } = &declared.kind else { continue };
            let shape: Vec<usize> = shape.iter().map(size).collect::<Option<_>>()?;
            let count = shape.iter().try_fold(1usize, |count, &axis| count.checked_mul(axis));
            let (count, dtype) = (count.filter(|&count| count <= most)?, self.dtypes[parameter]);
            let mut words = vec![UNWRITTEN; (count * dtype.size()).div_ceil(8)];
            if *role != Role::Out {
                words.fill(0);
                for byte in (0..count).map(|index| index * dtype.size()) {
                    let bits = element(dtype, filling, least_dim, &mut random).bits();
                    words[byte / 8] |= bits << (byte % 8 * 8);
                }
            }
            tensors.push(Tensor {
                parameter,
                role: *role,
                dtype,
                shape,
                dims: dims.to_vec(),
                words,
            });
        }
        Some(tensors)
    }

    pub fn call<'a>(&self, kernel: &'a Kernel, tensors: &'a mut [Tensor]) -> Call<'a> {
        let (dims, mut call) = (tensors[0].dims.clone(), kernel.call());
        // A generic kernel's scalar may have become a dim.
        for (dim, size) in self.signature.dims.iter().zip(dims) {
            if kernel.parameters().iter().any(|parameter| parameter.name() == dim.name) {
                call.named(&dim.name, size);
            }
        }
        let mut tensors = tensors.iter_mut();
        for (parameter, declared) in self.signature.parameters.iter().enumerate() {
            call.named(
                &declared.name,
                match self.scalar(parameter) {
                    None => Argument::from(tensors.next().unwrap().view()),
                    Some(Number::Bool(value)) => value.into(),
                    Some(Number::Int(value)) => value.into(),
                    Some(Number::Large(value)) => value.into(),
                    Some(Number::Float(value)) => value.into(),
                },
            );
        }
        call
    }
}

fn element(dtype: DType, filling: Filling, least_dim: i64, random: &mut Rng) -> Scalar {
    const INF: f64 = f64::INFINITY;
    const WILD: [f64; 10] = [f64::NAN, INF, -INF, 0.0, -0.0, 3e38, -6e4, 1e-40, 1e-7, -95.0];
    match (dtype, filling) {
        (DType::Bool, _) => Scalar::bool(random.bool()),
        (_, Filling::Wild) if dtype.is_float() && random.usize(..24) == 0 => {
            Scalar::float(dtype, WILD[random.usize(..WILD.len())])
        }
        _ if dtype.is_float() => Scalar::float(dtype, 6.0 * random.f64() - 3.0),
        (_, Filling::Ones) => Scalar::int(dtype, 1),
        _ => Scalar::int(dtype, random.i64(0..least_dim)),
    }
}

impl Tensor {
    pub fn bytes(&self) -> Vec<u8> {
        let count = self.shape.iter().product::<usize>() * self.dtype.size();
        self.words.iter().flat_map(|word| word.to_le_bytes()).take(count).collect()
    }

    fn view(&mut self) -> View<'_> {
        let (first, dtype) = (self.words.as_mut_ptr().cast(), self.dtype.name().parse().unwrap());
        // SAFETY: the words cover the shape, and stay borrowed for as long as the view lives.
        unsafe { View::from_raw_parts(first, dtype, &self.shape, None, true) }.unwrap()
    }
}
