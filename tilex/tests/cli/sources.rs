//! Kernel files as people save them, and the mistakes in them.

use crate::support::{DOUBLE, Folder, assert_contains, json};

const DOUBLED: &str = "y: f32[2, 4] = [2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 14.0, 16.0]\n";
const PICK: &str = "def pick(x: f32[R, N], y: Out[f32[R]], at: i64):\n    y[:] = x[:, at]\n";

#[test]
fn every_way_of_saving_gives_the_clean_result() {
    let folder = Folder::new();
    for (name, code) in [
        ("crlf.tile", DOUBLE.replace('\n', "\r\n")),
        ("bom.tile", format!("\u{feff}{DOUBLE}")),
        ("tabs.tile", DOUBLE.replace("    ", "\t")),
        ("trailing.tile", DOUBLE.replace('\n', "  \n")),
        ("unfinished.tile", DOUBLE.trim_end().into()),
        ("comment.tile", format!("# größer, 两倍\n{DOUBLE}")),
        ("my kernels: a=b.tile", DOUBLE.into()),
        ("plain", DOUBLE.into()),
    ] {
        folder.write(name, code);
        for kernel in [name, &format!("{name}:double")] {
            assert_eq!(folder.tilex_with(&["run", kernel, "x=x.npy"]).ok(), DOUBLED, "{kernel}");
        }
        assert_contains(&folder.tilex_with(&["plan", name]).ok(), &[": y[...] = x + x\n"]);
    }
}

#[test]
fn other_encodings_are_refused_with_the_way_out() {
    let folder = Folder::new();
    folder.write("latin.tile", [DOUBLE.as_bytes(), b"# gr\xf6\xdfer\n"].concat());
    folder.tilex("check latin.tile").fails(1, &["line 3", "0xf6", "save it as UTF-8"]);
    let wide = format!("\u{feff}{DOUBLE}");
    folder.write("wide.tile", Vec::from_iter(wide.encode_utf16().flat_map(u16::to_le_bytes)));
    folder.tilex("check wide.tile").fails(1, &["UTF-16"]);
}

#[test]
fn a_huge_file_is_refused_unread() {
    let folder = Folder::new();
    std::fs::File::create(folder.path("huge.tile")).unwrap().set_len(1 << 40).unwrap();
    folder.tilex("check huge.tile").fails(1, &["limit of 1 MiB"]);
    folder.tilex("check softmax --plan huge.tile").fails(1, &["limit of 32 MiB"]);
}

#[test]
fn a_file_needs_exactly_one_kernel_or_a_name() {
    let folder = Folder::new();
    folder.write("two.tile", [DOUBLE, PICK].concat());
    folder.tilex("run two.tile x=x.npy").fails(1, &["(double, pick)", "two.tile:double"]);
    assert_eq!(folder.tilex("run two.tile:pick x=x.npy at=-1").ok(), "y: f32[2] = [4.0, 8.0]\n");
    folder.write("empty.tile", "");
    folder.tilex("check empty.tile").fails(1, &["has no kernel"]);
}

#[test]
fn check_goes_through_every_kernel() {
    let folder = Folder::new();
    folder.write("two.tile", [DOUBLE, PICK].concat());
    assert_eq!(folder.tilex("check two.tile --set at=1").ok(), "double: ok\npick: ok\n");

    folder.write("bad.tile", [&DOUBLE.replace("+ x", "+ z"), PICK].concat());
    let finished = folder.tilex("check bad.tile");
    assert_eq!((finished.status, finished.stdout.as_str()), (Some(1), "pick: ok\n"));
    assert_contains(&finished.stderr, &["error: ", "bad.tile:2:18", "y[...] = x + z"]);

    let finished = folder.tilex("check bad.tile --json");
    let verdicts = json(&finished.stdout);
    assert_eq!((finished.status, &verdicts["ok"]), (Some(1), &false.into()));
    assert_eq!(verdicts["kernels"][1], serde_json::json!({ "name": "pick", "ok": true }));
    assert_eq!([&verdicts["errors"][0]["line"], &verdicts["errors"][0]["column"]], [2, 18]);
}

#[test]
fn run_refuses_what_check_refuses_even_if_the_shapes_would_do() {
    let folder = Folder::new();
    folder.write("k.tile", "def k(a: f32[M], b: f32[N], y: Out[f32[N]]):\n    y[:] = a + b\n");
    let refusal = folder.tilex("check k.tile");
    refusal.fails(1, &["k.tile:2"]);
    folder.tilex("run k.tile a=w.npy b=w.npy").fails(1, &[&refusal.stderr]);
}

#[test]
fn run_accepts_what_these_shapes_never_reach() {
    let folder = Folder::new();
    let code = "def k(x: f32[N], y: Out[f32[1]], far: bool):\n    if far:\n        y[0] = x[100]\n";
    folder.write("k.tile", code);
    assert_eq!(folder.tilex("run k.tile x=w.npy far=False").ok(), "y: f32[1] = [0.0]\n");
    folder.tilex("run k.tile x=w.npy far=True").fails(1, &["100", "k.tile:3"]);
}

#[test]
fn a_fault_shows_its_line_value_and_size() {
    let folder = Folder::new();
    folder.write("pick.tile", PICK);
    for backend in ["llvm", "interp"] {
        (folder.tilex(&format!("run pick.tile x=x.npy at=9 --backend {backend}")))
            .fails(1, &["index 9", "size 4", "pick.tile:2:", "y[:] = x[:, at]"]);
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let folder = Folder::new();
    let name = "red\x1b[31m.tile";
    folder.write(name, DOUBLE.replace("+ x", "+ x  # \x1b[2J \u{202e}"));
    let report = folder.tilex_with(&["plan", name]).ok();
    assert_contains(&report, &["red\\u{1b}[31m.tile", "# \\u{1b}[2J \\u{202e}"]);
    for words in [["run", name, "x=\x1b[2J"], ["plan", name, "--set=\x1b[2J=1"]] {
        let complaint = folder.tilex_with(&words).stderr;
        assert!(complaint.contains("\\u{1b}") && !complaint.contains('\x1b'), "{complaint}");
    }
}
