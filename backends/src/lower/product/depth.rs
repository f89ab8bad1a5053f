//! Register tiles whose lanes are the stripes of one sum.

use super::{Block, Lowering, Operand, STRIPES, TRIP, sums_of_tile, zeros};

use crate::lower::position::Position;
use crate::packet::{Builder, Emit, Ty, Val, Var};
use tilex_abi::DType;
use tilex_planner::Packet;
use tilex_xir::ir::Product;

/// The terms that a dot instruction takes at once.
const DOT_TERMS: usize = 16;
/// So many sums join their stripes together.
const JOINED: usize = STRIPES;

/// The lines of one operand that a tile takes: where each is, in the operand or in its panel.
struct Lines {
    operand: Operand,
    places: Vec<Val>,
    /// The lines that one load takes from the panel.
    together: usize,
}

/// The columns of a tile: the first, and how far apart they are.
#[derive(Clone, Copy)]
struct Columns {
    first: Val,
    gap: Val,
}

struct Tile<'b> {
    block: &'b Block<'b>,
    sides: [Lines; 2],
    /// By row, or by packet of rows, and then by column.
    sums: Vec<Var>,
    /// The terms of one line in each multiplication.
    terms: usize,
}

impl Lowering<'_> {
    /// `words` has room for the `bf16` terms of each operand in pairs, if they are to be.
    pub(super) fn along_depth(&mut self, span: &Block, words: Option<[Val; 2]>) {
        let rows = self.b.sub(span.rows.1, span.rows.0);
        let words = words.map(|[left, right]| (self.pair_up(span, span.left, rows, left), right));
        let (zero, count) = (self.b.int(0), span.nest.tiling.columns as i64);
        let (tiles, last) = (self.b.add(span.columns, count - 1), self.b.sub(span.columns, 1));
        let tiles = self.b.shr(tiles, i64::from(count.ilog2()));
        let (step, gap) =
            if span.nest.spreads_columns { (1, tiles) } else { (count, self.b.int(1)) };
        let is_even = self.b.as_int(span.columns).is_some_and(|columns| columns % count == 0);
        self.count(zero, tiles, 1, |this, tile| {
            let columns = Columns { first: this.b.mul(tile, step), gap };
            // Past the end, the last column is done again, into the padding of the row.
            let source = |b: &mut Builder, number: Val| {
                let source = b.mul_add(number, gap, columns.first);
                if is_even || b.is(number, 0) { source } else { b.min(source, last) }
            };
            this.parts_of_depth(span, Product::BLOCK, &|this, block| {
                let mut places = Vec::from_iter((0..count).map(|number| this.b.int(number)));
                if block.right.panel.is_some() {
                    let lines = this.b.int(count);
                    this.count(zero, lines, 1, |this, line| {
                        let source = source(&mut this.b, line);
                        this.pack_line(block, block.right, source, line);
                    });
                } else {
                    places = places.into_iter().map(|number| source(&mut this.b, number)).collect();
                }
                let tiles = |this: &mut Self, own: &Block| {
                    this.row_tiles(own, &|this, row, rows| {
                        let next = Columns { first: this.b.add(columns.first, step), gap };
                        let ahead = this.lines_ahead(block, row, next);
                        this.depth_tile(own, (row, rows), (columns, &places), &ahead)
                    })
                };
                let Some((left, memory)) = words else { return tiles(this, block) };
                let (lines, skipped) = (this.b.int(count), this.b.sub(block.first, span.first));
                let right = this.pair_up(block, block.right, lines, memory);
                this.with_pairs(block, [left, right], skipped, &tiles);
            });
        });
    }

    /// The columns of the `next` tile that the tile at `row` asks for. The tiles take turns, so that memory is
    /// busy all through the multiplications.
    fn lines_ahead(&mut self, block: &Block, row: Val, next: Columns) -> Vec<Val> {
        let (b, nest) = (&mut self.b, block.nest);
        let (share, done) = (nest.prefetched_columns as i64, b.sub(row, block.rows.0));
        let turn = b.div(done, nest.tiling.rows as i64);
        let first = b.mul(turn, share);
        let first = b.min(first, nest.tiling.columns as i64 - share);
        let first = b.mul_add(first, next.gap, next.first);
        (0..share).map(|number| b.mul_add(next.gap, number, first)).collect()
    }

    /// Asks for a trip's terms of the columns `ahead`. That must come first in the trip: LLVM moves no load past a
    /// prefetch, and would spill those that it has made.
    fn prefetch_trip(&mut self, block: &Block, ahead: &[Val], at: Val) {
        // A word holds a pair of terms.
        let each = if block.dtype == DType::F32 && block.right.dtype == DType::U32 { 2 } else { 1 };
        let Some(step) = block.nest.prefetch_step else { return };
        for later in (0..TRIP * each).step_by(step) {
            let term = self.b.mul_add(at, each as i64, later as i64);
            let term = self.b.add(block.first, term);
            for &line in ahead {
                let index = [Position::at(&mut self.b, line), Position::chunk(&mut self.b, term)];
                self.prefetch_elements(block.right.value, &index);
            }
        }
    }

    fn depth_tile(
        &mut self,
        block: &Block,
        (row, rows): (Val, usize),
        (Columns { first: column, gap }, columns): (Columns, &[Val]),
        ahead: &[Val],
    ) {
        let packet = self.packet;
        if block.nest.loads_stripes {
            self.packet = Packet { width: STRIPES, local_lanes: STRIPES };
        }
        let (nest, width, b) = (block.nest, self.packet.width, &mut self.b);
        let together =
            if rows.is_multiple_of(nest.rows_to_a_packet) { nest.rows_to_a_packet } else { 1 };
        let first = if block.left.panel.is_some() { b.sub(row, block.rows.0) } else { row };
        let places =
            (0..rows as i64).step_by(together).map(|number| b.add(first, number)).collect();
        let (terms, lanes) = match nest.dot {
            Some([DType::I16, _]) => (DOT_TERMS, DOT_TERMS / 2),
            Some(_) => (DOT_TERMS, DOT_TERMS / 4),
            None => (STRIPES, together * STRIPES),
        };
        let sides = [
            Lines { operand: block.left, places, together },
            Lines { operand: block.right, places: columns.to_vec(), together: 1 },
        ];
        let tile = Tile {
            block,
            sides,
            sums: zeros(b, rows / together * columns.len(), Ty::Data(block.dtype, lanes)),
            terms,
        };

        let is_packed = block.left.panel.is_some() && block.right.panel.is_some();
        // A panel gives any part of a packet, and one multiplication's worth takes the fewest registers.
        let unit = if is_packed { terms } else { width.max(terms) };
        let depth = if is_packed { self.b.round_up(block.depth, unit) } else { block.depth };
        let rest = self.trips_of_terms(depth, unit, &|this, at, offset| {
            if offset == 0 {
                this.prefetch_trip(block, ahead, at);
            }
            this.multiply(&tile, at, unit, None)
        });
        match is_packed {
            true => self.count(rest, depth, unit, |this, at| this.multiply(&tile, at, unit, None)),
            false => self.depth_packets(block, rest, &|this, at, count| {
                this.multiply(&tile, at, width, count)
            }),
        }
        self.packet = packet;

        let b = &mut self.b;
        let stripes_of = |&sum: &Var| {
            let partials = b.get(sum);
            let zero = b.zero(b.ty(partials));
            if lanes < STRIPES { b.concat(&[partials, zero]) } else { partials }
        };
        let partials = Vec::from_iter(tile.sums.iter().map(stripes_of));
        let piece = if nest.spreads_columns { 1 } else { columns.len().min(JOINED) };
        for (group, partials) in partials.chunks(JOINED).enumerate() {
            let sums = join_stripes(b, partials);
            for turn in 0..together {
                for lane in (0..partials.len()).step_by(piece) {
                    let (at, sums) =
                        (group * JOINED + lane, b.part(sums, turn * JOINED + lane, piece));
                    let (row, column) = (
                        b.add(row, (at / columns.len() * together + turn) as i64),
                        b.mul_add(gap, (at % columns.len()) as i64, column),
                    );
                    block.accumulate(b, row, column, sums);
                }
            }
        }
    }

    /// Takes in `length` terms from `at` on, or only `count` of them.
    fn multiply(&mut self, tile: &Tile, at: Val, length: usize, count: Option<Val>) {
        let ([left, right], mut known) = (&tile.sides, [Vec::new(), Vec::new()]);
        let (rows, columns) = (left.places.len(), right.places.len());
        for pair in sums_of_tile(rows, columns) {
            for (side, line) in pair.into_iter().enumerate() {
                if known[side].len() == line {
                    known[side].push(self.terms_of(tile, side, line, (at, length), count));
                }
            }
            for (&left, &right) in known[0][pair[0]].iter().zip(&known[1][pair[1]]) {
                let lanes = self.b.lanes(left);
                let right = self.b.shuffle(right, right, (0..lanes).map(|lane| lane % tile.terms));
                self.multiply_add(tile.sums[pair[0] * columns + pair[1]], left, right);
            }
        }
    }

    /// A vector for each multiplication that covers `length` terms of a line.
    fn terms_of(
        &mut self,
        tile: &Tile,
        side: usize,
        line: usize,
        (at, length): (Val, usize),
        count: Option<Val>,
    ) -> Vec<Val> {
        let (&Lines { operand, ref places, together }, width) =
            (&tile.sides[side], self.packet.width);
        let offsets = (0..length).step_by(tile.terms);
        if operand.panel.is_some() {
            let load = |offset: usize| {
                let at = self.b.add(at, offset as i64);
                let pointer = operand.packed(&mut self.b, places[line], at);
                self.b.load(pointer, Ty::Data(operand.dtype, together * tile.terms))
            };
            return offsets.map(load).collect();
        }
        let packet = |offset: usize| match offset < length {
            true => {
                let at = self.b.add(at, offset as i64);
                self.evaluate(tile.block, operand, places[line], at, count)
            }
            false => self.b.zero(Ty::Data(operand.dtype, width)),
        };
        let packets = Vec::from_iter((0..length.max(tile.terms)).step_by(width).map(packet));
        let all = self.b.concat(&packets);
        offsets.map(|offset| self.b.part(all, offset, tile.terms)).collect()
    }
}

/// The totals of up to eight packets of stripes, in which neighbours join pairwise. Where rows share the
/// packets, the eight totals of one row come before those of the next.
fn join_stripes(b: &mut Builder, partials: &[Val]) -> Val {
    let (width, half) = (b.lanes(partials[0]), STRIPES / 2);
    let join =
        |b: &mut Builder, [first, second]: [Val; 2], pick: &dyn Fn(usize, usize) -> usize| {
            let [even, odd] =
                [0, 1].map(|odd| b.shuffle(first, second, (0..width).map(|lane| pick(lane, odd))));
            b.add(even, odd)
        };
    // The first two rounds stay within groups of four lanes, where shuffles are quickest.
    let within = |lane: usize, odd| lane / 2 % 2 * width + lane / half * half + lane % 2 * 2 + odd;
    let across = |lane: usize, odd| {
        lane / half % 2 * width + lane / STRIPES * STRIPES + odd * half + lane % half
    };
    let partial = |at: usize| partials[at % partials.len()];
    let halves = [0, half].map(|first| {
        let pairs = [first, first + 2].map(|at| join(b, [partial(at), partial(at + 1)], &within));
        join(b, pairs, &within)
    });
    join(b, halves, &across)
}
