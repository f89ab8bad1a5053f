//! The planner, from source text to checked plans.

mod checker;
mod choices;
mod files;
mod graph;
mod schedules;

use tilex_abi::{Addressing, Bindings};
use tilex_planner::schedule::{Schedule, Step};
use tilex_planner::{Effort, Machine, Problem, Resolved, Search, check, resolve, search};
use tilex_xir::Module;

const NORM: &str = "
def k(x: f32[R, N], y: Out[f32[R, N]]):
    for r in parallel(R):
        y[r, :] = x[r, :] * rsqrt(sum(x[r, :] * x[r, :]))
";

const SOFTMAX: &str = "
def k(x: f32[R, N], y: Out[f32[R, N]]):
    for r in parallel(R):
        e = exp(x[r, :] - max(x[r, :]))
        y[r, :] = e / sum(e)
";

const SHIFT: &str = "
def k(x: InOut[f32[R, N + 1]]):
    for r in parallel(R):
        x[r, 1:] = x[r, :N]
";

const TALLY: &str = "
def k(x: i32[R, N], y: Out[i32[R, 8]]):
    for r in parallel(R):
        bins = zeros(8, i32)
        for i in range(N):
            if x[r, i] > 0:
                bins[x[r, i]] += 1
        y[r, :] = bins
";

const SWAP: &str = "
def k(x: f32[R, N], y: Out[f32[R, N]], steps: i64):
    for r in parallel(R):
        a, b = x[r, :], zeros(N, f32)
        for _ in range(steps):
            b[0] = a[0] + 1
            a, b = b, a
        y[r, :] = a
";

const ORDERED: &str = "
def k(x: f32[R, N], rows: i64[R], y: InOut[f32[M, N]]):
    for r in parallel(R):
        y[rows[r], :] = x[r, :]
";

/// Calls `inspect` with the problem of `source`, whose first dims are bound to `dims`.
fn with_problem<T>(source: &str, dims: &[i64], inspect: impl FnOnce(&Problem) -> T) -> T {
    with_problem_on(&Machine::AVX2, source, dims, inspect)
}

fn with_problem_on<T>(
    machine: &Machine,
    source: &str,
    dims: &[i64],
    inspect: impl FnOnce(&Problem) -> T,
) -> T {
    let module = Module::parse(source).unwrap();
    let signature = &module.kernels()[0].signature;
    let mut bindings = Bindings::open(signature);
    bindings.dims.iter_mut().zip(dims).for_each(|(dim, &value)| *dim = Some(value));
    let kernel = tilex_planner::partition::phases(&module.elaborate(0, &bindings).unwrap(), &[]);
    inspect(&Problem::new(&kernel, &Addressing::dense(signature), machine, true))
}

fn planned(problem: &Problem, forced: &str) -> (Search, Resolved) {
    let found = search(problem, &forced.parse().unwrap(), Effort::Full).unwrap();
    let resolved = resolve(problem, &found.plan).unwrap();
    check(problem, &resolved).unwrap();
    (found, resolved)
}

fn searched(source: &str, dims: &[i64], forced: &str) -> Search {
    with_problem(source, dims, |problem| planned(problem, forced).0)
}

fn schedule(source: &str, forced: &str) -> Schedule {
    with_problem(source, &[64, 1000], |problem| {
        planned(problem, forced).1.phases[0].variants[0].schedule.clone()
    })
}

fn stages(steps: &[Step]) -> usize {
    steps.iter().filter(|step| matches!(step, Step::Stage(_))).count()
}
