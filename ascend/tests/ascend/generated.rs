//! Random kernels of pointwise work, broadcasts, reductions and lookups, at random sizes and plans.
//!
//! Each value carries a bound on its size and on its rounding error, and an operation is drawn only
//! if the error stays within the stated tolerance. So a failure is never bad conditioning.

use crate::support::{Subject, each_seed, is_full};
use fastrand::Rng;

const TOLERANCE: f64 = 1e-5;
/// One rounding on each side, relative to the value.
const ROUNDING: f64 = 1.2e-7;
/// No input is larger.
const INPUT: f64 = 2.61;

#[derive(Clone)]
struct Term {
    text: String,
    by_row: bool,
    by_lane: bool,
    size: f64,
    error: f64,
}

struct Generator {
    random: Rng,
    /// Whether it writes whole-tensor statements, and not a loop over rows.
    is_whole: bool,
    /// Whether the rows have two coordinates, `t` and `g`.
    has_runs: bool,
    /// Whether a loop over rows has a loop or a branch inside, or whole tensors are reduced to `columns` too.
    has_more: bool,
    terms: Vec<Term>,
    lines: Vec<String>,
}

impl Generator {
    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.random.usize(..options.len())].clone()
    }

    fn leaf(&mut self) -> Term {
        // As a loop spells it and as a whole-tensor statement does, and along what it changes.
        let of_runs = [
            ("outer[t]", "outer[:, None]", true, true),
            ("maximum(halves[t, :N], halves[t, N:])", "halves[:, None, 1::2]", true, true),
            ("inner[g]", "inner[None]", true, true),
            ("table[position[t]]", "gather(table, position, axis=0)[:, None]", true, true),
            ("gain[g]", "gain[None, :, None]", true, false),
            ("f32((t + 2 * g) % 3)", "outer[:, None, :1]", true, false),
        ];
        let of_rows = [
            ("x[r, :]", "x", true, true),
            ("x[r]", "x", true, true),
            ("u[r, :]", "u", true, true),
            ("u[r, ::-1]", "u[:, ::-1]", true, true),
            ("pairs[r, 1::2]", "pairs[:, 1::2]", true, true),
            ("pairs[r, N:]", "pairs[:, N:]", true, true),
            ("maximum(tall[r], tall[r + 2])", "maximum(tall[:-2], tall[2:])", true, true),
            ("x[maximum(r - 1, 0)]", "minimum(tall[1:-1], tall[2:])", true, true),
            ("u[r - 1]", "tall[1:-1]", true, true),
            ("maximum(cells[r, 0], cells[r, 2])", "cells[:, 1:2]", true, false),
            ("wide[r, 3:]", "wide[:, 3:]", true, true),
            ("table[index[r], :]", "gather(table, index, axis=0)", true, true),
            ("w", "w[None, :]", false, true),
            ("f32(arange(N) % 3)", "f32(arange(N) % 3)[None, :]", false, true),
            ("s[r]", "s[:, None]", true, false),
            ("x[r, -1]", "x[:, -1:]", true, false),
            ("alpha", "alpha", false, false),
            ("0.75", "0.75", false, false),
        ];
        let is_of_runs = self.has_runs && self.random.u8(..4) == 0;
        let (in_loop, whole, by_row, by_lane) =
            self.pick(if is_of_runs { &of_runs } else { &of_rows });
        let spelled = if self.is_whole { whole } else { in_loop };
        let text =
            format!("f32({})", if is_of_runs { spelled.into() } else { self.for_rows(spelled) });
        Term { text, by_row, by_lane, size: INPUT, error: 0.0 }
    }

    /// From the spelling for rows of one coordinate.
    fn for_rows(&self, text: &str) -> String {
        let changes = [
            (
                "gather(table, index, axis=0)",
                "reshape(gather(table, reshape(index, S * G), axis=0), (S, G, N))",
            ),
            ("arange(R)[:, None]", "arange(S)[:, None, None]"),
            ("[R", "[S, G"),
            ("[r", "[t, g"),
            ("[:,", "[:, :,"),
            ("[None,", "[None, None,"),
            ("axis=1", "axis=2"),
            ("[maximum(r", "[t, maximum(g"),
            ("[:-2]", "[:, :-2]"),
            ("[1:-1]", "[:, 1:-1]"),
            ("[2:]", "[:, 2:]"),
        ];
        let changes = changes.iter().filter(|_| self.has_runs);
        let text = changes.fold(text.into(), |text: String, (old, new)| text.replace(old, new));
        text.replace("arange(S)[:, :,", "arange(S)[:,")
    }

    fn operand(&mut self) -> Term {
        let recent = self.terms.len().saturating_sub(3)..;
        if self.terms.is_empty() || self.random.u8(..3) == 0 {
            self.leaf()
        } else {
            self.pick(&Vec::from(&self.terms[recent]))
        }
    }

    /// Its two sides are exact, so the chip and the interpreter take the same one.
    fn condition(&mut self) -> Term {
        let (a, b, sign) = (self.leaf(), self.leaf(), self.pick(&["<", "<=", ">", "!=", "=="]));
        let (mask, row) =
            if self.is_whole { ("keep", "arange(R)[:, None]") } else { ("keep[r]", "r") };
        let [mask, row] =
            [mask, if row == "r" && self.has_runs { "t" } else { row }].map(|it| self.for_rows(it));
        let compared = format!("({} {sign} {})", a.text, b.text);
        let whole = |text| Term { text, by_row: true, by_lane: true, ..a.clone() };
        match self.random.u8(..5) {
            0 => whole(mask.clone()),
            1 => whole(format!("(arange(N) <= {row} * 2)")),
            2 => whole(format!("({compared} | ~{mask})")),
            _ => Term {
                text: compared,
                by_row: a.by_row | b.by_row,
                by_lane: a.by_lane | b.by_lane,
                ..a
            },
        }
    }

    fn operation(&mut self) -> Term {
        let (a, b) = (self.operand(), self.operand());
        let (x, y, sum) = (&a.text, &b.text, a.error + b.error);
        // With the function's size and slope, and its own error in roundings.
        let of_one = |text: String, size: f64, slope: f64, own: f64| Term {
            text,
            size,
            error: slope * a.error + own * ROUNDING * size,
            ..a.clone()
        };
        let of_two = |text: String, size: f64, error: f64| {
            let (by_row, by_lane) = (a.by_row | b.by_row, a.by_lane | b.by_lane);
            Term { text, by_row, by_lane, size, error: error + ROUNDING * size }
        };
        match self.random.u8(..24) {
            0 | 1 => of_two(format!("{x} {} {y}", self.pick(&["+", "-"])), a.size + b.size, sum),
            2 | 3 => {
                of_two(format!("{x} * {y}"), a.size * b.size, a.size * b.error + b.size * a.error)
            }
            4 => of_two(
                format!("{x} / (1 + abs({y}))"),
                a.size,
                a.error + a.size * (b.error + 3.0 * ROUNDING),
            ),
            5 => of_two(
                format!("{}({x}, {y})", self.pick(&["minimum", "maximum"])),
                a.size.max(b.size),
                sum,
            ),
            6 | 7 => {
                let it = self.condition();
                let both = of_two(format!("where({}, {x}, {y})", it.text), a.size.max(b.size), sum);
                Term { by_row: both.by_row | it.by_row, by_lane: both.by_lane | it.by_lane, ..both }
            }
            8 => of_two(
                format!("{x} * sigmoid({y})"),
                a.size,
                a.error + a.size * (b.error + 4.0 * ROUNDING),
            ),
            9 => of_one(
                format!("{}({x})", self.pick(&["tanh", "erf", "sin", "cos", "sigmoid"])),
                1.0,
                1.13,
                8.0,
            ),
            10 => of_one(
                format!("{}(-abs({x}))", self.pick(&["exp", "exp2", "expm1"])),
                1.0,
                1.0,
                6.0,
            ),
            11 => of_one(
                format!("{}(1 + abs({x}))", self.pick(&["sqrt", "rsqrt", "log", "log2", "log1p"])),
                1.0 + a.size,
                1.5,
                4.0,
            ),
            12 => of_one(format!("{x} * 0.25"), a.size / 4.0, 0.25, 0.0),
            13 => of_one(format!("clamp(-{x}, -1, 1)"), 1.0, 1.0, 0.0),
            14 if a.error == 0.0 => of_one(
                format!("{}({x})", self.pick(&["floor", "ceil", "round", "bf16", "f16"])),
                3.0,
                0.0,
                0.0,
            ),
            _ => {
                let is_down = self.is_whole && self.random.u8(..4) == 0;
                let (name, own) =
                    self.pick(&[("mean", 6.0), ("mean", 6.0), ("max", 0.0), ("min", 0.0)]);
                let axis = if self.is_whole && self.has_runs {
                    let axes = if is_down {
                        self.pick(&["0", "1", "(0, 1)"])
                    } else {
                        self.pick(&["2", "2", "(1, 2)"])
                    };
                    format!(", axis={axes}, keepdims=True")
                } else if self.is_whole {
                    format!(", axis={}, keepdims=True", u8::from(!is_down))
                } else {
                    String::new()
                };
                let reduced = of_one(format!("{name}({x}{axis})"), a.size, 1.0, own);
                match (is_down, a.by_row, a.by_lane) {
                    (true, true, _) => Term { by_row: false, ..reduced },
                    (false, _, true) => Term { by_lane: false, ..reduced },
                    _ => a.clone(),
                }
            }
        }
    }

    fn kernel(mut self, settings: &str) -> Subject {
        let wanted = self.random.usize(2..=9);
        while self.terms.len() < wanted {
            let term = self.operation();
            if term.error <= TOLERANCE / 2.0 && term.size < 10.0 {
                let text = format!("t{}", self.terms.len());
                self.lines.push(format!("{text} = f32({})", term.text));
                self.terms.push(Term { text, ..term });
            }
        }
        if self.has_more && !self.is_whole {
            let (last, row, condition) =
                (&self.terms[wanted - 1].text.clone(), self.for_rows("x[r]"), self.leaf().text);
            let head = self
                .pick(&["for i in range(2)".into(), format!("if max({condition} + {row}) > 2")]);
            self.lines.push(format!("{last} = {last} + f32({row}) * 0.125"));
            self.lines.push(format!("{head}:\n        {last} = {last} * 0.5 + f32({row}) * 0.25"));
        }
        let (last, other, exact) =
            (self.terms[wanted - 1].text.clone(), self.operand().text, self.leaf().text);
        let spellings = match self.is_whole {
            true => ["[...]", "[...]", "x", ", axis=1", "[:,"],
            false => ["[r, :]", "[r]", "x[r]", "", "[r,"],
        };
        let [row, cell, x, axis, part] = spellings.map(|each| self.for_rows(each));
        self.lines.push(format!("y{row} = {last} + {other} * 0.125"));
        let indent = if self.is_whole { "\n" } else { "\n    " };
        let extra = [
            format!("z{cell} = max({x} + {other}{axis})"),
            format!("places{cell} = argmax({x} + {exact}{axis})"),
            format!("state{row} += {other}"),
            format!("corners{part} 1] = min({x}{axis}){indent}corners{part} 0] = wide{part} 1]"),
            format!("joined{part} :N] = {other}{indent}joined{part} N:] = wide{part} :3]"),
        ];
        self.lines.extend(extra.into_iter().filter(|_| self.random.u8(..4) == 0));
        if self.has_more && self.is_whole {
            let (name, axes) =
                (self.pick(&["mean", "max"]), if self.has_runs { "(0, 1)" } else { "0" });
            self.lines
                .push(format!("columns[...] = {name}(x * 0.125 + {other} * 0.5, axis={axes})"));
        }
        let head = if self.has_runs { "t, g in parallel(S, G)" } else { "r in parallel(R)" };
        let body = match self.is_whole {
            true => self.lines.join("\n"),
            false => format!("for {head}:\n    {}", self.lines.join("\n    ")),
        };
        let optional = [
            "x: T[R, N]",
            "u: U[R, N]",
            "pairs: T[R, 2 * N]",
            "tall: U[R + 2, N]",
            "cells: U[R, 3]",
            "corners: Out[T[R, 2]]",
            "wide: T[R, N + 3]",
            "table: T[A, N]",
            "index: J[R]",
            "w: U[N]",
            "s: U[R]",
            "keep: bool[R, N]",
            "outer: U[S, N]",
            "halves: T[S, 2 * N]",
            "inner: T[G, N]",
            "gain: U[G]",
            "position: J[S]",
            "alpha: f32",
            "columns: Out[f32[N]]",
            "y: Out[T[R, N]]",
            "joined: Out[U[R, N + 3]]",
            "z: Out[f32[R]]",
            "places: Out[i32[R]]",
            "state: InOut[U[R, N]]",
        ];
        Subject::of_body(&optional.map(|each| self.for_rows(each)), &body, settings)
    }
}

fn try_seed(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let generator = Generator {
        is_whole: random.bool(),
        has_runs: seed.is_multiple_of(2),
        has_more: seed % 8 < 2,
        random: random.fork(),
        terms: Vec::new(),
        lines: Vec::new(),
    };
    let [t, u] = [(); 2].map(|()| random.choice(["f32", "f32", "f16", "bf16"]).unwrap());
    let factors = [
        "buffers=1",
        "buffers=2",
        "chunk=128",
        "parts=3",
        "batch=2",
        "distribution=local",
        "materialise=stream",
        "layout=packed",
        "layout=padded",
    ];
    let plan = Vec::from_iter(factors.into_iter().filter(|_| random.u8(..16) == 0)).join(",");
    let mut lengths =
        [random.i64(1..=12), random.i64(9..300), random.i64(300..5000), random.i64(5000..70_000)];
    let mut settings =
        format!("T={t} U={u} J={} plan={plan}", random.choice(["i32", "i64"]).unwrap());
    if random.u8(..4) == 0 {
        lengths = [random.choice(lengths).unwrap(); 4];
        settings += &format!(" N={}", lengths[0]);
    }
    let subject = generator.kernel(&settings);
    for len in lengths {
        let (rows, cores) = (
            random.i64(1..=(20_000 / len).clamp(2, 700)),
            random.choice([1, 2, 3, 7, 40]).unwrap(),
        );
        let run = [1, 2, 3, 5, 37][(rows % 5) as usize].min(rows);
        let dims = format!("R={rows} S={} G={run} N={len} A=11 P=11", rows / run);
        let call = subject.call(&format!("{dims} odd=0 seed={seed}"));
        // A forced batch may be more than UB holds, and is then refused.
        let fits = subject.simulator.program.demands(&call.dims, cores).is_ok();
        if fits || !plan.contains("batch=") {
            subject.agree(&call, cores).unwrap();
        }
    }
}

#[test]
fn generated_kernels_are_within_the_tolerance() {
    each_seed(if is_full() { 2000 } else { 12 }, try_seed);
}
