//! What the planner reports, and what its code looks like.

use crate::per_row;
use crate::support::{Arguments, Array, every_variant, launch, library, text};
use serde_json::Value;
use tilex::{DType, Emit, Kernel, Options, Source};

fn report(source: &Source, options: &Options) -> Value {
    let report = Kernel::new(source, options).unwrap().explain().unwrap();
    serde_json::from_str(&report.to_json()).unwrap()
}

fn choices(phases: &Value) -> impl Iterator<Item = &Value> {
    phases.as_array().unwrap().iter().flat_map(|phase| phase["choices"].as_array().unwrap())
}

fn temporaries(source: &Source, options: &Options) -> Vec<Value> {
    let report = report(source, options);
    let all =
        choices(&report["phases"]).flat_map(|choice| choice["temporaries"].as_array().unwrap());
    let all = Vec::from_iter(all.cloned());
    assert!(!all.is_empty(), "there is no temporary");
    all
}

/// Without this, the sweeps might be testing one plan sixty times.
#[test]
fn forced_factors_are_followed() {
    for variant in &every_variant(0)[1..] {
        let report = report(&library("softmax"), &variant.options());
        for choice in choices(&report["plan"]["phases"]) {
            let packet =
                format!("width={},local_lanes={},", choice["width"], choice["local_lanes"]);
            assert!(variant.plan.starts_with(&packet), "{variant:?} gave {choice}");
            let streams = choice["snapshots"].as_array().unwrap().is_empty();
            assert_eq!(streams, variant.plan.contains("stream"), "{variant:?} gave {choice}");
            assert_eq!(choice["grain"].is_null(), !variant.plan.contains("grain"));
        }
    }
}

#[test]
fn a_closed_temporary_takes_either_layout() {
    for source in [library("softmax"), per_row::histogram().source] {
        for layout in ["aos", "soa"] {
            let plan = format!("width=8,distribution=program,materialise=snapshot,layout={layout}");
            for temporary in temporaries(&source, &Options::new().plan(plan)) {
                assert!(
                    temporary["layout"] == layout && temporary["refusal"].is_null(),
                    "{temporary}"
                );
            }
        }
    }
}

#[track_caller]
fn assert_stays_aos(source: &Source, plan: &str, reason: &str) {
    let options = Options::new().plan(format!("{plan},layout=soa"));
    let temporaries = temporaries(source, &options);
    let has_reason =
        |each: &&Value| each["refusal"].as_str().is_some_and(|why| why.starts_with(reason));
    let refused = temporaries.iter().find(has_reason).unwrap_or_else(|| panic!("{temporaries:?}"));
    assert_eq!(refused["layout"], "aos");
    let report = Kernel::new(source, &options).unwrap().explain().unwrap();
    assert!(report.notes().any(|note| note.contains(reason)), "{report}");
}

#[test]
fn temporaries_that_trade_places_are_refused_for_a_phi() {
    assert_stays_aos(&per_row::trading_places().source, "width=8,distribution=program", "phi");
}

#[test]
fn a_temporary_that_lanes_share_is_refused() {
    assert_stays_aos(&per_row::histogram().source, "width=8,local_lanes=4", "shared");
}

#[test]
fn a_large_temporary_is_not_on_the_stack() {
    const LEN: usize = 1 << 18;
    let plan = Options::new().plan("width=8,distribution=program,materialise=snapshot").threads(1);
    for options in [plan.clone().set("N", LEN), plan] {
        for temporary in temporaries(&library("softmax"), &options) {
            assert_eq!(temporary["place"], "workspace", "{temporary}");
        }
        let kernel = Kernel::new(&library("softmax"), &options).unwrap();
        let rows = |value| Array::from_fn(DType::F32, &[2, LEN], |_| value);
        let small_stack = std::thread::Builder::new().stack_size(128 << 10);
        let thread = small_stack.spawn(move || launch(&kernel, &Arguments::of([("x", rows(1.0))])));
        assert!(thread.unwrap().join().unwrap().unwrap() == [rows(1.0 / LEN as f64)]);
    }
}

#[test]
fn an_open_length_chooses_among_plans_at_launch() {
    for name in ["rmsnorm", "softmax"] {
        let open = &report(&library(name), &Options::new())["plan"]["phases"];
        assert!(open[0]["choices"][0]["up_to"]["N"].is_number(), "{open}");
        assert!((2..=5).contains(&choices(open).count()), "{open}");
        let bound = report(&library(name), &Options::new().set("N", 768));
        assert!(choices(&bound["plan"]["phases"]).all(|each| each["up_to"].is_null()), "{bound}");
    }
}

#[test]
fn names_do_not_change_the_code() {
    const CODE: &str = "
def rmsnorm(x: T[*R, N], w: U[N], y: Out[T[*R, N]], eps: f32 = 1e-5):
    for r in parallel(R):
        row = x[r, :]
        y[r, :] = row * rsqrt(mean(row * row) + eps) * w
";
    // In the opposite alphabetical order, in case anything sorts by name.
    const RENAMED: &str = "
def gelu(b: Z[*A, Wide], c: Y[Wide], a: Out[Z[*A, Wide]], tiny: f32 = 1e-5):
    for token in parallel(A):
        hidden = b[token, :]
        a[token, :] = hidden * rsqrt(mean(hidden * hidden) + tiny) * c
";
    let assembly = |code, options: Options| {
        Kernel::new(&text(code), &options).unwrap().emit(Emit::Asm).unwrap()
    };
    assert_eq!(assembly(CODE, Options::new()), assembly(RENAMED, Options::new()));
    assert_eq!(
        assembly(CODE, Options::new().set("R", 17).set("N", 65)),
        assembly(RENAMED, Options::new().set("A", 17).set("Wide", 65))
    );
}

/// The basic blocks of LLVM IR that branch back to their own start.
fn innermost_loops(ir: &str) -> Vec<&str> {
    let repeats = |block: &&str| {
        let label = format!("%{}", block.split(':').next().unwrap());
        block
            .lines()
            .last()
            .is_some_and(|branch| branch.split([' ', ',']).any(|word| word == label))
    };
    ir.split("\n\n").filter(repeats).collect()
}

#[test]
fn the_hot_loops_of_rmsnorm_are_plain_vector_code() {
    // With wider vectors such a row is written out in full, and has no loop.
    let options = Options::new().set("R", 129).set("N", 768).target("x86_64-linux-gnu");
    let kernel = Kernel::new(&library("rmsnorm"), &options).unwrap();
    let (ir, assembly) = (kernel.emit(Emit::Llvm).unwrap(), kernel.emit(Emit::Asm).unwrap());
    for word in ["gather", "scatter", "mask"] {
        assert!(!ir.contains(word) && !assembly.contains(word), "the code has a {word}:\n{ir}");
    }
    let loops = innermost_loops(&ir);
    assert!(loops.iter().any(|body| body.contains("@llvm.fma.v")), "no loop sums squares:\n{ir}");
    assert!(loops.iter().any(|body| body.contains("store <")), "no loop stores vectors:\n{ir}");
    for body in loops {
        assert!(body.contains("load <") && !body.contains("load float"), "{body}");
        assert!(!body.contains("store float") && !body.contains("insertelement"), "{body}");
    }
}

/// LLVM compiles it with its quick register allocator.
#[test]
fn a_kernel_of_thousands_of_branches_gives_the_same_bits() {
    let branch = |at| format!("    if x[0] > {at}:\n        y[{}] = x[1] + {at}\n", at % 4);
    let branches = String::from_iter((0..2100).map(branch));
    let source = text(&format!("def k(x: f32[2], y: Out[f32[4]]):\n{branches}"));
    let arguments = Arguments::of([("x", Array::new(DType::F32, &[2], [1001.5, 0.25]))]);
    let found = launch(&Kernel::new(&source, &Options::new()).unwrap(), &arguments).unwrap();
    assert_eq!(found[0].values(), [1000.25, 1001.25, 998.25, 999.25]);
}
