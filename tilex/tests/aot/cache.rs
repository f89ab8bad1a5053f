//! The disk cache, as processes see it.

use crate::folder::{Finished, Folder, TILEX, assert_contains};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};

fn kernel(helper: &str, body: &str) -> String {
    format!(
        "def helper(v):\n    return {helper}\n\n\n\
         def first(x: T[N], y: Out[T[N]], by: f32 = 1):\n    y[:] = {body}\n\n\n\
         def second(x: T[N], y: Out[T[N]], by: f32 = 1):\n    y[:] = -x\n"
    )
}

/// Holds `k.tile`, whose first kernel doubles, and keeps its cache in `cache`.
struct User(Folder);

impl User {
    fn new() -> Self {
        let folder = Folder::new();
        folder.write("k.tile", kernel("v * 2", "helper(x) * by"));
        Self(folder)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.0.command(TILEX);
        command.env("TILEX_CACHE_DIR", "cache").env_remove("TILEX_CACHE_MAX_BYTES");
        command.args(line.split_whitespace());
        command
    }

    fn tilex(&self, line: &str) -> Finished {
        self.command(line).output().unwrap().into()
    }

    /// The first element of the result, where the input is 1.
    fn run(&self, line: &str) -> f32 {
        self.tilex(&format!("run {line} x=w.npy -o y=y.npy")).ok();
        self.0.load("y.npy", None)[0]
    }

    /// Each with its inode, which is new whenever the entry is written.
    fn entries(&self) -> Vec<(PathBuf, u64)> {
        let private = fs::read_dir(self.0.path("cache")).unwrap().next().unwrap().unwrap();
        let mut entries: Vec<_> = (fs::read_dir(private.path()).unwrap().map(Result::unwrap))
            .map(|file| (file.path(), file.metadata().unwrap().ino()))
            .filter(|(path, _)| path.extension().is_some_and(|found| found == "entry"))
            .collect();
        entries.sort();
        entries
    }
}

#[test]
fn a_second_process_compiles_nothing() {
    let user = User::new();
    assert_eq!(user.run("k.tile:first"), 2.0);
    let entries = user.entries();
    assert!(entries.iter().any(|(path, _)| fs::metadata(path).unwrap().len() > 500));
    assert_eq!(user.run("k.tile:first"), 2.0);
    assert_eq!(user.entries(), entries);
}

#[test]
fn an_edit_to_a_kernel_or_its_helper_gives_the_new_result() {
    let user = User::new();
    assert_eq!(user.run("k.tile:first"), 2.0);
    user.0.write("k.tile", kernel("v * 3", "helper(x) * by"));
    assert_eq!(user.run("k.tile:first"), 3.0);
    user.0.write("k.tile", kernel("v * 3", "helper(x) + by"));
    assert_eq!(user.run("k.tile:first"), 4.0);
    user.0.write("k.tile", kernel("w * 3", "helper(x) + by"));
    user.tilex("run k.tile:first x=w.npy").fails(1, &["`w`"]);
}

#[test]
fn whatever_decides_the_code_is_in_the_key() {
    let user = User::new();
    let cpu = if cfg!(target_arch = "x86_64") { "haswell" } else { "apple-m2" };
    let variations = [
        ("k.tile:first", 2.0),
        ("k.tile:second", -1.0),
        ("k.tile:first --set by=0.0", 0.0),
        ("k.tile:first --set by=-0.0", -0.0),
        ("k.tile:first --plan width=2", 2.0),
        ("k.tile:first --backend cranelift", 2.0),
        (&format!("k.tile:first --cpu {cpu}"), 2.0f32),
    ];
    let mut count = 0;
    for (line, wanted) in variations {
        assert_eq!(user.run(line).to_bits(), wanted.to_bits(), "{line}");
        assert!(user.entries().len() > count, "{line} was served another's code");
        count = user.entries().len();
    }
    user.0.save("w.npy", &[5f32; 9], &[9]);
    assert_eq!(user.run("k.tile:first"), 10.0);
    assert_eq!(user.0.load::<f32>("y.npy", None), [10.0; 9]);
}

#[test]
fn damage_is_noticed_and_mended() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().step_by(7).for_each(|byte| *byte ^= 1),
        |bytes| bytes.push(0),
    ];
    let user = User::new();
    user.run("k.tile:first");
    let contents =
        || Vec::from_iter(user.entries().iter().map(|(path, _)| fs::read(path).unwrap()));
    let sound = contents();
    for damage in damages {
        for ((path, _), mut bytes) in user.entries().into_iter().zip(contents()) {
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        assert_eq!(user.run("k.tile:first"), 2.0);
        assert!(contents() == sound);
    }
}

#[test]
fn a_home_that_cannot_be_written_means_no_cache() {
    let user = User::new();
    fs::create_dir(user.0.path("locked")).unwrap();
    fs::set_permissions(user.0.path("locked"), Permissions::from_mode(0o555)).unwrap();
    // Modes do not stop root, but a file in the place of a folder does.
    fs::create_dir(user.0.path("blocked")).unwrap();
    ["blocked/.cache", "blocked/Library"].iter().for_each(|file| user.0.write(file, ""));
    for home in ["locked", "blocked", "missing"] {
        let tilex = |line| -> Finished {
            let mut command = user.command(line);
            command.env_remove("TILEX_CACHE_DIR").env_remove("XDG_CACHE_HOME");
            command.env("HOME", user.0.path(home)).output().unwrap().into()
        };
        assert_contains(&tilex("run k.tile:first x=w.npy").ok(), &["2"]);
        if home != "locked" {
            assert_contains(&tilex("cache").ok(), &["the cache is off", "TILEX_CACHE_DIR"]);
        }
    }
    assert!(!user.0.path("missing").exists());
}

#[test]
fn processes_may_race_with_each_other_and_with_clearing() {
    let user = User::new();
    let start = |turn: usize| {
        let run = format!("run k.tile:first x=w.npy --set by={} -o y={turn}.npy", turn % 3);
        let mut command = user.command(if turn % 4 == 3 { "cache clear" } else { &run });
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for (turn, child) in Vec::from_iter((0..16).map(start)).into_iter().enumerate() {
        Finished::from(child.wait_with_output().unwrap()).ok();
        if turn % 4 != 3 {
            assert_eq!(
                user.0.load::<f32>(&format!("{turn}.npy"), None),
                [(turn % 3 * 2) as f32; 4]
            );
        }
    }
}

#[test]
fn the_command_shows_bounds_and_clears_it() {
    let user = User::new();
    user.run("k.tile:first");
    let count = user.entries().len();
    assert_contains(
        &user.tilex("cache show").ok(),
        &["cache/tilex-", &format!("entries: {count}\n")],
    );
    assert_contains(&user.tilex("cache clear").ok(), &[&format!("removed {count} entries")]);
    assert_eq!(user.entries(), []);

    let bounded = |bytes: &str, line: &str| -> Finished {
        user.command(line).env("TILEX_CACHE_MAX_BYTES", bytes).output().unwrap().into()
    };
    (0..3).for_each(|by| {
        drop(bounded("8192", &format!("run k.tile:first x=w.npy --set by={by}")).ok())
    });
    assert!((1..=2).contains(&user.entries().len()));
    bounded("lots", "run k.tile:first x=w.npy").fails(1, &["TILEX_CACHE_MAX_BYTES is `lots`"]);
}
