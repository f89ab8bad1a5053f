//! Expressions and types as C++.

use crate::describe::{Elem, Expr, Function, Node, Operator, View};
use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

impl Display for Elem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::I8 => "int8_t",
            Self::U8 => "uint8_t",
            Self::I16 => "int16_t",
            Self::U16 => "uint16_t",
            Self::I32 => "int32_t",
            Self::U32 => "uint32_t",
            Self::I64 => "int64_t",
            Self::F16 => "half",
            Self::BF16 => "bfloat16_t",
            Self::F32 => "float",
        })
    }
}

impl View {
    /// The `LocalTensor` that holds the whole buffer in this view's type.
    pub fn tensor_name(&self) -> String {
        let slot = self.resolved().buffer;
        if self.elem == slot.elem {
            slot.name.clone()
        } else {
            format!("{}{:?}", slot.name, self.elem)
        }
    }

    pub fn pointer_name(&self) -> String {
        self.tensor_name() + "Ptr"
    }
}

impl Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.tensor_name(), Subscript(&self.resolved().offset))
    }
}

/// `[offset]`, or nothing for 0.
pub struct Subscript<'a>(pub &'a Expr);

impl Display for Subscript<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.literal() == Some(0) { Ok(()) } else { write!(f, "[{}]", self.0) }
    }
}

impl Operator {
    /// Its spelling, and how tightly it binds.
    fn syntax(self) -> (&'static str, u8) {
        match self {
            Self::Mul => ("*", 6),
            Self::Div => ("/", 6),
            Self::Rem => ("%", 6),
            Self::Add => ("+", 5),
            Self::Sub => ("-", 5),
            Self::Less => ("<", 4),
            Self::AtMost => ("<=", 4),
            Self::Greater => (">", 4),
            Self::AtLeast => (">=", 4),
            Self::Equal => ("==", 4),
            Self::Differs => ("!=", 4),
            Self::And => ("&&", 2),
            Self::Or => ("||", 2),
            Self::BitAnd => ("&", 2),
            Self::BitOr => ("|", 2),
            Self::BitXor => ("^", 2),
        }
    }
}

/// An expression, in brackets if it binds less tightly than this.
struct Operand<'a>(&'a Expr, u8);

impl Display for Operand<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let binds = match self.0.node() {
            Node::Binary(operator, ..) => operator.syntax().1,
            Node::Select(..) => 0,
            // So that two minus signs never meet.
            Node::Int(..0) => 6,
            Node::Float(value) if value.is_sign_negative() => 6,
            _ => u8::MAX,
        };
        if binds < self.1 { write!(f, "({})", self.0) } else { self.0.fmt(f) }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.node() {
            Node::Int(i64::MIN) => f.write_str("INT64_MIN"),
            Node::Int(value) => write!(f, "{value}"),
            Node::Float(value) if value.is_nan() => f.write_str("__builtin_nanf(\"\")"),
            Node::Float(f32::INFINITY) => f.write_str("__builtin_inff()"),
            Node::Float(f32::NEG_INFINITY) => f.write_str("-__builtin_inff()"),
            Node::Float(value) => write!(f, "{value:?}f"),
            Node::Known(known) => f.write_str(&known.name),
            Node::Variable(variable) => f.write_str(&variable.name),
            Node::Binary(Operator::Sub, a, b) if a.literal() == Some(0) => {
                write!(f, "-{}", Operand(b, 7))
            }
            Node::Binary(operator, a, b) => {
                let (sign, binds) = operator.syntax();
                // Mixed `&&` and `||`, and chained comparisons, get brackets.
                let is_chain = matches!(a.node(), Node::Binary(first, ..) if first == operator);
                let left = if binds > 4 || binds == 2 && is_chain { binds } else { binds + 1 };
                write!(f, "{} {sign} {}", Operand(a, left), Operand(b, binds + 1))
            }
            Node::Select(test, a, b) => {
                write!(f, "{} ? {} : {}", Operand(test, 1), Operand(a, 1), Operand(b, 1))
            }
            Node::Call(Function::Sqrt, args) => write!(f, "sqrt({})", args[0]),
            Node::Call(function, args) => {
                write!(
                    f,
                    "{function:?}({})",
                    Vec::from_iter(args.iter().map(Expr::to_string)).join(", ")
                )
            }
            Node::Cast(elem, value) => write!(f, "static_cast<{elem}>({value})"),
            Node::Local(view) => write!(f, "{}[{}]", view.pointer_name(), view.resolved().offset),
            Node::Global(global) => {
                write!(f, "{}Gm.GetValue({})", global.tensor.name(), global.offset)
            }
            Node::Entry(table, at) => write!(f, "t.{table}[{at}]"),
        }
    }
}

/// The definitions of the functions that some expressions call, each after `qualifiers`.
pub fn functions<'a>(exprs: impl IntoIterator<Item = &'a Expr>, qualifiers: &str) -> String {
    let mut called = BTreeSet::new();
    for expr in exprs {
        expr.walk(&mut |node| {
            if let Node::Call(function, _) = node {
                called.insert(*function);
            }
        });
    }
    // A function calls only those above it, so one pass from the end finds them all.
    let (mut names, mut kept) =
        (Vec::from_iter(called.iter().map(|it| format!("{it:?}("))), Vec::new());
    for definition in include_str!("../../templates/functions.h").trim_end().rsplit("\n\n") {
        let (_, rest) = definition.split_once("@inline@ ").expect("it defines a function");
        let name = rest.split_inclusive('(').next().and_then(|head| head.rsplit(' ').next());
        if names
            .iter()
            .any(|text| name.is_some_and(|name| text == name || text.contains(&format!(" {name}"))))
        {
            names.push(definition.into());
            kept.insert(0, definition.replace("@inline@", qualifiers));
        }
    }
    kept.join("\n")
}
