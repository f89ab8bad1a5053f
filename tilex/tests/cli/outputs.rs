//! Output files appear whole or not at all, and inputs stay as they were.

use crate::support::{Folder, assert_contains};
use tilex::bf16;

/// Faults whenever it is run, so a message about anything else shows that it never ran.
const FAULTY: &str = "\
def faulty(x: T[R, N], a: Out[T[R]], b: Out[T[R]], at: i64 = 99):
    a[:] = x[:, 0]
    b[:] = x[:, at]
";

#[test]
fn several_outputs_share_a_safetensors_file() {
    let folder = Folder::new();
    let route = "run route_top2 logits=x.npy";
    assert_eq!(folder.tilex(&format!("{route} -o all.safetensors")).ok(), "");
    assert_eq!(folder.load::<i32>("all.safetensors", Some("expert")), [3, 2, 3, 2]);

    folder.tilex(&format!("{route} -o weight=b.safetensors -o expert=./b.safetensors:ids")).ok();
    assert_eq!(folder.load::<i32>("b.safetensors", Some("ids")), [3, 2, 3, 2]);
    let [first, second] =
        ["all", "b"].map(|f| folder.load::<f32>(&format!("{f}.safetensors"), Some("weight")));
    assert_eq!(first, second);

    let printed = folder.tilex(&format!("{route} -o weight=weight.npy")).ok();
    assert_eq!(printed, "expert: i32[2, 2] = [3, 2, 3, 2]\n");
}

#[test]
fn an_in_out_tensor_is_written_only_where_asked() {
    let folder = Folder::new();
    let (line, before) = ("run add_rmsnorm x=w.npy residual=x.npy w=w.npy", folder.read("x.npy"));
    assert_contains(&folder.tilex(line).ok(), &["residual: f32[2, 4] = [2.0, 3.0, ", "\ny: f32"]);
    assert_eq!(folder.read("x.npy"), before);
    folder.tilex(&format!("{line} -o residual=x.npy")).ok();
    assert_eq!(folder.load::<f32>("x.npy", None), [2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]);
}

#[test]
fn outputs_are_tried_before_the_run_and_a_failure_leaves_nothing() {
    let folder = Folder::new();
    folder.write("k.tile", FAULTY);
    folder.save("old.npy", &[7f32], &[1]);
    folder.save("half.safetensors", &[bf16::ONE; 4], &[2, 2]);
    std::fs::create_dir(folder.path("folder.npy")).unwrap();
    let before = folder.listing();
    for (arguments, phrase) in [
        ("x=x.npy -o a=old.npy -o b=new.npy", "index 99"),
        ("x=x.npy -o a=old.npy -o b=absent/new.npy", "folder does not exist"),
        ("x=x.npy -o a=old.npy -o b=folder.npy", "not a regular file"),
        ("x=x.npy -o a=old.npy -o b=new.csv", ".npy or .safetensors"),
        ("x=x.npy -o old.npy", "holds one tensor"),
        ("x=x.npy -o a=new.safetensors:t -o b=new.safetensors:t", "`t`"),
        ("x=half.safetensors -o a=old.npy", "bf16"),
    ] {
        folder.tilex(&format!("run k.tile {arguments}")).fails(1, &[phrase]);
        assert_eq!((folder.listing(), folder.load("old.npy", None)), (before.clone(), vec![7f32]));
    }
}
