//! Parses expressions, from the loosest operator to the tightest.

use super::ast::*;
use super::lexer::{self, Token};
use super::parser::Parser;
use super::{Result, too_deep, with_stack};
use crate::diagnostic::Diagnostic;
use tilex_abi::{Number, limits};

impl Parser<'_> {
    /// An expression, or a tuple without brackets.
    pub fn expressions(&mut self) -> Result<Expr> {
        let first = self.expression()?;
        if !self.sees(",") {
            return Ok(first);
        }
        let start = first.site;
        let mut items = vec![first];
        let ends = |token| matches!(token, Token::Newline | Token::Symbol(")" | "=" | ";" | ":"));
        while self.eat(",") && !ends(self.peek()) {
            items.push(self.expression()?);
        }
        Ok(self.node(start, ExprKind::Tuple(items)))
    }

    pub fn expression(&mut self) -> Result<Expr> {
        with_stack(|| {
            let first = self.logic(LogicOp::Or)?;
            if self.sees("for") {
                return Err(self.unsupported("comprehensions", "operate on the whole tile"));
            }
            if !self.eat("if") {
                return Ok(first);
            }
            let condition = self.logic(LogicOp::Or)?.into();
            self.expect("else")?;
            let otherwise = self.operand(Self::expression)?.into();
            let start = first.site;
            Ok(self.node(start, ExprKind::Conditional { condition, then: first.into(), otherwise }))
        })
    }

    /// An annotation, which may be in quotes.
    pub fn annotation(&mut self) -> Result<Expr> {
        let Token::Text(text, opening) = self.peek() else { return self.expression() };
        let site = self.site();
        self.advance();
        let mut inner = Parser::new(lexer::quoted(text, site.line, site.column + opening)?);
        let annotation = inner.expression()?;
        if inner.peek() != Token::Newline {
            return Err(inner.unexpected("the end of the annotation"));
        }
        Ok(annotation)
    }

    /// The operand of a prefix or right-associative operator.
    fn operand(&mut self, parse: fn(&mut Self) -> Result<Expr>) -> Result<Expr> {
        if self.open_operators == limits::NESTING {
            return Err(too_deep(self.site(), "operators go")
                .with_help("assign the inner parts to variables"));
        }
        self.open_operators += 1;
        let operand = with_stack(|| parse(self));
        self.open_operators -= 1;
        operand
    }

    fn logic(&mut self, op: LogicOp) -> Result<Expr> {
        let (word, tighter): (_, fn(&mut Self) -> Result<Expr>) = match op {
            LogicOp::Or => ("or", |parser| parser.logic(LogicOp::And)),
            LogicOp::And => ("and", Self::negation),
        };
        let first = tighter(self)?;
        if !self.sees(word) {
            return Ok(first);
        }
        let start = first.site;
        let mut operands = vec![first];
        while self.eat(word) {
            operands.push(tighter(self)?);
        }
        Ok(self.node(start, ExprKind::Logic(op, operands)))
    }

    fn negation(&mut self) -> Result<Expr> {
        let start = self.site();
        if !self.eat("not") {
            return self.comparison();
        }
        let operand = self.operand(Self::negation)?;
        Ok(self.node(start, ExprKind::Unary(UnaryOp::Not, operand.into())))
    }

    fn comparison(&mut self) -> Result<Expr> {
        let first = self.chain(0)?;
        let start = first.site;
        if self.eat("is") {
            let is_negated = self.eat("not");
            if !self.eat("None") {
                return Err(self.unexpected("`None`").with_help("compare numbers with `==`"));
            }
            let test = self.node(start, ExprKind::IsNone(first.into()));
            if !is_negated {
                return Ok(test);
            }
            return Ok(self.node(start, ExprKind::Unary(UnaryOp::Not, test.into())));
        }
        let mut rest = Vec::new();
        loop {
            let op = match self.peek() {
                Token::Symbol("==") => Comparison::Eq,
                Token::Symbol("!=") => Comparison::Ne,
                Token::Symbol("<") => Comparison::Lt,
                Token::Symbol("<=") => Comparison::Le,
                Token::Symbol(">") => Comparison::Gt,
                Token::Symbol(">=") => Comparison::Ge,
                Token::Word("in" | "not") => {
                    return Err(self.unsupported(
                        "`in` test",
                        "write `a == b or a == c`, or for a tile `any(tile == value)`",
                    ));
                }
                _ if rest.is_empty() => return Ok(first),
                _ => return Ok(self.node(start, ExprKind::Compare(first.into(), rest))),
            };
            self.advance();
            rest.push((op, self.chain(0)?));
        }
    }

    fn binary_operator(&self) -> Option<BinaryOp> {
        let Token::Symbol(symbol) = self.peek() else { return None };
        BinaryOp::from_symbol(symbol)
    }

    /// Binary operators whose precedence is at least `loosest`.
    fn chain(&mut self, loosest: u8) -> Result<Expr> {
        let mut left = self.unary()?;
        while let Some(level) =
            self.binary_operator().map(BinaryOp::precedence).filter(|&level| level >= loosest)
        {
            let mut rest = Vec::new();
            while let Some(op) = self.binary_operator().filter(|op| op.precedence() == level) {
                self.advance();
                rest.push((op, self.chain(level + 1)?));
            }
            left = self.node(left.site, ExprKind::Chain(left.into(), rest));
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expr> {
        let start = self.site();
        let op = match self.peek() {
            Token::Symbol("+") => UnaryOp::Plus,
            Token::Symbol("-") => UnaryOp::Minus,
            Token::Symbol("~") => UnaryOp::Invert,
            _ => return self.power(),
        };
        self.advance();
        // The least integer has no positive counterpart to negate.
        if op == UnaryOp::Minus && self.eat_token(Token::Int(i64::MIN.unsigned_abs())) {
            return Ok(self.node(start, ExprKind::Number(Number::Int(i64::MIN))));
        }
        let operand = self.operand(Self::unary)?;
        Ok(self.node(start, ExprKind::Unary(op, operand.into())))
    }

    fn power(&mut self) -> Result<Expr> {
        let base = self.postfix()?;
        if !self.eat("**") {
            return Ok(base);
        }
        let exponent = self.operand(Self::unary)?;
        Ok(self.node(base.site, ExprKind::Chain(base.into(), vec![(BinaryOp::Pow, exponent)])))
    }

    fn postfix(&mut self) -> Result<Expr> {
        let mut base = self.atom()?;
        let start = base.site;
        for _ in 0..=limits::NESTING {
            let Token::Symbol(symbol @ ("(" | "[" | ".")) = self.peek() else { return Ok(base) };
            self.advance();
            let kind = match symbol {
                "(" => self.call(base)?,
                "[" => ExprKind::Subscript(base.into(), self.list("]", Self::entry)?),
                _ => self.attribute(base)?,
            };
            base = self.node(start, kind);
        }
        Err(too_deep(self.site(), "subscripts and calls go"))
    }

    fn call(&mut self, callee: Expr) -> Result<ExprKind> {
        let arguments = self.arguments()?;
        for Argument { keyword, value } in &arguments {
            if let (Some(callee), Some(keyword), Some(name)) =
                (callee.as_name(), keyword, value.as_name())
            {
                self.passed.push([callee, &keyword.text, name].map(String::from));
            }
        }
        Ok(ExprKind::Call(callee.into(), arguments))
    }

    fn attribute(&mut self, base: Expr) -> Result<ExprKind> {
        let Name { text, site } = self.name()?;
        let Some(&(_, attribute)) = Attribute::NAMED.iter().find(|(name, _)| *name == text) else {
            return Err(Diagnostic::new(site, format!("there is no attribute `{text}`")).with_help(
"only `.shape`, `.ndim`, `.size`, `.dtype` and `.T` exist; call a function by its bare name, \
                 as in `sum(x)`, `exp(x)` or `f32(x)`"));
        };
        Ok(ExprKind::Attribute(base.into(), attribute))
    }

    pub fn arguments(&mut self) -> Result<Vec<Argument>> {
        let mut has_keywords = false;
        self.list(")", |parser| {
            let mut keyword = None;
            if parser.peek_second() == Token::Symbol("=") {
                keyword = Some(parser.name()?);
                parser.advance();
                has_keywords = true;
            }
            let value = parser.expression()?;
            if has_keywords && keyword.is_none() {
                let message = "a positional argument cannot follow a keyword argument";
                return Err(Diagnostic::new(value.site, message));
            }
            Ok(Argument { keyword, value })
        })
    }

    /// What stands between two commas of a subscript.
    fn entry(&mut self) -> Result<Expr> {
        let start = self.site();
        if self.eat("*") {
            let starred = self.expression()?;
            return Ok(self.node(start, ExprKind::Starred(starred.into())));
        }
        let first = if self.sees(":") { None } else { Some(self.expression()?) };
        match first {
            Some(index) if !self.sees(":") => Ok(index),
            first => {
                let parts = [first, self.slice_part()?, self.slice_part()?];
                Ok(self.node(start, ExprKind::Slice(parts.into())))
            }
        }
    }

    fn slice_part(&mut self) -> Result<Option<Expr>> {
        let is_there = self.eat(":") && !matches!(self.peek(), Token::Symbol(":" | "," | "]"));
        is_there.then(|| self.expression()).transpose()
    }

    fn atom(&mut self) -> Result<Expr> {
        let start = self.site();
        let kind = match self.peek() {
            Token::Int(value) => ExprKind::Number(value.into()),
            Token::Float(value) => ExprKind::Number(Number::Float(value)),
            Token::Word("True") => ExprKind::Number(Number::Bool(true)),
            Token::Word("False") => ExprKind::Number(Number::Bool(false)),
            Token::Word("None") => ExprKind::None,
            Token::Symbol("...") => ExprKind::Ellipsis,
            Token::Text(..) => {
                let mut joined = String::new();
                while let Token::Text(text, _) = self.peek() {
                    joined.push_str(text);
                    self.advance();
                }
                return Ok(self.node(start, ExprKind::Text(joined)));
            }
            Token::Symbol("(") => {
                self.advance();
                let mut inner = match self.sees(")") {
                    true => self.node(start, ExprKind::Tuple(Vec::new())),
                    false => self.expressions()?,
                };
                self.expect(")")?;
                inner.site = self.since(start);
                return Ok(inner);
            }
            Token::Symbol("[") => {
                self.advance();
                let items = self.list("]", Self::expression)?;
                return Ok(self.node(start, ExprKind::Tuple(items)));
            }
            Token::Symbol("*" | "**") if matches!(self.peek_second(), Token::Word(_)) => {
                return Err(self.unsupported(
                    "unpacking with `*`",
                    "write out each item, or join tuples as in `x.shape[:-1] + (2, -1)`",
                ));
            }
            _ => {
                let name = self.name().map_err(|_| self.unexpected("an expression"))?;
                return Ok(self.node(start, ExprKind::Name(name.text)));
            }
        };
        self.advance();
        Ok(self.node(start, kind))
    }
}
