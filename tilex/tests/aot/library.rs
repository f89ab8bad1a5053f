//! Every library kernel, exported, gives the interpreter's bits: on ARM64 under QEMU, and here.
//! Calls take turns at being whole, in place, and shared among a C program's threads.

use crate::support::{BACKENDS, Driver, Subject, System, llvm, succeed, text_of};
use tilex::{Backend, Emit, Source};
use tilex_abi::DType::{BF16, F8E4M3, F8E5M2, F16, F32, F64, U16, U32, U64};

const PAIRS: [&str; 4] = [
    "distribution=program,layout=aos",
    "distribution=program,layout=soa",
    "distribution=local,layout=aos",
    "distribution=local,layout=soa",
];

fn is_full() -> bool {
    std::env::var_os("TILEX_TEST_FULL").is_some_and(|value| value != "0")
}

/// Unless the run is full, the kernels take turns at the pairs, and each has one distribution in each back end.
fn under_every_pair(backend: Backend) {
    let mut driver = Driver::new(System::Arm64);
    for (turn, name) in (2 * usize::from(backend == Backend::Llvm)..).zip(tilex::library()) {
        let subject = Subject::library(&name, F32);
        let cases = subject.cases();
        for pair in if is_full() { &PAIRS[..] } else { &PAIRS[turn % 4..][..1] } {
            // With nothing in a temporary, the layouts would not differ.
            let plan = format!("{pair},materialise=snapshot");
            driver.add(&subject, &cases, System::Arm64.options(backend).plan(plan));
        }
    }
    driver.check();
}

#[test]
fn arm64_through_llvm_under_every_distribution_and_layout() {
    under_every_pair(Backend::Llvm);
}

#[test]
fn arm64_through_cranelift_under_every_distribution_and_layout() {
    under_every_pair(Backend::Cranelift);
}

/// Dtypes, back ends and CPUs take turns.
#[test]
fn the_default_plan_in_every_float_dtype_with_open_and_bound_dims() {
    let [mut arm64, mut host] = [System::Arm64, System::Host].map(Driver::new);
    for (turn, name) in tilex::library().iter().step_by(if is_full() { 1 } else { 2 }).enumerate() {
        let subject = Subject::library(name, [BF16, F16, F32, F64][turn % 4]);
        let (cases, cpu) = (subject.cases(), ["apple-m1", "neoverse-v2", "generic"][turn % 3]);
        let [first, second] = [0, 1].map(|step| BACKENDS[(turn / 4 + step) % 2]);
        arm64.add(&subject, &cases, System::Arm64.options(first).cpu(cpu));
        arm64.add_bound(&subject, &cases, System::Arm64.options(second).cpu(cpu));
        host.add(&subject, &cases, System::Host.options(second));
    }
    arm64.check();
    host.check();
}

const PHASED: &str = "
def centre(x: T[R, N], y: Out[T[R, N]], by: f32):
    sums = zeros(R, T)
    for r in parallel(R):
        sums[r] = sum(x[r, :])
    total = sum(sums)
    for r in parallel(R):
        y[r, :] = (x[r, :] - total) * by
";

/// ARM64 has one instruction for each of these, which must treat zeros and NaNs as the language does.
const EXTREMES: &str = "
def extremes(a: T[R, N], b: T[R, N], low: Out[T[R, N]], high: Out[T[R, N]], ends: Out[T[R, 2]]):
    for r in parallel(R):
        p, q = where(a[r, :] > 1, 0.0, a[r, :]), where(b[r, :] > 0, -0.0, b[r, :])
        low[r, :] = minimum(p, q)
        high[r, :] = maximum(p, q)
        ends[r, 0] = min(abs(p) * sign_of(q))
        ends[r, 1] = max(-abs(p) * sign_of(q))


def sign_of(v):
    return where(v == 0, 1.0, -0.0)
";

#[test]
fn kernels_of_several_phases_and_of_extremes() {
    for system in [System::Arm64, System::Host] {
        let mut driver = Driver::new(system);
        for (code, floats) in [(PHASED, F32), (PHASED, F64), (EXTREMES, F32), (EXTREMES, F64)] {
            let subject = Subject::new(Source::text("test.tile", code), floats);
            let cases = subject.cases();
            for backend in BACKENDS {
                let plan = if floats == F32 { "grain=1" } else { "stores=streaming,prefetch=on" };
                driver.add(&subject, &cases, system.options(backend).plan(plan));
            }
        }
        driver.check();
    }
}

const EVERY_DTYPE: &str = "
def convert(x: T[R, N], y: Out[T[R, N]], wide: Out[f64[R, N]], bytes: Out[u8[R, N]], least: Out[T[R]]):
    spread = T(exp2(4 * random(R, arange(N))) * 1e3 - 4e3) if T == f8e4m3 or T == f8e5m2 else T(~i64(x) * 99991)
    y[...] = T(spread // maximum(x, 3) + 1)
    wide[...] = f64(spread) + (spread > x) + f32(spread)
    bytes[...] = bitcast(T(x * 0.75), u8)[:, :N]
    least[...] = T(min(spread - x, axis=1, init=99))
";

#[test]
fn unsigned_integers_and_8_bit_floats() {
    for system in [System::Arm64, System::Host] {
        let mut driver = Driver::new(system);
        for dtype in [U16, U32, U64, F8E4M3, F8E5M2] {
            let subject = Subject::new(
                Source::text("test.tile", &EVERY_DTYPE.replace('T', dtype.name())),
                F32,
            );
            let cases = subject.cases();
            for backend in BACKENDS {
                driver.add(&subject, &cases, system.options(backend));
            }
        }
        driver.check();
    }
}

const PRODUCTS: &str = "
def products(x: T[R, N], w: T[K, N], by_rows: Out[f32[R, K]], by_columns: Out[f32[N, N]], exact: Out[i32[R, K]]):
    by_rows[...] = x @ w.T
    by_columns[...] = w.T @ w
    exact[...] = i8(40 * x) @ i8(40 * w).T + u8(80 * x) @ u8(80 * w).T
";

#[test]
fn products_on_arm64_with_and_without_its_dot_instructions() {
    let mut driver = Driver::new(System::Arm64);
    for (floats, plan) in [(F32, ""), (BF16, "pack=both,dot=on")] {
        let subject = Subject::new(Source::text("test.tile", PRODUCTS), floats);
        let (cases, options) = (subject.cases(), System::Arm64.options(Backend::Llvm).plan(plan));
        driver.add(&subject, &cases, options.clone());
        // Exported code keeps to ARMv8.0, so this stands in for code that is compiled on a newer machine.
        let symbol = driver.add(&subject, &cases, options.clone());
        driver
            .folder
            .write("dot.ll", subject.kernel(options.symbol(&symbol)).emit(Emit::Llvm).unwrap());
        let object = format!("{symbol}.o");
        succeed(llvm(&driver.folder, "llc").args([
            "-O1",
            "-mattr=+dotprod",
            "-relocation-model=pic",
            "-filetype=obj",
            "dot.ll",
            "-o",
            &object,
        ]));
        let assembly = text_of(llvm(&driver.folder, "llvm-objdump").args(["-d", &object]));
        assert!(assembly.contains("sdot"), "{assembly}");
    }
    driver.check();
}
