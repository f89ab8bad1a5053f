//! How `print` shows a tile: nested in brackets, as a list of lists is.

use super::tile::{Tile, element_count};

/// Takes one line, with no line break at its end.
pub type Printer<'a> = &'a dyn Fn(&str);

/// A tile of more elements shows only a few at each end of each axis.
const MOST_SHOWN: usize = 1000;
const AT_EACH_END: usize = 3;

pub(super) fn line(texts: &[String], tiles: &[Tile]) -> String {
    let shown = tiles.iter().map(|tile| show(tile, &[])).chain([String::new()]);
    texts.iter().zip(shown).map(|(text, tile)| format!("{text}{tile}")).collect()
}

/// The part of `tile` whose coordinates start with `point`.
fn show(tile: &Tile, point: &[usize]) -> String {
    let (shape, count) = (&tile.view.shape, element_count(&tile.view.shape));
    let Some(&len) = shape.get(point.len()) else {
        return tile.at(tile.view.place(point)).to_string();
    };
    let part = |position: usize| show(tile, &[point, &[position]].concat());
    let parts: Vec<String> = match len > 2 * AT_EACH_END && count > MOST_SHOWN {
        _ if count == 0 => Vec::new(),
        true => (0..AT_EACH_END)
            .map(part)
            .chain(["...".into()])
            .chain((len - AT_EACH_END..len).map(part))
            .collect(),
        false => (0..len).map(part).collect(),
    };
    format!("[{}]", parts.join(", "))
}
