//! Expressions and types as C++.

use crate::describe::{Elem, Expr, Function, Node, Operator, View};
use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

impl Display for Elem {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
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
        let name = self.buffer.name;
        if self.elem == self.buffer.elem { name.into() } else { format!("{name}{:?}", self.elem) }
    }

    pub fn pointer_name(&self) -> String {
        self.tensor_name() + "Ptr"
    }
}

impl Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.tensor_name(), Subscript(&self.offset))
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
            Node::Call(function, args) => write!(f, "{function:?}({}, {})", args[0], args[1]),
            Node::Cast(elem, value) => write!(f, "static_cast<{elem}>({value})"),
            Node::Local(view) => write!(f, "{}[{}]", view.pointer_name(), view.offset),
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
    let define = |function: Function| {
        use Function::*;
        let (result, operand) = match function {
            Within => ("bool", "int64_t"),
            Maximum | Minimum => ("float", "float"),
            Exceeds | Undercuts => ("bool", "float"),
            _ => ("int64_t", "int64_t"),
        };
        let (remark, value) = match function {
            Least => ("", "a < b ? a : b"),
            Most => ("", "a > b ? a : b"),
            DivUp => ("", "(a + b - 1) / b"),
            RoundUp => ("", "(a + b - 1) / b * b"),
            RoundDown => ("", "a / b * b"),
            Times => ("// Saturates.\n", "b != 0 && a > INT64_MAX / b ? INT64_MAX : a * b"),
            Within => ("// 0 <= a < b.\n", "static_cast<uint32_t>(a) < static_cast<uint32_t>(b)"),
            FloorDiv => ("", "a / b - (a % b < 0)"),
            Maximum => (
                "// A NaN wins, and 0 is above -0.\n",
                "a > b ? a : b > a ? b : a == b && a != 0.0f ? a : a + b",
            ),
            Minimum => (
                "// A NaN wins, and -0 is below 0.\n",
                "a < b ? a : b < a ? b : a == b && a != 0.0f ? a : -(-a - b)",
            ),
            Exceeds => (
                "// A NaN displaces any number, and nothing displaces it.\n",
                "b == b && !(a <= b)",
            ),
            Undercuts => (
                "// A NaN displaces any number, and nothing displaces it.\n",
                "b == b && !(a >= b)",
            ),
        };
        format!(
            "{remark}{qualifiers} {result} {function:?}({operand} a, {operand} b) {{ return {value}; }}"
        )
    };
    called.into_iter().map(define).collect::<Vec<_>>().join("\n")
}
