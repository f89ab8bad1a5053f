//! Which names a kernel can be exported under.

use std::fmt;

/// Keywords and the C library's names. `scripts/reserved-names.sh` writes it.
const RESERVED: &str = include_str!("reserved.txt");
/// The header's own names, and families that C and POSIX keep for themselves.
const RESERVED_PREFIXES: [&str; 5] = ["_", "TILEX_", "tilex_fault", "posix_", "pthread_"];
const PREFIX: &str = "tilex_";

/// A name that C and C++ let a program declare, whatever standard headers it includes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol(String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{name}` cannot be the symbol, since {reason}; `{instead}` can")]
pub struct SymbolError {
    name: String,
    reason: &'static str,
    instead: Symbol,
}

impl Symbol {
    pub fn new(name: &str) -> Result<Self, SymbolError> {
        match flaw(name) {
            None => Ok(Self(name.into())),
            Some(reason) => Err(SymbolError { name: name.into(), reason, instead: mend(name) }),
        }
    }

    /// The kernel's name if it will do. Otherwise one made from it, and a note that says so.
    pub fn for_kernel(name: &str) -> (Self, Option<String>) {
        match Self::new(name) {
            Ok(symbol) => (symbol, None),
            Err(SymbolError { reason, instead, .. }) => {
                let note = format!(
                    "`{name}` is exported as `{instead}`, since {reason}; --symbol chooses another name"
                );
                (instead, Some(note))
            }
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn flaw(name: &str) -> Option<&'static str> {
    if !name.chars().all(is_plain) || !name.starts_with(|first: char| !first.is_ascii_digit()) {
        Some("a symbol is ASCII letters, digits and underscores, with no digit first")
    } else if RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || RESERVED.split_ascii_whitespace().any(|reserved| reserved == name)
    {
        Some("C, C++, their libraries or the header reserve that name")
    } else {
        None
    }
}

fn mend(name: &str) -> Symbol {
    let spell = |character: char| match is_plain(character) {
        true => character.to_string(),
        false => format!("u{:04x}", u32::from(character)),
    };
    let mended = format!("{PREFIX}{}", name.chars().map(spell).collect::<String>());
    // `fault` and a non-ASCII letter would otherwise become one of the header's names.
    if flaw(&mended).is_some() { mend(&mended) } else { Symbol(mended) }
}
