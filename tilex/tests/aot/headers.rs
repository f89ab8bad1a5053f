//! Headers compile as C and C++, whatever the kernel's text holds.

use crate::folder::{DOUBLE, Folder, assert_contains};
use crate::support::{STRICT, System, export, succeed};
use tilex::{Backend, ErrorKind, Kernel, Source};

const NAMES: [&str; 22] = [
    "int",
    "register",
    "template",
    "new",
    "namespace",
    "restrict",
    "typeof",
    "main",
    "exp",
    "free",
    "errno",
    "NULL",
    "EOF",
    "linux",
    "int64_t",
    "std",
    "_Bool",
    "__cplusplus",
    "TILEX_OK",
    "tilex_fault",
    "workspace",
    "tasks",
];

const DOCSTRINGS: [&str; 6] = [
    "Ends early */ #error a comment ended /* and starts again",
    "A trigraph ??/\n    #error a line was joined ??= *??/\n    / #error the comment ended",
    "A joined line *\\\\\n    / #error the comment ended",
    "\u{202e}Reordered\u{2066}, \u{61c}marked\u{200f} and naïve: 漢字 \\x00 \\r",
    "/*/ **// ???/ \"quoted' %s %n",
    "// */\n    #include <missing>",
];

const SYSTEM_HEADERS: &str = "#include <errno.h>\n#include <math.h>\n#include <stdio.h>\n\
    #include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\n";

#[test]
fn hostile_names_and_docstrings_stay_text() {
    let (folder, options) = (Folder::new(), System::Host.options(Backend::Cranelift));
    let (mut includes, mut checks, mut objects) = (String::new(), String::new(), Vec::new());
    for turn in 0..NAMES.len() {
        let [kernel, input, output, scalar, dim] =
            [0, 1, 2, 3, 4].map(|step| NAMES[(turn + step) % NAMES.len()]);
        let doc = DOCSTRINGS[turn % DOCSTRINGS.len()];
        let code = format!(
            "def {kernel}({input}: f32[{dim}], {output}: Out[f32[{dim}]], {scalar}: f32):\n    \
             \"\"\"{doc}\"\"\"\n    {output}[:] = {input} * {scalar}\n"
        );
        let object = export(&code, &options);
        let symbol = object.symbol();
        assert_eq!(symbol != kernel, object.notes().any(|note| note.contains(symbol)));
        assert_contains(object.header(), &[&format!("/* {input}: f32[{dim}] */")]);
        objects.push(format!("{turn}.o"));
        object.save(folder.path(&objects[turn])).unwrap();
        includes += &format!("#include \"{turn}.h\"\n#include \"{turn}.h\"\n");
        checks += &format!(
            "    result = 0;\n    if ({symbol}(&given, &result, 2, 1, memory) || result != 6) return 1;\n"
        );
    }
    let body = format!(
        "int main(void) {{\n    static char memory[4096] __attribute__((aligned(64)));\n    \
         float given = 3, result;\n{checks}    return 0;\n}}\n"
    );
    folder.write("after.c", format!("{SYSTEM_HEADERS}{includes}{body}"));
    folder.write("before.c", format!("{includes}{SYSTEM_HEADERS}{body}"));
    let builds = [
        ("cc", "c99", "before.c"),
        ("cc", "gnu2x", "after.c"),
        ("c++", "c++11", "before.c"),
        ("c++", "gnu++20", "after.c"),
    ];
    for (compiler, standard, file) in builds {
        let mut command = folder.command(compiler);
        succeed(command.arg(format!("-std={standard}")).args(STRICT).arg(file).args(&objects));
        succeed(&mut System::Host.launcher(&folder));
    }
}

#[test]
fn a_symbol_that_c_cannot_take_is_refused_with_one_that_it_can() {
    let new = |symbol: &str| {
        let options = System::Host.options(Backend::Cranelift).symbol(symbol);
        Kernel::new(&Source::text("double.tile", DOUBLE), &options)
    };
    for symbol in ["", "2x", "a b", "a();int b", "é", "class", "memcpy", "_x", "tilex_fault"] {
        let error = new(symbol).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Value);
        let message = error.to_string();
        let instead = message.rsplit('`').nth(1).unwrap();
        assert_eq!(new(instead).unwrap().export().unwrap().symbol(), instead, "{message}");
    }
}

#[test]
fn the_header_and_the_manual_group_the_codes_alike() {
    let object = export(DOUBLE, &System::Host.options(Backend::Cranelift));
    let (of_data, of_calls) = object.header().split_once("Errors in the call").unwrap();
    let page = include_str!("../../../docs/c.md").split_once("An error in the call").unwrap();
    for (header, manual) in [(of_data, page.0), (of_calls, page.1)] {
        let codes = header.lines().filter_map(|line| line.strip_prefix("#define TILEX_ERROR_"));
        let rows =
            Vec::from_iter(codes.map(|line| format!("| `{}` |", line.split(' ').next().unwrap())));
        assert!(rows.len() >= 5 && rows.iter().all(|row| manual.contains(row)), "{rows:?}");
    }
}
