//! Moves packets to and from memory with the widest accesses that touch nothing else.

use crate::packet::{Builder, Emit, Expr, Guard, Stmt, Ty, Val};
use tilex_abi::DType;
use tilex_planner::MaskedAccess;

/// Bytes on each side of a guard's dummy that an access may touch.
pub const DUMMY_REACH: usize = 2048;
/// Shorter runs are fetched several chunks at a time to make up so many bytes, and transposed. A
/// shuffle that reaches further is slow, and loads and stores cover that distance for nothing.
const TRANSPOSED_BYTES: usize = 16;

/// Up to this step, whole vectors and shuffles beat a load for each lane.
pub const MOST_SHUFFLED_STEP: i64 = 3;

/// Evenly spaced elements that fill neighbouring lanes.
#[derive(Clone, Copy, PartialEq)]
pub struct Run {
    pub start: Val,
    /// In elements.
    pub step: Val,
}

/// A packet's worth of elements, and the chunks that follow it along each run.
#[derive(Clone)]
pub struct Transfer {
    /// Never bool.
    pub dtype: DType,
    pub runs: Vec<Run>,
    /// Lanes to a run.
    pub lanes: usize,
    /// Only so many lanes of each run: at least one, but not all.
    pub count: Option<Val>,
    pub masked: MaskedAccess,
}

/// The mask of the first `count` lanes in each group of `group`.
pub fn prefix_mask(b: &mut Builder, count: Val, group: usize, width: usize) -> Val {
    let places = b.sequence(DType::I32, width, |lane| lane % group);
    let count = b.convert(count, DType::I32);
    b.lt(places, count)
}

/// Takes blocks of `block` lanes from `a` and `c` in turn, within each `segment` lanes. The first
/// result comes from the segments' low halves and the second from their high halves.
fn interleave(b: &mut Builder, a: Val, c: Val, block: usize, segment: usize) -> [Val; 2] {
    let width = b.lanes(a);
    [0, 1].map(|half| {
        let pick = |lane: usize| {
            let turn = (half * segment + lane % segment) / block;
            turn % 2 * width + lane / segment * segment + turn / 2 * block + lane % block
        };
        b.shuffle(a, c, (0..width).map(pick))
    })
}

/// Takes a lane from each of `parts` in turn, within each `segment` lanes.
pub fn take_turns(b: &mut Builder, parts: Vec<Val>, segment: usize) -> Vec<Val> {
    let (count, width) = (parts.len(), b.lanes(parts[0]));
    if segment == 1 || count == 1 {
        return parts;
    }
    if count.is_multiple_of(2) {
        let [even, odd] = [0, 1].map(|first| {
            take_turns(b, parts.iter().copied().skip(first).step_by(2).collect(), segment)
        });
        return even
            .into_iter()
            .zip(odd)
            .flat_map(|(even, odd)| interleave(b, even, odd, 1, segment))
            .collect();
    }
    let result = |number: usize| {
        let turn = |lane: usize| number * segment + lane % segment;
        let source = |lane: usize| lane / segment * segment + turn(lane) / count;
        let first = b.shuffle(parts[0], parts[0], (0..width).map(source));
        (1..count).fold(first, |so_far, part| {
            let pick = |lane| if turn(lane) % count == part { width + source(lane) } else { lane };
            b.shuffle(so_far, parts[part], (0..width).map(pick))
        })
    };
    (0..count).map(result).collect()
}

/// Transposes the square of `block`-lane blocks that each segment of `rows` forms.
fn transpose(b: &mut Builder, mut rows: Vec<Val>, block: usize) -> Vec<Val> {
    let side = rows.len();
    for _ in 0..side.ilog2() {
        let pairs = (0..side / 2).map(|row| (rows[row], rows[row + side / 2]));
        rows = pairs.flat_map(|(a, c)| interleave(b, a, c, block, side * block)).collect();
    }
    rows
}

impl Transfer {
    fn width(&self) -> usize {
        self.runs.len() * self.lanes
    }

    fn is_one_run(&self) -> bool {
        self.runs.iter().all(|run| *run == self.runs[0])
    }

    /// Sends the runs that `guard` leaves out to its dummy.
    pub fn guarded(mut self, b: &mut Builder, guard: Option<Guard>) -> Self {
        let Some(Guard { mask, dummy }) = guard else { return self };
        let (is_one_run, bits, zero) = (self.is_one_run(), b.mask_bits(mask), b.int(0));
        for (index, run) in self.runs.iter_mut().enumerate() {
            let relevant =
                if is_one_run { bits } else { b.and(bits, 1i64 << (index * self.lanes)) };
            let is_active = b.ne(relevant, 0);
            run.start = b.select(is_active, run.start, dummy);
            if b.as_int(run.step).is_none_or(|step| step.unsigned_abs() > 2) {
                run.step = b.select(is_active, run.step, zero);
            }
        }
        self
    }

    /// The address of the run's element `index`.
    fn element(&self, b: &mut Builder, run: Run, index: usize) -> Val {
        let distance = b.mul(run.step, index as i64);
        b.offset(run.start, distance, self.dtype.size())
    }

    /// The address of each lane of a chunk. Lanes past the count repeat the last one.
    fn lane_addresses(&self, b: &mut Builder, run: Run, chunk: usize) -> Vec<Val> {
        let start = self.element(b, run, chunk * self.lanes);
        let address = |lane: usize| {
            let last = self.count.map(|count| b.sub(count, 1));
            let index = match last {
                Some(last) => b.min(last, lane as i64),
                None => b.int(lane as i64),
            };
            let distance = b.mul(run.step, index);
            b.offset(start, distance, self.dtype.size())
        };
        (0..self.lanes).map(address).collect()
    }

    /// How many chunks to move together through a transposition.
    fn transposed_chunks(&self, b: &Builder, chunks: usize) -> Option<usize> {
        let most = TRANSPOSED_BYTES / (self.lanes * self.dtype.size());
        let is_dense = self.count.is_none() && self.runs.iter().all(|run| b.is(run.step, 1));
        Some(chunks.min(self.runs.len()).min(most))
            .filter(|&side| side > 1 && is_dense && !self.is_one_run())
    }

    /// One value for each chunk: a scalar if all lanes read one element, else a whole packet.
    pub fn load(&self, b: &mut Builder, chunks: usize) -> Vec<Val> {
        if let Some(side) = self.transposed_chunks(b, chunks) {
            let mut loaded = Vec::new();
            for first in (0..chunks).step_by(side) {
                let rows = (0..side).map(|row| {
                    let parts = self.runs[row..].iter().step_by(side).map(|&run| {
                        let pointer = self.element(b, run, first * self.lanes);
                        b.load(pointer, Ty::Data(self.dtype, side * self.lanes))
                    });
                    let parts: Vec<Val> = parts.collect();
                    b.concat(&parts)
                });
                let rows = rows.collect();
                loaded.extend(transpose(b, rows, self.lanes));
            }
            return loaded;
        }
        let load_chunk = |chunk: usize| {
            if self.is_one_run() {
                let part = self.load_run(b, self.runs[0], chunk);
                return if b.lanes(part) == 1 {
                    part
                } else {
                    b.shuffle(part, part, (0..self.width()).map(|lane| lane % self.lanes))
                };
            }
            let parts = self.runs.iter().map(|&run| {
                let part = self.load_run(b, run, chunk);
                b.widen(part, self.lanes)
            });
            let parts: Vec<Val> = parts.collect();
            b.concat(&parts)
        };
        (0..chunks).map(load_chunk).collect()
    }

    fn load_run(&self, b: &mut Builder, run: Run, chunk: usize) -> Val {
        let (lanes, size) = (self.lanes, self.dtype.size());
        let (scalar, vector) = (Ty::Data(self.dtype, 1), Ty::Data(self.dtype, lanes));
        let start = self.element(b, run, chunk * lanes);
        match (b.as_int(run.step), self.count) {
            (step, _) if lanes == 1 || step == Some(0) => b.load(start, scalar),
            (Some(1), None) => b.load(start, vector),
            (Some(1), Some(count)) if self.masks(b, count, false) => {
                let mask = prefix_mask(b, count, lanes, lanes);
                b.define(Expr::MaskedLoad { pointer: start, mask }, vector)
            }
            (Some(1), Some(count)) => load_prefix(b, start, count, vector),
            (Some(-1), None) => {
                let lowest = b.offset(start, 1 - lanes as i64, size);
                let reversed = b.load(lowest, vector);
                b.shuffle(reversed, reversed, (0..lanes).rev())
            }
            (Some(step @ 2..=MOST_SHUFFLED_STEP), None) if lanes >= 4 || step == 2 => {
                load_spaced(b, start, step as usize, vector)
            }
            _ => {
                let scalars: Vec<Val> = self
                    .lane_addresses(b, run, chunk)
                    .into_iter()
                    .map(|pointer| b.load(pointer, scalar))
                    .collect();
                b.vector(&scalars)
            }
        }
    }

    /// Whether a masked access beats splitting `count` into powers of two.
    fn masks(&self, b: &Builder, count: Val, is_store: bool) -> bool {
        let is_one_piece = b.as_int(count).is_some_and(|count| count.count_ones() == 1);
        let is_quick = match self.masked {
            MaskedAccess::None => false,
            MaskedAccess::WideLoads => !is_store && self.dtype.size() >= 4,
            MaskedAccess::All => true,
        };
        is_quick && !is_one_piece && self.lanes * self.dtype.size() >= 16
    }

    /// Stores one value, a scalar or a whole packet, for each chunk.
    pub fn store(&self, b: &mut Builder, values: &[Val]) {
        if let Some(side) = self.transposed_chunks(b, values.len()) {
            for (group, columns) in values.chunks(side).enumerate() {
                let columns = columns.iter().map(|&value| b.widen(value, self.width())).collect();
                let rows = transpose(b, columns, self.lanes);
                for (index, &run) in self.runs.iter().enumerate() {
                    let part = b.part(
                        rows[index % side],
                        index / side * side * self.lanes,
                        side * self.lanes,
                    );
                    let pointer = self.element(b, run, group * side * self.lanes);
                    b.store(pointer, part);
                }
            }
            return;
        }
        for (chunk, &value) in values.iter().enumerate() {
            // Backwards, so that of lanes that repeat an address the real one writes last.
            for (index, &run) in self.runs.iter().enumerate().rev() {
                self.store_run(b, run, chunk, value, index * self.lanes);
            }
        }
    }

    /// Stores whole chunks of one aligned, contiguous run past the caches.
    pub fn store_non_temporally(&self, b: &mut Builder, values: &[Val]) {
        let [run] = self.runs[..] else { unreachable!("one run") };
        assert!(b.is(run.step, 1) && self.count.is_none(), "only whole, contiguous chunks stream");
        for (chunk, &value) in values.iter().enumerate() {
            let (pointer, value) =
                (self.element(b, run, chunk * self.lanes), b.widen(value, self.lanes));
            b.push(Stmt::NonTemporalStore { pointer, value });
        }
    }

    fn store_run(&self, b: &mut Builder, run: Run, chunk: usize, value: Val, first_lane: usize) {
        let start = self.element(b, run, chunk * self.lanes);
        let step = b.as_int(run.step);
        let lanes = if step == Some(0) { 1 } else { self.lanes };
        let part = b.part(value, first_lane, lanes);
        match (step, self.count) {
            _ if lanes == 1 => b.store(start, part),
            (Some(1), None) => b.store(start, part),
            (Some(1), Some(count)) if self.masks(b, count, true) => {
                let mask = prefix_mask(b, count, lanes, lanes);
                b.push(Stmt::MaskedStore { pointer: start, value: part, mask });
            }
            (Some(1), Some(count)) => store_prefix(b, start, count, part),
            (Some(-1), None) => {
                let lowest = b.offset(start, 1 - lanes as i64, self.dtype.size());
                let reversed = b.shuffle(part, part, (0..lanes).rev());
                b.store(lowest, reversed);
            }
            _ => {
                for (lane, pointer) in
                    self.lane_addresses(b, run, chunk).into_iter().enumerate().rev()
                {
                    let scalar = b.lane(value, first_lane + lane);
                    b.store(pointer, scalar);
                }
            }
        }
    }
}

/// Loads every `step`th element. The last vector starts early, to end on the last element wanted.
fn load_spaced(b: &mut Builder, pointer: Val, step: usize, ty: Ty) -> Val {
    let (lanes, mut packed) = (ty.lanes(), None);
    for part in 0..step {
        let first = (part * lanes).min((lanes - 1) * step + 1 - lanes);
        let address = b.offset(pointer, first as i64, ty.dtype().size());
        let loaded = b.load(address, ty);
        // Until the second part has come, the elements stand where they were loaded.
        let pick = |lane: usize| match lane * step {
            at if (part * lanes..first + lanes).contains(&at) => lanes + at - first,
            at if part == 1 && at < lanes => at,
            _ => lane,
        };
        packed =
            Some(packed.map_or(loaded, |packed| b.shuffle(packed, loaded, (0..lanes).map(pick))));
    }
    packed.expect("the step is at least 2")
}

/// Loads fewer elements than `ty` has lanes, one piece for each bit of `count`. The rest are zero.
fn load_prefix(b: &mut Builder, pointer: Val, count: Val, ty: Ty) -> Val {
    let half = Ty::Data(ty.dtype(), ty.lanes() / 2);
    if ty.lanes() == 1 {
        return b.zero(ty);
    }
    let taken = b.and(count, half.lanes() as i64);
    let after = b.offset(pointer, taken, ty.dtype().size());
    let (rest, has_half) = (load_prefix(b, after, count, half), b.ne(taken, 0));
    let with_half = |b: &mut Builder| {
        let low = b.load(pointer, half);
        vec![b.concat(&[low, rest])]
    };
    let without = |b: &mut Builder| {
        let zero = b.zero(half);
        vec![b.concat(&[rest, zero])]
    };
    b.branch(has_half, false, with_half, without)[0]
}

/// Stores fewer than all lanes of `value`, one piece for each bit of `count`.
fn store_prefix(b: &mut Builder, pointer: Val, count: Val, value: Val) {
    let half = b.lanes(value) / 2;
    if half == 0 {
        return;
    }
    let taken = b.and(count, half as i64);
    let (has_half, low) = (b.ne(taken, 0), b.part(value, 0, half));
    let with_half = |b: &mut Builder| {
        b.store(pointer, low);
        vec![b.part(value, half, half)]
    };
    let rest = b.branch(has_half, false, with_half, |_| vec![low])[0];
    let after = b.offset(pointer, taken, b.ty(value).dtype().size());
    store_prefix(b, after, count, rest);
}
