//! Reads JSON within limits, and only if it has one meaning.

use crate::findings::{Check, Finding, Location, quote};
use crate::limits;
use serde::de::{DeserializeOwned, DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use std::cell::Cell;
use std::collections::HashSet;
use std::fmt;

/// `place` is a whole file, or one line of one.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], place: Location) -> Result<T, Finding> {
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let screen = Screen { depth: 0, values: &Cell::new(0) };
    if let Err(error) = screen.deserialize(&mut reader).and_then(|()| reader.end()) {
        return Err(explain(&place, &error));
    }
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let is_inside = error.path().iter().next().is_some();
        explain(&if is_inside { place.field(error.path()) } else { place }, error.inner())
    })
}

fn explain(place: &Location, error: &serde_json::Error) -> Finding {
    let (text, column) = (error.to_string(), error.column());
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    let why = match error.classify() {
        serde_json::error::Category::Eof => "is cut short; get a whole copy of the bundle".into(),
        serde_json::error::Category::Syntax => format!("is not JSON: {cause} at column {column}"),
        _ => cause.into(),
    };
    place.line(place.line.unwrap_or(error.line())).finding(Check::Format, why)
}

/// Walks a document and keeps none of it. A repeated key is refused because readers differ on which
/// value counts, so the audit could pass one value while a plot shows the other.
#[derive(Clone, Copy)]
struct Screen<'a> {
    depth: usize,
    values: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Screen<'_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        self.values.set(self.values.get() + 1);
        if self.values.get() > limits::VALUES {
            return Err(Error::custom(format!("is past the limit of {} values", limits::VALUES)));
        }
        if self.depth > limits::DEPTH {
            return Err(Error::custom(format!("is nested past the limit of {}", limits::DEPTH)));
        }
        reader.deserialize_any(Screen { depth: self.depth + 1, ..self })
    }
}

macro_rules! accept {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Screen<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str));
    accept!(visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut keys = HashSet::new();
        while let Some(key) = fields.next_key::<String>()? {
            if let Some(key) = keys.replace(key) {
                return Err(Error::custom(format!("has the key {} twice", quote(&key))));
            }
            fields.next_value_seed(self)?;
        }
        Ok(())
    }
}
