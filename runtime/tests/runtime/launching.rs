//! Phases, tasks, faults, workspaces and the floating-point mode, on a kernel written in C.
#![allow(unsafe_code)]

use crate::support::{assert_fails, compile_c, signature};
use std::sync::{Arc, LazyLock};
use tilex_abi::{Addressing, Bindings, Fault, FaultKind, Number, Signature};
use tilex_runtime::{Argument, Call, Category, Code, Error, Executable, Result, Threads, View};

pub static SIGNATURE: LazyLock<Arc<Signature>> = LazyLock::new(|| {
    Arc::new(signature("x: f32[N]; y: Out f32[N]; by: f32; grain: i64; local: i64"))
});

pub static KERNEL: LazyLock<Executable> = LazyLock::new(|| load(Bindings::open(&SIGNATURE)));

pub fn load(bindings: Bindings) -> Executable {
    let code = Code::load(&compile_c(include_str!("kernel.c"))).unwrap();
    // SAFETY: that is the signature of `kernel.c`, which takes dense tensors and has two phases.
    unsafe { Executable::new(code, SIGNATURE.clone(), bindings, Addressing::dense(&SIGNATURE), 2) }
}

#[derive(Clone, Copy)]
struct Attempt<'a> {
    kernel: &'a Executable,
    by: f64,
    grain: i64,
    local: i64,
    threads: usize,
}

impl Attempt<'_> {
    fn with_threads(threads: usize) -> Self {
        Self { kernel: &KERNEL, by: 2.0, grain: 16, local: 64, threads }
    }

    fn on(self, x: &[f32]) -> Result<Vec<f32>> {
        self.on_view(View::new(x, &[x.len()])?)
    }

    fn on_view(self, x: View) -> Result<Vec<f32>> {
        let [by, grain, local] =
            [Number::Float(self.by), Number::Int(self.grain), Number::Int(self.local)]
                .map(Into::into);
        let (bindings, arguments) =
            (Bindings::open(&SIGNATURE), [x.into(), Argument::Missing, by, grain, local]);
        let call = Call::check(&SIGNATURE, &bindings, &arguments, &[])?;
        let launch = call.prepare(|_, _| false)?;
        self.kernel.run(&launch, Threads::new(self.threads)?)?;
        launch.into_outputs()[0].view().to_vec()
    }
}

/// Runs the kernel on `len` elements, and says whether the result is right.
pub fn runs_correctly(len: usize, threads: usize) -> bool {
    let x: Vec<f32> = (0..len).map(|i| i as f32).collect();
    Attempt::with_threads(threads).on(&x).unwrap().into_iter().eq(x.iter().rev().map(|x| 2.0 * x))
}

/// Runs `kernel` as four tasks, each of which touches `local` bytes of its thread's workspace.
#[cfg(target_os = "linux")]
pub fn touch_workspaces(kernel: &Executable, local: usize, threads: usize) {
    let run = Attempt { kernel, local: local as i64, ..Attempt::with_threads(threads) };
    assert_eq!(run.on(&[1.0; 64]).unwrap(), [2.0; 64]);
}

#[test]
fn every_item_of_every_phase_runs_once() {
    for threads in [1, 2, 3, 9] {
        for len in [0, 1, 15, 16, 17, 33, 1000, 100_003] {
            assert!(runs_correctly(len, threads), "{len} items on {threads} threads");
        }
    }
    assert_eq!(
        Attempt { grain: i64::MAX, ..Attempt::with_threads(2) }.on(&[1.0, 2.0]).unwrap(),
        [4.0, 2.0]
    );
}

#[test]
fn many_threads_may_launch_at_once() {
    std::thread::scope(|scope| {
        for caller in 0..6 {
            scope.spawn(move || {
                assert!((0..100).all(|round| runs_correctly(50 * round, 1 + caller % 3)))
            });
        }
    });
}

#[test]
fn the_earliest_fault_is_reported() {
    // The first task fails at its very end, and every later one at once.
    let (len, position) = (800_000, 199_999);
    let mut x = vec![-1.0; len];
    x[..position].fill(1.0);
    x[position] = -5.0;
    for threads in [1, 2, 4].repeat(10) {
        let error =
            Attempt { grain: 200_000, ..Attempt::with_threads(threads) }.on(&x).unwrap_err();
        let Error::Fault(Fault { kind: FaultKind::IndexOutOfRange, line: 7, column: 9, .. }) =
            error
        else {
            panic!("{error:?}")
        };
        let words = "index -5 at position 199999 is out of range for an axis of size 800000";
        assert_fails(Err::<(), _>(error), Category::Index, words);
    }
}

#[test]
fn workspaces_grow_up_to_the_limit() {
    let with_local = |local| Attempt { local, ..Attempt::with_threads(2) }.on(&[1.0; 40]);
    for local in [1, 1 << 20, 1 << 31, 100] {
        assert_eq!(with_local(local).unwrap(), [2.0; 40]);
    }
    for local in [(1 << 31) + 1, i64::MAX, -1] {
        assert_fails(
            with_local(local),
            Category::Memory,
            "on each thread, past the limit of 2 GiB",
        );
    }
}

#[test]
fn code_refuses_a_launch_that_it_was_not_compiled_for() {
    let x = [1.0; 4];
    let alternate = View::new(&x, &[4]).unwrap().restride(0, &[2], &[2]).unwrap();
    assert_fails(
        Attempt::with_threads(1).on_view(alternate),
        Category::Value,
        "compiled for other",
    );

    let mut bindings = Bindings::open(&SIGNATURE);
    (bindings.dims[0], bindings.parameters[2]) = (Some(4), Some(Number::Int(2)));
    let bound = Attempt { kernel: &load(bindings), ..Attempt::with_threads(1) };
    assert_eq!(bound.on(&x).unwrap(), [2.0; 4]);
    assert_fails(bound.on(&x[1..]), Category::Value, "compiled for other");
    assert_fails(Attempt { by: 3.0, ..bound }.on(&x), Category::Value, "compiled for other");
}

#[test]
fn a_thread_count_has_limits() {
    assert_fails(Threads::new(0), Category::Value, "from 1 to 1024, not 0");
    assert_fails(Threads::new(1025), Category::Value, "from 1 to 1024, not 1025");
}

/// Sets the register that controls floating point, and returns its mode from before.
fn swap_float_mode(mode: u32) -> u32 {
    let mut before = 0u64;
    // SAFETY: the test does no arithmetic of its own until it has put the old mode back.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut before, in(reg) &mode);
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, fpcr", "msr fpcr, {}", inout(reg) before, in(reg) u64::from(mode));
    }
    before as u32 & !0x3f
}

#[test]
fn the_callers_floating_point_mode_is_set_aside_and_restored() {
    // Flush subnormals, and round towards zero.
    let careless = if cfg!(target_arch = "x86_64") { 0xffc0 } else { 0x1c0_0000 };
    let x: Vec<f32> = (0..200_000).map(|i| [1e-39, i as f32][i % 2]).collect();
    let expected: Vec<f32> = x.iter().rev().map(|x| x * 0.1).collect();
    // No other test asks for this many threads, so the last ones start in the careless mode.
    for threads in [1, 16, 16, 16] {
        let run = Attempt { by: 0.1, ..Attempt::with_threads(threads) };
        let usual = swap_float_mode(careless);
        let result = run.on(&x);
        assert_eq!(swap_float_mode(usual), careless);
        assert!(result.unwrap() == expected);
    }
}
