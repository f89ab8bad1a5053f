//! The library's operations along any axis of any rank, such as `gather`.
//!
//! To its users an operation is a [`Kernel`] like any other. A call merges the axes that it can,
//! which leaves a [`Form`], and runs the ordinary kernel that `kernels/index.tile` gives for that.

mod arguments;
mod axes;
mod causal;
mod form;
mod indexed;
mod repeat;
mod table;

pub use table::{DEFINITIONS, Definition};

use crate::cache::Cache;
use crate::call::Relabel;
use crate::options::settable;
use crate::{Argument, Call, Kernel, Options, Result};
use arguments::Arguments;
use form::Form;
use tilex_abi::Number;
use tilex_runtime::{self as runtime, Shape};
use tilex_xir::template::Literal;

pub struct Operation {
    definition: &'static Definition,
    /// The arguments that [`Options::set`] gave, by parameter.
    bound: Vec<Option<arguments::Bound>>,
    /// Less those.
    options: Options,
    kernels: Cache<(Form, Kernel)>,
}

/// What a call comes to.
struct Request<'a> {
    form: Form,
    /// By the kernel's names for them.
    arguments: [Option<(&'static str, runtime::Argument<'a>)>; 5],
    /// The shape that the caller knows the output by.
    shape: Shape,
}

impl<'a> Request<'a> {
    fn new(form: Form, shape: &[usize]) -> Self {
        Self { form, arguments: [None; 5], shape: shape.iter().copied().collect() }
    }

    fn with(mut self, name: &'static str, argument: impl Into<runtime::Argument<'a>>) -> Self {
        let free = self.arguments.iter_mut().find(|place| place.is_none());
        *free.expect("room for every kernel's parameters") = Some((name, argument.into()));
        self
    }

    fn with_output(self, y: Option<runtime::View<'a>>) -> Self {
        self.with("y", y.map_or(runtime::Argument::Missing, Into::into))
    }
}

impl Operation {
    /// Also gives the kernel that stands for the operation where there are no arguments to go by.
    pub fn new(definition: &'static Definition, options: &Options) -> Result<(Self, Kernel)> {
        let (bound, rest) = arguments::bind(definition, options)?;
        let operation = Self { definition, bound, options: rest, kernels: Cache::default() };
        let form = Form::without_tensors(&Arguments::new(&operation, &[])?, options)?;
        let kernel = operation.kernel(form)?;
        if !options.ignores_unknown {
            let names = definition.settable().chain(settable(kernel.signature()));
            operation.options.refuse_unknown(definition.name, names.collect())?;
        }
        Ok((operation, kernel))
    }

    /// The value that it was set to.
    pub fn bound(&self, parameter: usize) -> Option<Literal> {
        self.bound[parameter].map(|bound| match bound {
            arguments::Bound::Number(number) => Literal::Number(number),
            arguments::Bound::Word(word) => Literal::Word(word.to_string()),
        })
    }

    /// The inner `None` is Python's.
    pub fn default(&self, parameter: usize) -> Option<Option<Number>> {
        self.definition.parameters[parameter].3
    }

    /// The dtype of a parameter that takes a number, as its type spells that.
    pub fn scalar_dtype(&self, parameter: usize) -> Option<&'static str> {
        self.definition.parameters[parameter].2.split(' ').next()
    }

    /// Lends `work` the call of an ordinary kernel.
    pub fn resolve<T>(
        &self,
        given: &[runtime::Argument],
        dims: &[(&str, i64)],
        work: impl FnOnce(&Call, Relabel) -> Result<T>,
    ) -> Result<T> {
        let (arguments, mut copy) = (Arguments::new(self, given)?, None);
        let Request { form, arguments, shape } = (self.definition.request)(&arguments, &mut copy)?;
        let make = || Ok::<_, crate::Error>((form, self.kernel(form)?));
        let (_, kernel) = self.kernels.find_or_make(|(each, _)| *each == form, make)?;
        let mut call = kernel.call();
        for (name, argument) in arguments.into_iter().flatten() {
            call.named(name, Argument(argument));
        }
        for &(name, size) in dims {
            if kernel.signature().dims.iter().any(|dim| dim.name == name) {
                call.named(name, size);
            }
        }
        work(&call, &|_, _| shape.clone())
    }

    fn kernel(&self, form: Form) -> Result<Kernel> {
        form.kernel(self.options.clone().ignoring_unknown())
    }
}
