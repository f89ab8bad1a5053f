//! Random kernels that mix whole-tensor statements, parallel loops and control flow.

use fastrand::Rng;

const PARAMETERS: &str = "x: f32[R, N], w: f32[N], ids: i64[R], a: InOut[f32[R, N]], \
                          y: Out[f32[R, N]], z: Out[f32[R]], flag: bool, count: i64";

/// In a template, `$M` is an `[R, N]` expression, `$N` and `$R` are vectors of those lengths, `$S`
/// is a float and `$I` an integer. `$r` is a row number.
const KINDS: [char; 5] = ['M', 'N', 'R', 'S', 'I'];

fn leaves(kind: char) -> &'static [&'static str] {
    match kind {
        'M' => &["x[...]", "x[...]", "a[...]", "a[...]", "a[::-1, :]", "a[:, ::-1]", "y[...]"],
        'N' => &["w[:]", "f32(arange(N))", "x[$r, :]", "a[$r, :]"],
        'R' => &["f32(ids)", "f32(arange(R))", "x[:, 0]", "z[:]"],
        'S' => &["f32(count)", "w[0]", "f32(N)", "a[$r, 0]"],
        _ => &["count", "ids[$r]", "N // 2", "argmax(w)"],
    }
}

fn forms(kind: char) -> &'static [&'static str] {
    match kind {
        'M' => &[
            "($M + $M)",
            "($M * $S)",
            "($M - $N)",
            "($M - $R[:, None])",
            "($R[:, None] * $N)",
            "sin($M)",
            "($M - sum($M, axis=1, keepdims=True))",
            "($M - max($M, axis=0, keepdims=True))",
            "$M[::-1, :]",
        ],
        'N' => &["($N + $N)", "($N * $S)", "sum($M, axis=0)", "$M[$r, :]", "$N[::-1]", "sin($N)"],
        'R' => &["($R - $R)", "sum($M * $M, axis=1)", "f32(argmax($M, axis=1))", "($R * $S)"],
        'S' => &["sum($M)", "sum($N)", "($S + $S)", "f32($I)", "$N[$I]", "sum($N[:$I])"],
        _ => &["argmax($N)", "($I + $I)", "($I % N)", "i64($S)", "(7 // $I)"],
    }
}

const WHOLE_STORES: &[&str] = &[
    "y[...] = $M",
    "y[...] = $M",
    "a[...] = $M",
    "a[...] = $M",
    "z[:] = $R",
    "a[1:, :] = $M[1:, :]",
    "a[1:, :] = a[:-1, :]",
    "a[:, 1:] = a[:, :-1]",
    "y[:, 0::2] = $S",
    "y[:$I, :] = $N",
    "a[$r, :] = $N",
];
const ROW_STORES: &[&str] = &[
    "y[$r, :] = $N",
    "y[$r, :] = $N",
    "a[$r, :] = $N",
    "z[$r] = $S",
    "y[$r, $I] = $S",
    "a[ids[$r], :] += $N",
];

pub fn kernel(random: &mut Rng) -> String {
    let mut generator =
        Generator { random, text: String::new(), variables: Vec::new(), names: 0, row: None };
    generator.block(1);
    generator.line(1, "y[...] = $M");
    if generator.random.bool() {
        generator.block(1);
    }
    format!("def k({PARAMETERS}):\n{}", generator.text)
}

struct Generator<'a> {
    random: &'a mut Rng,
    text: String,
    /// Those in scope: their kinds and names, and whether a parallel loop defines them.
    variables: Vec<(char, String, bool)>,
    names: usize,
    /// The counter of the parallel loop that is open.
    row: Option<String>,
}

impl Generator<'_> {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())]
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("t{}", self.names)
    }

    fn expression(&mut self, kind: char, depth: usize) -> String {
        if kind == 'r' {
            return self.row.clone().unwrap_or_else(|| self.pick(&["0", "-1"]).to_owned());
        }
        let known: Vec<_> = self.variables.iter().filter(|each| each.0 == kind).collect();
        if self.random.u8(..5) < 2
            && let Some(variable) = self.random.choice(known)
        {
            return variable.1.clone();
        }
        let is_leaf = depth == 0 || self.random.u8(..4) == 0;
        let template = self.pick(if is_leaf { leaves(kind) } else { forms(kind) });
        self.fill(template, depth.saturating_sub(1))
    }

    fn fill(&mut self, template: &str, depth: usize) -> String {
        let mut pieces = template.split('$');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            text += &self.expression(piece.chars().next().unwrap(), depth);
            text += &piece[1..];
        }
        text
    }

    fn line(&mut self, indent: usize, template: &str) {
        let line = self.fill(template, 2);
        self.text += &format!("{}{line}\n", "    ".repeat(indent));
    }

    fn inner_block(&mut self, indent: usize, header: &str) {
        self.line(indent, header);
        let outer = self.variables.len();
        self.block(indent + 1);
        self.variables.truncate(outer);
    }

    fn block(&mut self, indent: usize) {
        for _ in 0..self.random.usize(1..=if indent == 1 { 4 } else { 2 }) {
            self.statement(indent);
        }
    }

    fn statement(&mut self, indent: usize) {
        let is_in_program = self.row.is_some();
        let own: Vec<_> =
            self.variables.iter().filter(|each| each.2 == is_in_program).cloned().collect();
        match (self.random.u8(..if indent < 4 { 15 } else { 10 }), self.random.choice(own)) {
            (0, Some((kind, name, _))) => self.line(indent, &format!("{name} = ${kind}")),
            (1, Some(('M' | 'N' | 'R', name, _))) => self.line(indent, &format!("{name}[0] = $S")),
            (0..=4, _) => {
                let (kind, name) = (self.pick(&KINDS), self.name());
                self.line(indent, &format!("{name} = ${kind}"));
                self.variables.push((kind, name, is_in_program));
            }
            (10 | 11, _) if !is_in_program => {
                let (name, extent) = (self.name(), self.pick(&["R", "R", "R", "minimum(R, $I)"]));
                let extent = self.fill(extent, 1);
                self.row = Some(name.clone());
                self.inner_block(indent, &format!("for {name} in parallel({extent}):"));
                self.row = None;
            }
            (12, _) => self.inner_block(indent, "for _ in range(count):"),
            (13 | 14, _) => {
                let condition = self.pick(&["if flag:", "if count > 1:", "if $S > 0:"]);
                self.inner_block(indent, condition);
                if self.random.bool() {
                    self.inner_block(indent, "else:");
                }
            }
            _ => {
                let store = self.pick(if is_in_program { ROW_STORES } else { WHOLE_STORES });
                self.line(indent, store);
            }
        }
    }
}
