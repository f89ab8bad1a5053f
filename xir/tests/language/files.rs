//! Sources as people save them, and reports as people read them.

use crate::harness::{accept, compile, run, shape};
use crate::trial;
use libtest_mimic::Trial;
use tilex_abi::{DType, DTypeSpec, Number, ParameterKind, Role, Size};
use tilex_xir::Module;
use tilex_xir::ir::{Kernel, ParamKind};

const CLEAN: &str = "\
def halve(v):
    return v / 2

def centre(x: T[*R, 2 * H + 1], y: Out[T[*R, 2 * H + 1]], by: T = -1 / 4):
    \"\"\"Subtract the mean.

    Then halve.
    \"\"\"
    for r in parallel(R):
        if by != 0:
            y[r, :] = halve(x[r, :] - \\
                mean(x[r, :]) * by)
";

pub fn trials() -> Vec<Trial> {
    vec![
        trial("files::line_endings_and_marks_change_nothing", line_endings),
        trial("files::tabs_indent", tabs),
        trial("files::declaration", declaration),
        trial("files::examples_in_the_reference_compile", reference),
        trial("files::report", report),
        trial("files::report_of_awkward_text", awkward_report),
        trial("files::damaged_sources_never_panic", damaged),
    ]
}

fn line_endings() {
    let clean = accept(CLEAN, |_, _| {});
    for source in [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', " \t\n"),
        CLEAN.replace(":\n", ":  # größer als 零 🙂\n"),
        CLEAN.trim_end().to_owned(),
        format!("{CLEAN}    \n\x0c\n  # the end"),
    ] {
        assert_eq!(accept(&source, |_, _| {}), clean, "{source:?}");
        let module = Module::parse(&source).unwrap();
        assert_eq!(module.kernels(), Module::parse(CLEAN).unwrap().kernels(), "{source:?}");
    }
}

fn tabs() {
    let without_sites = |source: &str| {
        let printed = accept(source, |_, _| {}).to_string();
        printed.split_whitespace().filter(|word| !word.starts_with('@')).collect::<String>()
    };
    assert_eq!(without_sites(&CLEAN.replace("    ", "\t")), without_sites(CLEAN));
    let mixed = Module::parse("def f():\n\ta = 1\n        b = 2\n").unwrap_err();
    assert!(mixed.message.contains("tabs and spaces") && mixed.site.line == 3, "{mixed}");
}

fn declaration() {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let module = shared(Module::parse(CLEAN).unwrap());
    let [kernel] = module.kernels() else { panic!("the helper is no kernel") };
    assert_eq!(kernel.docstring.as_deref(), Some("Subtract the mean.\n\nThen halve."));
    assert_eq!(kernel.site.to_string(), "4:5-4:11");
    let signature = &kernel.signature;
    let dims: Vec<_> = signature.dims.iter().map(|dim| (&*dim.name, dim.is_batch)).collect();
    assert_eq!(dims, [("R", true), ("H", false)]);
    let shape = vec![Size::dim(0), Size { terms: vec![(1, 2)], ..1.into() }];
    assert_eq!(signature.parameters[1].kind, ParameterKind::Tensor { role: Role::Out, shape });
    let default = Some(Number::Float(-0.25));
    assert_eq!(signature.parameters[2].kind, ParameterKind::Scalar { default });
    assert_eq!(signature.parameters[2].dtype, DTypeSpec::Variable(0));
}

fn reference() {
    let page = include_str!("../../../docs/language.md");
    let examples: Vec<_> = page.split("```python\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let code = example.split_once("```").unwrap().0;
        // A generic kernel has no one form here, but the tutorial's Python is run.
        match Module::parse(code).unwrap().kernels()[0].template {
            Some(_) => assert!(include_str!("../../../docs/tutorial.md").contains(code)),
            None => drop(accept(code, |_, _| {})),
        }
    }
}

fn rendered(source: &str) -> String {
    compile(source, |_, _| {}).unwrap_err().render("my kernels/k.tile", source)
}

fn report() {
    let source = CLEAN.replace("v / 2", "sqtr(v)");
    let expected = "\
error: `sqtr` is not defined
  --> my kernels/k.tile:2:12
   |
 2 |     return sqtr(v)
   |            ^^^^
   |
   = help: did you mean `sqrt`?
note: in this call of `halve`
  --> my kernels/k.tile:11:23
   |
11 |             y[r, :] = halve(x[r, :] - \\
   |                       ^^^^^^^^^^^^^^^^^";
    assert_eq!(rendered(&source), expected);
    assert_eq!(rendered(&format!("\u{feff}{}", source.replace('\n', "\r\n"))), expected);
}

fn awkward_report() {
    let (before, after) = ("é + ".repeat(100_000), " + 零".repeat(50_000));
    let report = rendered(&format!("def k(y: Out[f32]): y[...] = {before}\x1b[2J{after}"));
    assert!(report.contains("k.tile:1:400030") && report.contains("U+001B"), "{report}");
    assert!(report.len() < 1000 && !report.contains('\x1b'), "{report}");
}

/// Cuts up every case and splices it with pieces of the others.
fn damaged() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let text: String = paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let pieces = |case: &'_ str| -> Vec<String> {
        let lines =
            case.lines().skip(1).map(|line| line.split('#').next().unwrap().to_owned() + "\n");
        let characters: Vec<char> = lines.collect::<String>().chars().collect();
        let joins =
            |a: &char, b: &char| a.is_alphanumeric() && b.is_alphanumeric() || [*a, *b] == [' '; 2];
        characters.chunk_by(joins).map(String::from_iter).collect()
    };
    let cases: Vec<Vec<String>> = text.split("# --- ").skip(1).map(pieces).collect();
    let mut random = fastrand::Rng::with_seed(3);
    let mut accepted = 0;
    for _ in 0..15_000 {
        let mut case = random.choice(&cases).unwrap().clone();
        for _ in 0..random.usize(1..3) {
            let donor = if random.bool() { &case } else { random.choice(&cases).unwrap() };
            let (piece, at) = (random.choice(donor).unwrap().clone(), random.usize(..case.len()));
            case.splice(at..at + random.usize(0..2), (random.u8(..4) > 0).then_some(piece));
        }
        let source = case.concat();
        let outcome = match Module::parse(&source) {
            Ok(module) if module.kernels().len() != 1 => continue,
            _ => compile(&source, |_, _| {}),
        };
        match outcome {
            Ok(kernel) => {
                accepted += 1;
                // A large literal may have become a loop's bound.
                if source.split(|c: char| !c.is_ascii_digit()).all(|digits| digits.len() < 4) {
                    run_on_small_data(&kernel, &mut random);
                }
            }
            Err(error) => {
                assert!(error.render("k", &source).contains(&format!("k:{}:", error.site.line)))
            }
        }
    }
    assert!(accepted > 500, "only {accepted} damaged sources reached the verifier");
}

/// The interpreter panics at any access out of range, so a missing check would show.
fn run_on_small_data(kernel: &Kernel, random: &mut fastrand::Rng) {
    let dims: Vec<i64> = kernel.dims.keys().map(|_| random.i64(0..4)).collect();
    let mut data = Vec::new();
    for param in kernel.params.values().filter(|param| param.kind != ParamKind::Scratch) {
        let shape = shape(param, &dims);
        if shape.iter().any(|&size| size < 0) {
            return;
        }
        let values = if param.ty.dtype == DType::Bool || param.ty.dtype.is_unsigned() {
            0..2
        } else {
            -4..5
        };
        let element = |_| Number::Int(random.i64(values.clone()));
        data.push((0..shape.iter().product::<i64>()).map(element).collect());
    }
    if let Err(fault) = run(kernel, &dims, &data) {
        assert!(fault.line > 0, "{fault:?} has no site in\n{kernel}");
    }
}
