//! The experiments, suites of cases and kernels that come with `measure`.

macro_rules! embed {
    ($folder:literal, $extension:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../", $folder, "/", $name, $extension)))),*]
    };
}

type Files = &'static [(&'static str, &'static str)];

pub const EXPERIMENTS: Files = embed!("experiments", ".toml":
    "layout", "native-layout", "peers", "onnxruntime", "index", "held-out", "bf16", "open-dims",
    "threads", "regret", "noise", "everyday", "order", "sample", "shapes", "products", "products-bf16", "q8", "q4", "attention", "convolution", "product-threads");

pub const SUITES: Files = embed!("experiments/suites", ".toml": "core13", "odd28", "index11", "held-out", "generated", "everyday");

/// A case names one of these kernels as `FILE:KERNEL`.
pub const KERNELS: Files =
    embed!("kernels", ".tile": "held-out", "index", "generated", "everyday", "shapes", "attention");

pub fn find(files: Files, name: &str) -> Option<&'static str> {
    files.iter().find(|(each, _)| *each == name).map(|&(_, text)| text)
}

pub fn names(files: Files) -> String {
    crate::error::list(files.iter().map(|(name, _)| name))
}
