//! Parses the Python dictionary that heads a `.npy` file.
//!
//! Only the three known keys with flat values are accepted, so no header can make this recurse or
//! take long, as it could a parser for Python literals at large.

/// The longest header that version 1 can hold. Only structured dtypes have ever needed more.
pub const LIMIT: usize = u16::MAX as usize;

pub struct Header<'a> {
    pub descr: &'a str,
    pub fortran_order: bool,
    pub shape: Vec<usize>,
}

impl<'a> Header<'a> {
    pub fn parse(text: &'a [u8]) -> Result<Self, String> {
        if text.len() > LIMIT {
            return Err(format!("the header has {} bytes, past the limit of {LIMIT}", text.len()));
        }
        let mut cursor = Cursor(text);
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        cursor.sequence("{", "}", |cursor| {
            let key = cursor.string()?;
            cursor.expect(":")?;
            match key {
                "descr" if cursor.eat("[") => {
                    return Err("the array has a structured dtype; save each field apart".into());
                }
                "descr" => descr = Some(cursor.string()?),
                "fortran_order" => fortran_order = Some(cursor.boolean()?),
                "shape" => shape = Some(cursor.sizes()?),
                _ => return Err(damaged("no key but 'descr', 'fortran_order' and 'shape'")),
            }
            Ok(())
        })?;
        Ok(Self {
            descr: descr.ok_or_else(|| damaged("'descr'"))?,
            fortran_order: fortran_order.ok_or_else(|| damaged("'fortran_order'"))?,
            shape: shape.ok_or_else(|| damaged("'shape'"))?,
        })
    }
}

/// The text that is still to be read.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.0.trim_ascii_start().strip_prefix(token.as_bytes());
        rest.inspect(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) { Ok(()) } else { Err(damaged(&format!("`{token}`"))) }
    }

    fn take_while(&mut self, belongs: impl Fn(&u8) -> bool) -> Option<&'a str> {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| belongs(byte)).count());
        str::from_utf8(taken).ok()
    }

    /// Items between brackets, with commas between them and perhaps after the last.
    fn sequence(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        self.expect(open)?;
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn string(&mut self) -> Result<&'a str, String> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote));
        let quote = quote.ok_or_else(|| damaged("a string"))?;
        let text = self.take_while(|&byte| [byte] != quote.as_bytes());
        self.expect(quote)?;
        text.ok_or_else(|| damaged("text"))
    }

    fn boolean(&mut self) -> Result<bool, String> {
        if self.eat("True") { Ok(true) } else { self.expect("False").map(|()| false) }
    }

    fn sizes(&mut self) -> Result<Vec<usize>, String> {
        let mut sizes = Vec::new();
        self.sequence("(", ")", |cursor| {
            cursor.0 = cursor.0.trim_ascii_start();
            let size = cursor.take_while(u8::is_ascii_digit).and_then(|digits| digits.parse().ok());
            sizes.push(size.ok_or_else(|| damaged("the size of an axis"))?);
            // Python 2 wrote long integers with a suffix.
            cursor.eat("L");
            Ok(())
        })?;
        Ok(sizes)
    }
}

fn damaged(expected: &str) -> String {
    format!("the .npy header is damaged: expected {expected}")
}
