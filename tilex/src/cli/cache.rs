//! `tilex cache`.

use super::syntax::{Cache, CacheAction};
use super::{Outcome, print};
use crate::Error;
use crate::wording::one_line;
use tilex_runtime::cache::{self, Info};

pub fn cache(command: &Cache) -> Outcome {
    let cache = cache::Cache::from_environment().map_err(Error::runtime)?;
    let clears = matches!(command.action, Some(CacheAction::Clear));
    let info = if clears { cache.clear() } else { cache.info() };
    let Info { folder, entries, bytes, max_bytes } = info.map_err(Error::runtime)?;
    match folder.map(|folder| one_line(&folder.to_string_lossy())) {
        Err(reason) => print(format_args!("the cache is off: {}", one_line(&reason))),
        Ok(folder) if clears => {
            let noun = if entries == 1 { "entry" } else { "entries" };
            print(format_args!("removed {entries} {noun} ({bytes} bytes) from {folder}"))
        }
        Ok(folder) => print(format_args!(
            "folder:  {folder}\nentries: {entries}\nbytes:   {bytes} of {max_bytes}"
        )),
    }
}
