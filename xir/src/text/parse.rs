//! Reads the text form. It checks spelling only; [`verify`](crate::verify) judges the rest.

mod operations;

use super::lex::{Token, tokens};
use super::{PAIR_OPS, PARAM_KINDS, is_digits, is_value};
use crate::builder::Builder;
use crate::ir::*;
use crate::sym::Sym;
use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use std::fmt;
use std::str::FromStr;
use tilex_abi::{DType, Number, Scalar, limits};

/// Depth of blocks and brackets. Passes add a few levels to what the source may have.
const MAX_DEPTH: usize = 2 * limits::NESTING;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError {
    /// Counting from 1.
    pub line: usize,
    pub message: String,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for ParseError {}

type Parsed<T> = Result<T, ParseError>;

/// Reads one kernel. Values are numbered afresh, in order of definition.
pub fn parse(text: &str) -> Result<Kernel, ParseError> {
    let mut parser = Parser {
        tokens: tokens(text)?,
        next: 0,
        depth: 0,
        kernel: Builder::new(String::new(), PrimaryMap::new(), PrimaryMap::new()).finish(),
        dims: FxHashMap::default(),
        params: FxHashMap::default(),
        values: FxHashMap::default(),
    };
    parser.header()?;
    parser.block(parser.kernel.body)?;
    match parser.peek() {
        Token::End => Ok(parser.kernel),
        _ => parser.expected("the end of the text"),
    }
}

struct Parser<'a> {
    tokens: Vec<(Token<'a>, usize)>,
    next: usize,
    depth: usize,
    kernel: Kernel,
    dims: FxHashMap<String, Dim>,
    params: FxHashMap<String, Param>,
    values: FxHashMap<&'a str, Value>,
}

/// A value as the text introduces it.
struct Definition<'a> {
    spelling: &'a str,
    name: Option<String>,
    ty: Type,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &Token<'a> {
        &self.tokens[self.next].0
    }

    fn error<T>(&self, message: String) -> Parsed<T> {
        Err(ParseError { line: self.tokens[self.next].1, message })
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        self.error(match self.peek() {
            Token::Word(word) => format!("expected {what}, found `{word}`"),
            Token::Quoted(name) => format!("expected {what}, found {name:?}"),
            Token::Mark(mark) => format!("expected {what}, found `{mark}`"),
            Token::End => format!("expected {what}, found the end of the text"),
        })
    }

    /// Takes the next token if `read` makes something of it.
    fn take<T>(&mut self, read: impl FnOnce(&Self, &Token<'a>) -> Option<T>) -> Option<T> {
        let item = read(self, self.peek())?;
        self.next += 1;
        Some(item)
    }

    fn take_word<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        self.take(|_, token| if let Token::Word(word) = token { read(word) } else { None })
    }

    fn word<T>(&mut self, what: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Parsed<T> {
        self.take_word(read).map_or_else(|| self.expected(what), Ok)
    }

    fn eat(&mut self, mark: char) -> bool {
        self.take(|_, token| (*token == Token::Mark(mark)).then_some(())).is_some()
    }

    fn eat_word(&mut self, keyword: &str) -> bool {
        self.take_word(|word| (word == keyword).then_some(())).is_some()
    }

    fn mark(&mut self, mark: char) -> Parsed<()> {
        if self.eat(mark) { Ok(()) } else { self.expected(&format!("`{mark}`")) }
    }

    fn keyword(&mut self, keyword: &str) -> Parsed<()> {
        if self.eat_word(keyword) { Ok(()) } else { self.expected(&format!("`{keyword}`")) }
    }

    fn number<T: FromStr>(&mut self) -> Parsed<T> {
        self.word("a number in range", |word| word.parse().ok())
    }

    fn after<T>(&mut self, mark: char, item: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.mark(mark)?;
        item(self)
    }

    /// One or more items, with commas between.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn bracketed<T>(&mut self, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.mark('[')?;
        let items = if *self.peek() == Token::Mark(']') { Vec::new() } else { self.list(item)? };
        self.mark(']').map(|()| items)
    }

    fn nested<T>(&mut self, item: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_DEPTH {
            return self.error(format!("nesting is limited to {MAX_DEPTH} levels"));
        }
        self.depth += 1;
        let item = stacker::maybe_grow(64 << 10, 1 << 20, || item(self));
        self.depth -= 1;
        item
    }

    fn named<T>(&mut self, what: &str, find: impl FnOnce(&Self, &str) -> Option<T>) -> Parsed<T> {
        let item = self.take(|parser, token| match token {
            Token::Word(name) => find(parser, name),
            Token::Quoted(name) => find(parser, name),
            _ => None,
        });
        item.map_or_else(|| self.expected(what), Ok)
    }

    fn param(&mut self) -> Parsed<Param> {
        self.named("a declared parameter", |parser, name| parser.params.get(name).copied())
    }

    fn value(&mut self) -> Parsed<Value> {
        let value = self.take(|parser, token| match token {
            Token::Word(word) => parser.values.get(word).copied(),
            _ => None,
        });
        value.map_or_else(|| self.expected("a value defined above"), Ok)
    }

    fn header(&mut self) -> Parsed<()> {
        self.keyword("kernel")?;
        self.kernel.name = self.named("a name", |_, name| Some(name.to_owned()))?;
        if self.eat_word("dims") {
            self.list(|parser| {
                let name = parser.named("a new dim", |parser, name| {
                    (!parser.dims.contains_key(name)).then(|| name.to_owned())
                })?;
                parser.dims.insert(name.clone(), parser.kernel.dims.push(name));
                Ok(())
            })?;
        }
        while let Some(kind) = self.take_word(|word| look_up(PARAM_KINDS, word)) {
            let name = self.named("a new parameter", |parser, name| {
                (!parser.params.contains_key(name)).then(|| name.to_owned())
            })?;
            let (ty, site) = (self.after(':', Self::ty)?, self.site()?);
            let param = self.kernel.params.push(ParamData { name: name.clone(), kind, ty, site });
            self.params.insert(name, param);
        }
        while self.eat_word("in_place") {
            let pair = (self.param()?, self.after(',', Self::param)?);
            self.kernel.in_place.push(pair);
        }
        Ok(())
    }

    fn site(&mut self) -> Parsed<Site> {
        if !self.eat('@') {
            return Ok(Site::default());
        }
        Ok(Site {
            line: self.number()?,
            column: self.after(':', Self::number)?,
            end_line: self.after('-', Self::number)?,
            end_column: self.after(':', Self::number)?,
        })
    }

    fn factor(&mut self) -> Parsed<Sym> {
        if let Some(op) = self.take_word(|word| look_up(PAIR_OPS, word)) {
            let side = |parser: &mut Self| parser.nested(Self::sym);
            let pair = Sym::pair(op, self.after('(', side)?, self.after(',', side)?);
            return self.mark(')').map(|()| pair);
        }
        match *self.peek() {
            Token::Word(word) if is_value(word) => Ok(self.value()?.into()),
            Token::Word(word) if is_digits(word) => {
                // A coefficient is wider than the integers that make a `Sym`.
                self.number::<u128>()?;
                Ok(word
                    .bytes()
                    .fold(Sym::default(), |sum, digit| sum * 10 + i64::from(digit - b'0')))
            }
            _ => self.named("a number, a dim or a value", |parser, name| {
                parser.dims.get(name).map(|&dim| dim.into())
            }),
        }
    }

    fn sym(&mut self) -> Parsed<Sym> {
        let mut sum = Sym::default();
        let mut is_negative = self.eat('-');
        loop {
            let mut term = self.factor()?;
            while self.eat('*') {
                term = term * &self.factor()?;
            }
            sum = if is_negative { sum - &term } else { sum + &term };
            is_negative = self.eat('-');
            if !is_negative && !self.eat('+') {
                return Ok(sum);
            }
        }
    }

    fn ty(&mut self) -> Parsed<Type> {
        let dtype = self.word("a dtype", DType::from_name)?;
        let has_shape = *self.peek() == Token::Mark('[');
        Ok(Type { dtype, shape: if has_shape { self.bracketed(Self::sym)? } else { Vec::new() } })
    }

    fn subscripts(&mut self) -> Parsed<Vec<Subscript>> {
        self.bracketed(|parser| {
            if parser.eat(':') {
                return Ok(Subscript::prefix(parser.sym()?));
            }
            let start = parser.sym()?;
            if !parser.eat(':') {
                return Ok(Subscript::Point(start));
            }
            let len = parser.after('+', Self::sym)?;
            let step = if parser.eat(':') { parser.sym()? } else { 1.into() };
            Ok(Subscript::Range { start, step, len })
        })
    }

    fn definition(&mut self) -> Parsed<Definition<'a>> {
        let spelling = self.word("a value such as `v0`", |word| is_value(word).then_some(word))?;
        let name = self.take(|_, token| match token {
            Token::Quoted(name) => Some(name.clone()),
            _ => None,
        });
        Ok(Definition { spelling, name, ty: self.after(':', Self::ty)? })
    }

    fn define(&mut self, all: Vec<Definition<'a>>, inst: Option<Inst>) -> Parsed<Vec<Value>> {
        let define = |Definition { spelling, name, ty }| {
            let value = self.kernel.values.push(ValueData { ty, inst, name });
            if self.values.insert(spelling, value).is_none() {
                return Ok(value);
            }
            let line = self.tokens[self.next - 1].1;
            Err(ParseError { line, message: format!("`{spelling}` is defined twice") })
        };
        all.into_iter().map(define).collect()
    }

    fn constant(&mut self, dtype: DType) -> Parsed<Scalar> {
        if dtype.is_float() && self.eat_word("nan") {
            self.mark('(')?;
            let nan = self.word("the bits of a NaN", |word| {
                let bits = u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()?;
                Some(Scalar::from_bits(dtype, bits))
                    .filter(|nan| nan.bits() == bits && nan.as_f64().is_nan())
            })?;
            return self.mark(')').map(|()| nan);
        }
        let sign = if self.eat('-') { "-" } else { "" };
        self.word(&format!("a constant of type {dtype}"), |word| {
            let text = format!("{sign}{word}");
            let number = match dtype {
                DType::Bool => Number::Bool(look_up(&[(true, "True"), (false, "False")], &text)?),
                DType::F64 => Number::Float(text.parse().ok()?),
                _ if dtype.is_float() => Number::Float(text.parse::<f32>().ok()?.into()),
                _ if dtype == DType::U64 => text.parse::<u64>().ok()?.into(),
                _ => Number::Int(text.parse().ok()?),
            };
            number.to_scalar(dtype)
        })
    }

    fn inst(&mut self) -> Parsed<Inst> {
        let mut results = Vec::new();
        if matches!(self.peek(), Token::Word(word) if is_value(word)) {
            results = self.list(Self::definition)?;
            self.mark('=')?;
        }
        let (op, site) = self.op(results.first().map(|result| &result.ty))?;
        let results = self.define(results, Some(self.kernel.insts.next_key()))?;
        Ok(self.kernel.insts.push(InstData { op, results, site }))
    }

    fn inner_block(&mut self) -> Parsed<Block> {
        let block = self.kernel.blocks.push(BlockData::default());
        self.nested(|parser| parser.block(block)).map(|()| block)
    }

    fn block(&mut self, block: Block) -> Parsed<()> {
        let mut data = BlockData::default();
        if self.eat('(') {
            let params = self.list(Self::definition)?;
            data.params = self.define(params, None)?;
            self.mark(')')?;
        }
        self.mark('{')?;
        while !matches!(self.peek(), Token::Mark('}') | Token::Word("yield")) {
            data.insts.push(self.inst()?);
        }
        if self.eat_word("yield") {
            data.yields = self.list(Self::value)?;
        }
        self.kernel.blocks[block] = data;
        self.mark('}')
    }
}

fn look_up<T: Copy>(table: &[(T, &str)], word: &str) -> Option<T> {
    table.iter().find(|(_, spelling)| *spelling == word).map(|(item, _)| *item)
}
