//! The oracle for any kernel: its XIR with f64 in place of f32, and with the system's maths.

use super::{Expected, system};
use crate::elements::{elements, encode};
use crate::experiment::Case;
use crate::{Error, Result};
use tilex_abi::{DType, Role, Scalar};
use tilex_xir::elementwise::{self, Elementwise};
use tilex_xir::interp::{self, Argument, Evaluate};
use tilex_xir::ir::{Kernel, Op};

pub struct Evaluation {
    /// By output.
    pub expected: Vec<Expected>,
    /// By tensor: how many distinct elements were read or written.
    pub touched: Vec<usize>,
}

pub fn evaluate(case: &Case, inputs: &[Vec<u8>], apply: Evaluate) -> Result<Evaluation> {
    // A bitcast means something else in another width.
    let has_bits = |op: &Op| matches!(op, Op::Map(Elementwise::Bitcast(_), _));
    if case.xir.insts.values().any(|inst| has_bits(&inst.op)) {
        return run_as_written(case, inputs, apply);
    }
    let apply = |op, args: &[Scalar]| match op {
        Elementwise::Random => widen(apply(op, args)),
        _ => apply(op, args),
    };
    run(case, &widen_kernel(&case.xir), widen, inputs, &apply)
}

pub fn run_as_written(case: &Case, inputs: &[Vec<u8>], apply: Evaluate) -> Result<Evaluation> {
    run(case, &case.xir, |value| value, inputs, apply)
}

/// `convert` takes an argument's value to the dtype that `kernel` has for it.
fn run(
    case: &Case,
    kernel: &Kernel,
    convert: fn(Scalar) -> Scalar,
    inputs: &[Vec<u8>],
    apply: Evaluate,
) -> Result<Evaluation> {
    let converted = |dtype| convert(Scalar::from_bits(dtype, 0)).dtype();
    let mut tensors: Vec<Vec<u8>> = (case.tensors.iter().zip(inputs))
        .map(|(tensor, bytes)| match tensor.role {
            Role::Out => vec![0; tensor.elements() * converted(tensor.dtype).size()],
            _ if tensor.order.is_none() => encode(elements(bytes, tensor.dtype).map(convert)),
            _ => {
                let in_memory = Vec::from_iter(elements(bytes, tensor.dtype));
                encode(tensor.places().map(|place| convert(in_memory[place])))
            }
        })
        .collect();
    let mut remaining = case.tensors.iter().zip(&mut tensors);
    let argument = |scalar: &Option<Scalar>| match scalar {
        Some(scalar) => Argument::Scalar(convert(*scalar)),
        None => match remaining.next().expect("what is not a scalar is a tensor") {
            (tensor, bytes) if tensor.role == Role::In => Argument::Input(bytes),
            (_, bytes) => Argument::Output(bytes),
        },
    };
    let mut arguments: Vec<_> = case.scalars.iter().map(argument).collect();
    let counts = interp::run_with(kernel, &case.dims, &mut arguments, apply).map_err(|error| {
        let why = match error {
            interp::Error::Fault(fault) => {
                format!("at line {}, {}", fault.line, tilex_runtime::Error::Fault(fault))
            }
            interp::Error::TooLarge => error.to_string(),
        };
        Error(format!("the kernel fails on these inputs ({why}); change its `inputs`"))
    })?;
    let expected = case.outputs().map(|(number, tensor)| {
        let declared = || elements(&tensors[number], converted(tensor.dtype));
        if tensor.order.is_none() {
            return Expected::of(tensor.dtype, declared());
        }
        let mut in_memory = Vec::from_iter(declared());
        tensor.places().zip(declared()).for_each(|(place, element)| in_memory[place] = element);
        Expected::of(tensor.dtype, in_memory.into_iter())
    });
    let touched = counts.into_iter().zip(&case.scalars).filter(|(_, scalar)| scalar.is_none());
    Ok(Evaluation { expected: expected.collect(), touched: touched.map(|each| each.0).collect() })
}

/// f16 and bf16 stay. No arithmetic is done in them, and rounding to them is what a kernel means.
fn wide(dtype: DType) -> DType {
    if dtype == DType::F32 { DType::F64 } else { dtype }
}

fn widen(value: Scalar) -> Scalar {
    if value.dtype() == DType::F32 { Scalar::float(DType::F64, value.as_f64()) } else { value }
}

fn widen_kernel(kernel: &Kernel) -> Kernel {
    let mut kernel = kernel.clone();
    let params = kernel.params.values_mut().map(|param| &mut param.ty);
    for ty in params.chain(kernel.values.values_mut().map(|value| &mut value.ty)) {
        ty.dtype = wide(ty.dtype);
    }
    for inst in kernel.insts.values_mut() {
        match &mut inst.op {
            Op::Const(value) => *value = widen(*value),
            Op::Map(Elementwise::Cast(to), _) => *to = wide(*to),
            _ => {}
        }
    }
    kernel
}

/// An element-wise operation, with the system's maths.
pub fn apply(op: Elementwise, args: &[Scalar]) -> Scalar {
    let x = args[0].as_f64();
    let result = match op {
        Elementwise::Exp => x.exp(),
        Elementwise::Exp2 => x.exp2(),
        Elementwise::Expm1 => x.exp_m1(),
        Elementwise::Log => x.ln(),
        Elementwise::Log2 => x.log2(),
        Elementwise::Log1p => x.ln_1p(),
        Elementwise::Tanh => x.tanh(),
        Elementwise::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Elementwise::Erf => system::erf(x),
        Elementwise::Sin => x.sin(),
        Elementwise::Cos => x.cos(),
        Elementwise::Pow if args[0].dtype().is_float() => x.powf(args[1].as_f64()),
        _ => return elementwise::evaluate(op, args),
    };
    Scalar::float(args[0].dtype(), result)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::tests::case_of;

    #[test]
    fn it_has_the_systems_bits_and_keeps_what_f32_loses() {
        let text = "def k(x: f32[N], y: Out[f32[N]], z: Out[f32[N]]):\n    \
                    y[...] = tanh(x)\n    z[...] = (x + 1e8) - 1e8\n";
        let case = case_of(text, "N = 500");
        let inputs = case.generate_inputs().unwrap();
        let expected = evaluate(&case, &inputs, &apply).unwrap().expected;
        let [Expected::Floats(y), Expected::Floats(z)] = &expected[..] else {
            panic!("two float outputs");
        };
        for (at, x) in elements(&inputs[0], DType::F32).map(Scalar::as_f64).enumerate() {
            assert_eq!((y[at], z[at]), (x.tanh(), (x + 1e8) - 1e8));
        }
    }
}
