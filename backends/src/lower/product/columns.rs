//! Register tiles whose lanes are neighbouring sums of a row. They take one stripe after another.

use super::{Block, Lowering, STRIPES, sums_of_tile, zeros};
use crate::lower::position::{Position, Trip};
use crate::lower::tiles::Elements;
use crate::packet::{Builder, Emit, Ty, Val, Var};
use tilex_planner::nest::ProductNest;

/// The first row of a tile, and how many it has.
type Rows = (Val, usize);

/// The packets of columns that a tile takes.
#[derive(Clone, Copy)]
struct Strip {
    column: Val,
    trip: Trip,
}

/// Where the partials of some rows and columns wait for the other stripes.
#[derive(Clone, Copy)]
struct Partials {
    memory: Val,
    /// The first row and column, and how many of each there is room for.
    origin: [Val; 2],
    size: [usize; 2],
    packet: Ty,
}

impl Partials {
    /// The addresses of a tile's packets in one stripe, row by row.
    fn of(self, b: &mut Builder, stripe: Val, (row, rows): Rows, strip: Strip) -> Vec<Val> {
        let (size, chunks) = (self.packet.dtype().size(), strip.trip.chunks);
        let (row, column) = (b.sub(row, self.origin[0]), b.sub(strip.column, self.origin[1]));
        let start = b.offset(self.memory, row, self.size[1] * size);
        let start = b.offset(start, stripe, self.size[0] * self.size[1] * size);
        let start = b.offset(start, column, size);
        let offset = |sum: usize| sum / chunks * self.size[1] + sum % chunks * self.packet.lanes();
        (0..rows * chunks).map(|sum| b.offset(start, offset(sum) as i64, size)).collect()
    }

    fn join(self, b: &mut Builder, block: &Block, (row, rows): Rows, strip: Strip) {
        let of_stripe = |stripe: i64| {
            let stripe = b.int(stripe);
            self.of(b, stripe, (row, rows), strip)
        };
        let stripes = Vec::from_iter((0..STRIPES as i64).map(of_stripe));
        let total = |sum: usize| {
            let mut partials =
                Vec::from_iter(stripes.iter().map(|stripe| b.load(stripe[sum], self.packet)));
            while partials.len() > 1 {
                partials = partials.chunks(2).map(|pair| b.add(pair[0], pair[1])).collect();
            }
            partials[0]
        };
        let totals = (0..rows * strip.trip.chunks).map(total).collect();
        accumulate(b, block, row, strip, totals);
    }
}

fn accumulate(b: &mut Builder, block: &Block, row: Val, strip: Strip, totals: Vec<Val>) {
    for (sum, total) in totals.into_iter().enumerate() {
        let (below, along) = (sum / strip.trip.chunks, sum % strip.trip.chunks * b.lanes(total));
        let (row, column) = (b.add(row, below as i64), b.add(strip.column, along as i64));
        block.accumulate(b, row, column, total);
    }
}

fn store(b: &mut Builder, pointers: Vec<Val>, sums: Vec<Var>) {
    for (pointer, sum) in pointers.into_iter().zip(sums) {
        let partial = b.get(sum);
        b.store(pointer, partial);
    }
}

/// How many of the block's terms a stripe has.
fn terms_in(b: &mut Builder, block: &Block, stripe: Val) -> Val {
    let padded = b.add(block.depth, STRIPES as i64 - 1);
    let padded = b.sub(padded, stripe);
    b.shr(padded, i64::from(STRIPES.ilog2()))
}

impl Lowering<'_> {
    /// Packs each strip of the right operand, for all rows to use.
    pub(super) fn along_packed_columns(&mut self, block: &Block) {
        let (tiling, zero) = (block.nest.tiling, self.b.int(0));
        let room = self.partials(block, [tiling.rows, tiling.columns * self.packet.width]);
        let tiles = |this: &mut Self, strip: Strip| {
            this.row_tiles(block, &|this, row, rows| {
                let partials = Partials { origin: [row, strip.column], ..room };
                this.each_stripe(|this, stripe| {
                    let (sums, count) = (
                        zeros(&mut this.b, rows * strip.trip.chunks, room.packet),
                        terms_in(&mut this.b, block, stripe),
                    );
                    this.count(zero, count, 1, |this, number| {
                        this.column_term(block, strip, row, (stripe, number), &sums)
                    });
                    let pointers = partials.of(&mut this.b, stripe, (row, rows), strip);
                    store(&mut this.b, pointers, sums);
                });
                partials.join(&mut this.b, block, (row, rows), strip);
            });
        };
        // The panel is whole packets, and the result's rows are padded to them, so only packing has a tail.
        let (width, chunks) = (self.packet.width, tiling.columns);
        let (whole, strip) =
            (self.b.and(block.columns, -((chunks * width) as i64)), |column, chunks, count| {
                Strip { column, trip: Trip { chunks, count, ..Trip::SINGLE } }
            });
        self.count(zero, whole, chunks * width, |this, column| {
            this.pack_strip(block, strip(column, chunks, None));
            tiles(this, strip(column, chunks, None));
        });
        self.count(whole, block.columns, width, |this, column| {
            let rest = this.b.sub(block.columns, column);
            let is_tail = this.b.lt(rest, width as i64);
            this.either(
                is_tail,
                |this| this.pack_strip(block, strip(column, 1, Some(rest))),
                |this| this.pack_strip(block, strip(column, 1, None)),
            );
            tiles(this, strip(column, 1, None));
        });
    }

    /// Reads the right operand in the order of memory, a few of its lines at a time.
    pub(super) fn along_streamed_columns(&mut self, block: &Block) {
        let (nest, zero) = (block.nest, self.b.int(0));
        let room = self.partials(block, nest.streamed);
        self.tiles(zero, block.columns, nest.streamed[1], |this, columns| {
            let partials = Partials { origin: [block.rows.0, columns.0], ..room };
            let each_tile = |this: &mut Self, tile: &dyn Fn(&mut Self, Strip, Rows)| {
                this.strips(block, columns, &|this, strip| {
                    this.row_tiles(block, &|this, row, rows| tile(this, strip, (row, rows)))
                });
            };
            let (most, run) = (terms_in(&mut this.b, block, zero), ProductNest::STREAMS);
            // With no terms, one run still gives the zeros.
            let most = this.b.max(most, 1);
            this.count(zero, most, run, |this, first| {
                this.each_stripe(|this, stripe| {
                    let (count, end) =
                        (terms_in(&mut this.b, block, stripe), this.b.add(first, run as i64));
                    let (end, is_later) = (this.b.min(end, count), this.b.ne(first, 0));
                    each_tile(this, &|this, strip, rows| {
                        let pointers = partials.of(&mut this.b, stripe, rows, strip);
                        let sums = zeros(&mut this.b, pointers.len(), room.packet);
                        this.when(is_later, |this| {
                            for (&sum, &pointer) in sums.iter().zip(&pointers) {
                                let partial = this.b.load(pointer, room.packet);
                                this.b.set(sum, partial);
                            }
                        });
                        this.count(first, end, 1, |this, number| {
                            let at = this.b.mul_add(number, STRIPES as i64, stripe);
                            let later = this.b.add(at, (run * STRIPES) as i64);
                            this.prefetch_strip(block, strip, later);
                            this.column_term(block, strip, rows.0, (stripe, number), &sums)
                        });
                        store(&mut this.b, pointers, sums);
                    });
                });
            });
            each_tile(this, &|this, strip, rows| partials.join(&mut this.b, block, rows, strip));
        });
    }

    fn partials(&mut self, block: &Block, size: [usize; 2]) -> Partials {
        let memory =
            self.storage.spill(&mut self.b, STRIPES * size[0] * size[1] * block.dtype.size());
        Partials {
            memory,
            origin: [self.b.int(0); 2],
            size,
            packet: Ty::Data(block.dtype, self.packet.width),
        }
    }

    fn each_stripe(&mut self, body: impl FnOnce(&mut Self, Val)) {
        let [zero, stripes] = [0, STRIPES as i64].map(|value| self.b.int(value));
        self.count(zero, stripes, 1, body);
    }

    /// Covers the columns with whole tiles, then single packets, then a partial one.
    fn strips(&mut self, block: &Block, (begin, end): (Val, Val), body: &dyn Fn(&mut Self, Strip)) {
        let (chunks, width) = (block.nest.tiling.columns, self.packet.width);
        let strip =
            |column, chunks, count| Strip { column, trip: Trip { chunks, count, ..Trip::SINGLE } };
        let [tiles, packets] = [chunks * width, width].map(|step| self.b.and(end, -(step as i64)));
        self.count(begin, tiles, chunks * width, |this, column| {
            body(this, strip(column, chunks, None))
        });
        self.count(tiles, packets, width, |this, column| body(this, strip(column, 1, None)));
        let count = self.b.and(end, width as i64 - 1);
        let has_tail = self.b.ne(count, 0);
        self.when(has_tail, |this| body(this, strip(packets, 1, Some(count))));
    }

    fn strip_index(&mut self, block: &Block, strip: Strip, at: Val) -> [Position; 2] {
        let term = self.b.add(block.first, at);
        [Position::chunk(&mut self.b, strip.column), Position::at(&mut self.b, term)]
    }

    fn across(&mut self, block: &Block, strip: Strip, at: Val) -> Vec<Val> {
        let index = self.strip_index(block, strip, at);
        let terms =
            self.elements(block.right.value, &index, &mut Elements::new(strip.trip, &index));
        (0..strip.trip.chunks)
            .map(|chunk| self.b.widen(terms[chunk % terms.len()], self.packet.width))
            .collect()
    }

    fn prefetch_strip(&mut self, block: &Block, strip: Strip, at: Val) {
        let Some(step) = block.nest.prefetch_step else { return };
        for later in (0..strip.trip.chunks * self.packet.width).step_by(step) {
            let column = self.b.add(strip.column, later as i64);
            let index = self.strip_index(block, Strip { column, ..strip }, at);
            self.prefetch_elements(block.right.value, &index);
        }
    }

    /// The addresses of the packets of one term. The panel has the terms of each stripe together.
    fn in_panel(&mut self, block: &Block, strip: Strip, (stripe, number): (Val, Val)) -> Vec<Val> {
        let (b, bytes) = (&mut self.b, self.packet.width * block.dtype.size());
        let (each, panel) = (strip.trip.chunks * bytes, block.right.panel.expect("it is packed"));
        let start = b.offset(panel, stripe, (block.right.most_terms.div_ceil(STRIPES) | 1) * each);
        let first = b.offset(start, number, each);
        (0..strip.trip.chunks as i64).map(|chunk| b.offset(first, chunk, bytes)).collect()
    }

    fn pack_strip(&mut self, block: &Block, strip: Strip) {
        let (zero, columns) = (self.b.int(0), strip.trip.chunks * self.packet.width);
        let next = Strip { column: self.b.add(strip.column, columns as i64), ..strip };
        self.count(zero, block.depth, 1, |this, at| {
            this.prefetch_strip(block, next, at);
            let term =
                (this.b.and(at, STRIPES as i64 - 1), this.b.shr(at, i64::from(STRIPES.ilog2())));
            for (terms, pointer) in
                this.across(block, strip, at).into_iter().zip(this.in_panel(block, strip, term))
            {
                this.b.store(pointer, terms);
            }
        });
    }

    /// Takes one term of a stripe into the sums of the tile at `row`.
    fn column_term(
        &mut self,
        block: &Block,
        strip: Strip,
        row: Val,
        (stripe, number): (Val, Val),
        sums: &[Var],
    ) {
        let (chunks, at) = (strip.trip.chunks, self.b.mul_add(number, STRIPES as i64, stripe));
        let is_packed = block.right.panel.is_some();
        let places =
            if is_packed { self.in_panel(block, strip, (stripe, number)) } else { Vec::new() };
        let (mut left, mut right) = (Vec::new(), Vec::new());
        for [below, chunk] in sums_of_tile(sums.len() / chunks, chunks) {
            if left.len() == below {
                let row = self.b.add(row, below as i64);
                left.push(self.left_term(block, row, at));
            }
            if right.len() == chunk && is_packed {
                right.push(self.b.load(places[chunk], Ty::Data(block.dtype, self.packet.width)));
            } else if right.len() == chunk {
                let column = self.b.add(strip.column, (chunk * self.packet.width) as i64);
                right.extend(self.across(
                    block,
                    Strip { column, trip: Trip { chunks: 1, ..strip.trip } },
                    at,
                ));
            }
            self.multiply_add(sums[below * chunks + chunk], left[below], right[chunk]);
        }
    }

    fn left_term(&mut self, block: &Block, row: Val, at: Val) -> Val {
        if block.left.panel.is_some() {
            let line = self.b.sub(row, block.rows.0);
            let pointer = block.left.packed(&mut self.b, line, at);
            return self.b.load(pointer, Ty::Data(block.dtype, 1));
        }
        let term = self.b.add(block.first, at);
        let index = [row, term].map(|position| Position::at(&mut self.b, position));
        self.elements(block.left.value, &index, &mut Elements::new(Trip::SINGLE, &index))[0]
    }
}
