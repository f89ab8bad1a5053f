//! `print`, which only the interpreter carries out.

use super::elaborator::Elaborator;
use super::items::{Item, Operand};
use crate::diagnostic::Diagnostic;
use crate::ir::{Op, Value};
use crate::syntax::Result;
use crate::syntax::ast::Argument;

/// The text of a line so far, the texts before it, and the values between them.
#[derive(Default)]
struct Line {
    text: String,
    texts: Vec<String>,
    values: Vec<Value>,
}

impl<'m> Elaborator<'m> {
    pub fn print(&mut self, arguments: &'m [Argument]) -> Result<()> {
        let mut line = Line::default();
        for (position, Argument { keyword, value }) in arguments.iter().enumerate() {
            if let Some(keyword) = keyword {
                return Err(Diagnostic::new(keyword.site, "`print` takes no keyword")
                    .with_help("it puts spaces between its arguments, and ends the line"));
            }
            line.text += if position == 0 { "" } else { " " };
            let item = self.expression(value)?;
            self.add_to_line(&item, &mut line)?;
        }
        line.texts.push(line.text);
        self.push(Op::Print { texts: line.texts, values: line.values });
        Ok(())
    }

    fn add_to_line(&mut self, item: &Item<'m>, line: &mut Line) -> Result<()> {
        let text = match item {
            Item::Operand(Operand::Weak(number)) => number.to_string(),
            Item::Operand(operand) => {
                line.texts.push(std::mem::take(&mut line.text));
                line.values.push(self.materialise(*operand));
                String::new()
            }
            Item::Tuple(items) => {
                line.text += "(";
                for (position, item) in items.iter().enumerate() {
                    line.text += if position == 0 { "" } else { ", " };
                    self.add_to_line(item, line)?;
                }
                if items.len() == 1 { ",)" } else { ")" }.into()
            }
            Item::DType(dtype) => dtype.to_string(),
            Item::Text(text) => (*text).into(),
            other => other.describe(),
        };
        line.text += &text;
        self.spend(text.len() / 8)
    }
}
