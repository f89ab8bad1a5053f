//! Tensor files as people save them, and as we write them.

use crate::support::assert_fails;
use flate2::write::DeflateEncoder;
use rawzip::CompressionMethod;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use tilex_abi::DType;
use tilex_runtime::{Category, Result, Tensor, View, files};

fn read_bytes(bytes: &[u8], name: Option<&str>) -> Result<Tensor> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("with space.bin");
    fs::write(&path, bytes).unwrap();
    files::read(&path, name)
}

fn npy(version: u8, descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}  \n");
    let len = (header.len() as u32).to_le_bytes();
    let len = &len[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], len, header.as_bytes(), data].concat()
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn zip(method: CompressionMethod, members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut archive = rawzip::ZipArchiveWriter::new(&mut file);
    for &(name, bytes) in members {
        let (mut entry, sums) = archive.new_file(name).compression_method(method).start().unwrap();
        let mut summing = sums.wrap(std::io::sink());
        summing.write_all(bytes).unwrap();
        match method {
            CompressionMethod::STORE => entry.write_all(bytes).unwrap(),
            _ => DeflateEncoder::new(&mut entry, Default::default()).write_all(bytes).unwrap(),
        }
        entry.finish(summing.finish().unwrap().1).unwrap();
    }
    archive.finish().unwrap();
    file
}

fn names_in(folder: &Path) -> Vec<String> {
    let name =
        |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().map(name).collect();
    names.sort();
    names
}

#[test]
fn every_version_order_and_endianness_of_npy_reads_alike() {
    for version in 1..=3 {
        for (fortran, stored) in [("False", [1i32, 2, 3, 4, 5, 6]), ("True", [1, 4, 2, 5, 3, 6])] {
            let little = stored.map(i32::to_le_bytes).concat();
            for (descr, data) in
                [("'<i4'", little), ("\">i4\"", stored.map(i32::to_be_bytes).concat())]
            {
                // Between them the spellings give aligned and unaligned data.
                for shape in ["(2,3)", "(2, 3)", "(2, 3,)", "(2L, 3L)"] {
                    let tensor =
                        read_bytes(&npy(version, descr, fortran, shape, &data), None).unwrap();
                    assert_eq!(tensor.shape(), [2, 3]);
                    assert_eq!(tensor.view().as_ptr().addr() % 4, 0);
                    assert_eq!(tensor.view().to_vec::<i32>().unwrap(), [1, 2, 3, 4, 5, 6]);
                }
            }
        }
    }
}

#[test]
fn unusual_npy_shapes_and_dtypes_read_right() {
    let half = read_bytes(&npy(1, "'>f2'", "False", "()", &[0x3e, 0]), None).unwrap();
    assert!(half.shape().is_empty());
    assert_eq!(half.as_slice::<half::f16>().unwrap()[0].to_f32(), 1.5);
    assert_eq!(read_bytes(&npy(1, "'<f8'", "True", "(0, 3)", &[]), None).unwrap().shape(), [0, 3]);
    let flags = read_bytes(&npy(1, "'|b1'", "False", "(3,)", &[0, 1, 2]), None).unwrap();
    assert_eq!(flags.view().to_vec::<bool>().unwrap(), [false, true, true]);
    assert_fails(flags.as_slice::<bool>(), Category::Value, "copy it with `to_vec`");
}

#[test]
fn a_dtype_may_be_spelt_any_way_that_numpy_takes() {
    for (spellings, dtype) in [
        ("? |? bool", DType::Bool),
        ("b |b int8", DType::I8),
        ("B uint8", DType::U8),
        ("<h int16", DType::I16),
        ("=i i4 int32", DType::I32),
        ("<q <l int64 int", DType::I64),
        ("<e float16", DType::F16),
        ("<f f float32 single", DType::F32),
        ("<d float64 float", DType::F64),
    ] {
        for descr in spellings.split(' ') {
            let file = npy(1, &format!("'{descr}'"), "False", "()", &[0; 8]);
            assert_eq!(read_bytes(&file, None).unwrap().dtype(), dtype, "{descr}");
        }
    }
    let big = read_bytes(&npy(1, "'>f'", "False", "()", &1.5f32.to_be_bytes()), None).unwrap();
    assert_eq!(big.as_slice::<f32>().unwrap(), [1.5]);
}

#[test]
fn an_npz_file_gives_one_array_by_name() {
    let numbers = Vec::from_iter(0..40_000i32);
    let bytes = Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    let long = npy(1, "'<i4'", "False", "(40000,)", &bytes);
    let objects = npy(1, "'|O'", "False", "()", &[]);
    for method in [CompressionMethod::STORE, CompressionMethod::DEFLATE] {
        let members = [("notes.txt", &b"text"[..]), ("o.npy", &objects), ("a/w.npy", &long)];
        let file = zip(method, &members);
        for name in ["a/w", "a/w.npy"] {
            assert!(read_bytes(&file, Some(name)).unwrap().as_slice::<i32>().unwrap() == numbers);
        }
        assert_fails(read_bytes(&file, None), Category::Value, "2 tensors, so name one");
        assert_fails(read_bytes(&file, Some("w")), Category::Value, "the nearest are `a/w`");
        assert_fails(read_bytes(&file, Some("o")), Category::Value, "`o`: the array holds pickled");

        let mut alone = zip(method, &members[2..]);
        assert_eq!(read_bytes(&alone, None).unwrap().shape(), [40_000]);
        alone[5000] ^= 1;
        assert_fails(read_bytes(&alone, None), Category::Value, "damaged");
        for (members, words) in [
            (&[][..], "holds no tensors"),
            (&[("archive/data.pkl", &b"\x80"[..])], "PyTorch checkpoint"),
            (&[("a.npy", &long[..500])], "truncated"),
            (&[("a.npy", &[][..])], "not a .npy file"),
        ] {
            assert_fails(read_bytes(&zip(method, members), None), Category::Value, words);
        }
    }
}

#[test]
fn the_index_of_a_sharded_checkpoint_leads_to_the_shard() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("model")).unwrap();
    let [one, two] = [&[1i32], &[2]].map(|data| View::new(data, &[1]).unwrap());
    files::write(&at("model/1.safetensors"), &[("a", one), ("b", one)]).unwrap();
    files::write(&at("model/2.safetensors"), &[("b", two)]).unwrap();
    let index = r#"{"metadata": {"total_size": 8}, "weight_map": {"a": "1.safetensors",
        "b": "2.safetensors", "absent": "3.safetensors", "stale": "2.safetensors",
        "outside": "../1.safetensors", "circular": "index.json"}}"#;
    // As in a download cache, the index is a link to a file elsewhere.
    symlink(at("blob"), at("model/index.json")).unwrap();
    let read = |name| files::read(&at("model/index.json"), name);
    for text in [index.into(), format!("\u{feff}\r\n{}", index.replace('\n', "\r\n"))] {
        fs::write(at("blob"), text).unwrap();
        assert_eq!(read(Some("a")).unwrap().as_slice::<i32>().unwrap(), [1]);
        assert_eq!(read(Some("b")).unwrap().as_slice::<i32>().unwrap(), [2]);
    }
    assert_fails(read(None), Category::Value, "6 tensors, so name one");
    assert_fails(read(Some("stal")), Category::Value, "the nearest are `stale`");
    assert_fails(read(Some("stale")), Category::Value, "2.safetensors: there is no tensor");
    assert_fails(read(Some("absent")), Category::Io, "3.safetensors: No such file");
    assert_fails(read(Some("outside")), Category::Value, "outside its own folder");
    assert_fails(read(Some("circular")), Category::Value, "this is not a .npy");
    fs::write(at("blob"), r#"{"hidden_size": 8}"#).unwrap();
    assert_fails(read(Some("a")), Category::Value, "missing field `weight_map`");
}

#[test]
fn a_file_that_appears_during_the_work_is_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("k.o");
    let output = files::Rule::library().claim(&path, files::Kind::Object).unwrap();
    fs::write(&path, "mine").unwrap();
    assert_fails(output.stage(b"code"), Category::Io, "cannot replace");
    assert_eq!(names_in(folder.path()), ["k.o"]);
}

#[test]
#[cfg(target_os = "linux")]
fn extended_attributes_survive() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    fs::write(&path, "old and long").unwrap();
    rustix::fs::setxattr(&path, "user.origin", b"lab", rustix::fs::XattrFlags::empty()).unwrap();
    let output = files::Rule::command(true).claim(&path, files::Kind::Npy).unwrap();
    files::commit([output.stage(b"new").unwrap()]).unwrap();
    let mut value = [0u8; 3];
    rustix::fs::getxattr(&path, "user.origin", &mut value[..]).unwrap();
    assert_eq!((&value, fs::read(&path).unwrap()), (b"lab", b"new".into()));
}

#[test]
fn bad_files_say_what_is_wrong() {
    let holding = |descr: &str, shape: &str| npy(2, descr, "False", shape, &[0; 16]);
    for (bytes, words) in [
        (holding("'|O'", "(1,)"), "pickled Python objects"),
        (holding("[('a', '<f4')]", "(1,)"), "structured dtype"),
        (holding("'<c8'", "(1,)"), "complex numbers"),
        (holding("'<V2'", "(1,)"), "if they are bf16"),
        (holding("'<U1'", "(1,)"), "something other than numbers"),
        (holding("'<f4'", "(5,)"), "truncated: f32[5] takes 20 bytes, but only 16"),
        (holding("'<f4'", "(-1,)"), "expected the size of an axis"),
        (holding("'<f4'", "(99999999999, 99999999999)"), "too large"),
        (holding("'<f4'", "(1,1,1,1,1,1,1,1,1)"), "past the limit of 8"),
        (holding("'<f4'", &"(".repeat(70_000)), "past the limit of 65535"),
        (npy(4, "'<f4'", "False", "()", &[]), "version 4.0"),
        (vec![], "the file is empty"),
        (b"PK\x03\x04".to_vec(), "zip archive"),
        (b"version https://git-lfs".to_vec(), "Git LFS pointer"),
        (b"1,2,3\n".to_vec(), "with space.bin: this is not a .npy"),
        (safetensors("{}", &[]), "holds no tensors"),
        (safetensors("{oops", &[]), "header is damaged"),
        (
            safetensors(r#"{"a":{"dtype":"C64","shape":[],"data_offsets":[0,8]}}"#, &[0; 8]),
            "`a` is C64",
        ),
        (
            safetensors(r#"{"a":{"dtype":"U8","shape":[9],"data_offsets":[0,9]}}"#, &[0; 2]),
            "truncated",
        ),
    ] {
        assert_fails(read_bytes(&bytes, None), Category::Value, words);
    }
    assert_fails(read_bytes(&holding("'<f4'", "()"), Some("w")), Category::Value, "leave out `w`");
    let folder = tempfile::tempdir().unwrap();
    assert_fails(files::read(folder.path(), None), Category::Value, "not a regular file");
    assert_fails(files::read(&folder.path().join("no.npy"), None), Category::Io, "cannot read");
}

#[test]
fn a_cut_or_damaged_file_never_panics() {
    let mut random = fastrand::Rng::with_seed(5);
    let json = r#"{"a":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}}"#;
    let array = npy(1, "'<f4'", "True", "(2, 1)", &[0; 8]);
    let archive = zip(CompressionMethod::DEFLATE, &[("a.npy", &array)]);
    for file in [array, archive, safetensors(json, &[0; 8])] {
        assert!((0..file.len()).all(|len| read_bytes(&file[..len], None).is_err()));
        for _ in 0..500 {
            let mut damaged = file.clone();
            damaged[random.usize(..file.len())] = *random.choice(b"0189(),'\"{}[: \xff").unwrap();
            if let Ok(tensor) = read_bytes(&damaged, None) {
                assert!(tensor.view().to_bytes().unwrap().len() <= 8);
            }
        }
    }
}

#[test]
fn a_checkpoint_gives_one_tensor_by_name() {
    let header = r#"{"__metadata__":{"format":"pt"},
        "model.bias":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},
        "model.norm.weight":{"dtype":"I16","shape":[2],"data_offsets":[1,5]},
        "other":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[5,6]}}"#;
    for (before, after) in [("", ""), ("", " "), (" ", ""), ("\r\n\t ", " ")] {
        let file = safetensors(&format!("{before}{header}{after}"), &[9, 1, 0, 2, 0, 9]);
        let weight = read_bytes(&file, Some("model.norm.weight")).unwrap();
        assert_eq!(weight.as_slice::<i16>().unwrap(), [1, 2]);
        for wanted in ["norm", "model.norm.wieght"] {
            let words = "the nearest are `model.norm.weight`";
            assert_fails(read_bytes(&file, Some(wanted)), Category::Value, words);
        }
        assert_fails(read_bytes(&file, None), Category::Value, "3 tensors, so name one");
    }
}

#[test]
fn one_tensor_of_a_huge_checkpoint_costs_only_itself() {
    let huge = 1u64 << 38;
    let header = format!(
        r#"{{"small":{{"dtype":"U8","shape":[2],"data_offsets":[0,2]}},
            "huge":{{"dtype":"U8","shape":[{huge}],"data_offsets":[2,{}]}}}}"#,
        huge + 2
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    let start = safetensors(&header, &[5, 6]);
    fs::write(&file, &start).unwrap();
    file.as_file().set_len(start.len() as u64 + huge).unwrap();
    assert_eq!(files::read(file.path(), Some("small")).unwrap().as_slice::<u8>().unwrap(), [5, 6]);
}

#[test]
fn what_is_written_reads_back() {
    let mut random = fastrand::Rng::with_seed(6);
    let folder = tempfile::tempdir().unwrap();
    for shape in [&[][..], &[3], &[0, 3], &[2, 3]] {
        let mut tensors: Vec<_> =
            DType::ALL.iter().map(|&d| Tensor::zeros(d, shape).unwrap()).collect();
        let named: Vec<_> = (tensors.iter_mut())
            .map(|tensor| {
                let view = tensor.view_mut().unwrap();
                let bytes = (0..view.len() * view.dtype().size()).map(|_| random.u8(..));
                view.write_bytes(&bytes.collect::<Vec<_>>()).unwrap();
                let transposed = view.restride(0, &[3, 2], &[1, 3]);
                (view.dtype().name(), transposed.unwrap_or(view))
            })
            .collect();
        let (all, one) = (folder.path().join("all.safetensors"), folder.path().join("one.NPY"));
        files::write(&all, &named).unwrap();
        for (name, view) in named {
            let mut copies = vec![files::read(&all, Some(name)).unwrap()];
            if ![DType::BF16, DType::F8E4M3, DType::F8E5M2].contains(&view.dtype()) {
                files::write(&one, &[(name, view)]).unwrap();
                copies.push(files::read(&one, None).unwrap());
            }
            for copy in copies {
                assert_eq!((copy.dtype(), copy.shape()), (view.dtype(), view.shape()));
                assert_eq!(copy.view().to_bytes().unwrap(), view.to_bytes().unwrap());
            }
        }
    }
}

#[test]
fn an_npy_header_is_laid_out_as_numpy_expects() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npy");
    files::write(&path, &[("a", View::new(&[7i16], &[1]).unwrap())]).unwrap();
    let text = format!("{:117}\n", "{'descr': '<i2', 'fortran_order': False, 'shape': (1,), }");
    assert_eq!(
        fs::read(path).unwrap(),
        [b"\x93NUMPY\x01\0\x76\0", text.as_bytes(), &[7, 0]].concat()
    );
}

#[test]
fn a_failed_write_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    let view = View::new(&[half::bf16::ONE], &[1]).unwrap();
    let (one, two) = ([("y", view)], [("y", view); 2]);
    fs::create_dir(at("folder.safetensors")).unwrap();
    assert_fails(files::write(&at("y.npy"), &one), Category::Value, "use a .safetensors file");
    assert_fails(files::write(&at("y.npy"), &two), Category::Value, "one tensor, not 2");
    assert_fails(files::write(&at("y.txt"), &one), Category::Value, "must end in .npy or");
    assert_fails(files::write(&at("y.safetensors"), &two), Category::Value, "already taken");
    assert_fails(
        files::write(&at("no/y.safetensors"), &one),
        Category::Io,
        "folder does not exist",
    );
    assert_fails(files::write(&at("folder.safetensors"), &one), Category::Io, "not a regular");
    let endless = [("y", view.broadcast_to(&[1 << 58]).unwrap())];
    assert_fails(files::write(&at("y.safetensors"), &endless), Category::Io, "out of memory");
    let file = files::TensorFile::claim(&files::Rule::library(), &at("y.safetensors"), Vec::new());
    drop(file.unwrap().stage(&one).unwrap());
    assert_eq!(names_in(folder.path()), ["folder.safetensors"]);
}

#[test]
fn replacing_a_file_keeps_its_readers_links_and_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let [path, link, plain] = ["a.npy", "link.npy", "plain"].map(|name| folder.path().join(name));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    files::write(&path, &[("a", View::new(&[1i32; 5000], &[5000]).unwrap())]).unwrap();
    fs::write(&plain, "").unwrap();
    assert_eq!(mode(&path), mode(&plain));

    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();
    let mut old = files::read(&path, None).unwrap();
    files::write(&link, &[("a", old.view().restride(0, &[2], &[1]).unwrap())]).unwrap();
    assert_eq!(old.as_slice::<i32>().unwrap(), [1; 5000]);
    old.view_mut().unwrap().write_bytes(&[0; 20_000]).unwrap();
    assert_eq!(files::read(&path, None).unwrap().as_slice::<i32>().unwrap(), [1; 2]);
    assert!(link.is_symlink());
    assert_eq!(mode(&path), 0o640);
    assert_eq!(names_in(folder.path()), ["a.npy", "link.npy", "plain"]);
}
