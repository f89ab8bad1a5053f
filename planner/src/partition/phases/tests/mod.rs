//! Phased kernels have the promised form, and give the source's bits and faults in real memory.

mod generator;
mod outputs;
mod structure;
mod transforms;

use super::phases;
use crate::partition::{Conditions, Partition, partition};
use crate::{Machine, Transform};
use cranelift_entity::EntityRef;
use fastrand::Rng;
use tilex_abi::{AxisOrder, Bindings, DType, Role, Scalar, Strides};
use tilex_xir::analysis::{Facts, Independence, allows_in_place, independence, outputs_in_place};
use tilex_xir::elementwise::Elementwise;
use tilex_xir::interp::{self, Argument};
use tilex_xir::ir::{Inst, Kernel, Op, Param, ParamData, ParamKind, Value};
use tilex_xir::sym::{Atom, Sym};
use tilex_xir::transform::{Copier, Rewrite};
use tilex_xir::{Diagnostic, Module, text, verify};

fn try_compile(source: &str) -> Result<Kernel, Diagnostic> {
    let module = Module::parse(source)?;
    module.elaborate(0, &Bindings::open(&module.kernels()[0].signature))
}

#[track_caller]
fn compile(source: &str) -> Kernel {
    try_compile(source).unwrap_or_else(|error| panic!("{}", error.render("k.tile", source)))
}

/// The bytes of each argument.
type Memory = Vec<Vec<u8>>;

fn random_memory(kernel: &Kernel, dims: &[i64], random: &mut Rng) -> Memory {
    let argument = |param: Param| {
        let count = Sym::product(&kernel[param].ty.shape).evaluate(&|atom| match atom {
            Atom::Dim(dim) => dims[dim.index()],
            _ => unreachable!(),
        });
        let dtype = kernel[param].ty.dtype;
        let element = |_| match dtype {
            DType::Bool => Scalar::bool(random.bool()),
            _ if dtype.is_float() => Scalar::float(dtype, random.f64() * 4.0 - 2.0),
            _ => Scalar::int(dtype, random.i64(-1..4)),
        };
        let bytes = |element: Scalar| element.bits().to_le_bytes().into_iter().take(dtype.size());
        (0..count).map(element).flat_map(bytes).collect()
    };
    kernel
        .params
        .keys()
        .filter(|&param| kernel[param].kind != ParamKind::Scratch)
        .map(argument)
        .collect()
}

/// The outputs' bytes.
fn outcome(kernel: &Kernel, dims: &[i64], mut memory: Memory) -> Result<Memory, interp::Error> {
    let mut args: Vec<Argument> = (memory.iter_mut().zip(kernel.params.values()))
        .map(|(bytes, param)| match param.kind {
            ParamKind::Scalar => {
                let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                Argument::Scalar(Scalar::from_bits(param.ty.dtype, bits))
            }
            kind if kind.is_writable() => Argument::Output(bytes),
            _ => Argument::Input(bytes),
        })
        .collect();
    interp::run(kernel, dims, &mut args)?;
    let outputs = memory.into_iter().zip(kernel.params.values());
    Ok(outputs.filter(|(_, param)| param.kind.is_writable()).map(|(bytes, _)| bytes).collect())
}

/// Runs the programs of each independent phase from last to first.
struct Backwards(Facts);

impl Rewrite for Backwards {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let source = copier.source;
        match &source[inst].op {
            Op::Parallel { extents, body }
                if independence(source, &self.0, inst) == Independence::Proven =>
            {
                let extents = copier.open_programs(extents, &[*body]);
                for (counter, extent) in source[*body].params.iter().zip(&extents) {
                    let last = copier.builder.value(Op::Size(extent - 1));
                    let mirrored =
                        copier.builder.map(Elementwise::Sub, &[last, copier.values[counter]]);
                    copier.values.insert(*counter, mirrored);
                }
                copier.insts(*body, self);
                copier.close_programs(extents, source[inst].site);
            }
            _ => copier.copy(inst, self),
        }
    }
}

/// The kernel as compiled code sees memory: nothing zeroes its outputs, and the inputs that are in
/// place are read from the outputs.
fn in_real_memory(mut kernel: Kernel) -> Kernel {
    for param in kernel.params.values_mut().filter(|p| p.kind == ParamKind::Tensor(Role::Out)) {
        param.kind = ParamKind::Tensor(Role::InOut);
    }
    for data in kernel.insts.values_mut() {
        if let Op::Load { tensor, .. } = &mut data.op
            && let Some(pair) = kernel.in_place.iter().find(|pair| pair.0 == *tensor)
        {
            *tensor = pair.1;
        }
    }
    kernel
}

#[track_caller]
fn assert_phased_form(phased: &Kernel) {
    verify(phased).unwrap_or_else(|errors| panic!("{errors:?}\n{phased}"));
    assert_eq!(text::parse(&phased.to_string()).as_ref(), Ok(phased));
    let is_scalar = |value: &Value| phased.ty(*value).is_scalar();
    for data in phased[phased.body].insts.iter().map(|&inst| &phased[inst]) {
        let is_allowed = matches!(
            data.op,
            Op::Const(_) | Op::Arg(_) | Op::Size(_) | Op::Map(..) | Op::Parallel { .. }
        );
        assert!(is_allowed && data.results.iter().all(is_scalar), "{phased}");
    }
}

/// The kernel after every transform that suits it, with its tensors in random memory orders.
fn transformed(kernel: &Kernel, random: &mut Rng) -> Partition {
    let class = |param: &ParamData| {
        let rank = param.ty.shape.len();
        let mut strides: Vec<isize> = (0..rank).map(|power| 1 << power).collect();
        random.shuffle(&mut strides);
        Strides::Permuted(AxisOrder::of(&vec![2; rank], &strides).unwrap())
    };
    let strides: Vec<Strides> = kernel.params.values().map(class).collect();
    with_strides(kernel, &strides)
}

/// Compares the source with its phases: plain, transformed, and with each pair in place that is allowed to be.
/// Returns how many runs ended without a fault.
#[track_caller]
fn assert_same_meaning(kernel: &Kernel, random: &mut Rng) -> usize {
    let apart = phases(kernel, &[]);
    let pairs = kernel.params.keys().flat_map(|a| kernel.params.keys().map(move |b| (a, b)));
    let allowed = pairs.filter(|&(input, output)| allows_in_place(&apart, input, output));
    let allowed = Vec::from_iter(allowed);
    let together = |input| outputs_in_place(&apart, input, kernel.params.keys());
    let together = kernel.params.keys().flat_map(|a| together(a).into_iter().map(move |b| (a, b)));
    assert!(together.eq(allowed.clone()), "outputs that share an analysis are judged as if alone");
    let mut completed = 0;
    for phased in allowed
        .into_iter()
        .map(|pair| phases(kernel, &[pair]))
        .chain([apart.clone(), transformed(kernel, random).kernel])
    {
        assert_phased_form(&phased);
        let mut copier = Copier::new(&phased);
        copier.insts(phased.body, &mut Backwards(Facts::of(&phased)));
        let backwards = in_real_memory(copier.builder.finish());
        let forwards = in_real_memory(phased.clone());
        for longest in [1, 3, 5, 6, 19] {
            let dims: Vec<i64> =
                kernel.dims.keys().map(|_| random.i64(longest / 3..=longest)).collect();
            let mut memory = random_memory(kernel, &dims, random);
            for (input, output) in &phased.in_place {
                memory[output.index()] = memory[input.index()].clone();
            }
            let expected = outcome(kernel, &dims, memory.clone());
            let found = outcome(&forwards, &dims, memory.clone());
            assert!(
                found == expected,
                "{dims:?}: {:?}, not {:?}\n{kernel}\n{phased}",
                found.err(),
                expected.err()
            );
            if expected.is_ok() {
                assert!(outcome(&backwards, &dims, memory) == expected, "{dims:?}\n{phased}");
                completed += 1;
            }
        }
    }
    completed
}

/// The phases of `source`, once they are shown to mean the same.
#[track_caller]
fn checked_phases(source: &str) -> Kernel {
    let kernel = compile(source);
    assert!(assert_same_meaning(&kernel, &mut Rng::with_seed(0)) > 0, "every run faults");
    phases(&kernel, &[])
}

/// A kernel with `parameters`, and `body` indented under it.
fn source(parameters: &str, body: &str) -> String {
    format!("def k({parameters}):\n    {}\n", body.replace('\n', "\n    "))
}

#[test]
fn random_kernels_keep_their_meaning() {
    let (mut compiled, mut completed) = (0, 0);
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let source = generator::kernel(random);
        // Some have a conflict between programs.
        let Ok(kernel) = try_compile(&source) else { continue };
        let run = std::panic::AssertUnwindSafe(|| assert_same_meaning(&kernel, random));
        completed +=
            std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("seed {seed}:\n{source}"));
        compiled += 1;
    }
    assert!(compiled > 350 && completed > 1500, "{compiled} kernels, {completed} complete runs");
}

fn with_strides(kernel: &Kernel, strides: &[Strides]) -> Partition {
    let (machine, allowed) = (&Machine::AVX2, &Transform::ALL.into());
    partition(kernel, &Conditions { in_place: &[], strides, machine, threads: 2, allowed })
}
