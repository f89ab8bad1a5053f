//! The index of a sharded checkpoint, `model.safetensors.index.json`, whose `weight_map` gives the
//! file of each tensor.

use super::names;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Component, PathBuf};

/// Several times the index of the largest published models.
pub const INDEX_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

/// A safetensors file may start with a brace too, but the length of its header has zero bytes.
pub fn is_likely(opening: &[u8]) -> bool {
    without_bom(opening).trim_ascii_start().starts_with(b"{") && !opening.contains(&0)
}

/// The tensor's name, and its file relative to the index's folder.
pub fn locate(index: &[u8], name: Option<&str>) -> Result<(String, PathBuf), String> {
    if index.len() as u64 > INDEX_BYTES {
        return Err(format!("it is past the limit of {} MiB for an index", INDEX_BYTES >> 20));
    }
    let Index { weight_map } = serde_json::from_slice(without_bom(index))
        .map_err(|error| format!("this is not the index of a sharded checkpoint: {error}"))?;
    let (mut names, mut shards): (Vec<_>, Vec<_>) = weight_map.into_iter().unzip();
    let picked = names::pick(&names, name)?;
    let (name, shard) = (names.swap_remove(picked), shards.swap_remove(picked));
    if !shard.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        let shard = shard.display();
        return Err(format!(
            "it puts `{name}` in {shard}, outside its own folder; name that file itself"
        ));
    }
    Ok((name, shard))
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
