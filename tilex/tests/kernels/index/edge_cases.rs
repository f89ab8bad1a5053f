//! Inputs that have broken other implementations, and what an error leaves behind.

use super::naive;
use crate::support::{Arguments, Array, contrasting_variants, interpreter, launch, library, text};
use std::cell::Cell;
use tilex::DType::{BF16, F32, I32, I64};
use tilex::{ErrorKind, Kernel, Options, View};

fn kernels(name: &str) -> Vec<Kernel> {
    let source = library(name);
    let compiled = contrasting_variants().into_iter().map(|variant| variant.kernel(&source));
    compiled.chain([interpreter(&source)]).collect()
}

fn floats(shape: &[usize], values: &[f64]) -> Array {
    Array::new(F32, shape, values.iter().copied())
}

fn integers(values: &[i64]) -> Array {
    Array::from_bits(I64, &[values.len()], values.iter().map(|&value| value as u64))
}

#[track_caller]
fn assert_gives(kernels: &[Kernel], arguments: &Arguments, expected: &Array) {
    for kernel in kernels {
        assert_eq!(launch(kernel, arguments).unwrap()[0].difference(expected), None, "{kernel}");
    }
}

#[track_caller]
fn assert_fails(kernels: &[Kernel], arguments: &Arguments, kind: ErrorKind, words: &str) {
    for kernel in kernels {
        let error = launch(kernel, arguments).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{kernel}: {error:?}");
    }
}

#[test]
fn minus_one_is_the_last_and_no_other_index_wraps() {
    let x = floats(&[3], &[10.0, 20.0, 30.0]);
    let operations =
        ["take", "gather", "index_select", "scatter", "scatter_add", "index_add", "index_copy"];
    for name in operations {
        let (kernels, is_read) = (kernels(name), operations[..3].contains(&name));
        let arguments = |index: &[i64]| {
            let mut a = Arguments::of([("x", x.clone()), ("index", integers(index))]);
            let updates = if name.starts_with("index") { "source" } else { "src" };
            a.tensors.extend(
                (!is_read).then(|| (updates, Array::from_fn(F32, &[index.len()], |_| 1.0))),
            );
            if name == "take" { a } else { a.with("dim", 0) }
        };
        let updated = [10.0, 20.0, if name.ends_with("add") { 31.0 } else { 1.0 }];
        let expected = if is_read { floats(&[1], &[30.0]) } else { floats(&[3], &updated) };
        assert_gives(&kernels, &arguments(&[-1]), &expected);

        let bad = [3, -4, 1 << 32, (1 << 32) + 1, -(1 << 32), i64::MIN, i64::MAX];
        let places = (0..33)
            .map(|at| (33, at))
            .chain([0, 255, 512].map(|at| (513, at)))
            .chain([(5000, 4500)]);
        for ((len, at), value) in places.zip(bad.into_iter().cycle()) {
            let mut index = vec![-3; len];
            index[at..].fill(value);
            let words =
                format!("index {value} at position {at} is out of range for an axis of size 3");
            assert_fails(&kernels, &arguments(&index), ErrorKind::Index, &words);
        }
    }
}

#[test]
fn duplicates_all_count() {
    let source = Array::from_fn(F32, &[4, 2], |at| at as f64 + 1.0);
    let a =
        [("x", floats(&[2, 2], &[0.0; 4])), ("index", integers(&[0, 0, 1, 1])), ("source", source)];
    let expected = floats(&[2, 2], &[4.0, 6.0, 12.0, 14.0]);
    assert_gives(&kernels("index_add"), &Arguments::of(a).with("dim", 0), &expected);
}

#[test]
fn halves_accumulate_in_f32() {
    let kernels = kernels("index_add");
    for row in [&[][..], &[33]] {
        let filled = |rows, value| Array::from_fn(BF16, &[&[rows], row].concat(), |_| value);
        let a =
            [("x", filled(1, 0.0)), ("index", integers(&[0; 300])), ("source", filled(300, 1.0))];
        assert_gives(&kernels, &Arguments::of(a).with("dim", 0), &filled(1, 300.0));
    }
}

#[test]
fn nothing_to_pick_from() {
    let a = Arguments::of([("x", floats(&[0], &[])), ("index", integers(&[0]))]);
    assert_fails(&kernels("take"), &a, ErrorKind::Index, "axis of size 0");
    let (argmin, a) = (kernels("argmin"), Arguments::of([("x", floats(&[0, 3], &[]))]));
    assert_gives(&argmin, &a.clone().with("dim", 1), &integers(&[]));
    assert_fails(&argmin, &a.with("dim", 0), ErrorKind::Value, "empty");
}

#[test]
fn no_axis_at_all() {
    let a = Arguments::of([("x", floats(&[], &[3.0]))]);
    assert_gives(&kernels("softmax"), &a, &floats(&[], &[1.0]));
    assert_gives(&kernels("argmax"), &a, &Array::new(I64, &[], [0.0]));
}

#[test]
fn a_flat_position_follows_the_view_and_not_its_memory() {
    let data = [1f32, 2.0, 9.0, 4.0, 5.0, 6.0];
    let transposed = View::new(&data, &[6]).unwrap().strided(0, &[3, 2], &[1, 3]).unwrap();
    for kernel in kernels("argmax") {
        assert_eq!(kernel.call().arg(transposed).run().unwrap()[0].to_vec::<i64>().unwrap(), [4]);
    }
}

#[test]
fn a_row_past_two_to_the_31() {
    const SHAPE: [usize; 2] = [262_144, 8960];
    let mut data = vec![0u8; SHAPE[0] * SHAPE[1]];
    data[(SHAPE[0] - 1) * SHAPE[1]..].fill(7);
    let (x, index) = (View::new(&data, &SHAPE).unwrap(), View::new(&[262_143i32], &[1]).unwrap());
    for variant in contrasting_variants() {
        let kernel = variant.kernel(&library("index_select"));
        let y = kernel.call().arg(x).arg(0).arg(index).run().unwrap();
        assert_eq!(y[0].as_slice::<u8>().unwrap(), [7; SHAPE[1]]);
    }
}

#[test]
fn include_self() {
    let kernels = kernels("scatter_reduce");
    let rows = [
        ("amax", [[-2.0, 9.0, 5.0], [9.0, 9.0, 9.0]]),
        ("mean", [[-3.0, 9.0, 5.0], [1.0, 9.0, 7.0]]),
        ("prod", [[8.0, 9.0, 5.0], [72.0, 9.0, 45.0]]),
    ];
    let (x, src) = (floats(&[3], &[9.0; 3]), floats(&[3], &[-4.0, -2.0, 5.0]));
    let a = Arguments::of([("x", x), ("index", integers(&[0, 0, 2])), ("src", src)]).with("dim", 0);
    for (reduce, results) in rows {
        for (include_self, result) in results.iter().enumerate() {
            let a = a.clone().with_word("reduce", reduce).with("include_self", include_self);
            assert_gives(&kernels, &a, &floats(&[3], result));
        }
    }
}

#[test]
fn rows_with_no_index_row_are_copied() {
    let x = Array::from_fn(F32, &[8, 32, 16], |at| at as f64);
    let index = Array::from_fn(I32, &[4, 16, 8], |at| (at * 7 % 32) as f64);
    let src = Array::from_fn(F32, &index.shape, |at| -1.0 - at as f64);
    let expected = naive::put(&x, &naive::places(&x, 1, &index, &index.shape), &src);
    let a = Arguments::of([("x", x), ("index", index), ("src", src)]).with("dim", 1);
    assert_gives(&kernels("scatter"), &a, &expected);
}

#[test]
fn an_index_that_is_sorted_into_many_blocks_keeps_its_order() {
    let x = Array::from_fn(F32, &[3000, 100], |at| (at % 97) as f64 / 7.0);
    let index = Array::from_fn(I64, &[2000], |at| (at * at % 5999) as f64 - 3000.0);
    let source = Array::from_fn(F32, &[2000, 100], |at| (at % 89) as f64 / 3.0);
    let places = naive::places(&x, 0, &index, &source.shape);
    let sums = naive::combine(&x, &places, &source.values(), "sum", true);
    let copies = naive::put(&x, &places, &source);
    let a = Arguments::of([("x", x), ("index", index), ("source", source)]).with("dim", 0);
    assert_gives(&kernels("index_add"), &a, &sums);
    assert_gives(&kernels("index_copy"), &a, &copies);
}

#[test]
fn bad_counts_give_the_value_and_its_position() {
    let kernels = kernels("repeat_interleave");
    let a = |counts| Arguments::of([("x", floats(&[3], &[1.0; 3])), ("repeats", integers(counts))]);
    for a in [a(&[1, -2, 4]), a(&[1, -2, 4]).with("output_size", 3)] {
        assert_fails(&kernels, &a, ErrorKind::Value, "-2 at position 1");
    }
    assert_fails(&kernels, &a(&[1, 2, 4]).with("output_size", 5), ErrorKind::Value, "add up to 7");
}

#[test]
fn a_failed_update_in_place_leaves_its_tensor_as_it_was() {
    let cases =
        [("scatter_add", 1, &[40, 3][..]), ("scatter", 0, &[3, 40]), ("index_copy", 0, &[3])];
    for (name, dim, index_shape) in cases {
        let count = index_shape.iter().product();
        for kernel in kernels(name) {
            let (data, ones) = (vec![Cell::new(5f32); 1600], [1f32; 120]);
            let x = View::from_cells(&data, &[40, 40]).unwrap();
            let updates =
                View::new(&ones, if count == 3 { &[3, 40] } else { index_shape }).unwrap();
            let run = |last: i64| {
                let index = Vec::from_iter((1..count).map(|at| at as i64 % 39).chain([last]));
                let index = View::new(&index, index_shape).unwrap();
                kernel.call().arg(x).arg(dim).arg(index).arg(updates).arg(x).run().map(drop)
            };
            assert_eq!(run(40).unwrap_err().kind(), ErrorKind::Index);
            assert!(data.iter().all(|each| each.get() == 5.0), "{kernel}");
            run(39).unwrap();
            assert_eq!(data.iter().filter(|each| each.get() != 5.0).count(), 120, "{kernel}");
        }
    }
}

/// Only the pages that are updated can be touched, or this would take 256 GiB.
#[test]
#[allow(unsafe_code)]
fn an_update_in_place_touches_nothing_else() {
    const SHAPE: [usize; 2] = [1 << 26, 1024];
    let (bytes, flags) = (4 * SHAPE[0] * SHAPE[1], libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    let row = [2f32; SHAPE[1]];
    let (index, source) =
        (View::new(&[77i64], &[1]).unwrap(), View::new(&row, &[1, SHAPE[1]]).unwrap());
    let kernel = Kernel::new(&library("index_add"), &Options::new()).unwrap();
    // SAFETY: the mapping is this test's own. Any access outside the one page that it opens kills it.
    unsafe {
        let first = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0);
        assert_ne!(first, libc::MAP_FAILED);
        let (updated, page) =
            (first.cast::<[f32; SHAPE[1]]>().add(77), libc::sysconf(libc::_SC_PAGESIZE));
        let start = updated.map_addr(|address| address / page as usize * page as usize);
        assert_eq!(
            libc::mprotect(start.cast(), page as usize, libc::PROT_READ | libc::PROT_WRITE),
            0
        );
        let x = View::from_raw_parts(first.cast(), F32, &SHAPE, None, true).unwrap();
        kernel.call().arg(x).arg(0).arg(index).arg(source).arg(x).run().unwrap();
        assert_eq!(*updated, row);
        libc::munmap(first, bytes);
    }
}

#[test]
fn work_around_an_index_operation_needs_no_tensor_of_its_own() {
    let source = text(
        "def k(x: f32[A, N], index: i64[K], y: Out[f32[K, N]]):\n    \
         y[...] = exp(gather(x * 2, index, axis=0)) + 1\n",
    );
    let report = Kernel::new(&source, &Options::new()).unwrap().explain().unwrap().to_string();
    assert!(report.contains("P5 index-select") && report.contains("row copies"), "{report}");
    let assembled =
        Kernel::new(&source, &Options::new()).unwrap().emit(tilex::Emit::Packet).unwrap();
    assert!(!assembled.contains("phase2"), "one phase checks the index, and one does the rest");
}

#[test]
fn one_gathered_element_serves_as_a_scalar() {
    let source = crate::support::text(
        "def k(x: i64[R, M], at: i64[R, M], y: Out[f32[R, N]]):
    for r in parallel(R):
        picked = gather(x[r], at[r], axis=0)
        y[r, ::picked[0] % 2 + 1] = 1
",
    );
    let [x, at] =
        [[4.0, 7.0], [1.0, 0.0]].map(|values| Array::new(tilex::DType::I64, &[1, 2], values));
    let arguments = Arguments::of([("x", x), ("at", at)]).with("N", 4);
    let kernel = tilex::Kernel::new(&source, &tilex::Options::new().plan("width=8")).unwrap();
    assert_eq!(launch(&kernel, &arguments).unwrap()[0].values(), [1.0, 0.0, 1.0, 0.0]);
}
