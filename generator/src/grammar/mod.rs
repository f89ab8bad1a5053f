//! Writes random kernels that are valid by construction.
//!
//! Generation is top-down: an expression is asked for a sort and a shape, and makes one. Parameters
//! are declared when something needs them. Every compound expression is in brackets, which is what
//! the shrinker works on.

mod accesses;
mod expressions;
mod indexing;
mod lengths;
mod ordering;
mod products;
mod reshaping;
mod statements;

use crate::parameter::{Parameter, Purpose, mentions};
use crate::random::Random;
use lengths::Length;
use std::collections::{BTreeSet, HashSet};
use tilex_abi::{DType, Role};

/// The dim that programs usually divide up, and the only one that may be a batch.
const ROWS: &str = "R";
const DIMS: [&str; 4] = [ROWS, "A", "N", "M"];

/// The most times that one operation may run in a launch, and the most elements it may make.
const MOST_TRIPS: usize = 600;
const MOST_ELEMENTS: usize = 30_000;

pub struct Generated {
    pub source: String,
    pub parameters: Vec<Parameter>,
    pub dims: Vec<String>,
    /// The enclosing loops' counts and the shape, for every operation.
    work: HashSet<[Vec<Length>; 2]>,
}

impl Generated {
    pub fn is_affordable(&self, size_of: &dyn Fn(&str) -> usize) -> bool {
        let product = |lengths: &Vec<Length>| {
            lengths
                .iter()
                .map(|length| length.at_most(size_of).max(1))
                .fold(1, usize::saturating_mul)
        };
        (self.work.iter().map(|work| work.each_ref().map(product)))
            .all(|[trips, each]| trips <= MOST_TRIPS && trips.saturating_mul(each) <= MOST_ELEMENTS)
    }
}

/// As much of a dtype as validity depends on. Promotion settles the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sort {
    Float,
    Integer,
    Bool,
}

/// A parameter or a variable.
#[derive(Clone)]
struct Holder {
    name: String,
    sort: Sort,
    axes: Vec<Length>,
    /// `None` for a variable.
    role: Option<Role>,
    purpose: Purpose,
    /// Whether all programs see the same one.
    is_shared: bool,
    /// Whether it is a variable whose last value nothing has read.
    is_unread: bool,
}

#[derive(Clone)]
struct Counter {
    name: String,
    below: Length,
}

struct Writer<'a> {
    random: &'a Random,
    /// A kernel keeps to a few dtypes, or promotion would turn nearly everything into the widest.
    floats: [DType; 2],
    integers: [DType; 2],
    has_batch: bool,
    /// The percentage of operations that may meet an error in the data.
    daring: usize,
    /// The percentage of tile expressions that are index operations.
    indexing: usize,
    /// Likewise for shape operations, for scans and sorts, and for products.
    reshaping: usize,
    ordering: usize,
    multiplying: usize,
    parameters: Vec<Parameter>,
    helpers: BTreeSet<&'static str>,
    holders: Vec<Holder>,
    /// The first `programs` of them are those of a `parallel` loop.
    counters: Vec<Counter>,
    programs: usize,
    /// The lengths that tiles are made of here. The later ones are more local.
    lengths: Vec<Length>,
    body: String,
    indent: usize,
    is_in_subscript: bool,
    names: usize,
    /// How many more statements to write.
    budget: usize,
    work: HashSet<[Vec<Length>; 2]>,
}

pub fn kernel(random: &Random) -> Generated {
    use DType::*;
    let mut lengths = vec![Length::Dim("N"); 3];
    lengths.push(Length::Dim("M"));
    lengths.push(Length::Fixed(random.pick(&[2, 3, 4, 5, 8, 9, 16, 33])));
    let palette = |dtypes: &[DType]| {
        let first = random.pick(dtypes);
        [first, if random.percent(50) { first } else { random.pick(dtypes) }]
    };
    let mut writer = Writer {
        random,
        floats: palette(&[F32, F32, F32, F32, F32, F64, F64, F16, BF16, F8E4M3, F8E5M2]),
        integers: match random.percent(8) {
            true => [U64; 2],
            false => palette(&[I64, I32, I32, I16, I8, U8, U16, U32]),
        },
        has_batch: random.percent(50),
        daring: random.pick(&[0, 10, 10, 40]),
        indexing: random.pick(&[0, 0, 10, 25]),
        reshaping: random.pick(&[0, 0, 10, 30]),
        ordering: random.pick(&[0, 0, 0, 15]),
        multiplying: random.pick(&[0, 0, 15, 40]),
        parameters: Vec::new(),
        helpers: BTreeSet::new(),
        holders: Vec::new(),
        counters: Vec::new(),
        programs: 0,
        lengths,
        body: String::new(),
        indent: 1,
        is_in_subscript: false,
        names: 0,
        budget: random.between(2..=7),
        work: HashSet::new(),
    };
    writer.top_level();
    writer.finish()
}

impl Writer<'_> {
    fn finish(mut self) -> Generated {
        let mut dims = Vec::new();
        for dim in DIMS {
            let mut is_known = self.parameters.iter().any(|each| each.mentions(dim));
            if !is_known && mentions(&self.body, dim) {
                self.declare(Role::In, Sort::Bool, vec![Length::Dim(dim)], Purpose::Data);
                is_known = true;
            }
            dims.extend(is_known.then(|| dim.to_owned()));
        }
        let helpers: String = self.helpers.iter().flat_map(|helper| [helper, "\n\n\n"]).collect();
        let declared: String = self.parameters.iter().map(|each| format!("{each}\n")).collect();
        let source = format!("{helpers}def kernel(\n{declared}):\n{}", self.body);
        Generated { source, parameters: self.parameters, dims, work: self.work }
    }

    /// Records that a tile of `shape` is computed on each trip of the enclosing loops.
    fn count_work(&mut self, shape: &[Length]) {
        let trips = self.counters.iter().map(|counter| counter.below.clone()).collect();
        self.work.insert([trips, shape.to_vec()]);
    }

    fn line(&mut self, text: String) {
        self.body += &format!("{}{text}\n", "    ".repeat(self.indent));
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn sort(&self) -> Sort {
        use Sort::*;
        self.random.pick(&[Float, Float, Float, Float, Integer, Integer, Integer, Bool])
    }

    fn dtype(&self, sort: Sort) -> DType {
        match sort {
            Sort::Float => self.random.pick(&self.floats),
            Sort::Integer => self.random.pick(&self.integers),
            Sort::Bool => DType::Bool,
        }
    }

    fn length(&self) -> Length {
        match self.lengths.last() {
            Some(part @ Length::Part(..)) if self.random.percent(50) => part.clone(),
            _ => self.random.pick(&self.lengths),
        }
    }

    /// Often that of a variable, so that statements feed each other.
    fn shape(&self) -> Vec<Length> {
        let variables = self.holders.iter().filter(|holder| self.is_own(holder));
        if let Some(variable) = self.random.any(variables).filter(|_| self.random.percent(40)) {
            return variable.axes.clone();
        }
        let rank = self.random.pick(&[0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 3]);
        let mut shape: Vec<_> = (0..rank).map(|_| self.length()).collect();
        if self.programs == 0 && rank < 3 && self.random.percent(75) {
            shape.insert(0, Length::Dim(ROWS));
        }
        shape
    }

    /// Whether this is a variable that may be given a whole new value here.
    fn is_own(&self, holder: &Holder) -> bool {
        holder.role.is_none() && (self.programs == 0 || !holder.is_shared)
    }

    fn can_declare(&self, axes: &[Length]) -> bool {
        !self.has_batch || !axes.iter().skip(1).any(|axis| axis.dim() == Some(ROWS))
    }

    fn declare(&mut self, role: Role, sort: Sort, axes: Vec<Length>, purpose: Purpose) -> Holder {
        let name = self.name(if role == Role::In { "x" } else { "y" });
        let spell = |axis: &Length| match axis {
            Length::Dim(ROWS) if self.has_batch => format!("*{ROWS}"),
            _ => axis.to_string(),
        };
        self.parameters.push(Parameter {
            name: name.clone(),
            role,
            dtype: self.dtype(sort),
            axes: axes.iter().map(spell).collect(),
            purpose: purpose.clone(),
        });
        self.work.insert([Vec::new(), axes.clone()]);
        let role = Some(role);
        let holder = Holder { name, sort, axes, role, purpose, is_shared: true, is_unread: false };
        self.holders.push(holder.clone());
        holder
    }

    fn set_unread(&mut self, name: &str, is_unread: bool) {
        for holder in self.holders.iter_mut().filter(|holder| holder.name == name) {
            holder.is_unread = is_unread && holder.role.is_none();
        }
    }
}
