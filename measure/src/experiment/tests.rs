use super::*;

/// The kernel of `source`, with the settings of a TOML inline table.
pub fn case_of(source: KernelSource, set: &str) -> Case {
    let written = toml::from_str(&format!("kernel = 'k'\nset = {{ {set} }}")).unwrap();
    Case::new(&source, &written, &Settings::new()).unwrap()
}
