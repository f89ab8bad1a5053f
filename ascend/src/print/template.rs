//! Fills in the files of `templates/`.
//!
//! `@key@` stands for a value, and a line of nothing else goes if the value is empty. Lines between
//! `@if flag`, `@else` and `@end` depend on a flag. Values are never searched for more keys.

#[derive(Clone, Default)]
pub struct Context {
    values: Vec<(&'static str, String)>,
    flags: Vec<(&'static str, bool)>,
}

impl Context {
    pub fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.values.push((key, value.to_string()));
        self
    }

    pub fn flag(mut self, name: &'static str, is_set: bool) -> Self {
        self.flags.push((name, is_set));
        self
    }

    pub fn fill(&self, template: &str) -> String {
        let (mut text, mut branches) = (String::new(), Vec::new());
        for line in template.lines() {
            match line {
                "@end" => drop(branches.pop()),
                "@else" => *branches.last_mut().expect("it follows an @if") ^= true,
                _ if let Some(flag) = line.strip_prefix("@if ") => {
                    branches.push(*find(&self.flags, flag));
                }
                _ if branches.contains(&false) => {}
                _ => {
                    let is_key = [false, true].into_iter().cycle();
                    let filled: String = (line.split('@').zip(is_key))
                        .map(|(part, is_key)| if is_key { find(&self.values, part) } else { part })
                        .collect();
                    if !filled.is_empty() || line.is_empty() {
                        text.extend([&filled, "\n"]);
                    }
                }
            }
        }
        text
    }
}

fn find<'a, T>(entries: &'a [(&str, T)], key: &str) -> &'a T {
    let entry = entries.iter().find(|(name, _)| *name == key);
    &entry.unwrap_or_else(|| panic!("the template wants `{key}`")).1
}
