//! Compiles each kernel once, makes arguments, and compares the model with the interpreter.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use tilex_abi::{Bindings, DType, Role, Scalar};
use tilex_ascend::model::{self, Counters, EngineCache, Options, Simulator, Toolchain};
use tilex_ascend::{Program, Refusal, UB_BYTES};
use tilex_xir::interp::{self, Argument};
use tilex_xir::ir::{Kernel, ParamKind};
use tilex_xir::{Diagnostic, Module};

struct InTarget;

impl InTarget {
    fn path(key: &str) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("engine-{:x}.o", hasher.finish()))
    }
}

impl EngineCache for InTarget {
    fn get(&self, key: &str) -> Option<Vec<u8>> {
        std::fs::read(Self::path(key)).ok()
    }

    fn put(&self, key: &str, object: &[u8]) {
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        std::fs::write(&file, object).unwrap();
        file.persist(Self::path(key)).unwrap();
    }
}

/// What lasts until the process ends is never dropped, so it is kept out of the system's folder.
pub static TOOLCHAIN: LazyLock<Toolchain> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("ascend");
    std::fs::create_dir_all(&folder).unwrap();
    tempfile::env::override_temp_dir(&folder).unwrap();
    Toolchain::new(&InTarget).unwrap()
});

/// `text` is a kernel, and `settings` bind its variables, as in `T=f16 A=8`.
pub fn program(text: &str, settings: &str) -> Result<(Program, Kernel), Diagnostic> {
    let module = Module::parse(text).unwrap();
    let signature = &module.kernels()[0].signature;
    let (settings, mut bindings) = (pairs(settings), Bindings::open(signature));
    for (name, bound) in signature.dtype_variables.iter().zip(&mut bindings.dtype_variables) {
        *bound = settings.get(&**name).map(|name| DType::from_name(name).unwrap());
    }
    for (dim, bound) in signature.dims.iter().zip(&mut bindings.dims) {
        *bound = settings.get(&*dim.name).map(|value| value.parse().unwrap());
    }
    let kernel = module.elaborate(0, &bindings).unwrap_or_else(|error| panic!("{error}\n{text}"));
    Ok((Program::new(&kernel, signature, &bindings, "k")?, kernel))
}

fn pairs(text: &str) -> HashMap<&str, &str> {
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect()
}

pub struct Subject {
    pub title: String,
    pub kernel: Kernel,
    pub simulator: Simulator,
}

/// The kernel with that text, compiled for the model on first use.
pub fn subject(text: &str, settings: &str) -> Arc<Subject> {
    type Slot = Arc<OnceLock<Arc<Subject>>>;
    static SUBJECTS: LazyLock<Mutex<HashMap<String, Slot>>> = LazyLock::new(Mutex::default);
    let title = format!("{text}\nwith {settings}");
    let slot = SUBJECTS.lock().unwrap().entry(title.clone()).or_default().clone();
    let compile = || {
        let (program, kernel) =
            program(text, settings).unwrap_or_else(|error| panic!("{title}: {error}"));
        let simulator =
            Simulator::new(program, &TOOLCHAIN).unwrap_or_else(|error| panic!("{title}: {error}"));
        Arc::new(Subject { title, kernel, simulator })
    };
    slot.get_or_init(compile).clone()
}

/// Dims, and the bytes of each parameter.
#[derive(Clone)]
pub struct Call {
    pub title: String,
    pub dims: Vec<i64>,
    pub bytes: Vec<Vec<u8>>,
}

pub fn encode(dtype: DType, values: impl IntoIterator<Item = Scalar>) -> Vec<u8> {
    let mut bytes = Vec::new();
    values.into_iter().for_each(|value| bytes.extend(&value.bits().to_le_bytes()[..dtype.size()]));
    bytes
}

/// Mostly small numbers with many ties. `oddity` in 1000 are zeros, infinities, NaNs or huge.
fn value(random: &mut fastrand::Rng, dtype: DType, oddity: u32) -> Scalar {
    match (random.u32(..1000) < oddity, dtype.is_float()) {
        (false, true) => Scalar::float(dtype, f64::from(random.i32(-2000..2000)) / 768.0),
        (false, false) => Scalar::int(dtype, random.i64(-2000..2000)),
        (true, true) if random.bool() => Scalar::float(
            dtype,
            random.choice([0.0, -0.0, f64::INFINITY, -f64::INFINITY, f64::NAN]).unwrap(),
        ),
        (true, _) => Scalar::from_bits(dtype, random.u64(..)),
    }
}

impl Subject {
    /// `shape` gives dims by name. `P` and `Q` default to `O` and `I`, and others to 1. `odd` sets
    /// how many values in 1000 are awkward. Counts are below `counts`, but for the middle one if
    /// `long` gives it; their sum is `K`. A scalar `n` is `K / A`.
    pub fn call(&self, shape: &str) -> Call {
        let (given, kernel) = (pairs(shape), &self.kernel);
        let number = |name: &str| given.get(name).map(|value| value.parse::<i64>().unwrap());
        let random = &mut fastrand::Rng::with_seed(number("seed").unwrap_or(0) as u64);
        let (axis, oddity) = (number("A").unwrap_or(1), number("odd").unwrap_or(20) as u32);
        let counts: Option<Vec<_>> = number("counts").map(|below| {
            let count =
                |at| number("long").filter(|_| at == axis / 2).unwrap_or(random.i64(0..below));
            (0..axis).map(count).collect()
        });
        let dim = |name: &String| match (&**name, &counts) {
            ("K", Some(counts)) => counts.iter().sum(),
            ("P", _) => number("P").or(number("O")).unwrap_or(1),
            ("Q", _) => number("Q").or(number("I")).unwrap_or(1),
            _ => number(name).unwrap_or(1),
        };
        let dims: Vec<_> = kernel.dims.values().map(dim).collect();
        let fill = |param: &tilex_xir::ir::ParamData| {
            let leaf = |atom: &tilex_xir::sym::Atom| match atom {
                tilex_xir::sym::Atom::Dim(dim) => dims[dim.as_u32() as usize],
                _ => unreachable!(),
            };
            let (dtype, len) = (
                param.ty.dtype,
                param.ty.shape.iter().map(|len| len.evaluate(&leaf)).product::<i64>(),
            );
            let integer = |value| Scalar::int(dtype, value);
            match &*param.name {
                "y" => vec![0xee; len as usize * dtype.size()],
                "index" => encode(dtype, (0..len).map(|_| integer(random.i64(-axis..axis.max(1))))),
                "counts" => encode(dtype, counts.iter().flatten().copied().map(integer)),
                "n" => encode(dtype, [integer(number("K").unwrap_or(1) / axis.max(1))]),
                "alpha" => encode(dtype, [value(random, dtype, 0)]),
                _ => encode(dtype, (0..len).map(|_| value(random, dtype, oddity))),
            }
        };
        let bytes = kernel.params.values().map(fill).collect();
        Call { title: format!("{}\nat {shape}", self.title), dims, bytes }
    }

    fn arguments<'a>(&self, inputs: &'a [Vec<u8>], y: &'a mut [u8]) -> Vec<Argument<'a>> {
        let mut y = Some(y);
        let argument = |(param, bytes): (&tilex_xir::ir::ParamData, &'a Vec<u8>)| match param.kind {
            ParamKind::Scalar => Argument::Scalar(decode(param.ty.dtype, bytes)),
            ParamKind::Tensor(Role::In) => Argument::Input(bytes),
            _ => Argument::Output(y.take().unwrap()),
        };
        self.kernel.params.values().zip(inputs).map(argument).collect()
    }

    pub fn position(&self, name: &str) -> usize {
        self.kernel.params.values().position(|param| param.name == name).unwrap()
    }

    pub fn simulate(
        &self,
        call: &Call,
        options: Options,
    ) -> (Result<Counters, model::Error>, Vec<u8>) {
        let mut y = call.bytes[self.position("y")].clone();
        (self.simulator.run(&call.dims, &mut self.arguments(&call.bytes, &mut y), options), y)
    }

    pub fn interpret(&self, call: &Call) -> Result<Vec<u8>, interp::Error> {
        let mut y = call.bytes[self.position("y")].clone();
        interp::run(&self.kernel, &call.dims, &mut self.arguments(&call.bytes, &mut y)).map(|()| y)
    }

    /// The model gives the interpreter's result or error, with the tiling that the plan shows.
    pub fn agree(&self, call: &Call, cores: i64) -> Option<Counters> {
        let (outcome, y) = self.simulate(call, Options { cores, ..Options::default() });
        let title = format!("{} on {cores} cores", call.title);
        match (outcome, self.interpret(call)) {
            (Ok(counters), Ok(expected)) => {
                self.assert_same(&y, &expected, &title);
                self.assert_as_planned(call, cores, &counters);
                Some(counters)
            }
            (Err(model::Error::Refused(refusal)), Err(interp::Error::Fault(fault))) => {
                assert_eq!(refusal, Refusal::Fault(fault), "{title}");
                assert_eq!(y, call.bytes[self.position("y")], "{title}: an error leaves y alone");
                None
            }
            (Err(error), _) => panic!("{title}: {error}"),
            (_, Err(error)) => panic!("{title}: only the interpreter fails, with {error}"),
        }
    }

    /// To the bit. Only where updates combine may a NaN be another NaN, and only a float mean, which
    /// goes through `Div`, may be off by an ulp.
    pub fn assert_same(&self, found: &[u8], expected: &[u8], title: &str) {
        if found == expected {
            return;
        }
        let dtype = self.kernel.params.values().nth(self.position("y")).unwrap().ty.dtype;
        let elements = found.chunks(dtype.size()).zip(expected.chunks(dtype.size()));
        for (at, (a, b)) in elements.enumerate().filter(|(_, (a, b))| a != b) {
            let (a, b) = (decode(dtype, a), decode(dtype, b));
            let is_mean = dtype.is_float() && title.contains(r#"reduce="mean""#);
            assert!(
                title.contains("reduce=") && a.same_as(b)
                    || is_mean && a.bits().abs_diff(b.bits()) == 1,
                "{title}: element {at} is {a}, not {b}"
            );
        }
    }

    pub fn assert_as_planned(&self, call: &Call, cores: i64, counters: &Counters) {
        let dims: Vec<_> = call.dims.iter().copied().map(Some).collect();
        let (plan, title) = (self.simulator.program.plan(&dims, cores).unwrap(), &call.title);
        let Some(tiled) = plan.tiling else {
            return assert_eq!((counters["mode"], counters["launches"]), (-1, 0), "{title}");
        };
        assert_eq!(counters["mode"], tiled.mode, "{title}");
        assert_eq!(counters["launches"], tiled.blocks.len() as i64, "{title}");
        for (name, value) in &tiled.fields {
            assert_eq!(counters[&format!("t.{name}")], *value, "{title}: {name}");
        }
        assert_eq!(counters["ubBytes"], tiled.demands[0].most, "{title}");
        assert!(counters["ubBytes"] <= UB_BYTES && counters["drains"] == 0, "{title}");
        let is_scalar_gather = counters["scalarGlobalReads"] > 0;
        if is_scalar_gather || ["P3", "P4"].contains(&&plan.pattern[..2]) {
            assert_eq!(counters["sharedLines"], 0, "{title}: cores own whole lines");
        }
    }
}

fn decode(dtype: DType, bytes: &[u8]) -> Scalar {
    Scalar::from_bits(dtype, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}
