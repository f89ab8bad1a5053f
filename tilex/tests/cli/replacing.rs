//! When an output may replace what is there, for every command that writes.

use crate::support::{DOUBLE, Finished, Folder, TILEX, assert_contains};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;

const RUN: &str = "run double.tile x=x.npy --backend interp";
const COMPILE: &str = "compile double.tile --backend cranelift --symbol twice";
const MEASURE: &str = "measure double.tile --set R=3 --set N=9 --backend cranelift --quick";
const NOBODY: u32 = 65534;

/// Each command with the name of a file that it writes.
fn writers() -> [(String, &'static str); 9] {
    [
        (format!("{RUN} -o y.npy"), "y.npy"),
        (format!("{RUN} -o y.safetensors"), "y.safetensors"),
        (format!("{COMPILE} --emit asm -o k.s"), "k.s"),
        (format!("{COMPILE} --emit obj -o k.o"), "k.o"),
        (format!("{COMPILE} --emit obj -o beside.o"), "beside.h"),
        (format!("{COMPILE} --emit so -o k.so"), "k.so"),
        ("compile take --emit ascendc -o .".into(), "CMakeLists.txt"),
        (format!("{MEASURE} --save-plan p.json"), "p.json"),
        ("calibrate --seconds 1 -o c.json".into(), "c.json"),
    ]
}

#[track_caller]
fn assert_refused(folder: &Folder, line: &str, file: &str, phrase: &str) {
    let before = (folder.listing(), folder.read(file));
    folder.tilex(line).fails(1, &["cannot replace", phrase, "--force"]);
    assert!((folder.listing(), folder.read(file)) == before, "{line}");
}

fn set_mode(folder: &Folder, name: &str, mode: u32) {
    fs::set_permissions(folder.path(name), Permissions::from_mode(mode)).unwrap();
}

/// Runs `tilex` subject to file permissions, even as root.
#[allow(unsafe_code)]
fn unprivileged(folder: &Folder, line: &str) -> Finished {
    let mut command = folder.command(TILEX);
    // SAFETY: the child only makes a system call. It fails for a user who lacks the right anyway.
    unsafe {
        command.pre_exec(|| {
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_CAPBSET_DROP, /* CAP_DAC_OVERRIDE */ 1usize);
            Ok(())
        })
    };
    command.args(line.split(' ')).output().unwrap().into()
}

#[test]
fn each_output_replaces_its_own_kind_and_another_only_by_force() {
    let folder = Folder::new();
    let checkpoint = folder.read("model.safetensors");
    for (line, file) in writers() {
        for foreign in [b"int main(void) { return 0; }\n", &checkpoint[..]] {
            folder.write(file, foreign);
            assert_refused(&folder, &line, file, file);
        }
        folder.tilex(&format!("{line} --force")).ok();
        assert_ne!(folder.read(file), checkpoint);
        folder.tilex(&line).ok();
    }
}

#[test]
fn an_output_replaces_an_empty_file_or_one_made_with_other_settings() {
    let folder = Folder::new();
    for form in ["xir", "packet", "clif", "asm", "obj", "so"] {
        folder.write(form, "");
        let compile = |set: &str| {
            folder.tilex(&format!("{COMPILE} --emit {form} -o {form} {set}")).ok();
            folder.read(form)
        };
        assert_ne!(compile("--set T=f32"), compile("--set T=f64"), "{form}");
    }
    for _ in 0..2 {
        folder.tilex(&format!("{COMPILE} --emit obj -o mac.o --target arm64-macos")).ok();
    }
    assert_refused(&folder, &format!("{COMPILE} --emit obj -o so"), "so", "not an object file");
    assert_refused(&folder, &format!("{COMPILE} --emit xir -o obj.h"), "obj.h", "not a listing");
}

#[test]
fn code_that_tilex_did_not_write_is_kept() {
    let folder = Folder::new();
    folder.tilex(&format!("{COMPILE} --emit obj -o k.o")).ok();
    folder.write("mine.c", "int mine(void) { return 1; }\n");
    for line in ["-c mine.c -o mine.o", "-shared -fPIC mine.c k.o -o both.so"] {
        assert!(folder.command("cc").args(line.split(' ')).status().unwrap().success());
    }
    assert_refused(&folder, &format!("{COMPILE} --emit obj -o mine.o"), "mine.o", "tilex wrote");
    assert_refused(&folder, &format!("{COMPILE} --emit so -o both.so"), "both.so", "tilex wrote");
}

#[test]
fn a_tensor_file_is_kept_if_it_holds_more_than_is_written() {
    let folder = Folder::new();
    for output in ["y=model.safetensors:probs", "y=model.safetensors", "model.safetensors"] {
        let line = format!("{RUN} -o {output}");
        assert_refused(&folder, &line, "model.safetensors", "`norm.weight`, `other:weight`");
    }
    let line = format!("{RUN} -o y=model.safetensors:norm.weight");
    assert_refused(&folder, &line, "model.safetensors", "lost (`other:weight`)");

    let header =
        br#"{"__metadata__":{"step":"9"},"y":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}"#;
    folder.write("y.safetensors", [&header.len().to_le_bytes()[..], header, &[7]].concat());
    assert_refused(&folder, &format!("{RUN} -o y.safetensors"), "y.safetensors", "metadata");

    folder.write("two.npy", folder.read("w.npy").repeat(2));
    assert_refused(&folder, &format!("{RUN} -o two.npy"), "two.npy", "of one tensor");
}

#[test]
fn an_input_is_kept_under_any_of_its_names() {
    let folder = Folder::new();
    symlink("x.npy", folder.path("soft.npy")).unwrap();
    fs::hard_link(folder.path("x.npy"), folder.path("hard.npy")).unwrap();
    for name in ["x.npy", "./x.npy", "soft.npy", "hard.npy"] {
        assert_refused(&folder, &format!("{RUN} -o y={name}"), "x.npy", "an input");
    }
    for form in ["obj", "so", "xir"] {
        let line = format!("{COMPILE} --emit {form} -o double.tile");
        assert_refused(&folder, &line, "double.tile", "an input");
    }
    folder.save("shard.safetensors", &[1f32], &[1]);
    folder.write("index.json", r#"{"weight_map": {"only": "shard.safetensors"}}"#);
    let line = "run double.tile x=index.json:only --set R=1 -o y=shard.safetensors:only";
    assert_refused(&folder, line, "shard.safetensors", "an input");

    folder.tilex(&format!("{MEASURE} --save-plan p.json")).ok();
    let line = format!("{MEASURE} --plan p.json --save-plan p.json");
    assert_refused(&folder, &line, "p.json", "an input");

    folder.tilex(&format!("{RUN} -o y=x.npy --force")).ok();
    assert_eq!(folder.load::<f32>("x.npy", None)[..2], [2.0, 4.0]);
}

#[test]
fn an_edited_output_is_kept() {
    let folder = Folder::new();
    let texts = writers().into_iter().filter(|(_, file)| {
        [".s", ".h", ".txt", ".json"].iter().any(|extension| file.ends_with(extension))
    });
    for (line, file) in texts {
        folder.tilex(&line).ok();
        let text = String::from_utf8(folder.read(file)).unwrap();
        let (front, back) = text.split_at(text.len() / 2);
        for edited in [format!("{text}mine\n"), format!(" {text}"), format!("{front}1{back}")] {
            folder.write(file, edited);
            assert_refused(&folder, &line, file, "edited");
        }
    }
}

#[test]
fn a_sealed_listing_still_assembles() {
    let folder = Folder::new();
    let line = "compile double.tile --backend llvm --symbol twice --emit asm -o k.s";
    folder.tilex(line).ok();
    assert_contains(&String::from_utf8(folder.read("k.s")).unwrap(), &["tilex listing sha256:"]);
    assert!(folder.command("cc").args(["-c", "k.s"]).status().unwrap().success());
}

#[test]
fn the_library_follows_the_rule() {
    let folder = Folder::new();
    let source = tilex::Source::text("k.tile", DOUBLE);
    let object = tilex::Kernel::new(&source, &tilex::Options::new()).unwrap().export().unwrap();
    object.save(folder.path("k.o")).unwrap();
    object.save(folder.path("k.o")).unwrap();
    let error = object.save(folder.path("double.tile")).unwrap_err();
    assert_contains(&error.to_string(), &["not an object file", "remove it first"]);
}

#[test]
fn a_calibration_with_no_seal_is_recognised() {
    let folder = Folder::new();
    folder.write("c.json", include_str!("version1/calibration.json"));
    folder.tilex("calibrate --seconds 1 -o c.json").ok();
}

#[test]
fn a_refusal_comes_before_the_work() {
    let folder = Folder::new();
    folder.write("broken.tile", DOUBLE.replace("x + x", "unknown(x)"));
    for form in ["asm", "obj"] {
        let line = format!("compile broken.tile --emit {form} -o w.npy");
        assert_refused(&folder, &line, "w.npy", "w.npy");
    }
    let line = "run broken.tile x=x.npy -o model.safetensors";
    assert_refused(&folder, line, "model.safetensors", "other tensors");
}

#[test]
fn force_overrides_neither_permissions_nor_a_dangling_link() {
    let folder = Folder::new();
    for (line, file) in writers() {
        let line = format!("{line} --force");
        folder.write(file, "mine");
        set_mode(&folder, file, 0o444);
        unprivileged(&folder, &line).fails(1, &[file, "Permission denied"]);
        assert_eq!(folder.read(file), b"mine");

        fs::remove_file(folder.path(file)).unwrap();
        symlink("absent", folder.path(file)).unwrap();
        folder.tilex(&line).fails(1, &[file, "a link to something that does not exist"]);
        assert!(folder.path(file).is_symlink() && !folder.path("absent").exists());
        fs::remove_file(folder.path(file)).unwrap();
    }
}

#[test]
fn the_folder_of_a_bundle_is_treated_alike() {
    let folder = Folder::new();
    let line = format!("{MEASURE} -o out/ --force");
    symlink("real", folder.path("out")).unwrap();
    folder.tilex(&line).fails(1, &["a link to something that does not exist"]);
    fs::create_dir(folder.path("real")).unwrap();
    set_mode(&folder, "real", 0o555);
    unprivileged(&folder, &line).fails(1, &["Permission denied"]);
    set_mode(&folder, "real", 0o750);
    folder.tilex(&line).ok();
    assert!(folder.path("out").is_symlink() && folder.path("real/SHA256SUMS").exists());
    assert_eq!(folder.path("real").metadata().unwrap().mode() & 0o7777, 0o750);
}

#[test]
fn owner_mode_and_other_names_end_up_as_after_cp() {
    let folder = Folder::new();
    folder.tilex(&format!("{RUN} -o new.npy")).ok();
    for (mode, is_linked) in [(0o640, false), (0o4755, false), (0o2775, false), (0o600, true)] {
        let [ours, copied] = ["ours", "copied"].map(|name| {
            let [file, link] = ["npy", "link"].map(|end| format!("{name}{mode}.{end}"));
            folder.save(&file, &[0f32], &[1]);
            // Only root may give a file away.
            let _ = chown(folder.path(&file), Some(NOBODY), Some(NOBODY));
            set_mode(&folder, &file, mode);
            if is_linked {
                fs::hard_link(folder.path(&file), folder.path(&link)).unwrap();
            }
            match name {
                "ours" => drop(folder.tilex(&format!("{RUN} -o {file}")).ok()),
                _ => assert!(
                    folder.command("cp").args(["new.npy", &file]).status().unwrap().success()
                ),
            }
            let about = folder.path(&file).metadata().unwrap();
            let contents = folder.read(if is_linked { &link } else { &file });
            (about.uid(), about.gid(), about.mode(), about.nlink(), contents)
        });
        assert_eq!(ours, copied, "{mode:o}");
    }
}

#[test]
fn a_writable_file_in_a_read_only_folder_is_written() {
    let folder = Folder::new();
    fs::create_dir(folder.path("locked")).unwrap();
    folder.save("locked/y.npy", &[0f32; 100], &[100]);
    set_mode(&folder, "locked", 0o555);
    unprivileged(&folder, &format!("{RUN} -o locked/y.npy")).ok();
    unprivileged(&folder, &format!("{RUN} -o locked/new.npy")).fails(1, &["ermission denied"]);
    set_mode(&folder, "locked", 0o755);
    folder.tilex(&format!("{RUN} -o y.npy")).ok();
    assert_eq!(folder.read("locked/y.npy"), folder.read("y.npy"));
}

#[test]
fn a_pipe_or_a_descriptor_is_written_to() {
    let folder = Folder::new();
    let listing = folder.tilex(&format!("{COMPILE} --emit xir")).ok();
    let line = format!("{COMPILE} --emit xir -o /dev/stdout");
    assert_eq!(folder.tilex(&line).ok().trim_end(), listing.trim_end());

    folder.write("log", "earlier\n");
    let log = fs::File::options().append(true).open(folder.path("log")).unwrap();
    assert!(folder.command(TILEX).args(line.split(' ')).stdout(log).status().unwrap().success());
    assert_eq!(
        folder.read("log").trim_ascii_end(),
        format!("earlier\n{}", listing.trim_end()).as_bytes()
    );

    for (line, file) in [(RUN.into(), "y.safetensors"), (format!("{COMPILE} --emit obj"), "k.o")] {
        folder.tilex(&format!("{line} -o {file}")).ok();
        let before = folder.listing();
        let piped = folder.command(TILEX).args(line.split(' ')).args(["-o", "/dev/fd/1"]).output();
        assert_eq!((piped.unwrap().stdout, folder.listing()), (folder.read(file), before));
    }
}
