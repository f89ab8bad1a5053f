//! A seal is one line of a generated text, with the digest of all its other lines:
//!
//! ```text
//! /* tilex header sha256:9f86d081... */
//! ```
//!
//! It tells a later command what the file is, and whether it has been edited since.

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug)]
pub struct Seal {
    /// What the text is, such as `header`.
    noun: &'static str,
    /// What opens and closes a comment. JSON has none, and takes a field instead.
    comment: Option<[&'static str; 2]>,
    is_ours_unsealed: fn(&str) -> bool,
}

impl Seal {
    /// As a comment at the end.
    pub fn comment(noun: &'static str, opening: &'static str, closing: &'static str) -> Self {
        Self { comment: Some([opening, closing]), ..Self::field(noun) }
    }

    /// As the field `seal` of a JSON object, whose opening brace has the first line to itself.
    pub fn field(noun: &'static str) -> Self {
        Self { noun, comment: None, is_ours_unsealed: |_| false }
    }

    /// Also replaces a text with no seal if `is_ours` recognises it.
    pub fn or_unsealed(self, is_ours: fn(&str) -> bool) -> Self {
        Self { is_ours_unsealed: is_ours, ..self }
    }

    pub(super) fn apply(&self, text: &str) -> String {
        let text = text.trim_end().to_owned() + "\n";
        let mark = self.label() + &digest(text.as_bytes());
        match self.comment {
            Some([opening, closing]) => format!("{text}{opening}{mark}{closing}\n"),
            None => text.replacen('\n', &format!("\n  \"seal\": \"{mark}\",\n"), 1),
        }
    }

    pub(super) fn loss(&self, old: &[u8]) -> Option<String> {
        let foreign = || format!("it is not a {} that tilex wrote", self.noun);
        let Ok(text) = str::from_utf8(old) else { return Some(foreign()) };
        let Some(at) = text.rfind(&self.label()) else {
            return (!(self.is_ours_unsealed)(text)).then(foreign);
        };
        let before = &text[..text[..at].rfind('\n').map_or(0, |newline| newline + 1)];
        let (mark, after) = text[at..].split_once('\n').unwrap_or((&text[at..], ""));
        let is_intact = mark.contains(&digest([before, after].concat().as_bytes()));
        (!is_intact).then(|| "it has been edited since tilex wrote it".into())
    }

    fn label(&self) -> String {
        format!("tilex {} sha256:", self.noun)
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
