//! Parses files, functions and statements.

use super::ast::*;
use super::lexer::Token;
use super::parser::Parser;
use super::{Result, with_stack};
use crate::diagnostic::Diagnostic;
use crate::ir::Site;
use rustc_hash::FxHashSet;
use std::mem::take;

impl Parser<'_> {
    pub fn file(mut self) -> Result<File> {
        let mut file = File::default();
        while self.peek() != Token::End {
            if self.sees("@") || self.sees("def") {
                file.functions.push(self.function()?);
                continue;
            }
            let mut statements = Vec::new();
            self.statement(&mut statements)?;
            for statement in statements {
                file.constants.extend(constant(statement)?);
            }
            self.writes.clear();
        }
        Ok(file)
    }

    /// Skips `@tilex.kernel`, which comes along with a Python function's source.
    fn decorator(&mut self) -> Result<()> {
        if self.eat("tilex") {
            self.expect(".")?;
        }
        if !self.eat("kernel") {
            return Err(self.unsupported("decorators but `@tilex.kernel`", "remove this one"));
        }
        while !self.eat_token(Token::Newline) {
            self.advance();
        }
        Ok(())
    }

    fn function(&mut self) -> Result<Function> {
        if self.eat("@") {
            self.decorator()?;
        }
        self.expect("def")?;
        let name = self.name()?;
        self.expect("(")?;
        let parameters = self.list(")", Self::parameter)?;
        let mut seen = FxHashSet::default();
        if let Some(again) = parameters.iter().find(|each| !seen.insert(&each.name.text)) {
            let message = format!("there are two parameters called `{}`", again.name.text);
            return Err(Diagnostic::new(again.name.site, message).with_help("rename one of them"));
        }
        if self.eat("->") {
            self.annotation()?;
        }
        let body = self.suite()?;
        let docstring = match body.first().map(|statement| &statement.kind) {
            Some(StmtKind::Expr(Expr { kind: ExprKind::Text(text), .. })) => Some(unindent(text)),
            _ => None,
        };
        let (writes, passed, messages) =
            (take(&mut self.writes), take(&mut self.passed), take(&mut self.messages));
        Ok(Function { name, parameters, docstring, body, writes, passed, messages })
    }

    fn parameter(&mut self) -> Result<Parameter> {
        if self.sees("*") || self.sees("**") || self.sees("/") {
            return Err(self.unsupported("`*` or `/` among parameters", "name each parameter"));
        }
        let name = self.name()?;
        let annotation = self.eat(":").then(|| self.annotation()).transpose()?;
        let default = self.eat("=").then(|| self.expression()).transpose()?;
        Ok(Parameter { name, annotation, default })
    }

    /// A colon and the statements that belong to it.
    fn suite(&mut self) -> Result<Vec<Stmt>> {
        self.expect(":")?;
        let mut body = Vec::new();
        if !self.eat_token(Token::Newline) {
            self.simple_statements(&mut body)?;
        } else if self.eat_token(Token::Indent) {
            while !self.eat_token(Token::Dedent) {
                with_stack(|| self.statement(&mut body))?;
            }
        } else {
            return Err(self.unexpected("an indented block"));
        }
        Ok(body)
    }

    fn statement(&mut self, body: &mut Vec<Stmt>) -> Result<()> {
        let site = self.site();
        let kind = match self.peek() {
            Token::Word("if") => self.conditional()?,
            Token::Word("for") => StmtKind::For(self.for_loop()?),
            Token::Word("def") => {
                return Err(self.unsupported("nested functions", "move it to the top level"));
            }
            Token::Word(word @ ("elif" | "else")) => {
                return Err(Diagnostic::new(site, format!("this `{word}` follows no `if`"))
                    .with_help("line it up with its `if`"));
            }
            _ => return self.simple_statements(body),
        };
        body.push(Stmt { kind, site });
        Ok(())
    }

    fn conditional(&mut self) -> Result<StmtKind> {
        let mut arms = Vec::new();
        while self.eat(if arms.is_empty() { "if" } else { "elif" }) {
            arms.push(Arm { condition: self.expression()?, body: self.suite()? });
        }
        let otherwise = if self.eat("else") { self.suite()? } else { Vec::new() };
        Ok(StmtKind::If { arms, otherwise })
    }

    fn for_loop(&mut self) -> Result<Loop> {
        self.expect("for")?;
        let targets = if self.eat("(") {
            let targets = self.list(")", Self::name)?;
            self.expect("in")?;
            targets
        } else {
            self.list("in", Self::name)?
        };
        let start = self.site();
        let is_parallel = self.eat("parallel");
        if !is_parallel && !self.eat("range") {
            return Err(Diagnostic::new(start, "a loop runs over `range(...)` or `parallel(...)`")
                .with_help("to visit a tile's elements, write `for i in range(len(tile))`"));
        }
        self.expect("(")?;
        let positional = |argument: Argument| match argument.keyword {
            Some(keyword) => {
                Err(Diagnostic::new(keyword.site, "a loop takes no keyword arguments"))
            }
            None => Ok(argument.value),
        };
        let arguments = self.arguments()?.into_iter().map(positional).collect::<Result<_>>()?;
        let site = self.since(start);

        let rebind = |name: &Name| Write { name: name.clone(), kind: WriteKind::Rebind };
        self.writes.extend(targets.iter().map(rebind));
        let first_write = self.writes.len();
        self.open_loops += 1;
        let body = self.suite()?;
        self.open_loops -= 1;
        let writes = first_write..self.writes.len();
        Ok(Loop { is_parallel, targets, arguments, site, body, writes })
    }

    /// The statements of one line, between semicolons.
    fn simple_statements(&mut self, body: &mut Vec<Stmt>) -> Result<()> {
        loop {
            let start = self.site();
            if !self.eat("pass") {
                let kind = self.simple_statement()?;
                body.push(Stmt { kind, site: self.since(start) });
            }
            let may_go_on = self.eat(";");
            if self.eat_token(Token::Newline) {
                return Ok(());
            }
            if !may_go_on {
                return Err(self.unexpected("the end of the line"));
            }
        }
    }

    fn simple_statement(&mut self) -> Result<StmtKind> {
        if self.sees("return") && self.open_loops > 0 {
            let help = "keep the result in a variable, and return it after the loop";
            return Err(self.unsupported("`return` inside a loop", help));
        }
        if self.eat("return") {
            let is_bare = matches!(self.peek(), Token::Newline | Token::Symbol(";"));
            return Ok(StmtKind::Return((!is_bare).then(|| self.expressions()).transpose()?));
        }
        let start = self.site();
        if self.eat("assert") {
            return self.assertion(start);
        }
        let mut value = self.expressions()?;
        if let Token::Symbol(symbol) = self.peek()
            && let Some(op) = symbol.strip_suffix('=').and_then(BinaryOp::from_symbol)
        {
            self.advance();
            self.record(&value, WriteKind::Update)?;
            return Ok(StmtKind::Update { target: value, op, value: self.expressions()? });
        }
        let annotation = self.eat(":").then(|| self.annotation()).transpose()?;
        if annotation.is_some() && !self.sees("=") {
            return Err(self.unexpected("`=`").with_help("give the variable a value"));
        }
        let mut targets = Vec::new();
        while self.eat("=") {
            self.record(&value, WriteKind::Rebind)?;
            targets.push(std::mem::replace(&mut value, self.expressions()?));
        }
        if targets.is_empty() {
            return Ok(StmtKind::Expr(value));
        }
        Ok(StmtKind::Assign { targets, annotation, value })
    }

    fn assertion(&mut self, start: Site) -> Result<StmtKind> {
        let condition = self.expression()?;
        if let Some(message) = self.eat(",").then(|| self.expression()).transpose()? {
            let ExprKind::Text(text) = &message.kind else {
                return Err(Diagnostic::new(
                    message.site,
                    "the message of an `assert` is a string",
                )
                .with_help(r#"write `assert N % 32 == 0, "N is a multiple of 32"`"#));
            };
            self.messages.push((start, text.clone()));
        }
        Ok(StmtKind::Assert(condition))
    }

    /// Notes the variables that `target` writes, if it is something that can be assigned to.
    fn record(&mut self, target: &Expr, kind: WriteKind) -> Result<()> {
        match &target.kind {
            ExprKind::Name(text) => {
                let name = Name { text: text.clone(), site: target.site };
                self.writes.push(Write { name, kind });
                Ok(())
            }
            ExprKind::Subscript(base, _) => with_stack(|| self.record(base, WriteKind::Part)),
            ExprKind::Tuple(items) if kind == WriteKind::Rebind => {
                items.iter().try_for_each(|item| with_stack(|| self.record(item, kind)))
            }
            _ => Err(Diagnostic::new(target.site, "this cannot be assigned to")
                .with_help("assign to a variable, or to a subscript of one")),
        }
    }
}

/// The constant that a statement outside any function defines. A docstring defines none.
fn constant(statement: Stmt) -> Result<Option<(Name, Expr)>> {
    match statement.kind {
        StmtKind::Expr(Expr { kind: ExprKind::Text(_), .. }) => Ok(None),
        StmtKind::Assign { ref targets, value, .. }
            if let [target] = &targets[..]
                && let Some(name) = target.as_name() =>
        {
            Ok(Some((Name { text: name.to_owned(), site: target.site }, value)))
        }
        _ => Err(Diagnostic::new(statement.site, "this statement is outside any function")
            .with_help("a file holds `def`s, and constants such as `EPS = 1e-5`")),
    }
}

/// A docstring without the indentation that it owes to its function.
fn unindent(text: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let lines: Vec<&str> = text.lines().map(str::trim_end).collect();
    let later = lines.iter().skip(1).filter(|line| !line.is_empty());
    let margin = later.map(|line| indent(line)).min().unwrap_or(0);
    let lines: Vec<&str> = lines.iter().map(|line| &line[margin.min(indent(line))..]).collect();
    lines.join("\n").trim().to_owned()
}
