//! The files of a project: the kernels, the tiling and the launcher, and the list of them all.

use super::description::description;
use super::template::Context;
use super::{Lines, expr, kernel, torch};
use crate::describe::{Elem, Expr, Kernel, Tensor};
use crate::interface::{Faults, Operand, ScalarArgument};
use crate::limits::FAULTS;
use crate::operation::Kind;
use crate::patterns::MOST_PARTS;
use crate::tiling::{Launch, Requirement, Step};
use crate::{File, Program};
use tilex_abi::{FaultKind, Role};

/// What the device and its launcher are built from.
pub fn code(program: &Program) -> Vec<File> {
    let (context, name) = (context(program), program.namespace());
    let files = [
        (format!("{name}.h"), launcher_header(program, context.clone())),
        (format!("{name}_tiling.h"), tiling(program, context.clone())),
        (format!("{name}_kernels.asc"), kernels(program, context.clone())),
        (format!("{name}.cpp"), launcher(program, context)),
    ];
    files.into_iter().map(|(name, text)| File { name, text }).collect()
}

pub fn project(program: &Program, source: &str) -> Vec<File> {
    let (context, name) = (context(program), program.namespace());
    let files = [
        (format!("{name}_torch.cpp"), torch::binding(program, context.clone())),
        ("CMakeLists.txt".into(), context.fill(include_str!("../../templates/CMakeLists.txt"))),
        ("kernel.tile".into(), source.into()),
        (crate::DESCRIPTION_FILE.into(), description(program)),
        ("check_on_board.py".into(), include_str!("../../board/check_on_board.py").into()),
        ("cases.py".into(), include_str!("../../board/cases.py").into()),
        ("references.py".into(), include_str!("../../board/references.py").into()),
        ("bundle.py".into(), include_str!("../../board/bundle.py").into()),
    ];
    code(program).into_iter().chain(files.map(|(name, text)| File { name, text })).collect()
}

fn has_counts(program: &Program) -> bool {
    program.operation().is_some_and(|it| matches!(it.kind, Kind::Repeat { count: None }))
}

fn context(program: &Program) -> Context {
    let faults = program.interface.faults;
    let route = program.operation().map_or("planned".into(), |it| it.pattern.to_string());
    (Context::default().with("name", &program.name).with("namespace", program.namespace()))
        .with("pattern", route)
        .with("version", env!("CARGO_PKG_VERSION"))
        .flag("status", faults != Faults::None)
        .flag("indices", faults == Faults::Indices)
        .flag("records", matches!(faults, Faults::Records(_)))
        .flag("counts", has_counts(program))
        .flag("reads_back", faults == Faults::Indices || has_counts(program))
}

fn launcher_header(program: &Program, context: Context) -> String {
    let mut out = Lines::at(1);
    for operand @ Operand { name, role, dtype, .. } in &program.interface.tensors {
        let constness = if *role == Role::In { "const " } else { "" };
        let shape: Vec<_> =
            program.declared_shape(operand).iter().map(|len| program.length(len, "")).collect();
        out.add(format_args!("{constness}void* {name};  // {dtype}[{}]", shape.join(", ")));
    }
    for ScalarArgument { name, elem, dtype, .. } in &program.interface.scalars {
        out.add(format_args!("{elem} {name};  // A value that {dtype} can hold."));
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
    let is_new = |scalar: &&ScalarArgument| !names.contains(&&*scalar.name);
    for ScalarArgument { name, elem, .. } in program.interface.scalars.iter().filter(is_new) {
        fields.add(format_args!("{elem} {name};"));
        body.add(format_args!("t.{name} = a.{name};"));
    }
    if has_counts(program) {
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
                        let (code, line, column) = (error_code(*kind), site.line, site.column);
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

fn error_code(kind: FaultKind) -> String {
    format!("k{kind:?}")
}

fn kernels(program: &Program, context: Context) -> String {
    let (mut kernels, mut launches, mut exprs) = (Lines::at(0), Lines::at(2), Vec::new());
    let launched = || program.tiling.modes.iter().flat_map(|mode| &mode.launches);
    let symbol = |kernel: &Kernel| format!("{}_{}", program.namespace(), kernel.name);
    for mode in &program.tiling.modes {
        kernels.add(format_args!("// Mode {}: {}.", mode.number, mode.summary));
        launches.add(format_args!("case {}:", mode.number));
        for Launch { kernel: each, blocks, passes } in &mode.launches {
            kernel::kernel(&mut kernels, &symbol(each), each);
            kernels.add("");
            exprs.extend(each.slots.iter().map(|slot| &slot.buffer.bytes));
            each.walk(&mut |statement| exprs.extend(statement.scalars()));
            let pointer = |(tensor, _): (Tensor, _)| match program
                .interface
                .tensors
                .iter()
                .find(|operand| operand.tensor == tensor)
            {
                Some(operand) => format!("gm(a.{}), ", operand.name),
                None if let Tensor::Scratch(_) = tensor => {
                    format!("gm(workspace) + t.{}At, ", tensor.name())
                }
                None => format!("gm({}), ", tensor.name()),
            };
            let pointers: String = each.tensors().into_iter().map(pointer).collect();
            let launch = format!("{}<<<{blocks}, nullptr, stream>>>({pointers}t);", symbol(each));
            launches.indented(|out| match passes.literal() {
                Some(1) => out.add(launch),
                _ => {
                    out.add(format_args!("for (t.pass = 0; t.pass < {passes}; ++t.pass) {{"));
                    out.indented(|out| out.add(launch));
                    out.add("}");
                }
            });
        }
        launches.indented(|out| out.add("break;"));
    }
    (context.with("kernels", kernels.finish()).with("launches", launches.finish()))
        .with("functions", expr::functions(exprs, "__aicore__ inline"))
        .flag("handovers", launched().any(|launch| !launch.kernel.handovers.is_empty()))
        .fill(include_str!("../../templates/kernels.asc"))
}

fn launcher(program: &Program, context: Context) -> String {
    let (tensors, operation) = (&program.interface.tensors, program.operation());
    let (mut spans, mut messages) = (Lines::at(2), Lines::at(2));
    for Operand { name, tensor, role, elem, .. } in tensors {
        let (elements, is_written) = (tensor.name(), *role != Role::In);
        spans.add(format_args!(
            "{{a.{name}, t.{elements}Elements * {}, {is_written}}},",
            elem.size()
        ));
    }
    for (kind, message) in FAULTS {
        messages.add(format_args!("case {}: return \"{message}\";", error_code(kind)));
    }
    let index = operation.and_then(|it| it.get(Tensor::Index));
    let site = operation.map(|it| it.site).unwrap_or_default();
    let is_gather = operation.is_some_and(|it| matches!(it.kind, Kind::Gather));
    (context.with("spans", spans.finish()).with("messages", messages.finish()))
        .with("index_type", index.map_or(Elem::I64, |index| index.elem))
        .with("site", format_args!("{}, {}", site.line, site.column))
        .with("owns_lines", if is_gather { "t.mode == 2 && " } else { "" })
        .with(
            "words",
            if let Faults::Records(phases) = program.interface.faults { phases } else { 1 },
        )
        .fill(include_str!("../../templates/launcher.cpp"))
}

/// What calls the launcher on the model. Its numbers are the open dims, then the scalars' bits.
pub fn model_main(program: &Program) -> String {
    let (mut assignments, mut notes) = (Lines::at(1), Lines::at(1));
    for (at, operand) in program.interface.tensors.iter().enumerate() {
        assignments.add(format_args!("a.{} = tensors[{at}];", operand.name));
    }
    let dims = program.dims.iter().flatten().map(|dim| (dim, Elem::I64));
    let scalars = program.interface.scalars.iter().map(|scalar| (&scalar.name, scalar.elem));
    for (at, (name, elem)) in dims.chain(scalars).enumerate() {
        assignments.add(match elem {
            Elem::F32 => format!("a.{name} = __builtin_bit_cast(float, int32_t(numbers[{at}]));"),
            _ => format!("a.{name} = numbers[{at}];"),
        });
    }
    field_names(program).for_each(|name| notes.add(format_args!("Note(\"t.{name}\", t.{name});")));
    (context(program).with("assignments", assignments.finish()).with("notes", notes.finish()))
        .fill(include_str!("../../templates/model_main.cpp"))
}
