//! Compiles each kernel once, makes arguments, and compares the model with the interpreter.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use tilex_abi::{Bindings, DType, Role, Scalar};
use tilex_ascend::model::{self, Counters, EngineCache, Options, Simulator, Toolchain};
use tilex_ascend::{Plan, Program, Refusal, UB_BYTES};
use tilex_xir::interp::{self, Argument};
use tilex_xir::ir::{Kernel, ParamData, ParamKind};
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

/// `text` has a kernel, and `settings` bind its variables, as in `T=f16 A=8`. They may also pick the
/// `kernel` by name, and force factors of the `plan`.
pub fn program(text: &str, settings: &str) -> Result<(Program, Kernel), Diagnostic> {
    let (module, settings) = (Module::parse(text).unwrap(), pairs(settings));
    let is_named = |name: &str| settings.get("kernel").is_none_or(|wanted| *wanted == name);
    let position = module.kernels().iter().position(|it| is_named(&it.signature.name)).unwrap();
    let signature = &module.kernels()[position].signature;
    let (forced, mut bindings) =
        (settings.get("plan").unwrap_or(&"").parse().unwrap(), Bindings::open(signature));
    for (name, bound) in signature.dtype_variables.iter().zip(&mut bindings.dtype_variables) {
        *bound = settings.get(&**name).map(|name| DType::from_name(name).unwrap());
    }
    for (dim, bound) in signature.dims.iter().zip(&mut bindings.dims) {
        *bound = settings.get(&*dim.name).map(|value| value.parse().unwrap());
    }
    let kernel =
        module.elaborate(position, &bindings).unwrap_or_else(|error| panic!("{error}\n{text}"));
    Ok((Program::new(&kernel, signature, &bindings, "k", &forced)?, kernel))
}

fn pairs(text: &str) -> HashMap<&str, &str> {
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect()
}

pub fn is_full() -> bool {
    std::env::var_os("TILEX_TEST_FULL").is_some_and(|value| value != "0")
}

/// Runs `test` on the first `count` seeds, on all cores.
pub fn each_seed(count: u64, test: impl Fn(u64) + Sync) {
    let next = AtomicU64::new(0);
    let seeds = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|&seed| seed < count)
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| seeds().for_each(&test));
        }
    });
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
    let slot = SUBJECTS.lock().unwrap().entry(title).or_default().clone();
    slot.get_or_init(|| Arc::new(Subject::new(text, settings))).clone()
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
    pub fn new(text: &str, settings: &str) -> Self {
        let title = format!("{text}\nwith {settings}");
        let (program, kernel) =
            program(text, settings).unwrap_or_else(|error| panic!("{title}: {error}"));
        let simulator =
            Simulator::new(program, &TOOLCHAIN).unwrap_or_else(|error| panic!("{title}: {error}"));
        Self { title, kernel, simulator }
    }

    /// The kernel has the `body`, and of the `parameters` those that it mentions.
    pub fn of_body(parameters: &[impl AsRef<str>], body: &str, settings: &str) -> Self {
        let words = Vec::from_iter(body.split(|letter: char| !letter.is_alphanumeric()));
        let all = parameters.iter().map(AsRef::as_ref);
        let used =
            Vec::from_iter(all.filter(|each| words.contains(&each.split(':').next().unwrap())));
        let body = body.replace('\n', "\n    ");
        Self::new(&format!("def k({}):\n    {body}\n", used.join(", ")), settings)
    }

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
        let fill = |param: &ParamData| {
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
                _ if param.kind == ParamKind::Tensor(Role::Out) => {
                    vec![0xee; len as usize * dtype.size()]
                }
                _ if dtype == DType::Bool => {
                    Vec::from_iter((0..len).map(|_| u8::from(random.u8(..4) > 0)))
                }
                "eps" => encode(dtype, [Scalar::float(dtype, 1e-5)]),
                "position" => encode(
                    dtype,
                    (0..len).map(|_| integer(random.i64(0..number("P").unwrap_or(1)))),
                ),
                "expert" => encode(dtype, (0..len).map(|at| integer(at % number("K").unwrap()))),
                "offset" => encode(dtype, [integer(number("offset").unwrap_or(0))]),
                "index" if number("crowded").is_some() => {
                    encode(dtype, (0..len).map(|_| integer(random.i64(0..3))))
                }
                "index" => encode(dtype, (0..len).map(|_| integer(random.i64(-axis..axis.max(1))))),
                "counts" => encode(dtype, counts.iter().flatten().copied().map(integer)),
                "n" => encode(dtype, [integer(number("K").unwrap_or(1) / axis.max(1))]),
                "alpha" => encode(dtype, [value(random, dtype, 0)]),
                _ => encode(dtype, (0..len).map(|_| value(random, dtype, oddity))),
            }
        };
        let given = kernel.params.values().filter(|param| param.kind != ParamKind::Scratch);
        let bytes = given.map(fill).collect();
        Call { title: format!("{}\nat {shape}", self.title), dims, bytes }
    }

    fn arguments<'a>(&self, bytes: &'a mut [Vec<u8>]) -> Vec<Argument<'a>> {
        let argument = |(param, bytes): (&ParamData, &'a mut Vec<u8>)| match param.kind {
            ParamKind::Scalar => Argument::Scalar(decode(param.ty.dtype, bytes)),
            ParamKind::Tensor(Role::In) => Argument::Input(bytes),
            _ => Argument::Output(bytes),
        };
        self.kernel.params.values().zip(bytes).map(argument).collect()
    }

    pub fn position(&self, name: &str) -> usize {
        self.kernel.params.values().position(|param| param.name == name).unwrap()
    }

    /// Also gives the bytes of each parameter afterwards.
    pub fn simulate(
        &self,
        call: &Call,
        options: Options,
    ) -> (Result<Counters, model::Error>, Vec<Vec<u8>>) {
        let mut bytes = call.bytes.clone();
        (self.simulator.run(&call.dims, &mut self.arguments(&mut bytes), options), bytes)
    }

    pub fn interpret(&self, call: &Call) -> Result<Vec<Vec<u8>>, interp::Error> {
        let mut bytes = call.bytes.clone();
        interp::run(&self.kernel, &call.dims, &mut self.arguments(&mut bytes)).map(|()| bytes)
    }

    /// The model gives the interpreter's results or error, with the tiling that the plan shows.
    pub fn agree(&self, call: &Call, cores: i64) -> Option<Counters> {
        let (outcome, found) = self.simulate(call, Options { cores, ..Options::default() });
        let title = format!("{} on {cores} cores", call.title);
        match (outcome, self.interpret(call)) {
            (Ok(counters), Ok(expected)) => {
                let is_planned = self.assert_as_planned(call, cores, &counters);
                let outputs = self.kernel.params.values().zip(found.iter().zip(&expected));
                for (param, (found, expected)) in outputs.filter(|(_, (a, b))| a != b) {
                    assert_same(param, [found, expected], is_planned, &title);
                }
                Some(counters)
            }
            (Err(model::Error::Refused(refusal)), Err(interp::Error::Fault(fault))) => {
                assert_eq!(refusal, Refusal::Fault(fault), "{title}");
                assert!(found == call.bytes, "{title}: an error leaves the outputs alone");
                None
            }
            (Err(error), _) => panic!("{title}: {error}"),
            (_, Err(error)) => panic!("{title}: only the interpreter fails, with {error}"),
        }
    }

    pub fn plan(&self, call: &Call, cores: i64) -> Plan {
        let dims: Vec<_> = call.dims.iter().copied().map(Some).collect();
        self.simulator.program.plan(&dims, cores).unwrap()
    }

    /// Gives whether the kernel goes through the planner.
    fn assert_as_planned(&self, call: &Call, cores: i64, counters: &Counters) -> bool {
        let (plan, title) = (self.plan(call, cores), &call.title);
        let Some(tiled) = plan.tiling else {
            assert_eq!((counters["mode"], counters["launches"]), (-1, 0), "{title}");
            return false;
        };
        assert_eq!(counters["mode"], tiled.mode, "{title}");
        assert_eq!(counters["launches"], tiled.blocks.len() as i64, "{title}");
        for (name, value) in &tiled.fields {
            assert_eq!(counters[&format!("t.{name}")], *value, "{title}: {name}");
        }
        assert_eq!(counters["ubBytes"], tiled.demands.first().map_or(0, |it| it.most), "{title}");
        assert!(counters["ubBytes"] <= UB_BYTES && counters["drains"] == 0, "{title}");
        if let Some(pattern) = &plan.pattern
            && (counters["scalarGlobalReads"] > 0 || ["P3", "P4"].contains(&&pattern[..2]))
        {
            assert_eq!(counters["sharedLines"], 0, "{title}: cores own whole lines");
        }
        plan.pattern.is_none()
    }
}

/// An index operation is right to the bit. Only where updates combine may a NaN be another NaN, and
/// only a float mean, which goes through `Div`, may be off by an ulp. Other kernels' floats are held
/// to the tolerance of `docs/ascend.md`.
fn assert_same(param: &ParamData, [found, expected]: [&Vec<u8>; 2], is_planned: bool, title: &str) {
    let (name, dtype) = (&param.name, param.ty.dtype);
    let elements = found.chunks(dtype.size()).zip(expected.chunks(dtype.size()));
    for (at, (a, b)) in elements.enumerate().filter(|(_, (a, b))| a != b) {
        let (a, b) = (decode(dtype, a), decode(dtype, b));
        let is_right = if is_planned && dtype.is_float() {
            let next = Scalar::from_bits(dtype, b.bits() + 1).as_f64();
            let ulp = if dtype == DType::F32 { 0.0 } else { (next - b.as_f64()).abs() };
            let is_near = (a.as_f64() - b.as_f64()).abs() <= 1e-5 * (1.0 + b.as_f64().abs()) + ulp;
            a.same_as(b) || is_near && b.as_f64().is_finite()
        } else {
            let is_mean = dtype.is_float() && title.contains(r#"reduce="mean""#);
            title.contains("reduce=") && a.same_as(b) || is_mean && a.bits().abs_diff(b.bits()) == 1
        };
        assert!(is_right, "{title}: element {at} of {name} is {a}, not {b}");
    }
}

pub fn decode(dtype: DType, bytes: &[u8]) -> Scalar {
    Scalar::from_bits(dtype, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}
