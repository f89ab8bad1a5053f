//! Kernels that take any rank, or that have compile-time parameters. Each call picks an ordinary kernel,
//! an *instance*, by its ranks, dtypes and literals.

mod groups;

use crate::cache::Cache;
use crate::call::Relabel;
use crate::options::settable;
use crate::values::{Constant, pair};
use crate::{Argument, Call, DType, Error, ErrorKind, Kernel, Options, Result, Source};
use tilex_abi::{self as abi, DTypeSpec, Number, ParameterKind, Role, limits};
use tilex_runtime::Argument as Given;
use tilex_xir::template::{Axis, Choice, Form, Literal, Template};

/// The axes of a `...` where no tensor and no setting says.
const ASSUMED_AXES: usize = 2;

pub struct Generic {
    source: Source,
    position: usize,
    template: Template,
    /// By parameter: what [`Options::set`] gave a literal, or `NAME.ndim`.
    bound: Vec<Option<Literal>>,
    defaults: Vec<Option<Literal>>,
    /// The dims that an output with `...` may turn out to have, such as `y_1`.
    output_dims: Vec<String>,
    /// Less those.
    options: Options,
    instances: Cache<(Vec<Key<String>>, Instance)>,
}

/// What an instance depends on, of one argument.
#[derive(Clone, Copy, PartialEq)]
enum Key<W> {
    None,
    /// An optional parameter that was left out.
    Absent,
    Number(Number),
    Word(W),
    Pair([i64; 2]),
    /// `units` has a bit for each of the `axes` of its `...` whose length is 1.
    Tensor {
        dtype: Option<abi::DType>,
        axes: usize,
        units: u8,
    },
}

impl<W: AsRef<str>> Key<W> {
    fn with<'s, V>(&'s self, word: impl Fn(&'s str) -> V) -> Key<V> {
        match *self {
            Self::None => Key::None,
            Self::Absent => Key::Absent,
            Self::Pair(pair) => Key::Pair(pair),
            Self::Number(number) => Key::Number(number),
            Self::Word(ref text) => Key::Word(word(text.as_ref())),
            Self::Tensor { dtype, axes, units } => Key::Tensor { dtype, axes, units },
        }
    }
}

struct Instance {
    kernel: Kernel,
    /// By parameter of the generic kernel.
    places: Vec<Place>,
}

#[derive(Clone, Copy)]
enum Place {
    Parameter,
    Dim,
    CompiledIn,
}

impl Generic {
    pub fn new(
        source: &Source,
        position: usize,
        template: &Template,
        options: &Options,
    ) -> Result<Self> {
        let (signature, mut options) = (&template.signature, options.clone());
        let mut bound = Vec::new();
        for (parameter, form) in signature.parameters.iter().zip(&template.forms) {
            let is_tensor = matches!(parameter.kind, ParameterKind::Tensor { .. });
            let name =
                if is_tensor { format!("{}.ndim", parameter.name) } else { parameter.name.clone() };
            let is_optional = is_tensor && template.optional.contains(&bound.len());
            let setting = (is_optional
                || matches!(
                    form,
                    Form::AnyRank(_) | Form::Literal | Form::Word(_) | Form::Pair(_)
                ))
            .then(|| options.unset(&name));
            bound.push(match (setting.flatten(), form, &parameter.kind) {
                (None, ..) => None,
                (Some(setting), Form::Pair(_), _) => Some(Literal::Pair(
                    pair(&setting.to_string()).ok_or_else(|| not_a_pair(&name))?,
                )),
                (Some(setting), Form::Word(_), _) => Some(Literal::Word(setting.to_string())),
                (Some(crate::Setting(Constant::Number(number))), Form::Literal, _) => {
                    Some(Literal::Number(literal(parameter, number)?))
                }
                (
                    Some(crate::Setting(Constant::Number(rank @ Number::Int(axes)))),
                    _,
                    ParameterKind::Tensor { shape, .. },
                ) if (shape.len()..=if *form == Form::Plain {
                    shape.len()
                } else {
                    limits::RANK
                })
                    .contains(&(axes as usize)) =>
                {
                    Some(Literal::Number(rank))
                }
                (Some(setting), ..) => {
                    let wanted = if *form == Form::Literal {
                        "a number"
                    } else {
                        "a rank that its shape allows"
                    };
                    return Err(Error::new(
                        ErrorKind::Value,
                        format!("cannot set `{name}` to {setting}: it takes {wanted}"),
                    ));
                }
            });
        }
        if !options.ignores_unknown {
            let is_axis = |name: &&str| {
                name.rsplit_once('_').is_some_and(|(tensor, axis)| {
                    let mut parameters = signature.parameters.iter().zip(&template.forms);
                    axis.parse::<u8>().is_ok()
                        && parameters.any(|(each, form)| {
                            each.name == tensor && matches!(form, Form::AnyRank(_))
                        })
                })
            };
            options.refuse_unknown(
                &signature.name,
                settable(signature).chain(options.names().filter(is_axis)).collect(),
            )?;
        }
        let defaults = (0..bound.len()).map(|parameter| template.default(parameter)).collect();
        let is_open_output = |(parameter, form): &(&abi::Parameter, &Form)| {
            matches!(
                (form, &parameter.kind),
                (Form::AnyRank(_), ParameterKind::Tensor { role: Role::Out, .. })
            )
        };
        let outputs = signature.parameters.iter().zip(&template.forms).filter(is_open_output);
        let output_dims = outputs
            .flat_map(|(each, _)| {
                (0..limits::RANK).map(move |axis| format!("{}_{axis}", each.name))
            })
            .collect();
        let (source, template, options) =
            (source.clone(), template.clone(), options.ignoring_unknown());
        Ok(Self {
            source,
            position,
            template,
            bound,
            defaults,
            output_dims,
            options,
            instances: Cache::default(),
        })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn output_dim(&self, name: &str) -> Option<&str> {
        self.output_dims.iter().map(String::as_str).find(|&dim| dim == name)
    }

    /// The value that [`Options::set`] gave a compile-time parameter.
    pub fn bound(&self, parameter: usize) -> Option<&Literal> {
        self.bound[parameter].as_ref().filter(|_| {
            matches!(self.template.forms[parameter], Form::Literal | Form::Word(_) | Form::Pair(_))
        })
    }

    /// The instance to explain or export. A tensor with no `ndim` set has that of the first that has.
    pub fn without_tensors(&self) -> Result<&Kernel> {
        Ok(&self.instance(&|position| self.assumed_key(position))?.kernel)
    }

    /// The same, to keep.
    pub fn into_assumed(self) -> Result<Kernel> {
        let keys = (0..self.bound.len())
            .map(|position| Ok(self.assumed_key(position)?.with(String::from)));
        Ok(self.instantiate(&keys.collect::<Result<Vec<_>>>()?)?.kernel)
    }

    fn assumed_key(&self, position: usize) -> Result<Key<&str>> {
        let parameters = &self.template.signature.parameters;
        let axes = |position: usize| match (&self.bound[position], &parameters[position].kind) {
            (Some(Literal::Number(Number::Int(rank))), ParameterKind::Tensor { shape, .. })
                if self.template.forms[position] != Form::Plain =>
            {
                Some(*rank as usize - shape.len())
            }
            _ => None,
        };
        let usual = (0..parameters.len()).find_map(axes).unwrap_or(ASSUMED_AXES);
        match (&self.template.forms[position], &parameters[position].kind) {
            (_, ParameterKind::Tensor { .. })
                if self.template.optional.contains(&position) && self.bound[position].is_none() =>
            {
                Ok(Key::Absent)
            }
            (Form::AnyRank(_), ParameterKind::Tensor { role: Role::In | Role::InOut, .. }) => {
                Ok(Key::Tensor { dtype: None, axes: axes(position).unwrap_or(usual), units: 0 })
            }
            (_, ParameterKind::Tensor { .. }) => Ok(Key::None),
            _ => self.key(position, &Given::Missing),
        }
    }

    /// The instance for these arguments, of which only the ranks, the dtypes and the literals count.
    pub fn kernel_for(&self, given: &[Given]) -> Result<&Kernel> {
        Ok(&self.instance(&|position| self.key(position, &given[position]))?.kernel)
    }

    /// Lends `work` the call of an ordinary kernel.
    pub fn resolve<T>(
        &self,
        given: &[Given],
        dims: &[(&str, i64)],
        work: impl FnOnce(&Call, Relabel) -> Result<T>,
    ) -> Result<T> {
        let Instance { kernel, places } =
            self.instance(&|position| self.key(position, &given[position]))?;
        let pass = |given: &[Given], relabel: Relabel| {
            let mut call = kernel.call();
            for (position, (&argument, place)) in given.iter().zip(places).enumerate() {
                let name = &self.template.signature.parameters[position].name;
                match (place, argument, &self.defaults[position]) {
                    (Place::Parameter, ..) => call.arg(Argument(argument)),
                    (Place::Dim, Given::Missing, _) if self.options.setting(name).is_some() => {
                        continue;
                    }
                    (Place::Dim, Given::Missing, Some(Literal::Number(size))) => {
                        call.named(name, Argument((*size).into()))
                    }
                    (Place::Dim, ..) => call.named(name, Argument(argument)),
                    (Place::CompiledIn, ..) => continue,
                };
            }
            dims.iter().for_each(|&(name, size)| _ = call.named(name, size));
            work(&call, relabel)
        };
        match self.template.groups.is_empty() {
            true => pass(given, &|_, shape| shape.iter().copied().collect()),
            false => groups::merged(&self.template, given, pass),
        }
    }

    fn key<'a>(&'a self, position: usize, given: &Given<'a>) -> Result<Key<&'a str>> {
        let (parameters, form) =
            (&self.template.signature.parameters, &self.template.forms[position]);
        let (parameter, bound) = (&parameters[position], &self.bound[position]);
        let refuse = |kind, message: String| Err(Error::new(kind, message));
        let (name, kernel) = (&parameter.name, &self.template.signature.name);
        let of_literal = |literal: &'a Literal| match literal {
            Literal::Number(number) => literal_key(parameter, *number),
            Literal::Word(word) => Ok(Key::Word(word.as_str())),
            Literal::None => Ok(Key::Absent),
            Literal::Pair(pair) => Ok(Key::Pair(*pair)),
        };
        let is_set = || {
            bound.is_some() && matches!(form, Form::Literal) || self.options.setting(name).is_some()
        };
        let key = match (form, &parameter.kind, given) {
            (.., Given::Missing) if self.template.optional.contains(&position) && !is_set() => {
                return Ok(Key::Absent);
            }
            (_, ParameterKind::Tensor { role: Role::Out, .. }, Given::Tensor(view)) => {
                let is_input = |other: &&abi::Parameter| {
                    matches!(other.kind, ParameterKind::Tensor { role: Role::In | Role::InOut, .. })
                };
                let is_free = matches!(parameter.dtype, DTypeSpec::Variable(_))
                    && parameters
                        .iter()
                        .filter(is_input)
                        .all(|other| other.dtype != parameter.dtype);
                return Ok(if is_free {
                    Key::Tensor { dtype: Some(view.dtype()), axes: 0, units: 0 }
                } else {
                    Key::None
                });
            }
            (_, ParameterKind::Tensor { shape, .. }, Given::Tensor(view)) => {
                // With too few axes, the instance says what is wrong.
                let (first, count) = match form {
                    Form::AnyRank(at) => (*at, view.shape().len().saturating_sub(shape.len())),
                    _ => (0, 0),
                };
                let own = view.shape().iter().skip(first).take(count);
                let units =
                    own.clone().rfold(0, |units, &length| units << 1 | u8::from(length == 1));
                return Ok(Key::Tensor { dtype: Some(view.dtype()), axes: own.count(), units });
            }
            (_, ParameterKind::Tensor { role: Role::Out, .. }, _) => return Ok(Key::None),
            (Form::Plain | Form::Length(_), ParameterKind::Scalar { .. }, _) => {
                return Ok(Key::None);
            }
            (_, _, Given::Missing) => {
                match self.bound(position).or(self.defaults[position].as_ref()) {
                    Some(literal) => return of_literal(literal),
                    None => {
                        return refuse(
                            ErrorKind::Type,
                            format!("`{kernel}` needs the argument `{name}`"),
                        );
                    }
                }
            }
            (Form::Literal, _, Given::Number(number)) => literal_key(parameter, *number)?,
            (Form::Word(_), _, Given::Word(word)) => Key::Word(*word),
            (Form::Pair(_), _, &Given::Number(Number::Int(both))) => Key::Pair([both; 2]),
            (Form::Pair(_), _, &Given::Pair(pair)) => Key::Pair(pair),
            (Form::Pair(_), _, Given::Word(text)) if let Some(pair) = pair(text) => Key::Pair(pair),
            (Form::Pair(_), ..) => return Err(not_a_pair(name)),
            (Form::Literal, ..) => {
                return refuse(ErrorKind::Type, format!("`{name}` takes a number"));
            }
            (Form::Word(_), ..) => {
                return refuse(ErrorKind::Type, format!("`{name}` takes a word"));
            }
            _ => return refuse(ErrorKind::Type, format!("`{name}` takes a tensor")),
        };
        match bound.as_ref().map(of_literal).transpose()? {
            Some(bound) if bound != key => {
                refuse(ErrorKind::Value, format!("`{name}` was set to another value; leave it out"))
            }
            _ => Ok(key),
        }
    }

    fn instance<'a>(&self, key: &dyn Fn(usize) -> Result<Key<&'a str>>) -> Result<&Instance> {
        let fits = |(keys, _): &(Vec<Key<String>>, _)| {
            keys.iter()
                .enumerate()
                .all(|(position, own)| key(position).is_ok_and(|key| key == own.with(|word| word)))
        };
        let make = || {
            let keys = (0..self.bound.len())
                .map(|position| Ok(key(position)?.with(String::from)))
                .collect::<Result<Vec<_>>>()?;
            // A length of 1 that is not there to broadcast may have to equal a dim, which only a launch can tell.
            let as_any = |key: &Key<String>| match *key {
                Key::Tensor { dtype, axes, .. } => Key::Tensor { dtype, axes, units: 0 },
                _ => key.clone(),
            };
            let instance = self.instantiate(&keys).or_else(|error| {
                self.instantiate(&Vec::from_iter(keys.iter().map(as_any))).map_err(|_| error)
            })?;
            Ok((keys, instance))
        };
        self.instances.find_or_make(fits, make).map(|(_, instance)| instance)
    }

    fn instantiate(&self, keys: &[Key<String>]) -> Result<Instance> {
        let Template { signature, forms, .. } = &self.template;
        let (mut dtypes, mut choices) =
            (self.options.bindings(signature)?.dtype_variables, Vec::new());
        for ((parameter, form), key) in signature.parameters.iter().zip(forms).zip(keys) {
            if let (DTypeSpec::Variable(variable), Key::Tensor { dtype, .. }) =
                (parameter.dtype, key)
            {
                dtypes[variable] = dtypes[variable].or(*dtype);
            }
            choices.push(match (key, &parameter.kind) {
                (Key::Pair(pair), _) => Choice::Literal(Literal::Pair(*pair)),
                (Key::Absent, _) => Choice::Literal(Literal::None),
                (Key::Number(number), _) => Choice::Literal(Literal::Number(*number)),
                (Key::Word(word), _) => Choice::Literal(Literal::Word(word.clone())),
                (
                    Key::Tensor { axes, units, .. },
                    ParameterKind::Tensor { role: Role::In | Role::InOut, .. },
                ) if *form != Form::Plain => Choice::Axes(
                    (0..*axes)
                        .map(|axis| if units >> axis & 1 == 1 { Axis::Unit } else { Axis::Any })
                        .collect(),
                ),
                _ => Choice::Open,
            });
        }
        let (known, mut options) = (dtypes.clone(), self.options.clone());
        // A dtype variable that went with the absent parameters has no part in the code.
        for (variable, dtype) in dtypes.iter_mut().enumerate() {
            let mut users = signature
                .parameters
                .iter()
                .zip(keys)
                .filter(|(each, _)| each.dtype == DTypeSpec::Variable(variable));
            if users.all(|(_, key)| *key == Key::Absent) {
                dtype.get_or_insert(abi::DType::F32);
            }
        }
        let declared = self.source.instantiate(self.position, &choices, &mut dtypes)?;
        for ((name, known), inferred) in signature.dtype_variables.iter().zip(known).zip(dtypes) {
            if let (None, Some(dtype)) = (known, inferred) {
                options = options.set(name, DType::from_abi(dtype));
            }
        }
        let place = |(parameter, choice): (&abi::Parameter, &Choice)| match choice {
            Choice::Literal(_) => Place::CompiledIn,
            _ if declared.signature.parameters.iter().any(|each| each.name == parameter.name) => {
                Place::Parameter
            }
            _ => Place::Dim,
        };
        let places = signature.parameters.iter().zip(&choices).map(place).collect();
        Ok(Instance {
            kernel: Kernel::declared(&self.source, self.position, declared, &options)?,
            places,
        })
    }
}

/// `number` as the compile-time `parameter` holds it.
fn literal(parameter: &abi::Parameter, number: Number) -> Result<Number> {
    let DTypeSpec::Fixed(dtype) = parameter.dtype else { unreachable!("a literal has a dtype") };
    number.to_scalar(dtype).map(abi::Scalar::number).ok_or_else(|| {
        let wanted = if dtype == abi::DType::Bool { "True or False" } else { "a whole number" };
        Error::new(ErrorKind::Type, format!("`{}` takes {wanted}, not {number}", parameter.name))
    })
}

fn literal_key<'a>(parameter: &abi::Parameter, number: Number) -> Result<Key<&'a str>> {
    literal(parameter, number).map(Key::Number)
}

fn not_a_pair(name: &str) -> Error {
    Error::new(ErrorKind::Type, format!("`{name}` takes one integer or two"))
}
