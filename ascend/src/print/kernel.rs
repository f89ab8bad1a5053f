//! One kernel as AscendC.

use super::Lines;
use super::expr::Subscript;
use crate::describe::{
    Expr, Head, Instruction, Kernel, Node, Pieces, Pipe, Rounding, Statement, Transfer, Vector,
    View,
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
        block(out, &kernel.body);
    });
    out.add("}");
}

fn buffers(out: &mut Lines, kernel: &Kernel) {
    let names: Vec<_> = kernel.buffers.iter().map(|buffer| format!("{}Buf", buffer.name)).collect();
    out.add("TPipe pipe;");
    out.add(format_args!("TBuf<TPosition::VECCALC> {};", names.join(", ")));
    for (buffer, name) in kernel.buffers.iter().zip(&names) {
        out.add(format_args!("pipe.InitBuffer({name}, {});", buffer.bytes));
    }

    // By buffer and type: a view, and whether scalar code wants a pointer to it.
    let mut views: BTreeMap<_, (&View, bool)> = BTreeMap::new();
    kernel.walk(&mut |statement| {
        let mut note = |view, is_scalar: bool| {
            let &View { ref buffer, elem, .. } = view;
            views.entry((buffer.number, elem)).or_insert((view, false)).1 |= is_scalar;
        };
        match statement {
            Statement::Transfer(copy) => note(&copy.local, false),
            Statement::Vector(Instruction { to, sources, scratch, .. }) => {
                sources.iter().chain(scratch).chain([to]).for_each(|view| note(view, false));
            }
            _ => {}
        }
        for scalar in statement.scalars() {
            scalar.walk(&mut |node| {
                if let Node::Local(view) = node {
                    note(view, true);
                }
            });
        }
    });
    for (view, _) in views.values() {
        let (elem, name, buffer) = (view.elem, view.tensor_name(), view.buffer.name);
        out.add(format_args!("const LocalTensor<{elem}> {name} = {buffer}Buf.Get<{elem}>();"));
    }
    for (view, _) in views.values().filter(|(_, is_scalar)| *is_scalar) {
        let (elem, pointer, name) = (view.elem, view.pointer_name(), view.tensor_name());
        out.add(format_args!(
            "const auto {pointer} = reinterpret_cast<__ubuf__ {elem}*>({name}.GetPhyAddr());"
        ));
    }
}

fn block(out: &mut Lines, statements: &[Statement]) {
    for (at, each) in statements.iter().enumerate() {
        match (each, statements.get(at + 1)) {
            // A remark goes with the work that it is about, and not with the wait before that.
            (Statement::Comment(_), Some(Statement::Order { .. })) => {}
            (Statement::Order { .. }, next) => {
                statement(out, each);
                let earlier =
                    statements[..at].iter().rfind(|each| !matches!(each, Statement::Order { .. }));
                if let Some(remark @ Statement::Comment(_)) = earlier
                    && !matches!(next, Some(Statement::Order { .. }))
                {
                    statement(out, remark);
                }
            }
            _ => statement(out, each),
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

fn statement(out: &mut Lines, statement: &Statement) {
    match statement {
        Statement::Comment(text) => out.add(format_args!("// {text}")),
        Statement::Let { name, elem, value, is_mutable } => {
            out.add(format_args!(
                "{}{elem} {name} = {value};",
                if *is_mutable { "" } else { "const " }
            ));
        }
        Statement::Assign { target, value } => out.add(assignment(target, value)),
        Statement::Loop { head, body, .. } => {
            out.add(match head {
                Head::While(condition) => format!("while ({condition}) {{"),
                Head::For { name, start, end, step } => {
                    let (test, next) = match step.literal() {
                        Some(-1) => (">=", format!("--{name}")),
                        Some(1) => ("<", format!("++{name}")),
                        _ => ("<", format!("{name} += {step}")),
                    };
                    let end = if matches!(end.node(), Node::Select(..)) {
                        format!("({end})")
                    } else {
                        end.to_string()
                    };
                    format!("for (int64_t {name} = {start}; {name} {test} {end}; {next}) {{")
                }
            });
            out.indented(|out| block(out, body));
            out.add("}");
        }
        Statement::If { condition, then, otherwise } => {
            if let ([Statement::Assign { target, value }], []) = (&then[..], &otherwise[..]) {
                return out.add(format_args!("if ({condition}) {}", assignment(target, value)));
            }
            out.add(format_args!("if ({condition}) {{"));
            out.indented(|out| block(out, then));
            if !otherwise.is_empty() {
                out.add("} else {");
                out.indented(|out| block(out, otherwise));
            }
            out.add("}");
        }
        Statement::Disjoint(body) => block(out, body),
        Statement::Transfer(copy) => out.add(transfer(copy)),
        Statement::Vector(each) => out.add(instruction(each)),
        Statement::Order { from, to, guards } => {
            let [from, to] =
                [from, to].map(|&pipe: &Pipe| ["S", "V", "MTE2", "MTE3"][pipe as usize]);
            match from == to {
                true => out.add(format_args!("PipeBarrier<PIPE_{to}>();")),
                false => out.add(format_args!("SYNC({from}_{to});  // {guards}")),
            }
        }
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

fn instruction(Instruction { op, to, sources, scratch, scalar, count }: &Instruction) -> String {
    let mut operands: Vec<_> =
        [to].into_iter().chain(sources).chain(scratch).map(View::to_string).collect();
    operands.extend(scalar.iter().map(Expr::to_string));
    let mode = match op {
        Vector::Cast(Rounding::None) => Some("RoundMode::CAST_NONE"),
        Vector::Cast(Rounding::Nearest) => Some("RoundMode::CAST_RINT"),
        Vector::Cast(Rounding::Floor) => Some("RoundMode::CAST_FLOOR"),
        Vector::Compare => Some("CMPMODE::EQ"),
        Vector::Select => Some("SELMODE::VSEL_TENSOR_TENSOR_MODE"),
        _ => None,
    };
    operands.extend(mode.map(String::from));
    operands.push(count.to_string());
    if scratch.is_some() {
        operands.push("true".into());
    }
    let name = if matches!(op, Vector::Cast(_)) { "Cast".into() } else { format!("{op:?}") };
    format!("{name}({});", operands.join(", "))
}
