//! The C header. The only name in it that a user chose is the symbol: those of parameters and dims
//! appear in comments, where no keyword or macro can reach them.

use super::{Argument, Interface, Rejection};
use tilex_abi::{DType, FaultKind, ParameterKind, Role, WORKSPACE_ALIGN};

const CODES: [(&str, i32, &str); 16] = [
    ("INDEX_OUT_OF_RANGE", FaultKind::IndexOutOfRange as i32, "value is not in -limit..limit"),
    ("ZERO_DIVISOR", FaultKind::ZeroDivisor as i32, "an integer // or % by zero"),
    ("EMPTY_REDUCTION", FaultKind::EmptyReduction as i32, "max, argmax or the like of nothing"),
    ("LENGTH_MISMATCH", FaultKind::LengthMismatch as i32, "tiles of lengths value and limit met"),
    ("ZERO_STEP", FaultKind::ZeroStep as i32, "a range or a slice has step zero"),
    ("NEGATIVE_COUNT", FaultKind::NegativeCount as i32, "value is a negative count of a repeat"),
    ("COUNT_MISMATCH", FaultKind::CountMismatch as i32, "the counts add up to value, not to limit"),
    ("INDEX_TOO_LONG", FaultKind::IndexTooLong as i32, "on axis position, length value > limit"),
    ("ASSERTION", FaultKind::Assertion as i32, "the assert at this line failed"),
    (
        "SHAPE_MISMATCH",
        FaultKind::ShapeMismatch as i32,
        "a reshape of `value` elements needs `limit`, or a multiple",
    ),
    ("BAD_COUNT", FaultKind::BadCount as i32, "the k of a topk is `value`, outside 0 to `limit`"),
    ("OVERLAP", Rejection::Overlap as i32, "an output or the workspace overlaps a tensor"),
    ("BAD_DIM", Rejection::Dim as i32, "a dim or a size is negative or too large"),
    ("BAD_POINTER", Rejection::Pointer as i32, "a tensor or the workspace is null or misaligned"),
    ("BAD_TASK", Rejection::Task as i32, "phase, task or tasks is out of range"),
    ("WORKSPACE_LIMIT", Rejection::Memory as i32, "the temporaries would be past the limit"),
];

pub fn header(interface: &Interface, docstring: Option<&str>) -> String {
    let (name, target) = (interface.symbol, interface.target);
    let opening = comment(&format!(
        "The kernel {}, compiled by tilex {} for {} ({}). Do not edit.",
        interface.signature.name,
        env!("CARGO_PKG_VERSION"),
        target.triple,
        target.portable().cpu.unwrap_or_default(),
    ));
    let (shared, about) = (shared_definitions(), comment(&about(interface, docstring)));

    let declare = |argument| declaration(interface, argument);
    let (arguments, dims): (Vec<_>, Vec<_>) = (
        interface.arguments().map(declare).collect(),
        interface.open_dims().map(declare).collect(),
    );
    let [workspace, phase, task, tasks] =
        [("void *", "workspace"), ("int64_t", "phase"), ("int64_t", "task"), ("int64_t", "tasks")]
            .map(|(ty, name)| (ty.to_string(), name.to_string()));
    let whole = list(arguments.iter().chain([&workspace]));
    let one_task = list(arguments.iter().chain([&workspace, &phase, &task, &tasks]));
    let (dims_and_tasks, dims) = (list(dims.iter().chain([&tasks])), list(&dims));
    format!(
        r#"{opening}
#ifndef TILEX_KERNEL_{name}
#define TILEX_KERNEL_{name}

#include <stddef.h>
#include <stdint.h>

{shared}

#ifdef __cplusplus
extern "C" {{
#endif

/* Whether this CPU can run the other four functions. Ask once: the question is slow. */
int32_t {name}_supported(void);

/* The size of a workspace for so many tasks: 1 for {name} itself. It is a multiple of
 * TILEX_WORKSPACE_ALIGN, or 0 if a call would be rejected for its dims or its temporaries. */
size_t {name}_workspace_bytes({dims_and_tasks});

{about}
int32_t {name}({whole});

/* For your own thread pool: run tasks 0 to tasks - 1 of a phase, in any order or at once, with one
 * workspace. Wait for them all, and start the next phase only if all gave TILEX_OK.
 *
 * After an error in the data, the workspace starts with the whole record of a task that failed. The
 * first error in logical order is that of the lowest such task t, whose own record is at the byte
 * offset {name}_workspace_bytes(dims, t). */
int64_t {name}_phases({dims});
int32_t {name}_task({one_task});

#ifdef __cplusplus
}}
#endif

#endif
"#
    )
}

/// What all kernels' headers have in common.
fn shared_definitions() -> String {
    let define = |&(name, code, meaning): &(&str, i32, &str)| {
        format!("#define TILEX_ERROR_{name:<18} {code:>2} /* {meaning} */\n")
    };
    let (faults, rejections) =
        CODES.split_at(CODES.partition_point(|each| each.1 < Rejection::Overlap as i32));
    let [faults, rejections] =
        [faults, rejections].map(|codes| codes.iter().map(define).collect::<String>());
    format!(
        "#ifndef TILEX_ABI_VERSION
#define TILEX_ABI_VERSION 1
#define TILEX_WORKSPACE_ALIGN {WORKSPACE_ALIGN}

#define TILEX_OK 0
/* Errors in the data. The workspace starts with a tilex_fault, and the outputs are unspecified. */
{faults}/* Errors in the call. Nothing was read or written. */
{rejections}
/* Fields that do not apply are zero. */
typedef struct tilex_fault {{
    int32_t kind;          /* the code that was returned */
    uint32_t line, column; /* in the kernel's source, counting from 1 */
    int64_t value, limit;
    int64_t position;      /* row-major, of the offending element in its tensor or tile */
}} tilex_fault;
#endif"
    )
}

fn about(interface: &Interface, docstring: Option<&str>) -> String {
    let (signature, bindings) = (interface.signature, interface.bindings);
    let mut text = String::new();
    if let Some(docstring) = docstring.map(str::trim).filter(|text| !text.is_empty()) {
        text.extend(docstring.lines().map(|line| format!("{}\n", line.trim())));
        text.push('\n');
    }
    text += "Runs on the calling thread. Tensors are dense and row-major. The workspace is aligned to\n\
             TILEX_WORKSPACE_ALIGN, need not be initialised, and serves one call at a time.";
    let dims = (signature.dims.iter().zip(&bindings.dims))
        .filter_map(|(dim, bound)| Some(format!("{} = {}", dim.name, (*bound)?)));
    let scalars = (signature.parameters.iter().zip(&bindings.parameters))
        .filter_map(|(parameter, bound)| Some(format!("{} = {}", parameter.name, (*bound)?)));
    let bound: Vec<String> = dims.chain(scalars).collect();
    if !bound.is_empty() {
        text += &format!("\nCompiled for {}.", bound.join(", "));
    }
    let name = |parameter: usize| &signature.parameters[parameter].name;
    for &(input, output) in interface.in_place {
        text += &format!("\n{} may be exactly {}.", name(output), name(input));
    }
    let other = if interface.in_place.is_empty() { "" } else { " other" };
    text + &format!("\nAny{other} overlap with an output is an error.")
}

/// The C type, and what goes in the comment.
fn declaration(interface: &Interface, argument: Argument) -> (String, String) {
    let index = match argument {
        Argument::Dim(dim) => {
            return ("int64_t".into(), interface.signature.dims[dim].name.clone());
        }
        Argument::Parameter(index) => index,
    };
    let (parameter, dtype) = (&interface.signature.parameters[index], interface.dtype(index));
    let (name, element) = (&parameter.name, c_type(dtype));
    match &parameter.kind {
        ParameterKind::Scalar { default } => {
            let default = default.map_or(String::new(), |default| format!(", usually {default}"));
            (element.into(), format!("{name}: {dtype}{default}"))
        }
        ParameterKind::Tensor { role, shape } => {
            let axes: Vec<String> =
                shape.iter().map(|axis| interface.signature.formula(axis)).collect();
            let tensor = format!("{dtype}[{}]", axes.join(", "));
            match role {
                Role::In => (format!("const {element} *"), format!("{name}: {tensor}")),
                Role::Out => (format!("{element} *"), format!("{name}: Out[{tensor}]")),
                Role::InOut => (format!("{element} *"), format!("{name}: InOut[{tensor}]")),
            }
        }
    }
}

fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool | DType::U8 | DType::F8E4M3 | DType::F8E5M2 => "uint8_t",
        DType::U32 => "uint32_t",
        DType::U64 => "uint64_t",
        DType::I8 => "int8_t",
        DType::I16 => "int16_t",
        DType::I32 => "int32_t",
        DType::I64 => "int64_t",
        DType::U16 | DType::F16 | DType::BF16 => "uint16_t",
        DType::F32 => "float",
        DType::F64 => "double",
    }
}

/// A parameter list, one to a line.
fn list<'a>(declarations: impl IntoIterator<Item = &'a (String, String)>) -> String {
    let lines =
        declarations.into_iter().map(|(ty, about)| format!("\n    {ty} {}", comment(about)));
    let list = lines.collect::<Vec<_>>().join(",");
    if list.is_empty() { "void".into() } else { list }
}

/// A comment that ends only at its end, and that no compiler warns of. Every line starts with a
/// space, so a backslash that joins two of them makes nothing new.
fn comment(text: &str) -> String {
    let lines: Vec<String> = text.split('\n').map(harmless).collect();
    format!("/* {} */", lines.join("\n * ").replace(" * \n", " *\n"))
}

fn harmless(line: &str) -> String {
    let mut safe = String::new();
    for character in line.trim_end().chars() {
        // These would end a comment, start one, or start a trigraph.
        if let (Some('*'), '/') | (Some('/'), '*') | (Some('?'), '?') =
            (safe.chars().next_back(), character)
        {
            safe.push(' ');
        }
        let reorders = matches!(
            character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        match character {
            '\t' => safe.push(' '),
            _ if character.is_control() || reorders => {
                safe += &format!("<U+{:04X}>", u32::from(character));
            }
            _ => safe.push(character),
        }
    }
    safe
}
