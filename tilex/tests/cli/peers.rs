//! `measure` against PyTorch and NumPy. No test depends on a time.

use crate::support::{Folder, assert_contains};

const KERNEL: &str = "
def scale(x: T[...], total: InOut[f32[()]], y: Out[T[...]], axis: i64 = 0, by: f32 = 2):
    y[...] = cumsum(x, axis=axis) * by
    total += 1
";
const FUNCTIONS: &str = "\u{feff}
def right(x, total, by, axis=0):
    total += 1
    return x.cumsum(axis) * by

def wrong(x, total):
    total += 1
    return x

def greedy(x, total, absent): pass
";
const LOOK: &str = "measure k.tile --set x.ndim=1 --set x_0=9 --set by=3 --quick";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("k.tile", KERNEL);
    folder.write("mine.py", FUNCTIONS.replace('\n', "\r\n"));
    folder
}

#[test]
fn a_users_function_is_timed_checked_and_kept() {
    let folder = folder();
    // Inductor takes many seconds to start.
    let is_full = std::env::var_os("TILEX_TEST_FULL").is_some_and(|value| value != "0");
    let (option, last) =
        if is_full { ("", "default / compile") } else { ("--against aten", "default / aten") };
    assert_contains(
        &folder.tilex(&format!("{LOOK} --torch mine.py:right {option} -o out")).ok(),
        &[last],
    );
    folder.tilex("audit out --replay").ok();
    let mut artifacts = std::fs::read_dir(folder.path("out/artifacts")).unwrap();
    assert!(artifacts.any(|file| {
        std::fs::read_to_string(file.unwrap().path()).is_ok_and(|text| text.contains("def right"))
    }));
}

#[test]
fn a_function_that_does_not_fit_is_refused() {
    let folder = folder();
    for (word, phrase) in [
        ("mine.py", "FILE.py:FUNCTION"),
        ("absent.py:right", "cannot read"),
        ("mine.py:wrong", "the oracle has"),
        ("mine.py:greedy", "has to take the tensors x, total"),
    ] {
        folder.tilex(&format!("{LOOK} --torch {word} --against aten")).fails(1, &[phrase]);
    }
}

#[test]
fn an_unstable_peer_passes_with_ties() {
    let folder = Folder::new();
    folder.write(
        "e.toml",
        "version = 1
         boundary = 'host'
         arm = [{ name = 'tilex' }, { name = 'numpy', peers = ['numpy'] }]
         [[case]]
         kernel = 'sort'
         set = { x_0 = 2, x_1 = 300, descending = true, T = 'f16' }
         inputs.x = { kind = 'normal' }",
    );
    folder.tilex("measure e.toml --quick -o out").ok();
    folder.tilex("audit out --replay").ok();
}

#[test]
fn an_index_operation_is_measured_along_the_middle_of_three_axes() {
    let dims = "--set O=2 --set A=5 --set I=3 --set K=4";
    let table = Folder::new().tilex(&format!("measure index_select {dims} --quick")).ok();
    assert_contains(&table, &["index_select 2x5x3"]);
}
