//! The parser's place in the tokens, and its complaints about what it finds there.

use super::ast::{Expr, ExprKind, Name, Write};
use super::lexer::{Token, Tokens};
use super::{Result, span};
use crate::diagnostic::Diagnostic;
use crate::ir::Site;

pub struct Parser<'s> {
    tokens: Tokens<'s>,
    next: usize,
    /// How many prefix and right-associative operators are waiting for their operand.
    pub open_operators: usize,
    pub open_loops: usize,
    /// The assignments so far in the current function.
    pub writes: Vec<Write>,
    /// As [`Function::passed`](super::ast::Function::passed), so far.
    pub passed: Vec<[String; 3]>,
    pub messages: Vec<(Site, String)>,
}

impl<'s> Parser<'s> {
    pub fn new(tokens: Tokens<'s>) -> Self {
        let (writes, passed, messages) = Default::default();
        Self { tokens, next: 0, open_operators: 0, open_loops: 0, writes, passed, messages }
    }

    pub fn peek(&self) -> Token<'s> {
        self.tokens[self.next].0
    }

    pub fn peek_second(&self) -> Token<'s> {
        self.tokens.get(self.next + 1).map_or(Token::End, |&(token, _)| token)
    }

    /// Where the next token is.
    pub fn site(&self) -> Site {
        self.tokens[self.next].1
    }

    /// From `start` to the end of the last token taken.
    pub fn since(&self, start: Site) -> Site {
        span(start, self.tokens[self.next - 1].1)
    }

    pub fn node(&self, start: Site, kind: ExprKind) -> Expr {
        Expr { kind, site: self.since(start) }
    }

    pub fn advance(&mut self) {
        self.next = (self.next + 1).min(self.tokens.len() - 1);
    }

    /// Whether the next token is this symbol or word.
    pub fn sees(&self, text: &str) -> bool {
        matches!(self.peek(), Token::Word(next) | Token::Symbol(next) if next == text)
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.sees(text).then(|| self.advance()).is_some()
    }

    pub fn eat_token(&mut self, token: Token<'_>) -> bool {
        (self.peek() == token).then(|| self.advance()).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.unexpected(&format!("`{text}`"))) }
    }

    pub fn name(&mut self) -> Result<Name> {
        match self.peek() {
            Token::Word(word) if !is_keyword(word) => {
                let name = Name { text: word.to_owned(), site: self.site() };
                self.advance();
                Ok(name)
            }
            _ => Err(self.unexpected("a name")),
        }
    }

    /// Items between commas, up to and including the bracket `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.sees(close) {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    /// A refusal of the next token, which starts something that only Python has.
    pub fn unsupported(&self, what: &str, help: &str) -> Diagnostic {
        Diagnostic::new(self.site(), format!("the tile language has no {what}")).with_help(help)
    }

    pub fn unexpected(&self, wanted: &str) -> Diagnostic {
        let found = match self.peek() {
            Token::Word(text) | Token::Symbol(text) => match advice(text) {
                Some(help) => return self.unsupported(&format!("`{text}`"), help),
                None => format!("`{text}`"),
            },
            Token::Int(_) | Token::Float(_) => "a number".into(),
            Token::Text(..) => "a string".into(),
            Token::Newline => "the end of the line".into(),
            Token::Dedent => "the end of the block".into(),
            Token::End => "the end of the source".into(),
            Token::Indent => {
                return Diagnostic::new(self.site(), "unexpected indentation")
                    .with_help("indent only after a line that ends with `:`");
            }
        };
        let diagnostic = Diagnostic::new(self.site(), format!("expected {wanted}, found {found}"));
        if self.sees("=") { diagnostic.with_help("to compare, write `==`") } else { diagnostic }
    }
}

fn is_keyword(word: &str) -> bool {
    let is_ours = matches!(word, "def" | "return" | "pass" | "if" | "elif" | "else" | "for" | "in")
        || matches!(word, "assert" | "and" | "or" | "not" | "is" | "True" | "False" | "None");
    is_ours || advice(word).is_some()
}

/// What to write in place of a keyword or symbol that the language lacks.
fn advice(text: &str) -> Option<&'static str> {
    Some(match text {
        "while" => "write `for i in range(most)`, with an `if` inside",
        "break" => "keep a flag, and put the loop's body under `if not done:`",
        "continue" => "put the rest of the loop's body under an `if`",
        "lambda" => "write a helper with `def`",
        "import" | "from" | "as" => "remove the line: every built-in function is always in scope",
        "global" | "nonlocal" => "pass the value as an argument, and return the new one",
        "raise" => r#"write `assert condition, "message"`"#,
        "try" | "except" | "finally" => "an error ends the launch; test beforehand with `if`",
        "del" => "remove it: a tile needs no freeing",
        "class" | "with" | "yield" | "async" | "await" | "{" => {
            "a function holds assignments, `if`, `for` and `return`, grouped by indentation"
        }
        ":=" => "assign in a statement of its own",
        "&&" => "write `and`",
        "||" => "write `or`",
        "!" => "write `not`",
        _ => return None,
    })
}
