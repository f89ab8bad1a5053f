//! Cuts the text form into tokens.

use super::{ParseError, is_word_character};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A keyword, a name, a value or a number without its sign.
    Word(&'a str),
    Quoted(String),
    Mark(char),
    End,
}

/// The tokens, each with its line, and [`Token::End`] last.
pub(super) fn tokens(text: &str) -> Result<Vec<(Token<'_>, usize)>, ParseError> {
    let mut tokens = Vec::new();
    let mut line = 0;
    for mut rest in text.trim_start_matches('\u{feff}').lines() {
        line += 1;
        loop {
            rest = rest.trim_start();
            let (token, length) = match rest.chars().next() {
                None | Some(';') => break,
                Some('"') => quoted(&rest[1..]).ok_or_else(|| ParseError {
                    line,
                    message: "a quoted name needs a closing quote, and two hex digits after each \
                              backslash"
                        .to_owned(),
                })?,
                Some(first) if is_word_character(first) => {
                    let length = word_length(rest);
                    (Token::Word(&rest[..length]), length)
                }
                Some(mark) => (Token::Mark(mark), mark.len_utf8()),
            };
            tokens.push((token, line));
            rest = &rest[length..];
        }
    }
    tokens.push((Token::End, line.max(1)));
    Ok(tokens)
}

fn word_length(text: &str) -> usize {
    let end_from = |start: usize| {
        text[start..].find(|c| !is_word_character(c)).map_or(text.len(), |length| start + length)
    };
    let end = end_from(0);
    let has_negative_exponent = text.starts_with(|first: char| first.is_ascii_digit())
        && text[..end].ends_with('e')
        && text[end..].starts_with('-');
    if has_negative_exponent { end_from(end + 1) } else { end }
}

/// The name that `text` has before its first quote, and its length with both quotes.
fn quoted(text: &str) -> Option<(Token<'static>, usize)> {
    let inside = &text[..text.find('"')?];
    let mut pieces = inside.split('\\');
    let mut name = pieces.next()?.to_owned();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        name.push(u8::from_str_radix(digits, 16).ok()?.into());
        name += rest;
    }
    Some((Token::Quoted(name), inside.len() + 2))
}
