//! Judges the cases of many seeds, and shrinks those that fail.

use crate::{Case, PATIENCE, Verdict, Worker, draw, shrink};
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

pub struct Campaign<'a> {
    /// See [`Worker::new`].
    pub program: &'a Path,
    pub seeds: Range<u64>,
    pub jobs: usize,
    pub shrink: bool,
}

pub struct Finding {
    pub seed: u64,
    pub case: Case,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub agreed: usize,
    pub skipped: usize,
    pub failed: usize,
    pub launches: usize,
    pub faults: usize,
}

impl Campaign<'_> {
    /// Shows each finding to `watch`, along with the tally so far.
    pub fn run(
        &self,
        mut watch: impl FnMut(&Finding, &Tally) -> io::Result<()>,
    ) -> io::Result<Tally> {
        let seeds = &Mutex::new(self.seeds.clone());
        thread::scope(|scope| {
            let (sender, findings) = mpsc::channel();
            for sender in std::iter::repeat_n(sender, self.jobs) {
                scope.spawn(move || {
                    let mut worker = Worker::new(self.program);
                    std::iter::from_fn(|| seeds.lock().ok()?.next())
                        .all(|seed| sender.send(self.examine(&mut worker, seed)).is_ok())
                });
            }
            let mut tally = Tally::default();
            for finding in findings {
                let finding = finding?;
                tally.count(&finding.verdict);
                watch(&finding, &tally)?;
            }
            Ok(tally)
        })
    }

    fn examine(&self, worker: &mut Worker, seed: u64) -> io::Result<Finding> {
        let (case, start) = (draw(seed), Instant::now());
        let (case, verdict) = match worker.judge(&case, PATIENCE)? {
            Verdict::Failed(failure) if self.shrink => {
                // A smaller kernel may loop for ever, and is not worth waiting long for.
                let patience = (4 * start.elapsed()).clamp(Duration::from_secs(2), PATIENCE / 6);
                let (case, failure) = shrink(case, failure, |case| worker.judge(case, patience))?;
                (case, Verdict::Failed(failure))
            }
            verdict => (case, verdict),
        };
        Ok(Finding { seed, case, verdict })
    }
}

impl Tally {
    pub fn kernels(&self) -> usize {
        self.agreed + self.skipped + self.failed
    }

    fn count(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Agreed { launches, faults } => {
                self.agreed += 1;
                self.launches += launches;
                self.faults += faults;
            }
            Verdict::Skipped(_) => self.skipped += 1,
            Verdict::Failed(_) => self.failed += 1,
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { agreed, skipped, failed, launches, faults } = self;
        let share = 100.0 * *skipped as f64 / self.kernels().max(1) as f64;
        write!(
            f,
            "{} kernels: {agreed} agreed, {skipped} skipped ({share:.1}%), {failed} failed; \
             {launches} launches agreed, {faults} of them on an error",
            self.kernels()
        )
    }
}
