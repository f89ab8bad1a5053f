//! Reports, forced factors and plan files.

use crate::support::{Finished, Folder, TILEX, assert_contains, json};
use tilex::{Kernel, Options, Source, View};

/// The source that `version1/plan.json` was made for. Neither may change.
const SAVED_KERNEL: &str = include_str!("version1/kernel.tile");
const SAVED_PLAN: &str = include_str!("version1/plan.json");

const ORDERED: &str = "\
def place(x: f32[R, N], row: i32[R], y: InOut[f32[R, N]]):
    for r in parallel(R):
        y[row[r], :] = x[r, :]
";

/// Under the `local` distribution, lanes reach into each other's part of the temporary.
const SHARED: &str = "route_top2 --set R=2 --set E=4";

#[test]
fn the_report_gives_the_plan_the_candidates_and_the_temporaries() {
    let folder = Folder::new();
    let line = "plan softmax --set N=8 --plan distribution=program,width=4,materialise=snapshot";
    assert_contains(
        &folder.tilex(line).ok(),
        &["N = 8, T = f32", "R, independent", "plan: program, width 4, local_lanes 1", "`powers`"],
    );
    let report = json(&folder.tilex(&format!("{line} --json")).ok());
    for temporary in report["phases"][0]["choices"][0]["temporaries"].as_array().unwrap() {
        assert_eq!([&temporary["type"], &temporary["place"]], ["f32[8]", "stack"]);
        assert_eq!(temporary["bytes"], 8 * 4 * 4);
        assert!(temporary["refusal"].is_null());
    }

    let [short, long] = ["", "--all"].map(|all| folder.tilex(&format!("plan softmax {all}")).ok());
    assert_contains(&short, &[" local ", " program ", " mixed ", " scalar ", "chosen"]);
    assert!(long.lines().count() > 2 * short.lines().count());
}

#[test]
fn a_forced_factor_that_cannot_apply_gets_a_note() {
    let folder = Folder::new();
    folder.write("k.tile", ORDERED);
    let report = folder.tilex("plan k.tile").ok();
    assert_contains(&report, &["R, in order", "(mixed, program): programs may touch the same"]);

    folder.save("row.npy", &[1, 1], &[2]);
    let finished =
        folder.tilex("run k.tile x=x.npy row=row.npy y=x.npy --plan distribution=program");
    assert_contains(&finished.stderr, &["note: the forced distribution does not apply"]);
    assert_eq!(finished.stdout, "y: f32[2, 4] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]\n");
}

#[test]
fn a_refused_layout_is_a_note_when_forced_and_an_error_in_a_file() {
    let folder = Folder::new();
    let forced = format!("plan {SHARED} --plan distribution=local,width=4,layout=soa");
    assert_contains(
        &folder.tilex(&forced).ok(),
        &["refused (shared", "forced layout does not apply"],
    );

    let report = folder.tilex(&format!("{forced} --json")).ok();
    folder.write("given.json", &report);
    assert_contains(
        &folder.tilex(&format!("plan {SHARED} --plan given.json")).ok(),
        &["was given"],
    );
    folder.write("edited.json", report.replace("\"aos\"", "\"soa\""));
    (folder.tilex(&format!("run {SHARED} logits=x.npy --plan edited.json")))
        .fails(1, &["cannot be `soa` (shared"]);
}

#[test]
fn a_saved_plan_replays_whether_its_dims_were_open_or_bound() {
    let folder = Folder::new();
    let expected = folder.tilex("run softmax x=x.npy --backend interp").ok();
    for how in ["", "--set N=4", "--set R=2 --set N=4", "x=x.npy"] {
        let report = folder.tilex(&format!("plan softmax {how} --json")).ok();
        folder.write("plan.json", &report);
        assert_eq!(folder.tilex("run softmax x=x.npy --plan plan.json").ok(), expected);
        let again = folder.tilex(&format!("plan softmax {how} --plan plan.json --json")).ok();
        assert_eq!(json(&again)["plan"], json(&report)["plan"]);
    }
}

#[test]
fn arguments_leave_the_dims_open_as_a_call_from_rust_does() {
    let folder = Folder::new();
    let x = View::new(&[0f32; 8], &[2, 4]).unwrap();
    let shown = |line: &str| json(&folder.tilex(&format!("plan {line} --json")).ok());
    let called = |name: &str, options: Options, dim: Option<i64>| {
        let kernel = Kernel::new(&Source::library(name).unwrap(), &options).unwrap();
        let mut call = kernel.call();
        call.arg(x);
        dim.into_iter().for_each(|size| _ = call.named("K", size));
        json(&call.explain().unwrap().to_json())
    };
    let open = shown("softmax x=x.npy");
    assert_eq!(open, called("softmax", Options::new(), None));
    assert_eq!(shown("route_topk logits=x.npy K=3"), called("route_topk", Options::new(), Some(3)));
    let bound = shown("softmax x=x.npy --set N=4");
    assert_eq!(bound, called("softmax", Options::new().set("N", 4), None));
    assert_ne!(bound["plan"], open["plan"]);
}

#[test]
fn a_run_shares_its_code_with_other_sizes_unless_they_are_set() {
    let folder = Folder::new();
    folder.save("long.npy", &[0f32; 300], &[3, 100]);
    let cache_after = |line: &str| {
        let with_cache = |line: &str| {
            let mut command = folder.command(TILEX);
            command.env("TILEX_CACHE_DIR", folder.path("cache")).args(line.split(' '));
            Finished::from(command.output().unwrap()).ok()
        };
        with_cache(&format!("run double.tile --backend cranelift {line}"));
        with_cache("cache")
    };
    let first = cache_after("x=x.npy");
    assert_eq!(cache_after("x=long.npy N=100"), first);
    assert_ne!(cache_after("x=long.npy --set N=100"), first);
}

#[test]
fn a_wrong_type_is_named_by_its_field_and_line() {
    let folder = Folder::new();
    folder.write("k.tile", SAVED_KERNEL);
    let line = 1 + SAVED_PLAN.lines().position(|line| line.contains("\"merge\"")).unwrap();
    let plan = SAVED_PLAN.replacen("\"merge\": false", "\"merge\": \"no\"", 1);
    for (text, within) in [(plan.clone(), ""), (format!("{{\"plan\": {plan}}}"), "plan.")] {
        folder.write("plan.json", text);
        let field = format!("in `{within}phases[0].choices[0].merge`, invalid type");
        (folder.tilex("plan k.tile --plan plan.json"))
            .fails(1, &["plan.json", &field, &format!("at line {line} ")]);
    }
}

#[test]
fn a_plan_of_format_version_1_still_runs() {
    let folder = Folder::new();
    folder.write("k.tile", SAVED_KERNEL);
    folder.write("plan.json", format!("\u{feff}{}", SAVED_PLAN.replace('\n', "\r\n")));
    let expected = folder.tilex("run k.tile x=x.npy --backend interp").ok();
    assert_eq!(folder.tilex("run k.tile x=x.npy --plan plan.json").ok(), expected);
    let followed = json(&folder.tilex("plan k.tile --plan plan.json --json").ok())["plan"].take();
    let mut migrated = json(SAVED_PLAN)["phases"].take();
    migrated[0].as_object_mut().unwrap().remove("by");
    migrated[0]["choices"][0]["up_to"] = json(r#"{"N": 16}"#);
    assert_eq!(followed["phases"], migrated);
    assert_eq!([&followed["version"], &followed["transforms"]], [&json("2"), &json("[]")]);
    let report = folder.tilex("plan k.tile --plan plan.json").ok();
    assert_contains(&report, &["plan for N <= 16: program", "plan for the rest: local", "grain 3"]);
}

#[test]
fn a_stored_plan_finds_a_temporary_that_was_renumbered() {
    let folder = Folder::new();
    folder.write("k.tile", include_str!("version1/shuffle.tile"));
    folder.write("plan.json", include_str!("version1/shuffle.json"));
    let report = json(&folder.tilex("plan k.tile --plan plan.json --json").ok());
    let layouts = report["plan"]["phases"][0]["choices"][0]["layouts"].as_object().unwrap();
    assert!(layouts.values().all(|layout| layout == "soa"), "{layouts:?}");
}

#[test]
fn a_stored_plan_gets_the_phases_that_it_was_made_for() {
    let folder = Folder::new();
    folder.write("k.tile", include_str!("version2/borders.tile"));
    for (plan, phases) in
        [(include_str!("version1/borders.json"), 1), (include_str!("version2/borders.json"), 3)]
    {
        folder.write("plan.json", plan);
        let report = json(&folder.tilex("plan k.tile --set N=64 --plan plan.json --json").ok());
        assert_eq!(report["plan"]["phases"], json(plan)["phases"]);
        assert_eq!(report["phases"].as_array().unwrap().len(), phases);
    }
}

#[test]
fn plans_outlive_changes_to_the_library() {
    let folder = Folder::new();
    for (kernel, plan) in [
        ("layernorm --set T=f32", include_str!("version1/layernorm-f32.json")),
        ("layernorm --set T=bf16", include_str!("version1/layernorm-bf16.json")),
        ("scatter_reduce --set reduce=mean", include_str!("version1/scatter_reduce.json")),
        ("index_add --set T=i32", include_str!("version1/index_add.json")),
    ] {
        folder.write("plan.json", plan);
        let report = folder.tilex(&format!("plan {kernel} --plan plan.json --json"));
        let [stored, followed] = [json(plan), json(&report.ok())["plan"].take()].map(|plan| {
            let choices =
                plan["phases"].as_array().unwrap().iter().map(|phase| &phase["choices"][0]);
            Vec::from_iter(choices.map(|choice| {
                (choice["local_lanes"].clone(), choice["snapshots"].as_array().unwrap().len())
            }))
        });
        assert!(
            stored == followed && stored.iter().any(|phase| phase.1 > 0),
            "{stored:?} became {followed:?}"
        );
    }
}

#[test]
fn a_plan_file_is_strict() {
    let folder = Folder::new();
    folder.write("k.tile", SAVED_KERNEL);
    for (plan, phrase) in [
        (SAVED_PLAN.replace("\"version\": 1", "\"version\": 3"), "format version 3"),
        (SAVED_PLAN.replace("\"width\": 8", "\"width\": 3"), "illegal"),
        (SAVED_PLAN.replace("\"unroll\"", "\"unrol\""), "unknown field `unrol`"),
        (SAVED_PLAN[..40].into(), "not a plan file"),
    ] {
        folder.write("plan.json", plan);
        folder.tilex("run k.tile x=x.npy --plan plan.json").fails(1, &[phrase]);
    }
    folder.write("plan.json", SAVED_PLAN);
    folder.tilex("run softmax x=x.npy --plan plan.json").fails(1, &["not for this kernel"]);
    folder.tilex("plan softmax --plan absent.json").fails(1, &["cannot read absent.json"]);
}
