//! Builds an emitted project with CMake, against a stand-in for CANN. The stand-in has the habits of
//! the ASC package of CANN 9.0.0 that a project must allow for.

use crate::cases::{VARIANTS, text};
use crate::host::HEADERS;
use crate::support::program;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

const CANN: &[(&str, &str)] = &[
    (
        "ASCConfig.cmake",
        r#"list(APPEND CMAKE_MODULE_PATH $ENV{ASCEND_HOME_PATH})
        set(CMAKE_CXX_FLAGS_RELEASE "")"#,
    ),
    (
        "CMakeDetermineASCCompiler.cmake",
        r#"set(CMAKE_ASC_COMPILER $ENV{ASCEND_HOME_PATH}/bisheng)
        set(CMAKE_ASC_COMPILER_ENV_VAR ASC)
        file(WRITE ${CMAKE_PLATFORM_INFO_DIR}/CMakeASCCompiler.cmake
            "set(CMAKE_ASC_COMPILER ${CMAKE_ASC_COMPILER})\nset(CMAKE_ASC_SOURCE_FILE_EXTENSIONS asc)")"#,
    ),
    ("CMakeTestASCCompiler.cmake", ""),
    (
        "CMakeASCInformation.cmake",
        r#"set(CMAKE_ASC_COMPILE_OBJECT "<CMAKE_ASC_COMPILER> -c <OBJECT> <FLAGS>")
        set(CMAKE_ASC_CREATE_SHARED_LIBRARY
            "<CMAKE_ASC_COMPILER> -shared -o <TARGET> <LINK_FLAGS> <OBJECTS> <LINK_LIBRARIES>")
        if(CMAKE_ASC_RUN_MODE STREQUAL sim)
            set(CMAKE_ASC_LINK_FLAGS -L$ENV{ASCEND_HOME_PATH}/${CMAKE_ASC_ARCHITECTURES})
            link_libraries(simulator)
        endif()"#,
    ),
    // Kernels need a runtime, which only this driver adds.
    (
        "bisheng",
        r#"#!/bin/sh
        if [ "$1" = -c ]; then
            echo 'void Register(void); void kernels(void) { Register(); }' | cc -fPIC -xc -c - -o "$2"
        else
            echo 'void Register(void) {}' | cc "$@" -fPIC -xc -
        fi"#,
    ),
    ("lib64/libascendcl.a", "!<arch>\n"),
    ("dav-2201/libsimulator.a", "!<arch>\n"),
];

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|why| panic!("cannot start {command:?}: {why}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn the_library_is_optimised_and_has_the_runtime_on_a_board_and_on_the_simulator() {
    let folder = tempfile::tempdir().unwrap();
    let cann = folder.path().join("cann");
    CANN.iter().for_each(|(name, text)| write(&cann.join(name), text));
    fs::set_permissions(cann.join("bisheng"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink(format!("{HEADERS}/third_party/acl/inc"), cann.join("include")).unwrap();
    let (family, special, dtypes) = VARIANTS[0];
    for file in program(&text(family, special), dtypes).unwrap().0.files("") {
        write(&folder.path().join(file.name), &file.text);
    }
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.current_dir(&folder).env("ASCEND_HOME_PATH", &cann).env("ASC_DIR", &cann);
        output_of(command.env_remove("CMAKE_BUILD_TYPE").args(arguments))
    };
    let build = |option: &str| {
        run("cmake", &["-B", "build", option]);
        let log = run("cmake", &["--build", "build", "--verbose"]);
        assert!(run("nm", &["-D", "build/libtilex_k.so"]).contains(" T Register\n"), "{log}");
        log
    };

    let log = build("-DWITH_TORCH=OFF");
    let has_line =
        |parts: [&str; 2]| log.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(has_line(["tilex_k.cpp", " -O3 "]), "{log}");
    assert!(has_line(["bisheng -c", "--npu-arch=dav-2201"]), "{log}");
    assert!(build("-DCMAKE_ASC_RUN_MODE=sim").contains("-lsimulator"));
}
