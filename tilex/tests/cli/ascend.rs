//! The Ascend 910B from the command line. `ascend/tests` covers what is emitted.

use crate::support::{Folder, TILEX, assert_contains, json};

#[test]
fn a_run_on_the_model_gives_the_result_and_the_counters() {
    let folder = Folder::new();
    folder.save("i.npy", &[3i64, -4, 1], &[3]);
    folder.save("bad.npy", &[0, 1i64 << 32], &[2]);
    let run = |arguments: &str| {
        let line = format!("run index_select x=x.npy dim=1 --backend ascend-sim {arguments}");
        let mut command = folder.command(TILEX);
        command.env("TILEX_CACHE_DIR", folder.path("cache")).args(line.split(' '));
        crate::support::Finished::from(command.output().unwrap())
    };
    assert_contains(&run("index=i.npy -o y.npy").ok(), &["bytes moved", "balance", "40 cores"]);
    assert_eq!(folder.load::<f32>("y.npy", None), [4.0, 1.0, 2.0, 8.0, 5.0, 6.0]);
    run("index=bad.npy").fails(1, &["index 4294967296 at position 1", "index.tile:"]);
}

#[test]
fn with_no_dim_a_repeat_flattens_on_the_model() {
    let folder = Folder::new();
    folder.save("n.npy", &[2i32, 0, 1, 0, 0, 0, 3, 1], &[8]);
    folder.tilex("run repeat_interleave x=x.npy repeats=n.npy --backend ascend-sim -o y.npy").ok();
    assert_eq!(folder.load::<f32>("y.npy", None), [1.0, 1.0, 3.0, 7.0, 7.0, 7.0, 8.0]);
}

#[test]
fn the_plan_shows_the_pattern_and_the_mode() {
    let folder = Folder::new();
    let open = folder.tilex("plan gather --set dim=-1 --target ascend910b").ok();
    assert_contains(&open, &["P2", "mode 2", "to see the tiling"]);
    folder.save("i.npy", &[3i32, 0], &[2, 1]);
    let plan = folder.tilex("plan gather x=x.npy dim=1 index=i.npy --target ascend910b --json");
    assert_eq!(json(&plan.ok())["tiling"]["mode"], 0);
}

#[test]
fn a_users_kernel_is_planned_and_runs() {
    let folder = Folder::new();
    folder.tilex("run double.tile x=x.npy --backend ascend-sim --plan buffers=2 -o y.npy").ok();
    assert_eq!(folder.load::<f32>("y.npy", None), [2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 14.0, 16.0]);
    folder.tilex("compile rmsnorm --emit ascendc -o norm").ok();
    let binding = String::from_utf8(folder.read("norm/tilex_rmsnorm_torch.cpp")).unwrap();
    assert_contains(&binding, &["run(Tensor x, Tensor w, float eps="]);
    let plan = |more: &str| {
        folder.tilex(&format!("plan rmsnorm --target ascend910b --set R=8000 {more}")).ok()
    };
    assert_contains(&plan("--set N=128"), &["* batched ", "cores=40", "buffers=2"]);
    assert_contains(&plan("--set N=128 --plan buffers=1,cores=8"), &["cores=8", "buffers=1"]);
    assert_contains(&plan("--set N=100000"), &["* streamed", "UB cannot hold the rows"]);
}

#[test]
fn a_project_replaces_only_a_project() {
    let folder = Folder::new();
    assert_eq!(folder.tilex("compile take --emit ascendc").ok(), "take-ascendc\n");
    let kernels = "take-ascendc/tilex_take_kernels.asc";
    let first = folder.read(kernels);
    folder
        .tilex("compile take --set T=f16 --target ascend910b --emit ascendc -o take-ascendc")
        .ok();
    assert_ne!(folder.read(kernels), first);

    folder.tilex("compile gather --emit ascendc -o take-ascendc").fails(1, &["for this project"]);
    folder.write("CMakeLists.txt", "mine");
    let before = folder.listing();
    folder.tilex("compile take --emit ascendc -o .").fails(1, &["CMakeLists.txt", "--force"]);
    assert_eq!((folder.listing(), folder.read("CMakeLists.txt")), (before, b"mine".into()));
}

#[test]
fn what_the_target_cannot_take_is_refused() {
    let folder = Folder::new();
    let sorted = "def sorted(x: T[R, N], y: Out[T[R, N]]):\n    y[...] = sort(x, axis=1)\n";
    folder.write("sorted.tile", sorted);
    for (status, line, phrase) in [
        (1, "check sorted.tile --target ascend910b", "sorted.tile:2"),
        (1, "compile sorted.tile --emit ascendc", "sorting"),
        (1, "run sorted.tile x=x.npy --backend ascend-sim", "cannot scatter"),
        (1, "compile matmul --emit ascendc", "cube cores"),
        (1, "run argmax x=x.npy --target ascend910b", "ascend-sim"),
        (1, "compile take --target ascend910b --emit obj", "--emit ascendc"),
        (2, "compile take --target aarch64-linux-gnu --emit ascendc", "ascend910b"),
        (2, "compile take --emit ascendc --symbol a/b", "--symbol"),
        (2, "check take --target ascend910b --cpu apple-m1", "no CPU"),
    ] {
        folder.tilex(line).fails(status, &[phrase]);
    }
}
