//! The launcher against the vendor's own `acl.h`, which `scripts/ascend-headers.sh` installs.

use crate::cases::{VARIANTS, text};
use crate::support::program;
use std::path::Path;
use std::process::Command;

pub const HEADERS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/torch-npu/torch_npu/include");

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

/// Stands in for torch and torch_npu, in which `contiguous` keeps a tensor's format.
const TORCH: &str = r#"
#include "acl/acl.h"
#define TORCH_CHECK_VALUE(...)
#define TORCH_CHECK_TYPE(...)
namespace at {
using ScalarType = int;
using Device = int;
struct Tensor {
    int64_t format;
    bool isContiguous = false;
    Tensor contiguous() const { return {format, true}; }
};
}
namespace at_npu::native {
int64_t get_npu_format(const at::Tensor& tensor) { return tensor.format; }
at::Tensor npu_format_cast(const at::Tensor&, int64_t format) { return {format}; }
}
FUNCTIONS
bool Becomes(int64_t from, int64_t to) {
    const at::Tensor dense = Dense({from}, "x", 0, 0);
    return dense.isContiguous && dense.format == to;
}
int main() {
    for (auto format : {ACL_FORMAT_FRACTAL_NZ, ACL_FORMAT_NC1HWC0, ACL_FORMAT_FRACTAL_Z, ACL_FORMAT_NDC1HWC0}) {
        if (!Becomes(format, ACL_FORMAT_ND)) return 1;
    }
    for (auto format : {ACL_FORMAT_ND, ACL_FORMAT_NCHW, ACL_FORMAT_NCDHW}) {
        if (!Becomes(format, format)) return 2;
    }
}
"#;

#[test]
fn the_binding_takes_a_tensor_out_of_a_private_format() {
    let (family, special, dtypes) = VARIANTS[0];
    let files = program(&text(family, special), dtypes).unwrap().0.files("");
    let binding = &files.iter().find(|file| file.name == "tilex_k_torch.cpp").unwrap().text;
    let function = |start: &str| {
        let rest = &binding[binding.find(start).unwrap()..];
        &rest[..rest.find("\n}\n").unwrap() + 3]
    };
    let functions = ["bool HasBaseFormat(", "at::Tensor Dense("].map(function).concat();
    let folder = tempfile::tempdir().unwrap();
    let source = format!("#include <initializer_list>{}", TORCH.replace("FUNCTIONS", &functions));
    std::fs::write(folder.path().join("main.cpp"), source).unwrap();
    let mut compiler = Command::new("c++");
    compiler.args([
        "-std=c++17",
        "main.cpp",
        "-isystem",
        &format!("{HEADERS}/third_party/acl/inc"),
    ]);
    assert!(compiler.current_dir(&folder).status().unwrap().success());
    assert_eq!(Command::new(folder.path().join("a.out")).status().unwrap().code(), Some(0));
}
