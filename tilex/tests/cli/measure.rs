//! Short experiments through `measure`, `audit` and `audit --replay`. No test depends on a time.

use crate::support::{Finished, Folder, TILEX, assert_contains, json};
use std::fs;
use std::process::Stdio;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../measure/tests");
const LOOK: &str = "measure double.tile --set R=3 --set N=9 --quick";

/// A copy of `double.tile` in C, with a flaw, against tilex.
fn against_c(folder: &Folder, boundary: &str, flaw: &str) -> Finished {
    let code = format!(
        "static int calls;
         void twice(float *x, float *y) {{
             for (int i = 0; i < 27; i++) y[i] = 2 * x[i];
             calls++;
             {flaw};
         }}"
    );
    folder.write("twice.c", code);
    let built =
        folder.command("cc").args(["-shared", "-fPIC", "twice.c", "-o", "twice.so"]).status();
    assert!(built.unwrap().success());
    let experiment = format!(
        "\u{feff}version = 1\r\nboundary = '{boundary}'
         arm = [{{ name = 'tilex' }}, {{ name = 'c', library = 'twice.so', symbol = 'twice' }}]
         case = [{{ kernel = 'double.tile', set = {{ R = 3, N = 9 }} }}]"
    );
    folder.write("e.toml", experiment);
    folder.tilex("measure e.toml --quick -o out")
}

#[test]
fn a_bundle_passes_its_audit_and_its_replay_wherever_it_is_moved() {
    let folder = Folder::new();
    let table = folder.tilex("measure layout --cases 17x65,17x66 --quick -o out").ok();
    assert_contains(&table, &["rmsnorm 17x65", "rope 17x66", "local-soa"]);
    fs::rename(folder.path("out"), folder.path("moved here")).unwrap();
    let verdict = json(&folder.tilex_with(&["audit", "moved here", "--replay", "--json"]).ok());
    assert_eq!(verdict["counts"]["visits"], 4 * 4 * 2);
    // The machine that measured runs every arm's machine code, whatever features it recorded.
    assert_eq!(verdict["counts"]["replayed"], 4 * 4, "{verdict:#}");
    assert_eq!(verdict["counts"]["interpreted"], 0);
    let digest = verdict["root_digest"].as_str().unwrap();
    assert_contains(&table, &[digest]);
    folder.tilex_with(&["audit", "moved here", "--expect", digest]).ok();
    let other = folder.tilex_with(&["audit", "moved here", "--expect", &"0".repeat(64)]);
    assert_eq!(other.status, Some(1));
}

#[test]
fn version_1_still_opens() {
    let folder = Folder::new();
    folder.tilex_with(&["audit", &format!("{SAMPLES}/version1"), "--replay"]).ok();
    let tables = folder.tilex_with(&["measure", "--show", &format!("{SAMPLES}/version1")]).ok();
    assert_contains(&tables, &["rmsnorm"]);
    folder.tilex_with(&["measure", &format!("{SAMPLES}/version1.toml"), "--quick"]).ok();
}

#[test]
fn version_2_opens_and_replays_tensors_in_their_order() {
    let folder = Folder::new();
    let sample = format!("{SAMPLES}/version2");
    assert_contains(&folder.tilex_with(&["measure", "--show", &sample]).ok(), &["multiply"]);
    folder.tilex_with(&["measure", &format!("{sample}.toml"), "--quick", "-o", "fresh"]).ok();
    for bundle in [&sample, "fresh"] {
        folder.tilex_with(&["audit", bundle, "--replay"]).ok();
    }
}

/// Its kernels use `exp` down to subnormal results, and a scalar that `f32` cannot hold exactly.
#[test]
fn a_bundle_of_numerics_1_replays_from_its_own_objects() {
    let (folder, bundle) = (Folder::new(), format!("{SAMPLES}/numerics1"));
    let verdict = json(&folder.tilex_with(&["audit", &bundle, "--replay", "--json"]).ok());
    if cfg!(all(target_arch = "x86_64", target_os = "linux")) {
        assert_eq!(verdict["counts"]["replayed"], 2, "{verdict:#}");
    }
    assert_contains(&folder.tilex_with(&["measure", "--show", &bundle]).ok(), &["decay"]);
}

#[test]
fn a_bundle_records_its_numerics_and_the_bytes_that_were_needed() {
    let folder = Folder::new();
    let kernel = "def rows(table: f32[V, N], ids: i64[R], y: Out[f32[R, N]]):
    for r in parallel(R):
        y[r, :] = table[ids[r], :]\n";
    folder.write("rows.tile", kernel);
    let experiment = "version = 1
        boundary = 'native'
        arm = [{ name = 'tilex' }, { name = 'traffic', peers = ['traffic'] }]
        [[case]]
        kernel = 'rows.tile'
        set = { V = 5000, N = 16, R = 4 }
        inputs.ids = { kind = 'constant', value = 77 }
        picked = ['table']";
    folder.write("e.toml", experiment);
    folder.tilex("measure e.toml --quick -o out").ok();
    let read = |file| json(&String::from_utf8(folder.read(file)).unwrap());
    assert_eq!(read("out/summary.json")["cases"][0]["bytes"], 16 * 4 + 4 * 8 + 4 * 16 * 4);
    let numerics = tilex_abi::NUMERICS_VERSION.to_string();
    assert_eq!(read("out/experiment.json")["versions"]["numerics"], numerics);
    folder.tilex("audit out").ok();
}

#[test]
fn a_quantiser_passes_though_f64_rounds_a_tie_the_other_way() {
    let folder = Folder::new();
    let kernel = "def quantise(x: f32[R, N], q: Out[i8[R, N]]):
    for r in parallel(R):
        q[r, :] = i8(round(x[r, :] / (max(abs(x[r, :])) / 127)))\n";
    folder.write("q.tile", kernel);
    folder.tilex("measure q.tile --set R=64 --set N=1024 --quick").ok();
}

#[test]
fn a_kernel_that_is_wrong_fails_its_visit_and_leaves_no_bundle() {
    let folder = Folder::new();
    for (flaw, phrase) in [
        ("y[27] = 0", "wrote outside `y`"),
        ("y[-1] = 0", "wrote outside `y`"),
        ("y[5] += 0.01f", "y"),
        ("x[0] = 7", "changed its input `x`"),
        ("if (calls > 1) y[26] = 9", "after"),
    ] {
        against_c(&folder, "native", flaw).fails(1, &[phrase, "`c`"]);
        assert!(!folder.path("out").exists(), "{flaw}");
    }
    against_c(&folder, "native", "").ok();
    folder.tilex("audit out --replay").ok();
}

#[test]
fn no_ratio_crosses_a_boundary() {
    let folder = Folder::new();
    against_c(&folder, "runtime", "").fails(1, &["not at `runtime`"]);
    let mixed = folder.tilex("measure softmax --set R=2 --set N=8 --against traffic,aten");
    assert_contains(&mixed.stderr, &["`host`", "`native`"]);
}

#[test]
fn a_bundle_is_replaced_only_when_asked() {
    let folder = Folder::new();
    folder.tilex(&format!("{LOOK} -o out")).ok();
    let sums = folder.read("out/SHA256SUMS");
    folder.tilex(&format!("{LOOK} -o out")).fails(1, &["--force"]);
    assert_eq!(folder.read("out/SHA256SUMS"), sums);
    folder.tilex(&format!("{LOOK} -o out --force")).ok();
    assert_ne!(folder.read("out/SHA256SUMS"), sums);
    folder.tilex("audit out").ok();
    folder.tilex(&format!("{LOOK} -o . --force")).fails(1, &["not a bundle's"]);
}

#[test]
fn a_killed_run_leaves_nothing_that_passes_for_a_bundle() {
    let folder = Folder::new();
    let before = folder.listing();
    let mut command = folder.command(TILEX);
    let mut child =
        command.args(["measure", "layout", "-o", "out"]).stdout(Stdio::null()).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success() && !folder.path("out").exists());
    for left in folder.listing().iter().filter(|path| !before.contains(path)) {
        assert_eq!(folder.tilex_with(&["audit", left.to_str().unwrap()]).status, Some(1));
    }
}

#[test]
fn the_winner_of_a_quick_look_can_be_followed() {
    let folder = Folder::new();
    let table = folder.tilex(&format!("{LOOK} --vary layout,distribution --save-plan p.json")).ok();
    assert_contains(&table, &["soa", "program", "no temporar"]);
    folder.tilex(&format!("{LOOK} --save-plan double.tile")).fails(2, &[".json"]);
    let run = folder.tilex("run double.tile x=x.npy --plan p.json").ok();
    assert_contains(&run, &["[2.0, 4.0,"]);
}

#[test]
fn a_quick_look_times_the_code_of_a_default_call_and_says_so() {
    let folder = Folder::new();
    let sizes = "--set R=3 --set N=9 --set eps=0.5";
    for (option, bound, sentence) in
        [("--open", "", "Dims are open, as in a first call"), ("", sizes, "Dims are bound")]
    {
        let line = format!("measure rmsnorm {sizes} {option} --quick -o out --force");
        assert_contains(&folder.tilex(&line).ok(), &[sentence]);
        let experiment = json(&String::from_utf8(folder.read("out/experiment.json")).unwrap());
        let timed = experiment["cases"][0]["arms"][0]["sources"][0].as_str().unwrap();
        let expected = folder.tilex(&format!("compile rmsnorm {bound} --emit llvm")).ok();
        assert!(folder.read(&format!("out/{timed}")).trim_ascii() == expected.trim().as_bytes());
        folder.tilex("audit out --replay").ok();
    }
    // No tensor that is read decides K.
    folder.tilex("measure route_topk --set R=2 --set E=8 --set K=3 --open --quick").ok();
}

#[test]
fn a_missing_peer_says_how_to_get_it() {
    let folder = Folder::new();
    let mut command = folder.command(TILEX);
    command.env("TILEX_PEERS", folder.path("none")).args(["measure", "native-layout"]);
    Finished::from(command.output().unwrap()).fails(1, &["make peers"]);
}

#[test]
fn mistakes_in_an_experiment_are_named() {
    let folder = Folder::new();
    let case = "case = [{ kernel = 'double.tile', set = { R = 1, N = 2 } }]";
    for (text, phrase) in [
        (format!("arm = [{{ name = 'a' }}]\n{case}"), "version = 1"),
        ("version = 2".into(), "upgrade tilex"),
        (format!("version = 1\narm = [{{ name = 'a', plann = '' }}]\n{case}"), "plann"),
        (format!("version = 1\narm = [{{ name = 'a' }}, {{ name = 'a' }}]\n{case}"), "`a`"),
        (format!("version = 1\narm = [{{ name = 'a' }}]\n{}", case.replace(", N = 2", "")), "N"),
    ] {
        folder.write("e.toml", text);
        folder.tilex("measure e.toml --quick").fails(1, &["e.toml", phrase]);
    }
}

#[test]
fn a_name_stays_text_in_the_report() {
    let folder = Folder::new();
    let experiment = "version = 1
        name = '<script>one'
        arm = [{ name = '<script>two' }, { name = '\" data-figure=\"' }]
        case = [{ kernel = 'double.tile', name = '<script>3', set = { R = 1, N = 2 } }]";
    folder.write("e.toml", experiment);
    folder.tilex("measure e.toml --quick -o out").ok();
    assert!(!String::from_utf8(folder.read("out/report.html")).unwrap().contains("<script>"));
    folder.tilex("audit out").ok();
}
