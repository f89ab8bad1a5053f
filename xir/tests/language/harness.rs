//! Compiles a source and runs it in the interpreter.

use tilex_abi::{Bindings, DType, Fault, Number, Role, Scalar, Signature};
use tilex_xir::interp::{self, Argument};
use tilex_xir::ir::{Kernel, ParamData, ParamKind};
use tilex_xir::sym::Atom;
use tilex_xir::{Diagnostic, Module, text, verify};

/// The XIR of a source's only kernel, checked by the verifier and the text form.
pub fn compile(
    source: &str,
    bind: impl FnOnce(&Signature, &mut Bindings),
) -> Result<Kernel, Diagnostic> {
    let module = Module::parse(source)?;
    let [declaration] = module.kernels() else { panic!("a case has one kernel") };
    let mut bindings = Bindings::open(&declaration.signature);
    bind(&declaration.signature, &mut bindings);
    let kernel = module.elaborate(0, &bindings)?;
    let printed = kernel.to_string();
    verify(&kernel).unwrap_or_else(|errors| panic!("{}\n{printed}", errors[0]));
    let parsed = text::parse(&printed).unwrap_or_else(|error| panic!("{error}\n{printed}"));
    assert_eq!(parsed.to_string(), printed);
    Ok(kernel)
}

pub fn accept(source: &str, bind: impl FnOnce(&Signature, &mut Bindings)) -> Kernel {
    compile(source, bind).unwrap_or_else(|error| panic!("{}", error.render("case", source)))
}

/// Runs `kernel` on each parameter's elements, and gives their elements afterwards.
/// An `Out` tensor needs none.
pub fn run(kernel: &Kernel, dims: &[i64], data: &[Vec<Number>]) -> Result<Vec<Vec<Scalar>>, Fault> {
    let params = || kernel.params.values().take(data.len());
    let mut buffers: Vec<Vec<u8>> = Vec::new();
    for (param, numbers) in params().zip(data) {
        let size = param.ty.dtype.size();
        let encode =
            |&number| scalar(number, param.ty.dtype).bits().to_le_bytes().into_iter().take(size);
        let mut bytes: Vec<u8> = numbers.iter().flat_map(encode).collect();
        if param.kind == ParamKind::Tensor(Role::Out) {
            let count: i64 = shape(param, dims).iter().product();
            bytes = vec![0x5a; count as usize * size];
        }
        buffers.push(bytes);
    }
    let mut args: Vec<_> = (params().zip(&mut buffers))
        .map(|(param, bytes)| match param.kind {
            ParamKind::Scalar => Argument::Scalar(decode(bytes, param.ty.dtype)[0]),
            ParamKind::Tensor(Role::In) => Argument::Input(bytes),
            _ => Argument::Output(bytes),
        })
        .collect();
    match interp::run(kernel, dims, &mut args) {
        Ok(()) => {
            Ok(params().zip(&buffers).map(|(param, bytes)| decode(bytes, param.ty.dtype)).collect())
        }
        Err(interp::Error::Fault(fault)) => Err(fault),
        Err(error) => panic!("{error}"),
    }
}

pub fn shape(param: &ParamData, dims: &[i64]) -> Vec<i64> {
    let dim = |atom: &Atom| match atom {
        Atom::Dim(dim) => dims[dim.as_u32() as usize],
        _ => panic!("a tensor's shape mentions dims only"),
    };
    param.ty.shape.iter().map(|length| length.evaluate(&dim)).collect()
}

pub fn scalar(number: Number, dtype: DType) -> Scalar {
    number.to_scalar(dtype).unwrap_or_else(|| panic!("{number} does not fit in {dtype}"))
}

fn decode(bytes: &[u8], dtype: DType) -> Vec<Scalar> {
    let bits = |chunk: &[u8]| chunk.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(dtype.size()).map(|chunk| Scalar::from_bits(dtype, bits(chunk))).collect()
}
