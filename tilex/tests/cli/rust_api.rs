//! Calls from Rust: arguments, overlap, threads and errors.

use crate::support::{DOUBLE, assert_contains};
use std::cell::Cell;
use tilex::{Argument, Backend, DType, ErrorKind, Kernel, Options, Source, View};

fn compile(code: &str, options: &Options) -> Kernel {
    Kernel::new(&Source::text("test.tile", code), options).unwrap()
}

fn on_each_backend(code: &str) -> [Kernel; 2] {
    [Backend::Llvm, Backend::Interp].map(|backend| compile(code, &Options::new().backend(backend)))
}

#[test]
fn one_kernel_serves_every_dtype_length_and_stride() {
    for double in on_each_backend(DOUBLE) {
        let data: Vec<i32> = (0..40).collect();
        let whole = View::new(&data, &[40]).unwrap();
        for length in 0..10 {
            for (offset, strides) in [(0, [length as isize, 1]), (1, [20, 1]), (39, [-1, -2])] {
                let x = whole.strided(offset, &[2, length], &strides).unwrap();
                let expected = Vec::from_iter(x.to_vec::<i32>().unwrap().iter().map(|v| 2 * v));
                assert_eq!(
                    double.call().arg(x).run().unwrap()[0].to_vec::<i32>().unwrap(),
                    expected
                );
            }
        }
        let y = double.call().arg(View::new(&[0.25f64], &[]).unwrap()).run().unwrap();
        assert_eq!(y[0].to_string(), "f64[] = [0.5]");
    }
}

#[test]
fn overlapping_inputs_are_read_first() {
    let reverse = "def reverse(x: i32[N], y: Out[i32[N]]):\n    for i in parallel(N):\n        y[i] = x[N - 1 - i]\n";
    for reverse in on_each_backend(reverse) {
        let cells = [1, 2, 3, 4, 5].map(Cell::new);
        let [head, tail] =
            [&cells[..4], &cells[1..]].map(|part| View::from_cells(part, &[4]).unwrap());
        reverse.call().arg(head).arg(tail).run().unwrap();
        assert_eq!(cells.each_ref().map(Cell::get), [1, 4, 3, 2, 1]);
        reverse.call().arg(head).arg(head).run().unwrap();
        assert_eq!(cells.each_ref().map(Cell::get), [2, 3, 4, 1, 1]);
    }
}

#[test]
fn an_input_stays_in_place_unless_the_plan_was_given() {
    let searched = compile(DOUBLE, &Options::new());
    let given = compile(DOUBLE, &Options::new().plan_json(searched.explain().unwrap().to_json()));
    for (kernel, stays) in [(searched, true), (given, false)] {
        let mut data = [1f32, 2.0];
        let both = View::new_mut(&mut data, &[2]).unwrap();
        let mut call = kernel.call();
        call.arg(both).arg(both).run().unwrap();
        assert_eq!(call.explain().unwrap().to_string().contains("`y` is `x`, in place"), stays);
        assert_eq!(data, [2.0, 4.0]);
    }
}

#[test]
fn threads_with_small_stacks_share_a_kernel_from_its_first_call() {
    let nested = DOUBLE.replace("x + x", &format!("{}x + x{}", "(".repeat(150), ")".repeat(150)));
    let double = &compile(&nested, &Options::new());
    std::thread::scope(|scope| {
        for value in 0..4 {
            let call = move || {
                let x = [value; 33];
                let y = double.call().arg(View::new(&x, &[33]).unwrap()).run().unwrap();
                assert_eq!(y[0].as_slice::<i32>().unwrap(), [2 * value; 33]);
            };
            std::thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, call).unwrap();
        }
    });
}

#[test]
fn a_kernel_may_have_many_parameters() {
    let names = Vec::from_iter((0..20).map(|i| format!("a{i}")));
    let (declared, sum) = (names.join(": i64, "), names.join(" + "));
    let code = format!("def total(y: Out[i64[1]], {declared}: i64):\n    y[0] = {sum}\n");
    for total in on_each_backend(&code) {
        let mut call = total.call();
        (0..19).fold(call.arg(Argument::default()), |call, value| call.arg(value)).named("a19", 19);
        assert_eq!(call.run().unwrap()[0].as_slice::<i64>().unwrap(), [190]);
    }
}

#[test]
fn output_types_are_known_without_running() {
    let route = Kernel::new(&Source::library("route_topk").unwrap(), &Options::new()).unwrap();
    let logits = View::new(&[0f64; 24], &[2, 3, 4]).unwrap();
    let types = route.call().arg(logits).named("K", 2).output_types().unwrap();
    assert_eq!(types, [(DType::F64, vec![2, 3, 2]), (DType::I32, vec![2, 3, 2])]);
}

#[test]
fn output_types_owe_nothing_to_earlier_calls() {
    let route = Kernel::new(&Source::library("route_topk").unwrap(), &Options::new()).unwrap();
    let (wide, narrow, mut weights) = ([0f64; 24], [0f32; 24], [0f32; 18]);
    let weights = View::new_mut(&mut weights, &[6, 3]).unwrap();
    let read_only = View::new(&narrow[..18], &[6, 3]).unwrap();
    let softmax = Kernel::new(&Source::library("softmax").unwrap(), &Options::new()).unwrap();
    let logits = View::new(&narrow, &[6, 4]).unwrap();
    for _ in 0..2 {
        for x in [logits, View::new(&narrow, &[4, 6]).unwrap(), View::new(&wide, &[6, 4]).unwrap()]
        {
            for _ in 0..2 {
                let types = softmax.call().arg(x).output_types().unwrap();
                assert_eq!(types, [(x.dtype(), x.shape().to_vec())]);
            }
        }
        // An output settles `K`, and so does a name. Neither is remembered for a call without it.
        let types = route.call().arg(logits).arg(weights).output_types().unwrap();
        assert_eq!(types, [(DType::I32, vec![6, 3])]);
        assert!(route.call().arg(logits).arg(read_only).output_types().is_err());
        assert_eq!(route.call().arg(logits).named("K", 2).output_types().unwrap()[1].1, [6, 2]);
        assert!(route.call().arg(logits).output_types().is_err());
    }
}

#[test]
fn a_parameter_that_was_named_can_be_skipped() {
    let code = "def add(x: i32[N], y: Out[i32[N]], plus: i32):\n    y[:] = x + plus\n";
    let (add, mut y) = (compile(code, &Options::new().backend(Backend::Interp)), [0; 2]);
    let (x, output) = (View::new(&[6, 8], &[2]).unwrap(), View::new_mut(&mut y, &[2]).unwrap());
    add.call().named("y", output).arg(x).arg(Argument::default()).arg(1).run().unwrap();
    assert_eq!(y, [7, 9]);
}

#[test]
fn mistakes_in_a_call_have_kinds() {
    let code = "def divide(x: i32[N], y: Out[i32[N]], by: i32):\n    y[:] = x // by\n";
    let x = View::new(&[6, 8], &[2]).unwrap();
    for divide in on_each_backend(code) {
        let skip = Argument::default();
        for (outcome, kind, phrase) in [
            (divide.call().arg(x).run(), ErrorKind::Type, "`by: i32`"),
            (divide.call().arg(x).named("x", x).run(), ErrorKind::Type, "passed twice"),
            (divide.call().arg(x).arg(skip).arg(1).arg(2).run(), ErrorKind::Type, "too many"),
            (divide.call().named("bye", 1).run(), ErrorKind::Type, "x, y, by, N"),
            (divide.call().named("N", 1.5).run(), ErrorKind::Type, "whole number"),
            (divide.call().arg(x).named("by", usize::MAX).run(), ErrorKind::Value, "cannot hold"),
            (divide.call().arg(x).arg(x).arg(1).run(), ErrorKind::Value, "read-only"),
            (divide.call().arg(x).named("by", 0).run(), ErrorKind::ZeroDivision, "x // by"),
        ] {
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), kind, "{error}");
            assert_contains(&error.to_string(), &[phrase]);
        }
    }
}

#[test]
fn mistakes_in_the_options_have_kinds() {
    let source = Source::library("rmsnorm").unwrap();
    for (options, kind) in [
        (Options::new().set("n", 4), ErrorKind::Type),
        (Options::new().set("T", 4), ErrorKind::Type),
        (Options::new().set("eps", DType::F32), ErrorKind::Type),
        (Options::new().set("N", -4), ErrorKind::Value),
        (Options::new().threads(0), ErrorKind::Value),
        (Options::new().plan("width=5"), ErrorKind::Plan),
        (Options::new().plan_json("[]"), ErrorKind::Plan),
    ] {
        assert_eq!(Kernel::new(&source, &options).unwrap_err().kind(), kind, "{options:?}");
    }
}

#[test]
fn a_call_like_the_last_is_still_checked() {
    let code = "def shift(x: f32[N], y: Out[f32[N]], by: f32):\n    y[...] = x[::-1] * by\n";
    let kernel = Kernel::new(&Source::text("k.tile", code), &Options::new()).unwrap();
    let mut cells = [1f32, 2.0, 3.0, 4.0, 0.0, 0.0];
    let whole = View::new_mut(&mut cells, &[6]).unwrap();
    let pair = |offset, step| whole.strided(offset, &[2], &[step]).unwrap();
    let run = |x: View, y: View, by: f32| {
        kernel.call().arg(x).arg(y).arg(by).run().map(|_| y.to_vec::<f32>().unwrap())
    };
    assert_eq!(run(pair(0, 1), pair(4, 1), 1.0).unwrap(), [2.0, 1.0]);
    assert_eq!(run(pair(2, 1), pair(4, 1), 1.0).unwrap(), [4.0, 3.0]);
    assert_eq!(run(pair(0, 2), pair(4, 1), 1.0).unwrap(), [3.0, 1.0]);
    assert!(run(pair(0, 1), pair(4, 1), 0.0).unwrap()[0].is_sign_positive());
    assert!(run(pair(0, 1), pair(4, 1), -0.0).unwrap()[0].is_sign_negative());
    run(pair(0, 1), pair(4, 1), 1.0).unwrap();
    assert!(run(pair(0, 1), View::new(&[0f32; 2], &[2]).unwrap(), 1.0).is_err());
    assert!(run(View::new(&[0i32; 2], &[2]).unwrap(), pair(4, 1), 1.0).is_err());
    assert!(kernel.call().arg(pair(0, 1)).arg(pair(4, 1)).arg(1.0).named("N", 3).run().is_err());
    assert_eq!(run(pair(0, 1), pair(1, 1), 1.0).unwrap(), [2.0, 1.0]);
}
