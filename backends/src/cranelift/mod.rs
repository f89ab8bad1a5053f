//! The Cranelift back end, which compiles quickly and needs nothing installed.
//!
//! Cranelift has only 128-bit vectors, so each function is [legalised](crate::legalise) first. Its
//! optimiser stays off, because the packet builder has already folded, reused and hoisted.

mod function;
mod prim;
mod protection;

use crate::Target;
use crate::legalise::{Abilities, legalise};
use crate::packet::{Func, Module};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_entity::PrimaryMap;
use cranelift_frontend::FunctionBuilderContext;
use cranelift_module::{FuncId, Linkage, Module as _, ModuleReloc, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use protection::Protection;
use std::io::Write;
use tilex_abi::DType::{self, F16, F32, F64, I8, I64, U8};
use tilex_planner::{Arch, Machine, MaskedAccess, Misses};
use tilex_xir::basic::Prim;

const REGISTER_BYTES: usize = 16;
const CODE_ALIGNMENT: u32 = 16;

const SETTINGS: &[(&str, &str)] = &[
    ("opt_level", "none"),
    ("is_pic", "true"),
    ("unwind_info", "false"),
    ("enable_probestack", "true"),
    ("probestack_strategy", "inline"),
    ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
];

/// What every x86-64 processor that runs kernels has. The code is the same for all of them.
const X86_FEATURES: &[&str] =
    &["has_sse3", "has_ssse3", "has_sse41", "has_sse42", "has_avx", "has_avx2", "has_fma"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Object,
    /// Cranelift's own IR.
    Clif,
    /// Cranelift's listing of the machine code, which is for reading, not for an assembler.
    Assembly,
}

/// Cranelift refused something that tilex gave it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Cranelift: {0}")]
pub struct Error(String);

fn failed(message: impl ToString) -> Error {
    Error(message.to_string())
}

pub fn version() -> String {
    cranelift_codegen::VERSION.into()
}

/// What the planner should assume of `machine` when Cranelift compiles for it.
pub fn machine(machine: &Machine) -> Machine {
    Machine {
        vector_bytes: REGISTER_BYTES,
        masked_access: MaskedAccess::None,
        datapath_bytes: REGISTER_BYTES,
        has_non_temporal_stores: false,
        // The other kinds count on prefetches, which Cranelift lacks.
        misses: Misses::Overlap,
        permutes_words: false,
        permutes_bytes: false,
        rounds_to_bf16: false,
        has_integer_dot: false,
        ..machine.clone()
    }
}

pub fn compile(module: &Module, target: &Target, output: Output) -> Result<Vec<u8>, Error> {
    let (arch, protection) = (target.machine.arch, Protection::of(target));
    let builder = ObjectBuilder::new(instruction_set(target)?, "tilex", default_libcall_names());
    let mut object = ObjectModule::new(builder.map_err(failed)?);
    let (mut context, mut scratch) = (object.make_context(), FunctionBuilderContext::new());
    let (mut ids, mut text) = (PrimaryMap::<Func, FuncId>::new(), Vec::new());
    for function in module.functions.values() {
        let linkage = if function.is_exported { Linkage::Export } else { Linkage::Local };
        function::sign(function, &mut context.func.signature);
        let id = object.declare_function(&function.name, linkage, &context.func.signature);
        let id = id.map_err(failed)?;
        ids.push(id);
        let protection = protection.as_ref().filter(|_| function.is_exported);
        let landing_pad = protection.map_or(String::new(), |each| format!("  {}\n", each.mnemonic));
        if let Some(code) = &function.machine_code {
            define(&mut object, id, protection, CODE_ALIGNMENT, code, Vec::new())?;
            _ = writeln!(text, "; {} is the machine code {code:02x?}\n", function.name);
            object.clear_context(&mut context);
            continue;
        }
        let function = legalise(function, abilities(arch));
        function::translate(&function, arch, &mut object, &ids, &mut context.func, &mut scratch);
        if output == Output::Clif {
            _ = writeln!(text, "; {}\n{}", function.name, context.func);
        } else {
            context.set_disasm(output == Output::Assembly);
            // Only the debug form says which instruction the verifier objects to.
            (context.compile(object.isa(), &mut ControlPlane::default()))
                .map_err(|why| failed(format!("{:?}", why.inner)))?;
            let compiled = context.compiled_code().expect("it has just been compiled");
            let buffer = &compiled.buffer;
            let relocations = buffer.relocs().iter();
            let relocations =
                relocations.map(|each| ModuleReloc::from_mach_reloc(each, &context.func, id));
            define(
                &mut object,
                id,
                protection,
                buffer.alignment,
                buffer.data(),
                relocations.collect(),
            )?;
            if let Some(listing) = &compiled.vcode {
                _ = writeln!(text, "{}:\n{landing_pad}{listing}", function.name);
            }
        }
        object.clear_context(&mut context);
    }
    if output != Output::Object {
        return Ok(text);
    }
    let mut product = object.finish();
    if let Some(protection) = protection {
        protection.add_note(&mut product.object);
    }
    product.emit().map_err(failed)
}

/// Adds a function's code to the object, after the landing pad of its `protection`. Cranelift has
/// none of its own for x86.
fn define(
    object: &mut ObjectModule,
    id: FuncId,
    protection: Option<&Protection>,
    alignment: u32,
    code: &[u8],
    mut relocations: Vec<ModuleReloc>,
) -> Result<(), Error> {
    let mut bytes = protection.map_or(Vec::new(), |each| each.entry(alignment as usize));
    relocations.iter_mut().for_each(|relocation| relocation.offset += bytes.len() as u32);
    bytes.extend(code);
    object.define_function_bytes(id, alignment.into(), &bytes, &relocations).map_err(failed)
}

fn instruction_set(target: &Target) -> Result<OwnedTargetIsa, Error> {
    let unknown = || failed(format!("no code generator for {}", target.triple));
    // Apple's linker warns of an object that names no system version.
    let triple = target.triple.replace("darwin", "macosx11.0.0").parse().map_err(|_| unknown())?;
    let mut builder = isa::lookup(triple).map_err(|_| unknown())?;
    if target.machine.arch == Arch::X86_64 {
        X86_FEATURES.iter().try_for_each(|feature| builder.enable(feature)).map_err(failed)?;
    }
    let mut flags = settings::builder();
    SETTINGS.iter().try_for_each(|(name, value)| flags.set(name, value)).map_err(failed)?;
    builder.finish(settings::Flags::new(flags)).map_err(failed)
}

fn abilities(arch: Arch) -> Abilities {
    fn on_arm(prim: Prim, dtype: DType) -> bool {
        match (prim, dtype) {
            (Prim::Div, _) => dtype.is_float(),
            (Prim::Convert(F16), _) | (Prim::Convert(_), F16) => false,
            _ => true,
        }
    }
    fn on_x86(prim: Prim, dtype: DType) -> bool {
        let lacks = matches!((prim, dtype), (Prim::Mul, I8 | U8) | (Prim::Convert(I64), F32 | F64));
        on_arm(prim, dtype) && !lacks
    }
    let has_vector_form = match arch {
        Arch::X86_64 => on_x86,
        Arch::Aarch64 => on_arm,
    };
    Abilities { register_bytes: REGISTER_BYTES, has_vector_form }
}
