//! One kernel as AscendC.

use super::Lines;
use super::expr::Subscript;
use crate::describe::{
    Expr, Extent, Head, Instruction, Kernel, Node, Pieces, Pipe, Rounding, Slot, Statement,
    Transfer, Vector, View,
};
use std::collections::BTreeMap;

pub fn kernel(out: &mut Lines, symbol: &str, kernel: &Kernel) {
    let tensors = kernel.tensors();
    let pointers: String =
        tensors.iter().map(|(tensor, _)| format!("GM_ADDR {}Addr, ", tensor.name())).collect();
    out.add(format_args!(
        "extern \"C\" __global__ __vector__ void {symbol}({pointers}Tiling t) {{"
    ));
    out.indented(|out| {
        for (tensor, elem) in &tensors {
            let name = tensor.name();
            out.add(format_args!("GlobalTensor<{elem}> {name}Gm;"));
            out.add(format_args!(
                "{name}Gm.SetGlobalBuffer(reinterpret_cast<__gm__ {elem}*>({name}Addr));"
            ));
        }
        out.add("");
        buffers(out, kernel);
        out.add("");
        block(out, kernel, &kernel.body);
    });
    out.add("}");
}

fn event((from, to): (Pipe, Pipe)) -> String {
    [from, to].map(|pipe| ["S", "V", "MTE2", "MTE3"][pipe as usize]).join("_")
}

fn buffers(out: &mut Lines, kernel: &Kernel) {
    out.add("TPipe pipe;");
    for Slot { buffer, alternates } in &kernel.slots {
        let (name, bytes) = (format!("{}Buf", buffer.name), &buffer.bytes);
        if *alternates {
            out.add(format_args!("TBuf<TPosition::VECCALC> {name}[2];"));
            let each = format!("for (int64_t side = 0; side < {}; ++side)", kernel.sides);
            out.add(format_args!("{each} pipe.InitBuffer({name}[side], {bytes});"));
        } else {
            out.add(format_args!("TBuf<TPosition::VECCALC> {name};"));
            out.add(format_args!("pipe.InitBuffer({name}, {bytes});"));
        }
    }
    views(out, kernel, &kernel.body, false);
    for &handover in &kernel.handovers {
        out.add(format_args!("Handover<HardEvent::{0}> handover_{0};", event(handover)));
    }
    if kernel.slots.iter().any(|slot| slot.alternates) {
        out.add("int64_t side = 0;");
    }
}

/// Declares the tensors and pointers through which `body` sees the slots that alternate, or the rest.
fn views(out: &mut Lines, kernel: &Kernel, body: &[Statement], alternates: bool) {
    // By slot and type: a view, and whether scalar code wants a pointer to it.
    let mut views: BTreeMap<_, (View, bool)> = BTreeMap::new();
    let mut note = |view: &View, pipe, _| {
        let view = view.resolved();
        if kernel
            .slots
            .iter()
            .any(|slot| slot.buffer == view.buffer && slot.alternates == alternates)
        {
            views.entry((view.buffer.number, view.elem)).or_insert((view, false)).1 |=
                pipe == Pipe::S;
        }
    };
    body.iter().for_each(|each| each.walk(&mut |statement| statement.touches(&mut note)));
    let side = if alternates { "[side]" } else { "" };
    for (view, _) in views.values() {
        let (elem, name, buffer) = (view.elem, view.tensor_name(), &view.buffer.name);
        out.add(format_args!(
            "const LocalTensor<{elem}> {name} = {buffer}Buf{side}.Get<{elem}>();"
        ));
    }
    for (view, _) in views.values().filter(|(_, is_scalar)| *is_scalar) {
        let (elem, pointer, name) = (view.elem, view.pointer_name(), view.tensor_name());
        out.add(format_args!(
            "const auto {pointer} = reinterpret_cast<__ubuf__ {elem}*>({name}.GetPhyAddr());"
        ));
    }
}

/// A trip of an alternating loop.
fn turn(out: &mut Lines, kernel: &Kernel, body: &[Statement]) {
    views(out, kernel, body, true);
    kernel.handovers.iter().for_each(|&each| out.add(format_args!("ACQUIRE({});", event(each))));
    block(out, kernel, body);
    kernel.handovers.iter().for_each(|&each| out.add(format_args!("RELEASE({});", event(each))));
    out.add(format_args!("side = {} - 1 - side;", kernel.sides));
}

fn block(out: &mut Lines, kernel: &Kernel, statements: &[Statement]) {
    for (at, each) in statements.iter().enumerate() {
        match (each, statements.get(at + 1)) {
            // A remark goes with the work that it is about, and not with the wait before that.
            (Statement::Comment(_), Some(Statement::Order { .. })) => {}
            (Statement::Order { .. }, next) => {
                statement(out, kernel, each);
                let earlier =
                    statements[..at].iter().rfind(|each| !matches!(each, Statement::Order { .. }));
                if let Some(remark @ Statement::Comment(_)) = earlier
                    && !matches!(next, Some(Statement::Order { .. }))
                {
                    statement(out, kernel, remark);
                }
            }
            _ => statement(out, kernel, each),
        }
    }
}

fn assignment(target: &Expr, value: &Expr) -> String {
    match value.node() {
        Node::Binary(crate::describe::Operator::Add, a, b) if a == target => match b.literal() {
            Some(1) => format!("++{target};"),
            _ if matches!(target.node(), Node::Variable(_)) => format!("{target} += {b};"),
            _ => format!("{target} = {value};"),
        },
        _ => format!("{target} = {value};"),
    }
}

fn statement(out: &mut Lines, kernel: &Kernel, statement: &Statement) {
    match statement {
        Statement::Comment(text) => out.add(format_args!("// {text}")),
        Statement::Let { name, elem, value, is_mutable } => {
            out.add(format_args!(
                "{}{elem} {name} = {value};",
                if *is_mutable { "" } else { "const " }
            ));
        }
        Statement::Assign { target, value } => out.add(assignment(target, value)),
        Statement::Loop { head, body, alternates, .. } => {
            out.add(match head {
                Head::While(condition) => format!("while ({condition}) {{"),
                Head::For { name, start, end, step } => {
                    let (test, next) = match step.literal() {
                        Some(-1) => (">=", format!("--{name}")),
                        Some(1) => ("<", format!("++{name}")),
                        _ => ("<", format!("{name} += {step}")),
                    };
                    let end = if !end.is_simple()
                        && !matches!(end.node(), Node::Call(..) | Node::Variable(_))
                    {
                        format!("({end})")
                    } else {
                        end.to_string()
                    };
                    format!("for (int64_t {name} = {start}; {name} {test} {end}; {next}) {{")
                }
            });
            let has_sides = *alternates && kernel.slots.iter().any(|slot| slot.alternates);
            out.indented(|out| {
                if has_sides { turn(out, kernel, body) } else { block(out, kernel, body) }
            });
            out.add("}");
        }
        Statement::If { condition, then, otherwise } => {
            if let ([Statement::Assign { target, value }], []) = (&then[..], &otherwise[..]) {
                return out.add(format_args!("if ({condition}) {}", assignment(target, value)));
            }
            out.add(format_args!("if ({condition}) {{"));
            out.indented(|out| block(out, kernel, then));
            if !otherwise.is_empty() {
                out.add("} else {");
                out.indented(|out| block(out, kernel, otherwise));
            }
            out.add("}");
        }
        Statement::Disjoint(body) => block(out, kernel, body),
        Statement::Transfer(copy) => out.add(transfer(copy)),
        Statement::Vector(each) => out.add(instruction(each)),
        Statement::Apart(_) => {}
        Statement::Return => out.add("return;"),
        &Statement::Order { from, to, ref guards } => match event((from, to)).split_once('_') {
            Some((_, pipe)) if from == to => out.add(format_args!("PipeBarrier<PIPE_{pipe}>();")),
            _ => out.add(format_args!("SYNC({});  // {guards}", event((from, to)))),
        },
    }
}

fn transfer(Transfer { is_load, local, global, pieces }: &Transfer) -> String {
    let (Pieces { len, rows, stride, pitch }, elem) = (pieces, local.elem);
    let shape = match (rows.literal(), pitch) {
        (Some(1), _) => len.to_string(),
        (_, None) => format!("{len}, {rows}, {stride}"),
        (_, Some(pitch)) => format!("{len}, {rows}, {stride}, {pitch}"),
    };
    let global = format!("{}Gm{}", global.tensor.name(), Subscript(&global.offset));
    match is_load {
        true => {
            format!("DataCopyPad({local}, {global}, In<{elem}>({shape}), Zeros<{elem}>({len}));")
        }
        false => format!("DataCopyPad({global}, {local}, Out<{elem}>({shape}));"),
    }
}

fn instruction(Instruction { op, to, sources, scalar, extent }: &Instruction) -> String {
    let mut operands: Vec<_> = [to].into_iter().chain(sources).map(View::to_string).collect();
    operands.extend(scalar.iter().map(Expr::to_string));
    let (name, mode) = match op {
        Vector::Cast(rounding) => {
            let mode = if *rounding == Rounding::Nearest { "RINT".into() } else { upper(rounding) };
            ("Cast".into(), Some(format!("RoundMode::CAST_{mode}")))
        }
        Vector::Compare(comparison) => {
            let name = if scalar.is_some() { "CompareScalar" } else { "Compare" };
            (name.into(), Some(format!("CMPMODE::{}", upper(comparison))))
        }
        Vector::Select => {
            let second = if scalar.is_some() { "SCALAR" } else { "TENSOR" };
            ("Select".into(), Some(format!("SELMODE::VSEL_TENSOR_{second}_MODE")))
        }
        Vector::GatherMask(pattern) => ("Compact".into(), Some(pattern.number().to_string())),
        _ => (format!("{op:?}"), None),
    };
    operands.extend(mode);
    operands.push(match extent {
        Extent::Count(count) => count.to_string(),
        Extent::Repeats { skipped, mask, repeats, strides } => match (op, &strides[..]) {
            (Vector::Brcb, [[block, repeat], _]) => {
                format!("{repeats}, BrcbRepeatParams({block}, {repeat})")
            }
            (Vector::GatherMask(_), [_, [_, stride]]) => format!("{mask}, {repeats}, {stride}"),
            (_, [[_, result], [block, repeat]]) => {
                let mask = lanes(skipped, mask);
                format!("{repeats}, {mask}, {result}, {block}, {repeat}")
            }
            _ => {
                let all =
                    (0..2).flat_map(|kind| strides.iter().map(move |each| each[kind].to_string()));
                let mask = lanes(skipped, mask);
                format!("{mask}, {repeats}, BinaryRepeatParams({})", Vec::from_iter(all).join(", "))
            }
        },
    });
    format!("{name}({});", operands.join(", "))
}

fn lanes(skipped: &Option<Expr>, end: &Expr) -> String {
    skipped.as_ref().map_or_else(|| end.to_string(), |first| format!("Lanes({first}, {end}).bits"))
}

fn upper(mode: impl std::fmt::Debug) -> String {
    format!("{mode:?}").to_uppercase()
}
