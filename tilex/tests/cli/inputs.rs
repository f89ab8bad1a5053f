//! Tensor files as people save them.

use crate::support::{Finished, Folder, TILEX};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

const COPY: &str = "def copy(x: T[*R], y: Out[T[*R]]):\n    y[...] = x\n";

/// A file as NumPy lays it out.
fn npy(version: u8, descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let fortran = if fortran { "True" } else { "False" };
    let fields = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}");
    let length_bytes = if version == 1 { 2 } else { 4 };
    let length = 128 - 8 - length_bytes;
    let header = format!("{fields:0$}\n", length - 1);
    let length = &length.to_le_bytes()[..length_bytes];
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()
}

#[test]
fn every_kind_of_npy_file_reads_right() {
    let folder = Folder::new();
    folder.write("copy.tile", COPY);
    let little = [1i16, 2, 3, 4, 5, 6].map(i16::to_le_bytes).concat();
    let big = [1.5f32, -2.0].map(f32::to_be_bytes).concat();
    for (file, shown) in [
        (npy(1, "<i2", false, "(2, 3)", &little), "i16[2, 3] = [1, 2, 3, 4, 5, 6]"),
        (npy(2, "<i2", false, "(6,)", &little), "i16[6] = [1, 2, 3, 4, 5, 6]"),
        (npy(3, "<i2", true, "(2, 3)", &little), "i16[2, 3] = [1, 3, 5, 2, 4, 6]"),
        (npy(1, ">f4", false, "(2,)", &big), "f32[2] = [1.5, -2.0]"),
        (npy(1, "<f2", false, "(1,)", &[0x00, 0x3e]), "f16[1] = [1.5]"),
        (npy(1, "|b1", false, "(2,)", &[1, 0]), "bool[2] = [True, False]"),
        (npy(1, "<f8", false, "()", &3f64.to_le_bytes()), "f64[] = [3.0]"),
        (npy(1, "<f4", false, "(0, 3)", &[]), "f32[0, 3] = []"),
        (npy(1, "|u1", false, "(9,)", &[7; 9]), "u8[9] = [7, 7, 7, 7, 7, 7, 7, 7, ...]"),
    ] {
        folder.write("in.npy", file);
        assert_eq!(folder.tilex("run copy.tile x=in.npy").ok(), format!("y: {shown}\n"));
    }
}

#[test]
fn a_file_that_cannot_be_used_is_status_1() {
    let folder = Folder::new();
    folder.write("objects.npy", npy(1, "|O", false, "(1,)", &[0; 8]));
    folder.write("cut.npy", npy(1, "<f4", false, "(2, 4)", &[0; 20]));
    for (file, phrase) in [
        ("objects.npy", "object"),
        ("cut.npy", "cut.npy"),
        ("absent.npy", "No such file"),
        ("absent.safetensors:w", "absent.safetensors: No such file"),
        ("absent.npz:w", "absent.npz: No such file"),
        ("absent.index.json:w", "absent.index.json: No such file"),
        ("double.tile", "not a .npy, .npz or safetensors"),
        ("model.safetensors", "norm.weight"),
        ("model.safetensors:norm.wieght", "norm.weight"),
    ] {
        folder.tilex(&format!("run softmax x={file}")).fails(1, &["for `x`", phrase]);
    }
}

#[test]
fn a_wrong_dtype_or_shape_names_the_argument() {
    let folder = Folder::new();
    folder.save("wide.npy", &[1f64; 8], &[2, 4]);
    (folder.tilex("run swiglu x=x.npy u=wide.npy"))
        .fails(1, &["`u` is f64, but must be f32", "astype(\"float32\")"]);
    folder.save("short.npy", &[1f32; 3], &[3]);
    folder.tilex("run rmsnorm x=x.npy w=short.npy").fails(1, &["`w` has shape [3]", "N = 4"]);
    folder.tilex("run softmax x=x.npy --set N=5").fails(1, &["N = 5"]);
    folder.tilex("run route_topk logits=x.npy").fails(1, &["K=8"]);
    folder.tilex("run route_topk logits=x.npy K=5").fails(1, &["K > E: there are more picks"]);
}

#[test]
fn paths_and_tensor_names_may_hold_anything() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("run 1: lr=3")).unwrap();
    folder.write("run 1: lr=3/a:b.bin", folder.read("model.safetensors"));
    let (input, output) = ("x=run 1: lr=3/a:b.bin:other:weight", "run 1: lr=3/y=2:0.npy");
    folder.tilex_with(&["run", "double.tile", input, "-o", &format!("y={output}")]).ok();
    assert_eq!(folder.load::<f32>(output, None), [4.0; 4]);

    if cfg!(target_os = "linux") {
        let name = OsStr::from_bytes(b"caf\xe9.npy");
        std::fs::copy(folder.path("w.npy"), folder.path("").join(name)).unwrap();
        let mut command = folder.command(TILEX);
        command.args(["run", "double.tile"]).arg(OsStr::from_bytes(b"x=caf\xe9.npy"));
        let printed = Finished::from(command.output().unwrap()).ok();
        assert_eq!(printed, "y: f32[4] = [2.0, 2.0, 2.0, 2.0]\n");
    }
}
