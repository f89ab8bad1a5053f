//! What the disk cache keeps of a kernel: its code, and the verdicts that lead to that code, so that
//! a later process need not even elaborate it.

use crate::compile::Job;
use crate::{Error, Result};
use tilex_abi::{Bindings, Number};
use tilex_runtime::cache::{Cache, Key, KeyBuilder};

/// One kernel's part of the cache. `None` where the options switch it off.
#[derive(Clone)]
pub struct Disk(Option<KeyBuilder>);

/// What is asked about a kernel at some bindings. All of it goes into the key.
pub enum Question<'a> {
    /// The answer is empty. That there is one says that the front end accepts the kernel.
    IsValid,
    IsPointwise,
    AllowsInPlace {
        input: usize,
        output: usize,
    },
    Code(&'a Job<'a>),
}

impl Disk {
    pub const OFF: Self = Self(None);

    /// For the kernel at `position` in `code`, which holds its helpers too, or for an instance of that.
    pub fn new(code: &str, position: usize, declared: &tilex_xir::Declaration) -> Self {
        let build = Key::builder().part(env!("TILEX_BUILD"));
        let instance = format!("{:?}", (&declared.signature, &declared.literals));
        Self(Some(build.part(code).part(position.to_le_bytes()).part(instance)))
    }

    /// It is opened for each use, so that a kernel holds no descriptor and follows the environment.
    pub fn open(&self) -> Result<Option<Cache>> {
        self.0.as_ref().map(|_| Cache::from_environment().map_err(Error::runtime)).transpose()
    }

    /// The stored answer, or else that of `work`, which is then stored. An error never is.
    pub fn recall(
        &self,
        bindings: &Bindings,
        question: Question,
        work: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let (Some(kernel), Some(cache)) = (&self.0, self.open()?) else { return work() };
        let key = question.add_to(add_bindings(kernel.clone(), bindings)).finish();
        if let Some(answer) = cache.get(&key) {
            return Ok(answer);
        }
        work().inspect(|answer| cache.put(&key, answer))
    }
}

fn add_bindings(key: KeyBuilder, bindings: &Bindings) -> KeyBuilder {
    // All NaNs print alike.
    let float_bits = bindings.parameters.iter().filter_map(|bound| match bound {
        Some(Number::Float(value)) => Some(value.to_bits()),
        _ => None,
    });
    key.part(format!("{bindings:?} {:?}", float_bits.collect::<Vec<_>>()))
}

impl Question<'_> {
    fn add_to(&self, key: KeyBuilder) -> KeyBuilder {
        let job = match self {
            Self::IsValid => return key.part("valid"),
            Self::IsPointwise => return key.part("pointwise"),
            Self::AllowsInPlace { input, output } => {
                return key.part(format!("in place {input} {output}"));
            }
            Self::Code(job) => job,
        };
        // The signature follows from the source. Naming every field keeps a new one from being missed.
        let Job { signature: _, addressing, planning, target, generator, effort, threads } = job;
        key.part("code")
            .part(format!("{addressing:?} {planning:?} {generator:?} {effort:?} {threads}"))
            .part(generator.version())
            .part(target.identity())
    }
}
