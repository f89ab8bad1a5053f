//! Small tools for messages.

/// Spells out each character that could drive a terminal or reorder the text around it. Line
/// breaks and tabs stay.
pub fn printable(text: &str) -> String {
    escape(text, |character| matches!(character, '\n' | '\t'))
}

/// Like [`printable`], for text that must stay on its line.
pub fn one_line(text: &str) -> String {
    escape(text, |_| false)
}

fn escape(text: &str, stays: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (character.is_control() || reorders) && !stays(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The items with commas between them.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The way out of a wrong name: the nearest right one if any is near, and all of them.
pub fn alternatives<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_SHOWN: usize = 40;
    let names: Vec<&str> = names.into_iter().collect();
    let distance = |name: &str| strsim::osa_distance(&wrong.to_lowercase(), &name.to_lowercase());
    let is_near = |name: &&&str| {
        name.len().abs_diff(wrong.len()) <= 2 && distance(name) <= name.len().div_euclid(3).min(2)
    };
    let nearest = names.iter().filter(is_near).min_by_key(|name| distance(name));
    let more = if names.len() > MOST_SHOWN { ", ..." } else { "" };
    let all = format!("{}{more}", list(names.iter().take(MOST_SHOWN)));
    match nearest {
        Some(name) => format!("did you mean `{name}`? It has {all}"),
        None if names.is_empty() => "it has none".into(),
        None => format!("it has {all}"),
    }
}
