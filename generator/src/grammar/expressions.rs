//! Expressions of a given sort and shape.

use super::Sort::{self, *};
use super::Writer;
use super::lengths::{Length, ONE, tuple};
use crate::parameter::Purpose;
use tilex_abi::DType;

/// In a form, `@` is an operand of the whole shape and `$` one that may broadcast.
const FLOAT_FORMS: &[&str] = &[
    "(@ + $)",
    "($ + @)",
    "(@ - $)",
    "($ - @)",
    "(@ * $)",
    "($ * @)",
    "(@ / $)",
    "(@ * $ + $)",
    "($ - @ * $)",
    "(-@)",
    "abs(@)",
    "minimum(@, $)",
    "maximum($, @)",
    "clamp(@, -1, $)",
    "(@ ** 2)",
];
const RARE_FLOAT_FORMS: &[&str] = &[
    "floor(@)",
    "ceil(@)",
    "round(@)",
    "sqrt(abs(@))",
    "rsqrt(@)",
    "(@ ** -1)",
    "(@ // $)",
    "(@ % $)",
    "exp(@)",
    "trunc(@)",
    "sign(@)",
    "exp2(@)",
];
/// These expand to so much code that they would take most of the time.
const COSTLY_FLOAT_FORMS: &[&str] = &[
    "log(@)",
    "tanh(@)",
    "sigmoid(@)",
    "erf(@)",
    "sin(@)",
    "cos(@)",
    "(@ ** $)",
    "log2(@)",
    "log1p(@)",
    "expm1(@)",
];
const INTEGER_FORMS: &[&str] = &[
    "(@ + $)",
    "($ + @)",
    "(@ - $)",
    "($ - @)",
    "(@ * $)",
    "(@ & $)",
    "(@ | $)",
    "(@ ^ $)",
    "(-@)",
    "(~@)",
    "abs(@)",
    "minimum(@, $)",
    "maximum($, @)",
    "clamp(@, 1, $)",
    "(@ << $)",
    "(@ >> $)",
];
const RARE_INTEGER_FORMS: &[&str] = &["(@ ** 3)", "(@ ** $)", "($ << @)", "($ >> @)", "sign(@)"];
const BOOL_FORMS: &[&str] =
    &["(@ & $)", "(@ | $)", "($ ^ @)", "(~@)", "(not @)", "(@ and $)", "(@ or $)", "(@ == $)"];
const COMPARISONS: &[&str] =
    &["(@ < $)", "(@ <= $)", "(@ > $)", "($ >= @)", "($ < @)", "(@ == $)", "(@ != $)"];

/// The form of a call, where `?` is a scalar that varies, and the helper's definition.
const HELPERS: &[(&str, &str)] = &[
    ("blend(@, b=$)", "def blend(a, b=2):\n    t = a * b\n    return where(t > a, t - b, a + b)"),
    ("both(@)[1]", "def both(a):\n    return a + 1, a * a"),
    (
        "grow(@, ? % 3)",
        "def grow(a, n):\n    for _ in range(n):\n        a = a * 2 - 1\n    return a",
    ),
    ("flip(@, ? % 2 == 0)", "def flip(a, keep):\n    if keep:\n        return a\n    return -a"),
];

impl Writer<'_> {
    pub(super) fn expression(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        let text = self.of_any_dtype(sort, shape, depth);
        // With a signed integer, `u64` would promote to a float.
        match sort == Integer && self.integers[0] == DType::U64 {
            true => format!("u64({text})"),
            false => text,
        }
    }

    fn of_any_dtype(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        self.count_work(shape);
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(sort, shape) };
        if sort != Bool && self.random.percent(self.multiplying) {
            return self.product(sort, shape, depth);
        }
        let reducing = if shape.is_empty() { 30 } else { 14 };
        if shape.len() < 3 && self.random.percent(reducing) {
            return self.reduction(sort, shape, depth);
        }
        if !shape.is_empty() && self.random.percent(self.indexing) {
            return self.indexed(sort, shape, depth);
        }
        if !shape.is_empty() && self.random.percent(self.reshaping) {
            return self.reshaped(sort, shape, depth);
        }
        if !shape.is_empty() && self.random.percent(self.ordering) {
            return self.ordered(sort, shape, depth);
        }
        match (self.random.between(0..=99), sort) {
            (0, Float) => self.fill("random(i64(@), i64($))", Integer, shape, depth),
            (1, Float | Integer) => self.bitcast(sort, shape, depth),
            (0..=7, _) => self.leaf(sort, shape),
            (8..=17, _) => {
                format!("{}({})", self.dtype(sort), self.expression(self.sort(), shape, depth))
            }
            (18..=26, _) => {
                let narrower = self.narrower(shape);
                let condition = self.expression(Bool, &narrower, depth.max(1));
                let form = self.random.pick(&["@, $", "$, @"]);
                format!("where({condition}, {})", self.fill(form, sort, shape, depth))
            }
            (27..=31, _) if !shape.is_empty() => self.sliced(sort, shape, depth),
            (32..=35, Float | Integer) => {
                let (form, definition) = self.random.pick(HELPERS);
                self.helpers.insert(definition);
                self.fill(form, sort, shape, depth)
            }
            (36..=47, Integer) => self.division(shape, depth),
            (36..=39, Bool) => self.fill(
                self.random.pick(&["isnan(@)", "isinf(@)", "isfinite(@)"]),
                Float,
                shape,
                depth,
            ),
            (40..=84, Bool) => {
                let (form, sort) =
                    (self.random.pick(COMPARISONS), self.random.pick(&[Float, Integer]));
                self.fill(form, sort, shape, depth)
            }
            (roll, _) => {
                let forms = match (roll, sort) {
                    (36..=37, Float) => COSTLY_FLOAT_FORMS,
                    (38..=47, Float) => RARE_FLOAT_FORMS,
                    (_, Float) => FLOAT_FORMS,
                    (48..=51, Integer) => RARE_INTEGER_FORMS,
                    (_, Integer) => INTEGER_FORMS,
                    (_, Bool) => BOOL_FORMS,
                };
                self.fill(self.random.pick(forms), sort, shape, depth)
            }
        }
    }

    /// An expression that broadcasts to `shape` and promotes to `sort`.
    pub(super) fn operand(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        if self.random.percent(22) {
            return self.literal(sort).into();
        }
        let sort = match sort {
            Float if self.random.percent(10) => Integer,
            Integer if self.random.percent(5) => Bool,
            _ => sort,
        };
        let shape = self.narrower(shape);
        self.expression(sort, &shape, self.random.between(0..=depth))
    }

    /// The integers fit every dtype.
    pub(super) fn literal(&self, sort: Sort) -> &'static str {
        self.random.pick(match sort {
            Float if self.random.percent(8) => &["inf", "(-inf)", "nan", "(-0.0)", "1e30"],
            Float => &["0.0", "1.0", "0.5", "2.0", "(-1.5)", "0.1", "3.0"],
            Integer => &["0", "1", "2", "3", "5", "7", "33", "127"],
            Bool => &["True", "False"],
        })
    }

    pub(super) fn fill(
        &mut self,
        form: &str,
        sort: Sort,
        shape: &[Length],
        depth: usize,
    ) -> String {
        let piece = |character| match character {
            '@' => self.expression(sort, shape, depth),
            '$' => self.operand(sort, shape, depth),
            '?' => self.varying(),
            _ => character.to_string(),
        };
        form.chars().map(piece).collect()
    }

    /// A shape that broadcasts to `shape`, and often is it.
    fn narrower(&self, shape: &[Length]) -> Vec<Length> {
        if self.random.percent(60) {
            return shape.to_vec();
        }
        let kept = shape.iter().map(|length| self.random.pick(&[length, &ONE]).clone());
        kept.skip_while(|length| *length == ONE).collect()
    }

    fn leaf(&mut self, sort: Sort, shape: &[Length]) -> String {
        let is_made = self.random.percent(if sort == Integer { 20 } else { 5 });
        if !is_made && let Some(text) = self.read(sort, shape, &Purpose::Data) {
            return text;
        }
        let positions = self.positions(shape);
        match sort {
            Integer => positions,
            Float => format!("{}({positions})", self.dtype(Float)),
            Bool => format!("({positions} < {})", self.varying()),
        }
    }

    /// An `i64` tile made of `arange`s, or a counter or a dim.
    fn positions(&mut self, shape: &[Length]) -> String {
        let along = |(axis, length): (usize, &Length)| match shape.len() - 1 - axis {
            0 => length.arange(),
            later => format!("{}[:{}]", length.arange(), ", None".repeat(later)),
        };
        match shape {
            [] => (self.random.any(&self.counters).map(|counter| counter.name.clone()))
                .unwrap_or_else(|| self.random.pick(&["N", "M"]).into()),
            [length] => length.arange(),
            _ => {
                format!("({})", shape.iter().enumerate().map(along).collect::<Vec<_>>().join(" - "))
            }
        }
    }

    pub(super) fn constant(&mut self, sort: Sort, shape: &[Length]) -> String {
        let (dtype, shape) = (self.dtype(sort), tuple(shape));
        match self.random.between(0..=2) {
            0 => format!("zeros({shape}, {dtype})"),
            _ => format!("full({shape}, {}, {dtype})", self.operand(sort, &[], 1)),
        }
    }

    /// A slice of a computed tile.
    fn sliced(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        let axes: Vec<_> = shape.iter().map(|length| length.container(self.random)).collect();
        let slice = |(length, axis): (&Length, _)| {
            length.slice_of(axis, self.random).expect("it is a container").replace("{}", "1")
        };
        let slices: Vec<_> = shape.iter().zip(&axes).map(slice).collect();
        format!("{}[{}]", self.expression(sort, &axes, depth), slices.join(", "))
    }

    fn division(&mut self, shape: &[Length], depth: usize) -> String {
        let (dividend, narrower) = (self.expression(Integer, shape, depth), self.narrower(shape));
        let loaded = match self.random.percent(10 + self.daring) {
            true => self.read(Integer, &narrower, &Purpose::Divisor),
            false => None,
        };
        let divisor = loaded.unwrap_or_else(|| match self.random.between(0..=99) {
            roll if roll < self.daring / 2 => self.expression(Integer, &narrower, depth),
            0..=49 => self.fill("(@ | 1)", Integer, &narrower, 0),
            _ => self.random.pick(&["2", "3", "8", "7", "i8(-1)", "i8(-4)"]).into(),
        });
        format!("({dividend} {} {divisor})", self.random.pick(&["//", "%"]))
    }

    fn reduction(&mut self, sort: Sort, shape: &[Length], depth: usize) -> String {
        let (name, of) = self.random.pick(match sort {
            Float => &[
                ("sum", Float),
                ("sum", Float),
                ("sum", Float),
                ("mean", Float),
                ("mean", Integer),
                ("prod", Float),
                ("max", Float),
                ("min", Float),
            ],
            Integer => &[
                ("sum", Integer),
                ("sum", Bool),
                ("prod", Integer),
                ("max", Integer),
                ("min", Integer),
                ("argmax", Float),
                ("argmin", Float),
                ("argmax", Integer),
                ("argmin", Integer),
                ("argmax", Bool),
            ],
            Bool => &[("any", Bool), ("all", Bool), ("any", Integer), ("max", Bool)],
        });
        let mut whole = shape.to_vec();
        let mut options = if let Some(axis) = shape.iter().position(|length| *length == ONE) {
            whole[axis] = self.length();
            format!(", axis={axis}, keepdims=True")
        } else if shape.is_empty() {
            whole.extend((0..self.random.pick(&[1, 1, 1, 1, 2])).map(|_| self.length()));
            String::new()
        } else if shape.len() == 1
            && self.random.percent(self.reshaping)
            && !name.starts_with("arg")
        {
            let kept = self.random.between(0..=2);
            whole = vec![self.length(), self.length()];
            whole.insert(kept, shape[0].clone());
            format!(", axis=({}, {})", (kept + 1) % 3, (kept + 2) % 3)
        } else {
            let axis = self.random.pick(&[shape.len(), self.random.between(0..=shape.len())]);
            whole.insert(axis, self.length());
            format!(", axis={}", axis as isize - self.random.pick(&[0, whole.len() as isize]))
        };
        let chance_of_init = match name {
            "sum" | "prod" => 15,
            "max" | "min" => 50,
            _ => 0,
        };
        if self.random.percent(chance_of_init) {
            options += &format!(", init={}", self.operand(sort, &[], 0));
        }
        let is_fused = name == "sum" && of == Float && self.random.percent(25);
        let operand = self.fill(if is_fused { "(@ * $)" } else { "@" }, of, &whole, depth);
        format!("{name}({operand}{options})")
    }
}
