//! The LLVM back end. The code arrives vectorised, so LLVM only tidies it, selects instructions and
//! allocates registers.

mod text;

use crate::Target;
use crate::packet::{Function, Module, Stmt, walk};
use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{
    self, CodeModel, FileType, InitializationConfig, RelocMode, TargetMachine, TargetTriple,
};
use std::sync::Once;

/// No pass here may unroll, vectorise, or turn a loop into a library call.
const PASSES: &str = "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";

/// The usual register allocator takes time with the square of a function's branches and loops. Past so
/// many, the quick one runs.
const MOST_BRANCHES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Object,
    Ir,
    Assembly,
}

/// LLVM refused something that tilex gave it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("LLVM: {0}")]
pub struct Error(String);

fn failed(message: impl ToString) -> Error {
    Error(message.to_string())
}

pub fn version() -> String {
    let (major, minor, patch) = inkwell::support::get_llvm_version();
    format!("{major}.{minor}.{patch}")
}

pub fn compile(module: &Module, target: &Target, output: Output) -> Result<Vec<u8>, Error> {
    let is_huge = module.functions.values().any(|function| branches(function) > MOST_BRANCHES);
    let machine = target_machine(
        target,
        if is_huge { OptimizationLevel::None } else { OptimizationLevel::Default },
    )?;
    let context = Context::create();
    let mut source = text::translate(module, target).into_bytes();
    source.push(0);
    let module = context
        .create_module_from_ir(MemoryBuffer::create_from_memory_range(
            &source[..source.len() - 1],
            "tilex",
        ))
        .map_err(failed)?;
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    module.verify().map_err(failed)?;
    module.run_passes(PASSES, &machine, PassBuilderOptions::create()).map_err(failed)?;
    let file_type = match output {
        Output::Ir => return Ok(module.print_to_string().to_bytes().to_vec()),
        Output::Object => FileType::Object,
        Output::Assembly => FileType::Assembly,
    };
    let buffer = machine.write_to_memory_buffer(&module, file_type).map_err(failed)?;
    Ok(buffer.as_slice()[..buffer.get_size()].to_vec())
}

fn branches(function: &Function) -> usize {
    let mut count = 0;
    walk(&function.body, &mut |stmt| {
        count += usize::from(matches!(stmt, Stmt::If { .. } | Stmt::Loop { .. }))
    });
    count
}

/// These are global to our own static copy of LLVM.
#[allow(unsafe_code)]
fn set_options() {
    // Lowering has chosen the form of each address already, and choosing again is a third of the
    // compile time.
    let arguments = [c"tilex", c"-disable-lsr"].map(std::ffi::CStr::as_ptr);
    // SAFETY: the array holds as many C strings as the count says, and all of them are static.
    unsafe {
        inkwell::llvm_sys::support::LLVMParseCommandLineOptions(
            arguments.len() as i32,
            arguments.as_ptr(),
            c"".as_ptr(),
        );
    }
}

fn target_machine(target: &Target, level: OptimizationLevel) -> Result<TargetMachine, Error> {
    static INITIALISED: Once = Once::new();
    INITIALISED.call_once(|| {
        targets::Target::initialize_x86(&InitializationConfig::default());
        targets::Target::initialize_aarch64(&InitializationConfig::default());
        set_options();
    });
    let (cpu, features) = match &target.cpu {
        Some(_) if target.machine.has_dotprod => (target.baseline().into(), "+dotprod".into()),
        Some(_) if target.machine.rounds_to_bf16 => {
            (target.baseline().into(), "+avx512bf16".into())
        }
        Some(_) => (target.baseline().into(), String::new()),
        None => (
            TargetMachine::get_host_cpu_name().to_string(),
            TargetMachine::get_host_cpu_features().to_string(),
        ),
    };
    // Apple's linker warns of an object that names no system version. 11 is the first with ARM64.
    let triple = TargetTriple::create(&target.triple.replace("darwin", "macosx11.0.0"));
    (targets::Target::from_triple(&triple).map_err(failed)?)
        .create_target_machine(&triple, &cpu, &features, level, RelocMode::PIC, CodeModel::Small)
        .ok_or_else(|| failed(format!("no code generator for {cpu} on {}", target.triple)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::{Builder, Expr, Ty};
    use tilex_abi::DType::{F32, I8, I16, I32, U8, U32};

    #[test]
    fn a_dot_is_one_instruction_where_the_machine_has_it() {
        let cases = [
            ("haswell", (I32, 8), (I16, 16), "vpmaddwd"),
            ("znver4", (F32, 8), (U32, 8), "vdpbf16ps"),
            ("znver5", (F32, 16), (U32, 16), "vdpbf16ps"),
            ("neoverse-v2", (I32, 4), (I8, 16), "sdot"),
            ("neoverse-v2", (I32, 4), (U8, 16), "udot"),
        ];
        for (cpu, sums, terms, instruction) in cases {
            let is_arm = cpu.starts_with("neoverse");
            let triple = if is_arm { "aarch64-linux-gnu" } else { "x86_64-linux-gnu" };
            let mut target = Target::new(Some(triple), Some(cpu)).unwrap();
            (target.machine.has_dotprod, target.machine.rounds_to_bf16) = (is_arm, sums.0 == F32);
            let mut b = Builder::new("f", &[Ty::Pointer; 3], None);
            let (pointers, types) = (
                b.params::<3>(),
                [sums, terms, terms].map(|(dtype, lanes)| Ty::Data(dtype, lanes)),
            );
            let operands = [0, 1, 2].map(|at| b.load(pointers[at], types[at]));
            let total = b.define(Expr::Dot(operands), types[0]);
            b.store(pointers[0], total);
            b.push(Stmt::Return(None));
            let mut module = Module::default();
            module.functions.push(Function { is_exported: true, ..b.finish() });
            let assembly =
                String::from_utf8(compile(&module, &target, Output::Assembly).unwrap()).unwrap();
            assert!(assembly.contains(instruction), "{assembly}");
        }
    }
}
