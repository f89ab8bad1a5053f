//! Links many exported kernels into one C program, and holds its results against the interpreter's.

use super::subject::{Filling, Subject, Tensor};
use super::{System, llvm, text_of};
use crate::folder::Folder;
use std::fmt::Write;
use std::fs::File;
use tilex::{Backend, ErrorKind, Options};
use tilex_abi::{DType, FaultKind, Number, Role, Scalar};

/// Keeps the interpreter and the emulator quick.
const MOST_ELEMENTS: usize = 16_000;

/// One call, and what the interpreter makes of it.
pub struct Case {
    dims: Vec<i64>,
    before: Vec<Tensor>,
    after: Result<Vec<Tensor>, ErrorKind>,
}

impl Subject {
    /// All dims alike, and then each one longer than the others. Reductions go in blocks of 4096.
    pub fn cases(&self) -> Vec<Case> {
        let count = self.signature.dims.len();
        let mut shapes = Vec::from([0, 1, 5, 19].map(|size| vec![size; count]));
        for (long, short) in [(67, 3), (35, 18), (4133, 2)] {
            let shape =
                |chosen| (0..count).map(|dim| [short, long][usize::from(dim == chosen)]).collect();
            shapes.extend((0..count).map(shape));
        }
        let interpreter = self.kernel(Options::new().backend(Backend::Interp));
        let mut cases = Vec::new();
        for (index, dims) in shapes.iter().enumerate() {
            for filling in [[Filling::Tame, Filling::Wild][index % 2], Filling::Ones] {
                let Some(before) = self.tensors(dims, filling, MOST_ELEMENTS) else { break };
                let mut after = before.clone();
                let outcome = self.call(&interpreter, &mut after).run().map_err(|why| why.kind());
                // Exported code checks nothing where it has nothing to write.
                let is_idle = before
                    .iter()
                    .all(|tensor| tensor.role == Role::In || tensor.bytes().is_empty());
                let outcome = if is_idle { Ok(Vec::new()) } else { outcome };
                let succeeded = outcome.is_ok();
                cases.push(Case { dims: dims.clone(), before, after: outcome.map(|_| after) });
                if succeeded {
                    break;
                }
            }
        }
        let is_telling = |case: &Case| case.after.is_ok() && case.dims.iter().all(|&dim| dim > 1);
        assert!(cases.iter().any(is_telling), "no arguments suit {}", self.signature.name);
        cases
    }
}

struct Expectation {
    label: String,
    /// Each written tensor's dtype and bytes.
    outputs: Vec<(DType, Vec<u8>)>,
    failure: Option<ErrorKind>,
}

pub struct Driver {
    pub folder: Folder,
    system: System,
    symbols: Vec<String>,
    adapters: String,
    input: Vec<u8>,
    expectations: Vec<Expectation>,
}

impl Driver {
    pub fn new(system: System) -> Self {
        let (symbols, adapters, input, expectations) = Default::default();
        Self { folder: Folder::new(), system, symbols, adapters, input, expectations }
    }

    /// Exports the subject to `SYMBOL.o`, to be called with each case. Returns the symbol.
    pub fn add(&mut self, subject: &Subject, cases: &[Case], options: Options) -> String {
        self.add_with_dims(subject, cases, options, subject.signature.dims.len())
    }

    /// Likewise with every dim bound, to those of one of the cases that succeed.
    pub fn add_bound(&mut self, subject: &Subject, cases: &[Case], options: Options) {
        let sound: Vec<&Case> = cases.iter().filter(|case| case.after.is_ok()).collect();
        let case = sound[sound.len() - 1 - self.symbols.len() % sound.len().div_ceil(2)];
        self.add_with_dims(
            subject,
            std::slice::from_ref(case),
            subject.bound(options, &case.dims),
            0,
        );
    }

    fn add_with_dims(
        &mut self,
        subject: &Subject,
        cases: &[Case],
        options: Options,
        open_dims: usize,
    ) -> String {
        let (kernel, symbol) = (self.symbols.len(), format!("kernel{}", self.symbols.len()));
        let label = format!("{} with {:?} and {options:?}", subject.signature.name, subject.dtypes);
        let object = subject.kernel(options.symbol(&symbol)).export();
        let object = object.unwrap_or_else(|error| panic!("{label}: {error}"));
        object.save(self.folder.path(&format!("{symbol}.o"))).unwrap();
        self.adapters += &adapter(subject, &symbol, open_dims);

        for (index, case) in cases.iter().enumerate() {
            let in_place = in_place(subject, case, object.header()).filter(|_| index % 2 == 1);
            let tasks = [1, 1, 3][(kernel + index) % 3];
            self.send([kernel, tasks, case.dims.len(), case.before.len()].map(|word| word as i64));
            self.send(case.dims.iter().copied());
            for (position, tensor) in case.before.iter().enumerate() {
                let same_as = in_place.filter(|pair| pair.1 == position).map(|pair| pair.0 as i64);
                let (bytes, is_written) = (tensor.bytes(), tensor.role != Role::In);
                self.send([bytes.len() as i64, is_written.into(), same_as.unwrap_or(-1)]);
                self.input.extend(if same_as.is_none() { bytes } else { Vec::new() });
            }
            let after = case.after.as_ref().unwrap_or(&case.before).iter();
            let written = after.filter(|tensor| tensor.role != Role::In);
            self.expectations.push(Expectation {
                label: format!("{label} at {:?}, {tasks} tasks, in place {in_place:?}", case.dims),
                outputs: written.map(|tensor| (tensor.dtype, tensor.bytes())).collect(),
                failure: case.after.as_ref().err().copied(),
            });
        }
        self.symbols.push(symbol.clone());
        symbol
    }

    fn send(&mut self, words: impl IntoIterator<Item = i64>) {
        self.input.extend(words.into_iter().flat_map(i64::to_le_bytes));
    }

    pub fn check(self) {
        let Self { folder, system, symbols, adapters, input, expectations } = self;
        let objects: Vec<String> = symbols.iter().map(|symbol| format!("{symbol}.o")).collect();
        let undefined = text_of(llvm(&folder, "llvm-nm").args(["-u", "-A"]).args(&objects));
        assert_eq!(undefined, "", "an object must need nothing");

        let table: String = symbols.iter().map(|symbol| format!("ask_{symbol}, ")).collect();
        let declaration = "static int64_t (*const kernels[])(enum question, const struct call *)";
        folder.write("kernels.h", format!("{adapters}{declaration} = {{{table}}};\n"));
        folder.write("driver.c", include_str!("driver.c"));
        folder.write("input", input);
        system.build(&folder, objects.iter().map(String::as_str).chain(["driver.c"]));
        let input = File::open(folder.path("input")).unwrap();
        let finished = system.launcher(&folder).stdin(input).output().unwrap();

        let (mut rest, mut faults) = (&finished.stdout[..], Vec::new());
        for expectation in &expectations {
            if rest.is_empty() {
                faults.push(format!("{}: {}", expectation.label, finished.status));
                break;
            }
            let fault = expectation.judge(&mut rest);
            faults.extend(fault.map(|fault| format!("{}: {fault}", expectation.label)));
        }
        let (count, complaint) = (faults.len(), String::from_utf8_lossy(&finished.stderr));
        faults.drain(count.min(10)..count.saturating_sub(1).max(count.min(10)));
        assert!(count == 0, "{count} calls went wrong:\n{}\n{complaint}", faults.join("\n"));
        assert!(finished.status.success() && rest.is_empty() && !expectations.is_empty());
    }
}

impl Expectation {
    /// Takes this call's part off `output`, and says what is wrong with it.
    fn judge(&self, output: &mut &[u8]) -> Option<String> {
        let status = i64::from_le_bytes(output.split_off(..8).unwrap().try_into().unwrap());
        let take = |(_, wanted): &(_, Vec<u8>)| output.split_off(..wanted.len()).unwrap();
        let found: Vec<&[u8]> = self.outputs.iter().map(take).collect();
        let failure = match status {
            0 => None,
            _ if status == FaultKind::IndexOutOfRange as i64 => Some(ErrorKind::Index),
            _ if status == FaultKind::ZeroDivisor as i64 => Some(ErrorKind::ZeroDivision),
            _ if status < 16 => Some(ErrorKind::Value),
            _ => return Some(format!("the call was rejected with {status}")),
        };
        if failure != self.failure {
            return Some(format!("status {status}, but the interpreter gave {:?}", self.failure));
        }
        let mut pairs = self.outputs.iter().zip(found).filter(|_| failure.is_none());
        pairs.find_map(|((dtype, wanted), found)| {
            let scalar = |bytes: &[u8]| {
                let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                Scalar::from_bits(*dtype, bits)
            };
            let [wanted, found] =
                [wanted, found].map(|bytes| bytes.chunks(dtype.size()).map(scalar));
            let differs =
                |(_, (wanted, found)): &(usize, (Scalar, Scalar))| !wanted.same_as(*found);
            let (at, (wanted, found)) = wanted.zip(found).enumerate().find(differs)?;
            Some(format!("element {at} is {found}, not {wanted}"))
        })
    }
}

/// The positions of an input and a later `Out` tensor that the header allows to be the same.
fn in_place(subject: &Subject, case: &Case, header: &str) -> Option<(usize, usize)> {
    let name =
        |position: usize| &subject.signature.parameters[case.before[position].parameter].name;
    let outputs = (0..case.before.len()).filter(|&output| case.before[output].role == Role::Out);
    outputs.flat_map(|output| (0..output).map(move |input| (input, output))).find(
        |&(input, output)| {
            header.contains(&format!(" {} may be exactly {}.", name(output), name(input)))
        },
    )
}

/// C that calls the kernel's functions with the arguments of a `struct call`.
fn adapter(subject: &Subject, symbol: &str, open_dims: usize) -> String {
    let (mut arguments, mut tensors) = (String::new(), 0..);
    for parameter in 0..subject.dtypes.len() {
        _ = match subject.scalar(parameter) {
            None => write!(arguments, "c->tensors[{}], ", tensors.next().unwrap()),
            Some(Number::Bool(value)) => write!(arguments, "{}, ", u8::from(value)),
            Some(Number::Int(value)) => write!(arguments, "{value}, "),
            Some(Number::Large(value)) => write!(arguments, "{value}u, "),
            Some(Number::Float(value)) => write!(arguments, "{value:e}, "),
        };
    }
    let dims: String = (0..open_dims).map(|dim| format!("c->dims[{dim}], ")).collect();
    let only_dims = dims.trim_end_matches(", ");
    format!(
        "#include \"{symbol}.h\"
static int64_t ask_{symbol}(enum question question, const struct call *c) {{
    switch (question) {{
    case WORKSPACE_BYTES: return (int64_t){symbol}_workspace_bytes({dims}c->tasks);
    case PHASES: return {symbol}_phases({only_dims});
    case WHOLE: return {symbol}({arguments}{dims}c->workspace);
    default: return {symbol}_task({arguments}{dims}c->workspace, c->phase, c->task, c->tasks);
    }}
}}
"
    )
}
