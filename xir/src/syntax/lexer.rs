//! Splits normalised text into tokens, turning indentation into tokens as Python does.

use super::{Result, too_deep};
use crate::diagnostic::Diagnostic;
use crate::ir::Site;
use tilex_abi::limits;

/// Keeps the cost of looking up, copying and showing a name constant.
const NAME_CHARACTERS: usize = 255;

/// Longer ones first.
const SYMBOLS: &[&str] = &[
    "**=", "//=", "<<=", ">>=", "...", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "->", ":=",
    "+=", "-=", "*=", "/=", "%=", "@=", "&=", "|=", "^=", "&&", "||", "+", "-", "*", "/", "%", "&",
    "|", "^", "~", "<", ">", "=", "(", ")", "[", "]", "{", "}", ",", ":", ";", ".", "@", "!",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Token<'s> {
    /// A name or a keyword.
    Word(&'s str),
    Symbol(&'static str),
    Int(u64),
    Float(f64),
    /// What lies between a string's quotes, and how many characters come before that.
    Text(&'s str, u32),
    Newline,
    Indent,
    Dedent,
    End,
}

pub type Tokens<'s> = Vec<(Token<'s>, Site)>;

pub fn file(text: &str) -> Result<Tokens<'_>> {
    Lexer::new(text, 1, 1, false).run()
}

/// The tokens of a quoted annotation, whose text starts at `line` and `column`.
pub fn quoted(text: &str, line: u32, column: u32) -> Result<Tokens<'_>> {
    Lexer::new(text, line, column, true).run()
}

struct Lexer<'s> {
    rest: &'s str,
    line: u32,
    column: u32,
    /// Whether line breaks and indentation mean nothing, as between brackets.
    is_quoted: bool,
    tokens: Tokens<'s>,
    brackets: Vec<(&'static str, Site)>,
    /// Each open block's indentation: with tab stops every eight columns, and in characters.
    indents: Vec<(usize, usize)>,
}

impl<'s> Lexer<'s> {
    fn new(rest: &'s str, line: u32, column: u32, is_quoted: bool) -> Self {
        let (tokens, brackets, indents) = (Vec::new(), Vec::new(), vec![(0, 0)]);
        Self { rest, line, column, is_quoted, tokens, brackets, indents }
    }

    fn run(mut self) -> Result<Tokens<'s>> {
        let mut line_is_empty = true;
        loop {
            let start = self.here();
            let blanks = self.take_while(|c| matches!(c, ' ' | '\t' | '\x0c'));
            match self.rest.chars().next() {
                None => break,
                Some('#') => drop(self.take_while(|c| c != '\n')),
                Some('\n') => {
                    if self.brackets.is_empty() && !self.is_quoted && !line_is_empty {
                        self.mark(Token::Newline);
                        line_is_empty = true;
                    }
                    self.take(1);
                }
                Some('\\') => self.continuation()?,
                Some(first) => {
                    if std::mem::take(&mut line_is_empty) && !self.is_quoted {
                        self.indentation(blanks, self.since(start))?;
                    }
                    let start = self.here();
                    let token = self.token(first)?;
                    self.tokens.push((token, self.since(start)));
                }
            }
        }
        if let Some(&(bracket, site)) = self.brackets.last() {
            return Err(Diagnostic::new(site, format!("this `{bracket}` is never closed")));
        }
        if !line_is_empty {
            self.mark(Token::Newline);
        }
        (1..self.indents.len()).for_each(|_| self.mark(Token::Dedent));
        self.mark(Token::End);
        Ok(self.tokens)
    }

    fn here(&self) -> Site {
        Site { line: self.line, column: self.column, end_line: self.line, end_column: self.column }
    }

    fn since(&self, start: Site) -> Site {
        super::span(start, self.here())
    }

    /// Adds a token that has no text, right after the last one.
    fn mark(&mut self, token: Token<'s>) {
        let last = self.tokens.last().map_or(self.here(), |&(_, site)| site);
        self.tokens.push((token, Site { line: last.end_line, column: last.end_column, ..last }));
    }

    fn take(&mut self, bytes: usize) -> &'s str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        for character in taken.chars() {
            (self.line, self.column) =
                if character == '\n' { (self.line + 1, 1) } else { (self.line, self.column + 1) };
        }
        taken
    }

    fn take_while(&mut self, mut test: impl FnMut(char) -> bool) -> &'s str {
        self.take(self.rest.find(|character| !test(character)).unwrap_or(self.rest.len()))
    }

    fn continuation(&mut self) -> Result<()> {
        let start = self.here();
        self.take(1);
        let site = self.since(start);
        self.take_while(|c| matches!(c, ' ' | '\t'));
        if !self.rest.starts_with('\n') {
            return Err(Diagnostic::new(site, "`\\` joins two lines, so it must end its line"));
        }
        self.take(1);
        Ok(())
    }

    fn indentation(&mut self, blanks: &str, site: Site) -> Result<()> {
        let blanks = blanks.rsplit('\x0c').next().unwrap_or(blanks);
        let advance = |width, blank| if blank == '\t' { width / 8 * 8 + 8 } else { width + 1 };
        let (width, characters) = (blanks.chars().fold(0, advance), blanks.len());
        let mut has_closed = false;
        while self.indents.pop_if(|&mut (open, _)| open > width).is_some() {
            self.mark(Token::Dedent);
            has_closed = true;
        }
        let (open_width, open_characters) = self.indents[self.indents.len() - 1];
        if has_closed && width != open_width {
            return Err(Diagnostic::new(site, "this indentation matches no enclosing block")
                .with_help("line it up with an earlier line, using only spaces or only tabs"));
        }
        if width.cmp(&open_width) != characters.cmp(&open_characters) {
            return Err(Diagnostic::new(
                site,
                "this indentation mixes tabs and spaces ambiguously",
            )
            .with_help("indent with only spaces or only tabs"));
        }
        if width > open_width {
            self.indents.push((width, characters));
            self.tokens.push((Token::Indent, site));
            if self.indents.len() > limits::NESTING + 1 {
                return Err(too_deep(self.here(), "blocks go"));
            }
        }
        Ok(())
    }

    fn token(&mut self, first: char) -> Result<Token<'s>> {
        let start = self.here();
        let second = self.rest[first.len_utf8()..].chars().next();
        match (first, second) {
            ('0'..='9', _) | ('.', Some('0'..='9')) => self.number(),
            ('"' | '\'', _) => self.string(0),
            ('f' | 'F', Some('"' | '\'')) => {
                self.take(2);
                Err(Diagnostic::new(self.since(start), "the tile language has no f-strings").with_help("give `print` the text and the values as separate arguments, and `assert` a plain message"))
            }
            ('r' | 'R' | 'u' | 'U', Some('"' | '\'')) => self.string(1),
            _ if first == '_' || unicode_ident::is_xid_start(first) => {
                let word = self.take_while(unicode_ident::is_xid_continue);
                if word.chars().count() > NAME_CHARACTERS {
                    let message =
                        format!("this name is past the limit of {NAME_CHARACTERS} characters");
                    return Err(Diagnostic::new(self.since(start), message));
                }
                Ok(Token::Word(word))
            }
            _ => self.symbol(first),
        }
    }

    fn symbol(&mut self, first: char) -> Result<Token<'s>> {
        let start = self.here();
        let bytes = self.rest.as_bytes();
        let matches = |symbol: &&&str| {
            symbol.as_bytes()[0] == bytes[0] && bytes.starts_with(symbol.as_bytes())
        };
        let Some(&symbol) = SYMBOLS.iter().find(matches) else {
            self.take(first.len_utf8());
            return Err(stray(first, self.since(start)));
        };
        self.take(symbol.len());
        let site = self.since(start);
        match symbol {
            "(" | "[" | "{" if self.brackets.len() == limits::NESTING => {
                return Err(
                    too_deep(site, "brackets go").with_help("assign the inner parts to variables")
                );
            }
            "(" | "[" | "{" => self.brackets.push((symbol, site)),
            ")" | "]" | "}" => match (self.brackets.pop(), symbol) {
                (Some(("(", _)), ")") | (Some(("[", _)), "]") | (Some(("{", _)), "}") => {}
                (Some((open, opened)), _) => {
                    return Err(Diagnostic::new(
                        site,
                        format!("`{symbol}` does not match `{open}`"),
                    )
                    .with_related(opened, "it was opened here"));
                }
                (None, _) => {
                    return Err(Diagnostic::new(site, format!("this `{symbol}` closes nothing")));
                }
            },
            _ => {}
        }
        Ok(Token::Symbol(symbol))
    }

    fn string(&mut self, prefix: usize) -> Result<Token<'s>> {
        let start = self.here();
        self.take(prefix);
        let is_triple = self.rest.starts_with("\"\"\"") || self.rest.starts_with("'''");
        let quote = self.take(if is_triple { 3 } else { 1 });
        let mut characters = self.rest.char_indices();
        while let Some((offset, character)) = characters.next() {
            match character {
                '\\' => drop(characters.next()),
                '\n' if !is_triple => break,
                _ if self.rest[offset..].starts_with(quote) => {
                    let text = self.take(offset);
                    self.take(quote.len());
                    return Ok(Token::Text(text, (prefix + quote.len()) as u32));
                }
                _ => {}
            }
        }
        Err(Diagnostic::new(self.since(start), "this string is never closed")
            .with_help(format!("end it with {quote}")))
    }

    fn number(&mut self) -> Result<Token<'s>> {
        let start = self.here();
        let radix = match self.rest.as_bytes() {
            [b'0', b'x' | b'X', ..] => 16,
            [b'0', b'o' | b'O', ..] => 8,
            [b'0', b'b' | b'B', ..] => 2,
            _ => 10,
        };
        let mut previous = ' ';
        let text = self.take_while(|c| {
            let follows_exponent = matches!(std::mem::replace(&mut previous, c), 'e' | 'E');
            c.is_ascii_alphanumeric()
                || matches!(c, '_' | '.')
                || matches!(c, '+' | '-') && follows_exponent && radix == 10
        });
        let site = self.since(start);
        let malformed = || {
            Diagnostic::new(site, "this is not a valid number")
                .with_help("write numbers like 12, 1_000, 0xff, 0.5 or 1e-5, with no suffix")
        };
        let body =
            if radix == 10 { text } else { text[2..].strip_prefix('_').unwrap_or(&text[2..]) };
        let is_digit = |c| char::is_digit(c, radix);
        let is_between_digits = |(at, _): (usize, &str)| {
            body[..at].ends_with(is_digit) && body[at + 1..].starts_with(is_digit)
        };
        if body.is_empty() || !body.match_indices('_').all(is_between_digits) {
            return Err(malformed());
        }
        let digits = body.replace('_', "");
        if !digits.chars().all(is_digit) {
            let float = digits.parse().ok().filter(|_| radix == 10);
            return float.map(Token::Float).ok_or_else(malformed);
        }
        match u64::from_str_radix(&digits, radix) {
            Ok(1..) if radix == 10 && digits.starts_with('0') => {
                Err(Diagnostic::new(site, "an integer cannot start with 0")
                    .with_help("drop the zero, or start an octal number with 0o"))
            }
            Ok(value) => Ok(Token::Int(value)),
            Err(_) => Err(too_large(site)),
        }
    }
}

fn too_large(site: Site) -> Diagnostic {
    Diagnostic::new(site, "this integer does not fit in 64 bits")
        .with_help("add `.0` to make it a float")
}

fn stray(character: char, site: Site) -> Diagnostic {
    let code = u32::from(character);
    let message = format!("unexpected character `{}` (U+{code:04X})", character.escape_debug());
    let diagnostic = Diagnostic::new(site, message);
    match character {
        '\0' => diagnostic.with_help("save the file as UTF-8 text"),
        '\u{2212}' | '\u{2013}' => diagnostic.with_help("write `-`"),
        '\u{d7}' | '\u{b7}' => diagnostic.with_help("write `*`"),
        '\u{2018}'..='\u{201d}' => diagnostic.with_help("write a plain quote"),
        '?' => diagnostic.with_help("write `a if condition else b`"),
        _ if character.is_whitespace() => diagnostic.with_help("write a plain space"),
        _ => diagnostic,
    }
}
