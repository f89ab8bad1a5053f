use super::*;

/// The kernel `k` of `text`, with the settings of a TOML inline table.
pub fn case_of(text: &str, set: &str) -> Case {
    let (file, kernel) = ("k.tile".into(), "k".into());
    let source = KernelSource { file, text: text.into(), kernel, is_built_in: false };
    let written = toml::from_str(&format!("kernel = 'k'\nset = {{ {set} }}")).unwrap();
    Case::new(&source, &written, &Settings::new()).unwrap()
}
