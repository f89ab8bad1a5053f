//! Picks a tensor by name from a file that holds several.

/// How many names an error lists.
const LISTED: usize = 5;

/// The position of `wanted` in `names`. A file with one tensor needs no name.
pub fn pick(names: &[String], wanted: Option<&str>) -> Result<usize, String> {
    match (wanted, names) {
        (_, []) => Err("the file holds no tensors".into()),
        (None, [_]) => Ok(0),
        (None, _) => Err(format!(
            "the file holds {} tensors, so name one, as in FILE:NAME: {}",
            names.len(),
            listed(names)
        )),
        (Some(wanted), _) => names.iter().position(|name| name == wanted).ok_or_else(|| {
            format!("there is no tensor `{wanted}`; the nearest are {}", nearest(names, wanted))
        }),
    }
}

/// Names that contain `wanted` come first, since people leave off a prefix such as `model.`.
fn nearest(names: &[String], wanted: &str) -> String {
    let mut names = names.to_vec();
    names.sort_by_cached_key(|name| (!name.contains(wanted), strsim::levenshtein(name, wanted)));
    names.truncate(LISTED);
    listed(&names)
}

pub fn listed(names: &[String]) -> String {
    let quoted: Vec<_> = names.iter().take(LISTED).map(|name| format!("`{name}`")).collect();
    quoted.join(", ") + if names.len() > LISTED { ", ..." } else { "" }
}
