//! Prints what has been decided elsewhere: the kernels, the tiling, and the host code around them.

mod description;
mod expr;
mod host;
mod kernel;
mod template;
mod torch;

pub use host::{code, model_main, project};

use std::fmt::Display;

/// Lines of C++.
#[derive(Default)]
struct Lines {
    text: String,
    depth: usize,
}

impl Lines {
    fn at(depth: usize) -> Self {
        Self { text: String::new(), depth }
    }

    fn add(&mut self, line: impl Display) {
        let line = format!("{:1$}{line}", "", 4 * self.depth);
        self.text.push_str(line.trim_end());
        self.text.push('\n');
    }

    fn indented(&mut self, body: impl FnOnce(&mut Self)) {
        self.depth += 1;
        body(self);
        self.depth -= 1;
    }

    /// Without the last line's end.
    fn finish(self) -> String {
        self.text.trim_end().into()
    }
}
