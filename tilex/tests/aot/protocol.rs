//! The C ABI's arguments, codes and records, as `protocol.c` checks them.

use crate::folder::Folder;
use crate::support::{BACKENDS, System, export, succeed};

const SCALE: &str = "def scale(x: f32[N], y: Out[f32[N]], by: f32):\n    y[:] = x * by\n";

const FLIP: &str = "\
def flip(x: f32[R, N], y: Out[f32[R, N]]):
    for r in parallel(R):
        y[r, :] = x[R - 1 - r, :]
";

const PICK: &str = "\
def pick(x: i32[N], at: i64[M], by: i32[M], y: Out[i32[M]]):
    for m in parallel(M):
        y[m] = x[at[m]] // by[m]
";

const DTYPES: [&str; 10] = ["bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"];

/// Takes a scalar of each dtype, and writes it as an `f64`.
fn mixed() -> String {
    let parameters = DTYPES.map(|dtype| format!("a_{dtype}: {dtype}")).join(", ");
    let lines =
        DTYPES.iter().enumerate().map(|(at, dtype)| format!("    z[{at}] = f64(a_{dtype})\n"));
    format!("def mixed(z: Out[f64[N]], {parameters}):\n{}", lines.collect::<String>())
}

#[test]
fn both_back_ends_keep_it_on_both_architectures() {
    for (system, backend) in
        [System::Host, System::Arm64].iter().flat_map(|s| BACKENDS.map(|b| (*s, b)))
    {
        let (folder, options) = (Folder::new(), system.options(backend));
        let objects = [
            export(SCALE, &options),
            export(SCALE, &options.clone().set("N", 3).set("by", 0.5).symbol("bound")),
            export(FLIP, &options),
            export(PICK, &options.clone().plan("width=1,grain=1")),
            export(&mixed(), &options),
        ];
        let mut inputs = vec!["protocol.c".to_string(), "-lm".into()];
        for object in objects {
            inputs.push(format!("{}.o", object.symbol()));
            object.save(folder.path(&inputs[inputs.len() - 1])).unwrap();
        }
        folder.write("protocol.c", include_str!("protocol.c"));
        println!("{backend:?} on {system:?}");
        system.build(&folder, inputs);
        succeed(&mut system.launcher(&folder));
    }
}
