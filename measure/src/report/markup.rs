//! Text and figures as they stand in HTML and SVG.

use super::printable;

/// Makes any text safe as content or as a quoted attribute.
pub fn escape(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
    entities.iter().fold(printable(text), |text, (plain, entity)| text.replace(plain, entity))
}

/// A figure that `audit` can hold against the samples. `pointer` is its place in the summary.
pub fn marked(element: &str, pointer: &str, shown: String) -> String {
    let scale = if pointer.ends_with("_ns") { r#" data-scale="3""# } else { "" };
    format!(r#"<{element} data-figure="{pointer}"{scale}>{shown}</{element}>"#)
}
