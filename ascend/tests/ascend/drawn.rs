//! The random kernels of the CPU's back ends, which use the whole language. Their rounding errors have no bound, so this
//! looks for a panic, a rejection by the model, or a result that is far off.

use crate::support::{Call, Subject, decode, each_seed, encode, is_full, program};
use std::sync::atomic::{AtomicU64, Ordering};
use tilex_abi::{Bindings, Role, Scalar};
use tilex_ascend::model::Options;
use tilex_xir::Module;
use tilex_xir::ir::ParamKind;

/// With the types that the chip lacks replaced. That may spoil a `bitcast`, and tilex may refuse the kernel.
fn subject(source: &str) -> Option<Subject> {
    let changes = [("f64", "f32"), ("u64", "i64"), ("f8e4m3", "f16"), ("f8e5m2", "bf16")];
    let text =
        changes.iter().fold(source.into(), |text: String, (old, new)| text.replace(old, new));
    let module = Module::parse(&text).ok()?;
    module.elaborate(0, &Bindings::open(&module.kernels()[0].signature)).ok()?;
    program(&text, "").is_ok().then(|| Subject::new(&text, ""))
}

fn assert_near(subject: &Subject, call: &Call, expected: &[Vec<u8>], cores: i64) {
    let (outcome, found) = subject.simulate(call, Options { cores, ..Options::default() });
    outcome.unwrap_or_else(|error| panic!("{} on {cores} cores: {error}", call.title));
    for (param, (found, expected)) in subject.kernel.params.values().zip(found.iter().zip(expected))
    {
        let dtype = param.ty.dtype;
        for (a, b) in found.chunks(dtype.size()).zip(expected.chunks(dtype.size())) {
            let [a, b] = [a, b].map(|bytes| decode(dtype, bytes));
            let is_near = || (a.as_f64() - b.as_f64()).abs() <= 0.02 * (1.0 + b.as_f64().abs());
            let is_right = a.same_as(b) || dtype.is_float() && is_near();
            assert!(is_right, "{} on {cores} cores: {} has {a}, not {b}", call.title, param.name);
        }
    }
}

#[test]
fn kernels_of_the_whole_language_run_or_are_refused() {
    let (count, compared) = (if is_full() { 300 } else { 3 }, AtomicU64::new(0));
    each_seed(count, |seed| {
        let (case, mut random) = (tilex_generator::draw(seed), fastrand::Rng::with_seed(seed));
        let Some(subject) = subject(&case.source) else { return };
        for inputs in &case.inputs {
            let dim = |(name, axes): (&String, &Vec<usize>)| {
                format!("{name}={} ", axes.iter().product::<usize>())
            };
            let mut call =
                subject.call(&(String::from_iter(inputs.sizes.iter().map(dim)) + "odd=0"));
            // Any of them may be an index.
            for (param, bytes) in subject.kernel.params.values().zip(&mut call.bytes) {
                let dtype = param.ty.dtype;
                if dtype.is_integer() && param.kind != ParamKind::Tensor(Role::Out) {
                    let count = bytes.len() / dtype.size();
                    *bytes =
                        encode(dtype, (0..count).map(|_| Scalar::int(dtype, random.i64(0..2))));
                }
            }
            if let Ok(expected) = subject.interpret(&call) {
                assert_near(&subject, &call, &expected, random.i64(1..4));
                compared.fetch_add(1, Ordering::Relaxed);
            }
        }
    });
    assert!(compared.into_inner() >= count, "too few ran");
}
