//! Names an entry by a hash of everything that decides its contents.

use sha2::{Digest, Sha256};
use std::fmt;

/// A SHA-256 digest. It prints as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key([u8; Key::LEN]);

impl Key {
    pub(super) const LEN: usize = 32;

    pub fn builder() -> KeyBuilder {
        KeyBuilder(Sha256::new())
    }

    pub(super) fn as_bytes(&self) -> &[u8; Self::LEN] {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Hashes a list of parts. Clone it to share a costly beginning, such as the source, between keys.
#[derive(Clone, Debug)]
#[must_use]
pub struct KeyBuilder(Sha256);

impl KeyBuilder {
    /// Adds a part with its length, so that `ab`, `c` and `a`, `bc` give different keys.
    pub fn part(mut self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        self.0.update((part.len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    pub fn finish(self) -> Key {
        Key(self.0.finalize().into())
    }
}
