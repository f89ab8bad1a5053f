//! One visit to one arm: check, warm up, sample, check again.

use crate::arms::{Bench, Loaded, Timed};
use crate::boundary::{Boundary, Pace};
use crate::bundle::artifact::fingerprint;
use crate::bundle::records::{self, ArmKind, Attempt, Counts, Fingerprints};
use crate::error::refuse;
use crate::oracle::Oracle;
use crate::statistics::{is_dispersed, median};
use crate::{Error, Result};
use tilex_abi::Role;

const MOST_ATTEMPTS: usize = 3;
const PILOT_PASSES: usize = 5;
/// What an `Out` tensor holds before the first and the last check. No value is close to both.
const SPOILT_BYTES: [u8; 2] = [0x7b, 0xfb];
const NS_PER_MS: u64 = 1_000_000;
/// More than fit the longest batch, unless the loop was optimised away for having nothing to call.
const MOST_CALLS: u64 = 1 << 40;

pub struct Visitor<'a> {
    pub bench: Bench<'a>,
    pace: Pace,
    /// By tensor.
    inputs: Vec<Vec<u8>>,
    pub input_fingerprints: Fingerprints,
    pub oracle: Oracle,
}

impl<'a> Visitor<'a> {
    pub fn new(mut bench: Bench<'a>, pace: Pace) -> Result<Self> {
        let inputs = bench.case.generate_inputs()?;
        let mut input_fingerprints = Fingerprints::new();
        for (number, tensor) in bench.case.tensors.iter().enumerate() {
            if tensor.role != Role::Out {
                bench.arena.bytes_mut(number).copy_from_slice(&inputs[number]);
                let digest = fingerprint(&inputs[number], tensor.dtype);
                input_fingerprints.insert(tensor.name.clone(), digest);
            }
        }
        let oracle = Oracle::new(bench.case, &inputs)?;
        Ok(Self { bench, pace, inputs, input_fingerprints, oracle })
    }

    pub fn visit<B: Boundary>(
        &mut self,
        arm: &mut Loaded<B>,
        round: usize,
    ) -> Result<records::Visit> {
        let Pace { warmup_ms, batches, batch_ms } = self.pace;
        let before = self.check(arm, 0).map_err(|error| error.within("it was not timed"))?;
        let calls = self.warm_up(&mut *arm.timed, warmup_ms * NS_PER_MS, batch_ms * NS_PER_MS)?;
        let mut attempts: Vec<Attempt> = Vec::new();
        while attempts.len() < MOST_ATTEMPTS
            && attempts.last().is_none_or(|attempt| is_dispersed(&attempt.ns))
        {
            let clock = arm.timed.time(&mut self.bench, calls, batches)?;
            let ns = clock.windows(2).map(|pair| pair[1] - pair[0]).collect();
            attempts.push(Attempt { clock, ns });
        }
        let after = self.check(arm, 1).map_err(|error| error.within("after it was timed"))?;

        let Bench { case, arena, .. } = &self.bench;
        let outputs = case.outputs().filter(|_| arm.record.kind != ArmKind::Traffic);
        let outputs = outputs.map(|(number, tensor)| {
            (tensor.name.clone(), fingerprint(arena.bytes(number), tensor.dtype))
        });
        Ok(records::Visit {
            case: case.name.clone(),
            arm: arm.record.name.clone(),
            round,
            boundary: B::NAME,
            code: arm.record.code.digest().into(),
            // The check compared each input with the bytes that these were made from.
            inputs: self.input_fingerprints.clone(),
            outputs: outputs.collect(),
            before,
            after,
            calls,
            attempts,
        })
    }

    /// Keeps the fastest of an arm's rivals. Its visits are timed afresh, so its luck here is lost.
    pub fn pilot<B>(&mut self, mut rivals: Vec<Loaded<B>>) -> Result<Loaded<B>> {
        if rivals.len() == 1 {
            return Ok(rivals.remove(0));
        }
        let (mut kept, mut dropped) = (Vec::new(), Vec::new());
        for mut rival in rivals {
            let detail = rival.record.detail.clone();
            self.call(&mut *rival.timed, 0).map_err(|error| error.within(&detail))?;
            match self.compare() {
                Ok(_) => kept.push(rival),
                Err(error) if rival.record.kind == ArmKind::Tilex => {
                    return Err(error.within(detail));
                }
                Err(error) => dropped.push(format!("left out {detail}: {error}")),
            }
        }
        let batch_ns = self.pace.batch_ms * NS_PER_MS / 3;
        let warm_up = |rival: &mut Loaded<B>| self.warm_up(&mut *rival.timed, batch_ns, batch_ns);
        let calls = kept.iter_mut().map(warm_up).collect::<Result<Vec<_>>>()?;
        let mut samples = vec![Vec::new(); kept.len()];
        for at in (0..PILOT_PASSES).flat_map(|_| 0..calls.len()) {
            let clock = kept[at].timed.time(&mut self.bench, calls[at], 1)?;
            samples[at].push((clock[1] - clock[0]) as f64 / calls[at] as f64);
        }
        let times = Vec::from_iter(samples.into_iter().map(median));
        let candidates = kept.iter().zip(&times).map(|(rival, &pilot_ns)| records::Candidate {
            detail: rival.record.detail.clone(),
            pilot_ns,
            predicted_ns: rival.predicted_ns,
        });
        let candidates = candidates.collect();
        let fastest = (0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b]));
        let none_is_right = || Error(format!("no spelling is right: {}", dropped.join("; ")));
        let mut winner = kept.swap_remove(fastest.ok_or_else(none_is_right)?);
        winner.record.candidates = candidates;
        winner.record.notes.extend(dropped);
        Ok(winner)
    }

    /// Runs for at least `warmup_ns`, and gives how many calls take about `batch_ns`.
    fn warm_up<B>(
        &mut self,
        timed: &mut dyn Timed<B>,
        warmup_ns: u64,
        batch_ns: u64,
    ) -> Result<u64> {
        let (mut calls, mut spent) = (1, 0);
        while calls <= MOST_CALLS {
            let clock = timed.time(&mut self.bench, calls, 1)?;
            let took = (clock[1] - clock[0]).max(1);
            let fitting =
                |ns: u64| ((ns as f64 * calls as f64 / took as f64).round() as u64).max(1);
            spent += took;
            // A short run is mostly the cost of reading the clock.
            if spent >= warmup_ns && took >= batch_ns / 8 {
                return Ok(fitting(batch_ns));
            }
            calls = fitting(batch_ns / 4).min(16 * calls);
        }
        refuse!("it does no work that could be timed; use larger dims")
    }

    fn check<B>(&mut self, arm: &mut Loaded<B>, which: usize) -> Result<Counts> {
        let guards = self.call(&mut *arm.timed, which)?;
        let elements = if arm.record.kind == ArmKind::Traffic { 0 } else { self.compare()? };
        Ok(Counts { elements, guards })
    }

    /// Makes one call on fresh outputs. It must leave its inputs and all guards, which are counted.
    fn call<B>(&mut self, timed: &mut dyn Timed<B>, which: usize) -> Result<usize> {
        let case = self.bench.case;
        for (number, tensor) in case.outputs() {
            let bytes = self.bench.arena.bytes_mut(number);
            match tensor.role {
                Role::Out => bytes.fill(SPOILT_BYTES[which]),
                _ => bytes.copy_from_slice(&self.inputs[number]),
            }
        }
        timed.run(&mut self.bench)?;
        let (arena, mut guards) = (&self.bench.arena, 0);
        for (number, tensor) in case.tensors.iter().enumerate() {
            let (name, length) = (&tensor.name, tensor.elements());
            if tensor.role == Role::In && arena.bytes(number) != self.inputs[number] {
                refuse!("it changed its input `{name}`");
            }
            match arena.guards(number, tensor) {
                Ok(intact) => guards += if tensor.role == Role::In { 0 } else { intact },
                Err(at) => refuse!("it wrote outside `{name}`, at element {at} of {length}"),
            }
        }
        Ok(guards)
    }

    /// How many output elements match the oracle.
    fn compare(&self) -> Result<usize> {
        self.oracle.check(self.bench.case, &self.inputs, |number| self.bench.arena.bytes(number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arena::Arena;
    use crate::boundary::Native;
    use crate::experiment::{Tensor, tests::case_of};
    use crate::peers::Peers;

    /// Writes nothing, and takes as long for any number of calls.
    struct Idle;

    impl Timed<Native> for Idle {
        fn time(&mut self, _: &mut Bench, _: u64, _: usize) -> Result<Vec<u64>> {
            Ok(vec![0, 30])
        }
    }

    /// For a kernel whose output is true throughout.
    fn with_visitor(test: impl FnOnce(Visitor)) {
        let case = case_of("def k(x: f32[N], y: Out[bool[N]]):\n    y[...] = x < 9\n", "N = 3");
        let arena = Arena::new(case.tensors.iter().map(Tensor::bytes), false).unwrap();
        let bench = Bench { case: &case, arena, peers: &mut Peers::default() };
        test(Visitor::new(bench, Pace::QUICK).unwrap());
    }

    #[test]
    fn a_bool_that_was_never_written_is_not_true() {
        with_visitor(|mut visitor| {
            visitor.call(&mut Idle, 0).unwrap();
            assert!(visitor.compare().unwrap_err().0.starts_with("element 0 of `y`"));
            visitor.bench.arena.bytes_mut(1).fill(1);
            assert_eq!(visitor.compare(), Ok(3));
        });
    }

    #[test]
    fn warming_up_ends_even_if_calls_take_no_time() {
        with_visitor(|mut visitor| {
            let refusal = visitor.warm_up(&mut Idle, NS_PER_MS, NS_PER_MS).unwrap_err();
            assert!(refusal.0.contains("no work"));
        });
    }
}
