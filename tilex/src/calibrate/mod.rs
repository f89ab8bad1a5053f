//! Fits the cost model to this machine, by timing rival plans of a few probe kernels.

mod host;
mod store;

pub use store::{Request, usual_path};

use crate::{DType, Kernel, Options, Result, Source, Tensor, View};
use std::time::{Duration, Instant};
use tilex_backends::Target;
use tilex_planner::{Calibration, Candidate, Forced, Machine, Sample, fit};

const PROBES: &str = include_str!("probes.tile");
/// Row lengths on both sides of each packet width, then long ones.
const LENGTHS: [usize; 11] = [3, 50, 8, 700, 13, 200, 24, 6000, 5, 100, 32];
/// Elements of a case: mostly within the second cache, sometimes within the last, or past it.
const ELEMENTS: [usize; 7] = [12_000, 24_000, 3_000, 24_000, 500_000, 12_000, 24_000];
const PAST_CACHES: usize = 8 << 20;
const DTYPES: [DType; 5] = [DType::F32, DType::F32, DType::BF16, DType::F32, DType::F32];
/// Which of the candidates are timed, by estimated rank. The good ones matter most.
const RANKS: [usize; 8] = [0, 1, 2, 4, 6, 9, 14, 24];
const ROUNDS: usize = 5;
const BATCH: Duration = Duration::from_micros(200);

pub const CASES: usize = 88;

/// How well a description predicts the samples.
#[derive(Clone, Copy, Debug)]
pub struct Accuracy {
    /// The median factor between an estimate and its time.
    pub typical_error: f64,
    /// The geometric mean, over the cases, of the time of the plan it would pick over the least.
    pub regret: f64,
}

pub struct Fitted {
    pub calibration: Calibration,
    pub plans: usize,
    pub before: Accuracy,
    pub after: Accuracy,
}

type Group = Vec<(Sample, f64)>;

/// Takes no new case once `budget` has passed. Calls `advance` after each.
pub fn calibrate(target: &Target, budget: Duration, mut advance: impl FnMut()) -> Result<Fitted> {
    let (started, source) = (Instant::now(), Source::text("probes.tile", PROBES));
    let names = source.kernels()?;
    let mut groups: Vec<Group> = Vec::new();
    for number in 0..CASES {
        // The tables' lengths share no factor, or the step makes up for it, so that all pairs turn up.
        let (probe, turn) = (&names[number % names.len()], number / names.len());
        let elements =
            if number % 29 == 28 { PAST_CACHES } else { ELEMENTS[number % ELEMENTS.len()] };
        let length = LENGTHS[(number + turn) % LENGTHS.len()];
        let case = Case {
            source: source.clone().select(probe),
            dtype: DTYPES[number % DTYPES.len()],
            rows: (elements / length).max(9),
            length,
            is_open: number % 4 == 3,
        };
        groups.push(case.time_rivals(if elements == PAST_CACHES { 2 } else { RANKS.len() })?);
        advance();
        if started.elapsed() >= budget {
            break;
        }
    }
    let mut machine = Machine {
        cache_bytes: host::cache_bytes().unwrap_or(target.machine.cache_bytes),
        ..target.machine.clone()
    };
    machine.costs = fit(&machine, &groups);
    machine.min_task_ns = min_task_ns(&source.select(&names[0]))?.unwrap_or(machine.min_task_ns);
    Ok(Fitted {
        calibration: Calibration::of(&host::cpu(), &machine),
        plans: groups.iter().map(Vec::len).sum(),
        before: accuracy(&target.machine, &groups),
        after: accuracy(&machine, &groups),
    })
}

fn plain_options() -> Options {
    Options::new().threads(1).disk_cache(false).calibration("off").specialise_after(None)
}

struct Case {
    source: Source,
    dtype: DType,
    rows: usize,
    length: usize,
    is_open: bool,
}

impl Case {
    fn time_rivals(&self, most: usize) -> Result<Group> {
        let open = plain_options().set("T", self.dtype);
        let bound = open.clone().set("R", self.rows).set("N", self.length);
        let planned = Kernel::new(&self.source, &bound)?;
        let (x, mut y) = self.tensors(&planned)?;
        let ranked: Vec<Candidate> = planned.call().arg(x.view()).checked(|call| {
            planned.inspect_call(call, |_, stages, _| {
                let phases = &stages.search.expect("no plan was given").phases;
                Ok(phases[phases.len() - 1].comparisons[0]
                    .costs
                    .iter()
                    .map(|&(each, _)| each)
                    .collect())
            })
        })?;

        let mut rivals = Vec::new();
        for (turn, candidate) in
            RANKS.iter().take(most).filter_map(|&rank| ranked.get(rank)).enumerate()
        {
            let forced = Forced {
                width: Some(candidate.packet.width),
                local_lanes: Some(candidate.packet.local_lanes),
                layout: candidate.layout,
                materialise: Some(candidate.policy),
                unroll: Some(if turn % 3 == 2 {
                    candidate.unroll.div_ceil(2)
                } else {
                    candidate.unroll
                }),
                ..Forced::default()
            };
            let kernel = Kernel::new(
                &self.source,
                &if self.is_open { &open } else { &bound }.clone().forced(forced),
            )?;
            let sample = kernel.call().arg(x.view()).checked(|call| {
                kernel.inspect_call(call, |_, stages, _| {
                    Ok(Sample::new(stages.problem, stages.resolved, call.dims()))
                })
            })?;
            rivals.push((kernel, sample, f64::MAX));
        }
        // Taking turns spreads a disturbance over all of them.
        for _ in 0..ROUNDS {
            for (kernel, _, least) in &mut rivals {
                *least = least.min(time_batch(kernel, x.view(), y.view_mut()?)?);
            }
        }
        Ok(rivals.into_iter().map(|(_, sample, ns)| (sample, ns)).collect())
    }

    fn tensors(&self, kernel: &Kernel) -> Result<(Tensor, Tensor)> {
        let shape = match kernel.parameters()[0].to_string().contains("[N, R]") {
            true => [self.length, self.rows],
            false => [self.rows, self.length],
        };
        let values =
            (0..self.rows * self.length).map(|index| (index * 37 % 101) as f32 / 25.0 - 2.0);
        let x = match self.dtype {
            DType::BF16 => View::new(&Vec::from_iter(values.map(crate::bf16::from_f32)), &shape)?
                .to_tensor()?,
            _ => View::new(&Vec::from_iter(values), &shape)?.to_tensor()?,
        };
        let (dtype, shape) = kernel.call().arg(x.view()).output_types()?.remove(0);
        Ok((x, Tensor::zeros(dtype, &shape)?))
    }
}

/// Nanoseconds for one call, after one that compiles it and warms the caches.
fn time_batch(kernel: &Kernel, x: View, y: View) -> Result<f64> {
    let mut call = kernel.call();
    call.arg(x).arg(y).run()?;
    let (started, mut calls) = (Instant::now(), 0);
    while calls == 0 || started.elapsed() < BATCH {
        call.run()?;
        calls += 1;
    }
    Ok(started.elapsed().as_nanos() as f64 / f64::from(calls))
}

/// Twice what it costs a caller to wake a worker that has gone to sleep. `None` with one CPU.
fn min_task_ns(source: &Source) -> Result<Option<f64>> {
    if std::thread::available_parallelism().map_or(1, usize::from) < 2 {
        return Ok(None);
    }
    let (x, mut y) = (Tensor::zeros(DType::F32, &[2, 8])?, Tensor::zeros(DType::F32, &[2, 8])?);
    let mut medians = Vec::new();
    for threads in [1, 2] {
        let kernel = Kernel::new(source, &plain_options().plan("grain=1").threads(threads))?;
        let mut call = kernel.call();
        call.arg(x.view()).arg(y.view_mut()?).run()?;
        let times = (0..31).map(|_| {
            std::thread::sleep(Duration::from_millis(2));
            let started = Instant::now();
            call.run().map(|_| started.elapsed().as_nanos() as f64)
        });
        medians.push(median(times.collect::<Result<_>>()?));
    }
    Ok(Some((2.0 * (medians[1] - medians[0])).clamp(4_000.0, 50_000.0).round()))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn accuracy(machine: &Machine, groups: &[Group]) -> Accuracy {
    let (mut errors, mut regret) = (Vec::new(), 0.0);
    for group in groups {
        let pairs: Vec<(f64, f64)> =
            group.iter().map(|(sample, ns)| (sample.estimate(machine), *ns)).collect();
        errors.extend(pairs.iter().map(|(estimate, ns)| (estimate / ns).ln().abs()));
        let picked = pairs.iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("a rival").1;
        regret += (picked / pairs.iter().map(|pair| pair.1).fold(f64::MAX, f64::min)).ln();
    }
    Accuracy { typical_error: median(errors).exp(), regret: (regret / groups.len() as f64).exp() }
}
