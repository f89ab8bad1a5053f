//! The launcher against the vendor's own `acl.h`, which `scripts/ascend-headers.sh` installs.

use crate::cases::{VARIANTS, text};
use crate::support::program;
use std::path::Path;
use std::process::Command;

const HEADERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/torch-npu/torch_npu/include");

fn complaints(folder: &Path) -> String {
    assert!(Path::new(HEADERS).is_dir(), "run scripts/ascend-headers.sh");
    let output = Command::new("c++")
        .args(["-std=c++17", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "tilex_k.cpp"])
        .args(["-isystem", &format!("{HEADERS}/third_party/acl/inc")])
        .current_dir(folder)
        .output()
        .unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8_lossy(&output.stderr).into()
}

#[test]
fn every_launcher_type_checks() {
    let folder = tempfile::tempdir().unwrap();
    for &(family, special, dtypes) in VARIANTS {
        let (program, _) = program(&text(family, special), dtypes).unwrap();
        for file in program.files("") {
            std::fs::write(folder.path().join(file.name), file.text).unwrap();
        }
        assert_eq!(complaints(folder.path()), "", "{family:?} {special} {dtypes}");
    }

    let launcher = folder.path().join("tilex_k.cpp");
    let text = std::fs::read_to_string(&launcher).unwrap();
    std::fs::write(launcher, text.replace("ACL_DEV_ATTR_VECTOR_CORE_NUM", "\"cores\"")).unwrap();
    assert!(complaints(folder.path()).contains("aclrtDevAttr"));
}
