//! The files of a project: the kernels, the tiling and the launcher, and the list of them all.

use super::description::description;
use super::template::Context;
use super::{Lines, expr, kernel, torch};
use crate::describe::{Elem, Expr, Kernel, Tensor};
use crate::operation::Kind;
use crate::patterns::MOST_PARTS;
use crate::tiling::{Requirement, Step};
use crate::{File, Program};
use tilex_abi::FaultKind;

pub fn project(program: &Program, source: &str) -> Vec<File> {
    let (context, name) = (context(program), program.namespace());
    let files = [
        (format!("{name}.h"), launcher_header(program, context.clone())),
        (format!("{name}_tiling.h"), tiling(program, context.clone())),
        (format!("{name}_kernels.asc"), kernels(program, context.clone())),
        (format!("{name}.cpp"), launcher(program, context.clone())),
        (format!("{name}_torch.cpp"), torch::binding(program, context.clone())),
        ("CMakeLists.txt".into(), context.fill(include_str!("../../templates/CMakeLists.txt"))),
        ("kernel.tile".into(), source.into()),
        (crate::DESCRIPTION_FILE.into(), description(program)),
        ("check_on_board.py".into(), include_str!("../../board/check_on_board.py").into()),
        ("cases.py".into(), include_str!("../../board/cases.py").into()),
        ("bundle.py".into(), include_str!("../../board/bundle.py").into()),
    ];
    files.into_iter().map(|(name, text)| File { name, text }).collect()
}

fn context(program: &Program) -> Context {
    let operation = &program.operation;
    let has_counts = matches!(operation.kind, Kind::Repeat { count: None });
    (Context::default().with("name", &program.name).with("namespace", program.namespace()))
        .with("pattern", operation.pattern)
        .with("version", env!("CARGO_PKG_VERSION"))
        .flag("indices", operation.has_indices())
        .flag("counts", has_counts)
        .flag("reads_back", operation.has_indices() || has_counts)
}

/// The name and the type of the scalar among the launcher's arguments.
pub(super) fn scalar(program: &Program) -> Option<(&'static str, Elem)> {
    let operation = &program.operation;
    operation.scalar_argument().map(|(_, dtype)| match operation.kind {
        Kind::Repeat { .. } => ("count", Elem::I64),
        _ => ("alpha", if dtype.is_float() { Elem::F32 } else { Elem::I32 }),
    })
}

fn launcher_header(program: &Program, context: Context) -> String {
    let mut out = Lines::at(1);
    for operand in &program.operation.operands {
        let constness = if operand.tensor == Tensor::Y { "" } else { "const " };
        let shape: Vec<_> =
            program.declared_shape(operand).iter().map(|len| program.length(len, "")).collect();
        out.add(format_args!(
            "{constness}void* {};  // {}[{}]",
            operand.tensor.name(),
            operand.dtype,
            shape.join(", ")
        ));
    }
    if let Some((name, elem)) = scalar(program) {
        out.add(format_args!("{elem} {name};"));
    }
    program.dims.iter().flatten().for_each(|dim| out.add(format_args!("int64_t {dim};")));
    context.with("arguments", out.finish()).fill(include_str!("../../templates/launcher.h"))
}

fn field_names(program: &Program) -> impl Iterator<Item = &str> {
    program.tiling.names.iter().filter_map(|name| name.strip_prefix("t."))
}

fn tiling(program: &Program, context: Context) -> String {
    let (tiling, mut fields, mut body) = (&program.tiling, Lines::at(1), Lines::at(1));
    let names: Vec<_> = field_names(program).filter(|&name| name != "workspaceBytes").collect();
    names.chunks(6).for_each(|names| fields.add(format_args!("int64_t {};", names.join(", "))));
    if let Some(("alpha", elem)) = scalar(program) {
        fields.add(format_args!("{elem} alpha;"));
        body.add("t.alpha = a.alpha;");
    }
    if matches!(program.operation.kind, Kind::Repeat { count: None }) {
        fields.add("// For each part of the result: the position whose run it starts in, and that run's start.");
        fields.add(format_args!("int32_t firstSource[{0}], runStart[{0}];", MOST_PARTS + 1));
    }

    let mut exprs = Vec::new();
    steps(&mut body, &tiling.steps, &tiling.names, &mut exprs);
    for (at, mode) in tiling.modes.iter().enumerate() {
        body.add(match (at, at + 1 == tiling.modes.len()) {
            (0, true) => "{".into(),
            (0, false) => format!("if ({}) {{", mode.condition),
            (_, false) => format!("}} else if ({}) {{", mode.condition),
            (_, true) => "} else {".into(),
        });
        body.indented(|body| {
            body.add(format_args!("t.mode = {};  // {}", mode.number, mode.summary));
            steps(body, &mode.steps, &tiling.names, &mut exprs);
        });
        exprs.push(&mode.condition);
    }
    body.add("}");
    (context.with("fields", fields.finish()).with("body", body.finish()))
        .with("functions", expr::functions(exprs, "inline"))
        .fill(include_str!("../../templates/tiling.h"))
}

fn steps<'a>(out: &mut Lines, steps: &'a [Step], names: &[String], exprs: &mut Vec<&'a Expr>) {
    for step in steps {
        match step {
            Step::Define { slot, value } => {
                out.add(format_args!("{} = {value};", names[*slot]));
                exprs.push(value);
            }
            Step::StopIf(condition) => {
                out.add(format_args!("if ({condition}) return {{}};"));
                exprs.push(condition);
            }
            Step::Require(Requirement { holds, fault, message, site }) => {
                let error = match fault {
                    None => format!("kUnsupported, \"{message}\""),
                    Some((kind, [value, limit, position])) => {
                        let (code, line, column) = (code(*kind), site.line, site.column);
                        format!(
                            "{code}, \"{message}\", {value}, {limit}, {position}, {line}, {column}"
                        )
                    }
                };
                out.add(format_args!("if (!({holds})) return {{{error}}};"));
                exprs.extend(fault.iter().flat_map(|(_, details)| details).chain([holds]));
            }
        }
    }
}

fn code(kind: FaultKind) -> String {
    format!("k{kind:?}")
}

fn kernels(program: &Program, context: Context) -> String {
    let (mut kernels, mut launches, mut exprs) = (Lines::at(0), Lines::at(2), Vec::new());
    let symbol = |kernel: &Kernel| format!("{}_{}", program.namespace(), kernel.name);
    for mode in &program.tiling.modes {
        kernels.add(format_args!("// Mode {}: {}.", mode.number, mode.summary));
        launches.add(format_args!("case {}:", mode.number));
        for (blocks, each) in &mode.launches {
            kernel::kernel(&mut kernels, &symbol(each), each);
            kernels.add("");
            exprs.extend(each.buffers.iter().map(|buffer| &buffer.bytes));
            each.walk(&mut |statement| exprs.extend(statement.scalars()));
            let pointer = |(tensor, _): (Tensor, _)| match tensor {
                Tensor::Workspace | Tensor::Status => format!("gm({}), ", tensor.name()),
                _ => format!("gm(a.{}), ", tensor.name()),
            };
            let pointers: String = each.tensors().into_iter().map(pointer).collect();
            launches.indented(|out| {
                out.add(format_args!(
                    "{}<<<{blocks}, nullptr, stream>>>({pointers}t);",
                    symbol(each)
                ));
            });
        }
        launches.indented(|out| out.add("break;"));
    }
    (context.with("kernels", kernels.finish()).with("launches", launches.finish()))
        .with("functions", expr::functions(exprs, "__aicore__ inline"))
        .fill(include_str!("../../templates/kernels.asc"))
}

fn launcher(program: &Program, context: Context) -> String {
    let (operation, mut checks) = (&program.operation, Lines::at(1));
    let span = |tensor: Tensor| {
        let (name, size) = (tensor.name(), operation[tensor].elem.size());
        format!("a.{name}, t.{name}Elements * {size}")
    };
    for input in operation.operands.iter().filter(|operand| operand.tensor != Tensor::Y) {
        checks.add(format_args!(
            "RETURN_IF_FAILED(CheckInput({}, {}));",
            span(input.tensor),
            span(Tensor::Y)
        ));
    }
    (context.with("input_checks", checks.finish()))
        .with("index_type", operation.get(Tensor::Index).map_or(Elem::I64, |index| index.elem))
        .with("site", format_args!("{}, {}", operation.site.line, operation.site.column))
        .with(
            "owns_lines",
            if matches!(operation.kind, Kind::Gather) { "t.mode == 2 && " } else { "" },
        )
        .fill(include_str!("../../templates/launcher.cpp"))
}

/// What calls the launcher on the model. Its numbers are the open dims, then the scalar's bits.
pub fn model_main(program: &Program) -> String {
    let (mut assignments, mut notes) = (Lines::at(1), Lines::at(1));
    for (at, operand) in program.operation.operands.iter().enumerate() {
        assignments.add(format_args!("a.{} = tensors[{at}];", operand.tensor.name()));
    }
    let dims: Vec<_> = program.dims.iter().flatten().collect();
    for (at, dim) in dims.iter().enumerate() {
        assignments.add(format_args!("a.{dim} = numbers[{at}];"));
    }
    match (scalar(program), dims.len()) {
        (Some((name, Elem::F32)), at) => {
            assignments
                .add(format_args!("a.{name} = __builtin_bit_cast(float, int32_t(numbers[{at}]));"));
        }
        (Some((name, _)), at) => assignments.add(format_args!("a.{name} = numbers[{at}];")),
        (None, _) => {}
    }
    field_names(program).for_each(|name| notes.add(format_args!("Note(\"t.{name}\", t.{name});")));
    (context(program).with("assignments", assignments.finish()).with("notes", notes.finish()))
        .fill(include_str!("../../templates/model_main.cpp"))
}
