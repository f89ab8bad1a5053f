//! How long kernels take to compile and to come from the disk cache, how Cranelift's code compares
//! with LLVM's, and how compiling grows with a kernel's length. `docs/targets.md` has the method.
//!
//! `cargo bench -p tilex --bench compile -- [plan] [cold] [hit] [run] [growth]`

#[path = "../tests/aot/support/subject.rs"]
#[allow(dead_code)]
mod subject;

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use subject::{Filling, Subject, Tensor};
use tilex::{Backend, Options, Source};
use tilex_abi::{DType, ParameterKind};

const BACKENDS: [(&str, Backend); 2] = [("llvm", Backend::Llvm), ("cranelift", Backend::Cranelift)];
const PROCESSES: usize = 3;
const ROW: i64 = 1024;
const OTHER_DIMS: i64 = 16;

fn main() {
    let words: Vec<String> = env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [mode, kernel, backend, dims] = &words[..]
        && mode == "child"
    {
        return child(kernel, backend, dims == "bound");
    }
    let parts: [(&str, fn()); 5] =
        [("plan", plan), ("cold", cold), ("hit", hit), ("run", run), ("growth", growth)];
    for (name, part) in parts {
        if words.is_empty() || words.iter().any(|word| word == name) {
            part();
        }
    }
}

fn plan() {
    let title =
        "With bound and open dims, ms: from source to report, and what a given plan saves of that";
    table(title, ["bound", "search", "open", "search"], |name| {
        let subject = Subject::new(source(name), DType::F32);
        let bound = subject.bound(Options::new(), &arguments(&subject, ROW, OTHER_DIMS).0);
        let [bound, open] = [bound, Options::new()].map(|options| {
            let explain = |options: &Options| subject.kernel(options.clone()).explain().unwrap();
            let given = options.clone().plan_json(explain(&options).to_json());
            let time = |options: &Options| {
                let start = Instant::now();
                explain(options);
                milliseconds(start)
            };
            let pairs: Vec<_> = (0..15).map(|_| (time(&options), time(&given))).collect();
            let whole = median(pairs.iter().map(|pair| pair.0).collect());
            [whole, median(pairs.iter().map(|(searched, given)| searched - given).collect())]
        });
        [bound[0], bound[1], open[0], open[1]]
    });
}

fn cold() {
    for dims in ["bound", "open"] {
        let title = format!("Cold compile with {dims} dims, ms: first in a process, and later");
        table(&title, ["llvm", "cranelift", "ratio", "llvm", "cranelift", "ratio"], |name| {
            let [llvm, other] = BACKENDS.map(|(backend, _)| in_children(name, backend, dims, None));
            let [first, later] = [0, 1].map(|at| other[at] / llvm[at]);
            [llvm[0], other[0], first, llvm[1], other[1], later]
        });
    }
}

fn hit() {
    let folder = tempfile::tempdir().unwrap();
    table("Cache hit with open dims, ms", ["first", "later"], |name| {
        let measure = || in_children(name, "llvm", "open", Some(folder.path()));
        measure();
        let [first, later, _] = measure();
        [first, later]
    });
}

fn run() {
    table("A call on one thread with bound dims, us", ["llvm", "cranelift", "ratio"], |name| {
        let subject = Subject::library(name, DType::F32);
        let (dims, fresh) = arguments(&subject, ROW, OTHER_DIMS);
        let kernels = BACKENDS.map(|(_, backend)| {
            subject.kernel(subject.bound(Options::new().backend(backend).threads(1), &dims))
        });
        let mut samples = [const { Vec::new() }; 2];
        for _ in 0..15 {
            for (kernel, samples) in kernels.iter().zip(&mut samples) {
                // What is updated in place would drift to subnormals and infinities.
                let mut tensors = fresh.clone();
                let call = subject.call(kernel, &mut tensors);
                call.run().unwrap();
                let (start, mut calls) = (Instant::now(), 0);
                while start.elapsed() < Duration::from_millis(1) {
                    (0..10).for_each(|_| drop(call.run().unwrap()));
                    calls += 10;
                }
                samples.push(1e3 * milliseconds(start) / calls as f64);
            }
        }
        let [llvm, cranelift] = samples.map(median);
        [llvm, cranelift, cranelift / llvm]
    });
}

fn growth() {
    println!("\nA kernel ten times as long: ms to compile, and MiB of peak memory that it adds");
    for style in ["chain", "reductions", "stores"] {
        for (backend, _) in BACKENDS {
            let [[_, short, small], [_, long, large]] = [20, 200]
                .map(|lines| in_children(&format!("{style}:{lines}"), backend, "bound", None));
            println!(
                "{style:<11}{backend:<10} 20 lines {short:7.1} {small:6.1}   200 lines {long:7.1} \
                 {large:6.1}   ratio {:5.1} {:5.1}",
                long / short,
                large / small
            );
        }
    }
}

/// A library name, or `STYLE:LINES`.
fn source(name: &str) -> Source {
    let Some((style, lines)) = name.split_once(':') else {
        // As plain text, an operation's kernel takes no `dim`, and has the shapes that it declares.
        let library = Source::library(name).unwrap();
        return Source::text(library.name(), library.code()).select(name);
    };
    let line = |number: usize| match (style, number % 4) {
        ("reductions", 3) => "v = v - mean(v)".into(),
        ("stores", 3) => "y[r, :] = y[r, :] + v".into(),
        (_, 0 | 2) => format!("v = v * 0.{number}3 + x[r, :]"),
        _ => format!("v = where(v > 0.{number}, v, v * v)"),
    };
    let body: String =
        (0..lines.parse().unwrap()).map(|at| format!("        {}\n", line(at))).collect();
    let head = "def long(x: f32[R, N], y: InOut[f32[R, N]]):\n    for r in parallel(R):\n";
    let end = "        y[r, :] = y[r, :] + v\n";
    Source::text("long.tile", &format!("{head}        v = x[r, :]\n{body}{end}"))
}

/// The first tensor's rows are long if the kernel takes that, and otherwise all dims are alike.
fn arguments(subject: &Subject, long: i64, short: i64) -> (Vec<i64>, Vec<Tensor>) {
    let row = subject.signature.parameters.iter().find_map(|parameter| match &parameter.kind {
        ParameterKind::Tensor { shape, .. } => Some(shape.last()?.terms.first()?.0),
        ParameterKind::Scalar { .. } => None,
    });
    let dims = 0..subject.signature.dims.len();
    let uneven: Vec<i64> = dims.map(|dim| if Some(dim) == row { long } else { short }).collect();
    let even = vec![short; uneven.len()];
    let interpreter = subject.kernel(Options::new().backend(Backend::Interp));
    let tries = [(&uneven, Filling::Tame), (&uneven, Filling::Ones), (&even, Filling::Ones)];
    let suiting = tries.into_iter().find_map(|(dims, filling)| {
        let mut tensors = subject.tensors(dims, filling, 1 << 22)?;
        subject.call(&interpreter, &mut tensors).run().ok()?;
        Some((dims.clone(), tensors))
    });
    suiting.expect("some arguments suit the kernel")
}

/// Prints the milliseconds from a name to the end of its first call, twice, and the MiB that took.
fn child(name: &str, backend: &str, is_bound: bool) {
    let subject = Subject::new(source(name), DType::F32);
    // The call itself must take next to no time, and interpreting it next to no memory.
    let (dims, mut tensors) =
        if is_bound { arguments(&subject, ROW, 2) } else { arguments(&subject, 64, 2) };
    let backend = BACKENDS.iter().find(|(each, _)| *each == backend).unwrap().1;
    let options = subject.typed(Options::new().backend(backend).threads(1));
    let options = if is_bound { subject.bound(options, &dims) } else { options };
    let before = peak_mebibytes();
    let [first, later] = [(); 2].map(|()| {
        let start = Instant::now();
        let kernel = tilex::Kernel::new(&source(name), &options).unwrap();
        subject.call(&kernel, &mut tensors).run().unwrap();
        milliseconds(start)
    });
    println!("{first} {later} {}", peak_mebibytes() - before);
}

/// The medians of what [`child`] prints.
fn in_children(name: &str, backend: &str, dims: &str, cache: Option<&Path>) -> [f64; 3] {
    let runs = [(); PROCESSES].map(|()| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.env("TILEX_CACHE_DIR", cache.unwrap_or(Path::new("off")));
        let output = command.args(["child", name, backend, dims]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        text.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<f64>>()
    });
    [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at]).collect()))
}

fn table<const N: usize>(title: &str, heads: [&str; N], measure: impl Fn(&str) -> [f64; N]) {
    let show = |name: &str, row: [f64; N]| {
        println!("{name:<20}{}", row.map(|figure| format!("{figure:11.3}")).concat());
    };
    println!("\n{title}\n{:20}{}", "", heads.map(|head| format!("{head:>11}")).concat());
    let mut columns = [const { Vec::new() }; N];
    for name in tilex::library() {
        let row = measure(&name);
        show(&name, row);
        columns.iter_mut().zip(row).for_each(|(column, figure)| column.push(figure));
    }
    let mean_logarithm =
        |column: &Vec<f64>| column.iter().map(|x| x.ln()).sum::<f64>() / column.len() as f64;
    show("median", columns.clone().map(median));
    // Noise can make a difference negative, and then there is no such mean.
    if columns.iter().flatten().all(|&figure| figure > 0.0) {
        show("geometric mean", columns.each_ref().map(|column| mean_logarithm(column).exp()));
    }
    show("greatest", columns.map(|column| column.into_iter().fold(0.0, f64::max)));
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[samples.len() / 2] + samples[(samples.len() - 1) / 2]) / 2.0
}

fn milliseconds(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// NaN where there is no `/proc`.
fn peak_mebibytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    line.map_or(f64::NAN, |line| {
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    })
}
