//! Reads the JSON of plans and calibrations.

use serde::de::DeserializeOwned;

/// An error names the field at fault, and its line.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut reader = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        match error.inner().is_data() && error.path().iter().len() > 0 {
            true => format!("in `{}`, {}", error.path(), error.inner()),
            false => error.inner().to_string(),
        }
    })?;
    reader.end().map(|()| value).map_err(|error| error.to_string())
}
