//! Code of its own for each shape that has used enough time.
//!
//! A kernel starts with code for any size that is quick to compile. Every plan gives the same bits, so
//! between two calls it can switch to code with its dims bound or, if no shape stays, to better code for
//! any size. Nothing here takes a lock, and a race only miscounts time.

use crate::cache::Cache;
use crate::compile::Job;
use crate::typed::Typed;
use crate::{Error, ErrorKind, Result};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tilex_abi::{Addressing, Bindings};
use tilex_runtime::{Executable, Launch};

const VARIABLE: &str = "TILEX_SPECIALISE_AFTER";
/// Less than a compilation takes, since a shape that has come back is likely to stay.
const USUAL_WAIT: Duration = Duration::from_millis(10);
/// For each kernel: the most shapes that get code, and how many recent ones are timed.
const MOST_SHAPES: usize = 64;
/// A compilation has paid off once its code has run for so many times as long as it took.
const PAYOFF: u64 = 4;
/// The first code serves for so many waits, so that a shape that stays never needs the better code.
const FIRST_CODE_WAITS: u64 = 4;
/// One run is timed for about so much work, and the others are taken to be like it.
const SAMPLE_NANOS: u64 = 1_000_000;

/// The time that a shape must use to earn code, if the options do not say. `None` is never.
pub fn wait_from_environment() -> Result<Option<Duration>> {
    let setting = std::env::var_os(VARIABLE).unwrap_or_default();
    match setting.to_string_lossy().trim() {
        "" => Ok(Some(USUAL_WAIT)),
        "off" => Ok(None),
        text => text.parse().map(|ms| Some(Duration::from_millis(ms))).map_err(|_| {
            let advice = "set it to a whole number of milliseconds or to `off`, or unset it";
            Error::new(ErrorKind::Value, format!("{VARIABLE} is `{text}`; {advice}"))
        }),
    }
}

pub struct HotShapes {
    wait: Option<Duration>,
    first_code_nanos: AtomicU64,
    recent: Ledger,
    specialised: Cache<Specialised>,
}

struct Specialised {
    bindings: Bindings,
    addressing: Addressing,
    /// `None` if it could not be compiled. The code for any size then goes on serving.
    code: Option<Executable>,
    used_nanos: AtomicU64,
    payoff_nanos: u64,
}

impl HotShapes {
    pub fn new(wait: Option<Duration>) -> Self {
        Self {
            wait,
            first_code_nanos: AtomicU64::new(0),
            recent: Ledger::default(),
            specialised: Cache::default(),
        }
    }

    /// The meter of the first code, for as long as that serves.
    pub fn first_code(&self) -> Option<Meter<'_>> {
        let full = nanos(self.wait?).saturating_mul(FIRST_CODE_WAITS);
        Some(Meter { nanos: &self.first_code_nanos, full }).filter(|meter| !meter.is_full())
    }

    /// The kernel that the launch's own code comes from, if it has such code or can earn it, and in the
    /// second case the time that this takes.
    pub fn eventual(&self, typed: &Typed, launch: &Launch) -> Option<(Typed, Option<Duration>)> {
        let wait = match self.find(launch) {
            Some(own) => own.code.as_ref().map(|_| None)?,
            None => Some(Duration::from_nanos(self.meter(typed, launch)?.full)),
        };
        Some((bound(typed, launch)?, wait))
    }

    /// The launch's own code, compiled now if it is due, and the meter to charge the run to.
    pub fn code<'a>(
        &self,
        typed: &Typed,
        launch: &Launch,
        job: impl FnOnce() -> Result<Job<'a>>,
    ) -> (Option<&Executable>, Option<Meter<'_>>) {
        let own = match self.find(launch) {
            Some(own) => own,
            None => match self.meter(typed, launch) {
                Some(meter) if meter.is_full() => self.specialise(typed, launch, job),
                meter => return (None, meter),
            },
        };
        (
            own.code.as_ref(),
            Some(own.meter()).filter(|meter| own.code.is_some() && !meter.is_full()),
        )
    }

    fn find(&self, launch: &Launch) -> Option<&Specialised> {
        self.specialised.iter().find(|own| own.serves(launch))
    }

    /// `None` for a shape that can earn nothing.
    fn meter(&self, typed: &Typed, launch: &Launch) -> Option<Meter<'_>> {
        let (wait, call) = (self.wait?, launch.call());
        if bound_dims(typed, launch).eq(typed.bindings.dims.iter().copied())
            || self.specialised.iter().count() >= MOST_SHAPES
        {
            return None;
        }
        // With a length that keeps growing nothing pays off, so the doubling soon ends the waste.
        let wasted = self.specialised.iter().filter(|own| !own.meter().is_full()).count();
        let shape = (call.dtype_variables(), call.dims(), launch.addressing());
        Some(Meter {
            nanos: self.recent.entry(BuildHasherDefault::<DefaultHasher>::new().hash_one(shape)),
            full: nanos(wait).saturating_mul(1 << wasted.min(63)),
        })
    }

    #[cold]
    fn specialise<'a>(
        &self,
        typed: &Typed,
        launch: &Launch,
        job: impl FnOnce() -> Result<Job<'a>>,
    ) -> &Specialised {
        let make = || {
            let (start, dims) = (Instant::now(), bound_dims(typed, launch).collect());
            let bindings = Bindings { dims, ..typed.bindings.clone() };
            Ok::<_, std::convert::Infallible>(Specialised {
                code: bound(typed, launch).and_then(|bound| bound.load(&job().ok()?).ok()),
                bindings,
                addressing: launch.addressing().clone(),
                used_nanos: AtomicU64::new(0),
                payoff_nanos: PAYOFF.saturating_mul(nanos(start.elapsed())),
            })
        };
        let Ok(own) = self.specialised.find_or_make(|own| own.serves(launch), make);
        own
    }
}

/// The kernel with the launch's dims, if it can serve the launch.
fn bound(typed: &Typed, launch: &Launch) -> Option<Typed> {
    let bindings = Bindings { dims: bound_dims(typed, launch).collect(), ..typed.bindings.clone() };
    let bound = Typed::new(typed.origin.clone(), bindings).ok()?;
    // Equal dims let other phases fuse, so the verdict on the open kernel may not hold.
    let may_stay =
        |&(input, output): &(usize, usize)| bound.allows_in_place(input, output).unwrap_or(false);
    launch.addressing().in_place.iter().all(may_stay).then_some(bound)
}

/// The launch's dims. A batch of several axes stays open, since its code counts along each of them.
fn bound_dims<'a>(typed: &'a Typed, launch: &'a Launch) -> impl Iterator<Item = Option<i64>> {
    let sizes = launch.call().dims().iter().zip(&launch.addressing().batch_axes);
    sizes.zip(&typed.bindings.dims).map(|((&size, &axes), set)| set.or((axes == 1).then_some(size)))
}

impl Specialised {
    fn serves(&self, launch: &Launch) -> bool {
        let (call, Bindings { dims, dtype_variables, .. }) = (launch.call(), &self.bindings);
        dims.iter().zip(call.dims()).all(|(own, &size)| own.is_none_or(|own| own == size))
            && dtype_variables.iter().flatten().eq(call.dtype_variables())
            && self.addressing == *launch.addressing()
    }

    fn meter(&self) -> Meter<'_> {
        Meter { nanos: &self.used_nanos, full: self.payoff_nanos }
    }
}

/// Counts time up to a mark.
pub struct Meter<'a> {
    nanos: &'a AtomicU64,
    full: u64,
}

impl Meter<'_> {
    fn is_full(&self) -> bool {
        self.nanos.load(Relaxed) >= self.full
    }

    /// Adds `runs` that took as long as `sample`, and returns how many more may go untimed.
    pub fn charge(&self, sample: Duration, runs: u64) -> u64 {
        let each = nanos(sample).max(1);
        // One run that was held up must not stand for all those before it.
        let time = each + each.saturating_mul(runs - 1).min(2 * SAMPLE_NANOS);
        let used = self.nanos.fetch_add(time, Relaxed).saturating_add(time);
        self.full.saturating_sub(used).min(SAMPLE_NANOS) / each
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The time that recent shapes have used, by their hashes. A new shape replaces the oldest.
struct Ledger {
    entries: [(AtomicU64, AtomicU64); MOST_SHAPES],
    oldest: AtomicUsize,
}

impl Default for Ledger {
    fn default() -> Self {
        Self { entries: std::array::from_fn(|_| Default::default()), oldest: AtomicUsize::new(0) }
    }
}

impl Ledger {
    fn entry(&self, hash: u64) -> &AtomicU64 {
        let known = self.entries.iter().find(|(each, _)| each.load(Relaxed) == hash);
        let (_, nanos) = known.unwrap_or_else(|| {
            let entry = &self.entries[self.oldest.fetch_add(1, Relaxed) % MOST_SHAPES];
            entry.0.store(hash, Relaxed);
            entry.1.store(0, Relaxed);
            entry
        });
        nanos
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_lets_runs_go_untimed_only_up_to_its_mark() {
        let (nanos, micros) = (AtomicU64::new(0), Duration::from_micros);
        let meter = Meter { nanos: &nanos, full: 1_500_000 };
        assert_eq!(meter.charge(micros(10), 1), 100);
        assert_eq!(meter.charge(micros(10), 101), 48);
        assert!(!meter.is_full());
        assert_eq!(meter.charge(micros(10), 49), 0);
        assert!(meter.is_full());
    }

    #[test]
    fn a_ledger_forgets_its_oldest_shape() {
        let ledger = Ledger::default();
        for hash in 1..=MOST_SHAPES as u64 + 1 {
            assert_eq!(ledger.entry(hash).swap(hash, Relaxed), 0);
        }
        assert_eq!([2, 1].map(|hash| ledger.entry(hash).load(Relaxed)), [2, 0]);
    }
}
