//! What the environment says about the cache.

use super::Cache;
use crate::{Error, Result};
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};
use std::env;
use std::path::PathBuf;

/// The folder in which to keep the private one, or why there is none.
pub fn parent() -> Result<PathBuf, String> {
    match env::var_os("TILEX_CACHE_DIR") {
        Some(value) if value.is_empty() || value.eq_ignore_ascii_case("off") => {
            Err("TILEX_CACHE_DIR is empty or `off`".into())
        }
        Some(value) => Ok(value.into()),
        None => platform_folder()
            .ok_or_else(|| "there is no home folder; set TILEX_CACHE_DIR to a folder".into()),
    }
}

fn platform_folder() -> Option<PathBuf> {
    let platform = choose_native_strategy().ok()?;
    let (home, folder) = (platform.home_dir(), platform.cache_dir());
    // Service accounts have a home such as `/nonexistent`, which is not ours to create.
    let would_create_home = folder.starts_with(home) && !home.is_dir();
    (folder.is_absolute() && !would_create_home).then_some(folder)
}

pub fn max_bytes() -> Result<u64> {
    let value = env::var_os("TILEX_CACHE_MAX_BYTES").unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(Cache::DEFAULT_MAX_BYTES),
        text => text.parse().map_err(|_| {
            Error::Value(format!(
                "TILEX_CACHE_MAX_BYTES is `{text}`; set it to a whole number of bytes, such as {}",
                Cache::DEFAULT_MAX_BYTES
            ))
        }),
    }
}
