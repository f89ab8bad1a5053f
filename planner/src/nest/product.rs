//! The loop nest of a product of two axes, `left[M, K]` by `right[N, K]`. Each loop is inside the one above:
//!
//! ```text
//! M in blocks          whose part of `left` stays in the second cache
//! K in spans           `left` may be packed here
//! N in tiles
//! K in blocks          those of the order. The part of `right` stays in the first cache, and may be packed here
//! M in tiles           with a register for each sum, or for each packet of sums
//! K
//! ```

use crate::force::ForcedTiling;
use crate::schedule::{Access, Footprint, Place, Schedule};
use crate::{Arch, Machine, Packet, Problem};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use tilex_abi::DType;
use tilex_xir::elementwise::Elementwise;
use tilex_xir::ir::{Inst, Kernel, Op, Product, Value};

/// Stands in for a length with no bound.
const ASSUMED_LENGTH: usize = 96;
/// Packing costs about what one use of the operand does, so it is lost in so many.
const USES_THAT_HIDE_PACKING: usize = 64;
/// From so many rows, a transposed copy of the right operand is worth making for a dot instruction.
const ROWS_THAT_REPAY_A_COPY: usize = 36;
/// Up to so many rows, a core multiplies an operand faster than one stream of reads brings it.
const ROWS_THAT_WAIT_FOR_MEMORY: usize = 24;
/// The most columns that stream in one go.
const STREAMED_COLUMNS: usize = 1024;

/// What fills the lanes. Both give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lanes {
    /// The stripes of one sum, which join at the end of a block.
    Depth,
    /// Neighbouring sums of a row, one stripe after another.
    Columns,
}

/// The factors of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tiling {
    pub lanes: Lanes,
    /// Of a register tile. Under [`Lanes::Columns`], the columns are packets.
    pub rows: usize,
    pub columns: usize,
    pub block_rows: usize,
    /// Whether narrow operands go to a dot instruction.
    pub dot: bool,
    pub pack_left: bool,
    /// The right operand is packed for a block of at least so many rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pack_right_from: Option<usize>,
}

impl Tiling {
    pub const ROWS: RangeInclusive<usize> = 1..=16;
    pub const COLUMNS: [usize; 4] = [1, 2, 4, 8];
    pub const BLOCK_ROWS: RangeInclusive<usize> = 1..=1024;
}

/// A tiling, and all that follows from it.
#[derive(Clone, Debug)]
pub struct ProductNest {
    pub tiling: Tiling,
    /// The rows of the tiles that cover a block, in turn: each takes as much as it can.
    pub tiles: Vec<usize>,
    /// The rows whose stripes share a packet.
    pub rows_to_a_packet: usize,
    /// Whether they load the right operand a stripe at a time even where it is not packed.
    pub loads_stripes: bool,
    /// The most rows in a block, and the most terms.
    pub most_rows: usize,
    pub most_depth: usize,
    /// The terms that each tile of columns takes before the next one starts.
    pub span: usize,
    /// Whether a tile's columns lie far apart, so that each is a stream of its own.
    pub spreads_columns: bool,
    /// Under [`Lanes::Columns`] with no packing: the most rows and columns whose partials wait in memory.
    pub streamed: [usize; 2],
    /// Whether packed `bf16` terms go in pairs to a dot instruction, where none is so small that it would flush.
    pub pairs_bf16: bool,
    /// What integer operands are narrowed to, for the machine's dot instruction.
    pub dot: Option<[DType; 2]>,
    /// Under [`Lanes::Depth`]: how many columns of the next tile each tile of rows asks for as it runs.
    pub prefetched_columns: usize,
    /// The elements of the right operand that one prefetch brings, if it comes from tensors.
    pub prefetch_step: Option<usize>,
    /// Why it has its lanes and its packing.
    pub reasons: Vec<&'static str>,
}

impl ProductNest {
    /// The lines of a right operand that stream side by side.
    pub const STREAMS: usize = 4;
}

#[derive(Clone, Copy)]
struct Operand {
    /// Whether memory has neighbours together along the depth, and along the other axis.
    follows_depth: bool,
    follows_lines: bool,
    /// Beyond its loads, for one packet.
    operations: usize,
    /// Whether it is just a part of a tensor.
    is_tensor: bool,
    /// The 8-bit integers or the `bf16` that it is widened from.
    narrow: Option<DType>,
}

/// What a tiling depends on.
pub struct Shape {
    dtype: DType,
    /// The most rows, columns and terms, where there is a bound.
    most: [Option<usize>; 3],
    left: Operand,
    right: Operand,
    prefetch_step: Option<usize>,
}

impl Shape {
    pub fn of(
        problem: &Problem,
        schedule: &Schedule,
        inst: Inst,
        footprints: &[Footprint; 2],
    ) -> Self {
        let kernel = problem.kernel;
        let Op::Product(Product { left, right }) = kernel[inst].op else {
            unreachable!("a product")
        };
        let operand = |value: Value, footprint: &Footprint| {
            let is_unit = |read: &Access, counter| {
                let (strides, shape) = read.place.layout(problem, schedule);
                let step =
                    |(axis, step)| Some(crate::problem::stride(strides, shape, axis)? * step);
                read.map.along(counter).and_then(step).is_some_and(|step| step.is(1))
            };
            let mut whole = Vec::from_iter(
                footprint
                    .reads
                    .iter()
                    .filter(|read| (0..2).all(|counter| read.map.along(counter).is_some())),
            );
            if whole.is_empty() {
                whole.extend(&footprint.reads);
            }
            let operations = footprint.operations(kernel) as usize - footprint.reads.len().min(1);
            let is_tensor = |read: &Access| matches!(read.place, Place::Tensor(_));
            Operand {
                follows_depth: whole.iter().any(|read| is_unit(read, 1)),
                follows_lines: whole.iter().any(|read| is_unit(read, 0)),
                operations,
                is_tensor: operations == 0 && footprint.reads.iter().all(is_tensor),
                narrow: narrow(kernel, value),
            }
        };
        let most = |value: Value, axis: usize| {
            let capacity = problem.facts.capacity(&kernel.ty(value).shape[axis])?;
            Some(capacity.as_constant()?.max(1) as usize)
        };
        let size = |read: &Access| match read.place {
            Place::Tensor(tensor) if read.map.along(0).is_some() => {
                Some(kernel[tensor].ty.dtype.size())
            }
            _ => None,
        };
        let Footprint { reads, computed, .. } = &footprints[1];
        // Where a lookup leads is not known ahead.
        let is_lookup =
            |&value: &Value| matches!(kernel.definition(value), Some(Op::Lookup { .. }));
        let widest =
            reads.iter().filter_map(size).max().filter(|_| !computed.iter().any(is_lookup));
        Self {
            dtype: kernel.ty(left).dtype,
            most: [most(left, 0), most(right, 0), most(left, 1)],
            left: operand(left, &footprints[0]),
            right: operand(right, &footprints[1]),
            prefetch_step: widest.map(|size| Machine::LINE_BYTES / size),
        }
    }

    fn has_dot(&self, machine: &Machine) -> bool {
        machine.has_integer_dot && self.dtype == DType::I32 && self.is_narrow()
    }

    fn is_narrow(&self) -> bool {
        self.left.narrow.is_some() && self.right.narrow.is_some()
    }

    fn rows_to_a_packet(
        &self,
        machine: &Machine,
        packet: Packet,
        lanes: Lanes,
        pack_left: bool,
    ) -> usize {
        let shares =
            lanes == Lanes::Depth && pack_left && self.dtype.size() == 4 && !self.has_dot(machine);
        if shares { packet.width / Product::STRIPES } else { 1 }
    }

    pub fn choose(&self, machine: &Machine, packet: Packet, forced: &ForcedTiling) -> Tiling {
        let [rows, columns, depth] = self.most.map(|most| most.unwrap_or(usize::MAX));
        let (left, right) = (self.left, self.right);

        let has_dot =
            if self.dtype == DType::I32 { machine.has_integer_dot } else { machine.rounds_to_bf16 };
        let dot = self.is_narrow() && forced.dot.unwrap_or(has_dot);
        let wants_dot = dot && rows >= ROWS_THAT_REPAY_A_COPY;
        let by_columns = right.follows_lines && !right.follows_depth && columns > 1 && !wants_dot;
        let lanes = forced.lanes.unwrap_or(if by_columns { Lanes::Columns } else { Lanes::Depth });
        let (left_is_plain, right_is_plain) = match lanes {
            Lanes::Depth => (
                left.follows_depth && left.operations == 0 && columns < USES_THAT_HIDE_PACKING,
                right.follows_depth && right.operations == 0,
            ),
            Lanes::Columns => (
                left.operations == 0 && (left.follows_depth || columns < USES_THAT_HIDE_PACKING),
                right.follows_lines && right.operations == 0,
            ),
        };
        // With one tile of columns, each element of the left operand is used once.
        let is_used_once = lanes == Lanes::Depth && columns == 1 && rows > 1;
        let pack_left = forced.packs.map_or(!left_is_plain && !is_used_once, |[left, _]| left);

        let together = self.rows_to_a_packet(machine, packet, lanes, pack_left);
        let line_bytes = depth.min(Product::BLOCK) * self.dtype.size();
        let fitting = (panel_bytes(machine) / line_bytes).max(1).min(*Tiling::BLOCK_ROWS.end());
        let block = self.most[0].map_or(fitting, |rows| rows.div_ceil(rows.div_ceil(fitting)));
        let pack_right_from = match (forced.packs, lanes) {
            (Some([_, right]), _) => right.then_some(1),
            // Rows that share a packet take a stripe of each column at a time, which a temporary cannot give.
            (_, Lanes::Depth) if right_is_plain => {
                (together > 1 && !right.is_tensor).then_some(ROWS_THAT_REPAY_A_COPY)
            }
            // Up to half of the registers' worth of rows share each element as it is read.
            _ => Some(machine.vector_registers / 2 + 1),
        };
        let pack_right_from = pack_right_from.filter(|&least| least <= rows);
        let inlined =
            if pack_right_from.is_some_and(|least| least <= block) { 0 } else { right.operations };
        let tile = || {
            self.register_tile(
                machine,
                packet,
                lanes,
                (together, block.min(ASSUMED_LENGTH)),
                inlined,
            )
        };
        let (rows, columns) = forced.tile.unwrap_or_else(tile);
        let block_rows = forced
            .block_rows
            .unwrap_or(block.next_multiple_of(rows).min(*Tiling::BLOCK_ROWS.end()));
        Tiling { lanes, rows, columns, block_rows, dot, pack_left, pack_right_from }
    }

    /// The rows and columns that fit the registers and take least time over a block of `rows`. `inlined` counts
    /// the operations that each packet of the right operand takes.
    fn register_tile(
        &self,
        machine: &Machine,
        packet: Packet,
        lanes: Lanes,
        (together, rows): (usize, usize),
        inlined: usize,
    ) -> (usize, usize) {
        let packet_lanes =
            if lanes == Lanes::Depth { together * Product::STRIPES } else { packet.width };
        let each = (packet_lanes * self.dtype.size()).div_ceil(machine.vector_bytes);
        let (costs, columns) = (&machine.costs, self.most[1].unwrap_or(ASSUMED_LENGTH));
        let columns = if lanes == Lanes::Depth { columns } else { columns.div_ceil(packet.width) };
        let trip = |rows: usize, columns: usize| {
            let rows = if rows.is_multiple_of(together) { rows / together } else { rows };
            let arithmetic = (rows * columns) as f64 * costs.multiplication
                + (columns * inlined) as f64 * costs.operation;
            let loads = (rows + columns) as f64 * costs.multiplication;
            // Shared packets of the left operand come from the second cache, and are twice as wide.
            let far = (rows * (together - 1)) as f64 * costs.multiplication;
            (each as f64 * (arithmetic.max(loads) + costs.load * (loads + far))).max(costs.latency)
        };
        let strip = |tile: usize, columns: usize| {
            (rows / tile) as f64 * trip(tile, columns)
                + if rows % tile > 0 { trip(rows % tile, columns) } else { 0.0 }
        };
        let time = |&(rows, wide): &(usize, usize)| match lanes {
            Lanes::Depth => columns.div_ceil(wide) as f64 * strip(rows, wide),
            Lanes::Columns => {
                (columns / wide) as f64 * strip(rows, wide)
                    + (columns % wide) as f64 * strip(rows, 1)
            }
        };
        let fits = |&(tile, columns): &(usize, usize)| {
            let packets = tile.div_ceil(together);
            let registers = packets * columns + packets.min(columns) + 1 + usize::from(inlined > 0);
            tile <= rows
                && (lanes == Lanes::Columns || columns <= ProductNest::STREAMS || tile > 1)
                && (tile == 1 || tile.is_multiple_of(together))
                && registers * each <= machine.vector_registers
        };
        let tiles = Tiling::COLUMNS
            .into_iter()
            .flat_map(|columns| Tiling::ROWS.map(move |rows| (rows, columns)));
        tiles.filter(fits).min_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or((1, 1))
    }

    pub fn nest(
        self,
        machine: &Machine,
        packet: Packet,
        tiling: Tiling,
    ) -> Result<ProductNest, String> {
        let Tiling { lanes, rows, columns, block_rows, dot, pack_left, pack_right_from } = tiling;
        if !Tiling::ROWS.contains(&rows)
            || !Tiling::COLUMNS.contains(&columns)
            || !Tiling::BLOCK_ROWS.contains(&block_rows)
        {
            return Err(
                "a product has 1 to 16 `rows`, 1, 2, 4 or 8 `columns`, and 1 to 1024 `block_rows`"
                    .into(),
            );
        }
        let most_rows = self.most[0].map_or(block_rows, |most| most.min(block_rows));
        let rows_to_a_packet = Some(self.rows_to_a_packet(machine, packet, lanes, pack_left))
            .filter(|&together| rows.is_multiple_of(together))
            .unwrap_or(1);
        let rest = self.most[0].map_or(0, |most| most % block_rows % rows);
        let mut tiles = vec![rows, rest - rest % rows_to_a_packet, rows_to_a_packet, 1];
        tiles.retain(|&rows| rows > 0);
        tiles.dedup();
        let narrow = [self.left, self.right].map(|operand| match machine.arch {
            Arch::X86_64 => DType::I16,
            Arch::Aarch64 => operand.narrow.unwrap_or(self.dtype),
        });
        let reasons = [
            Some(match (lanes, self.right.follows_depth, self.right.follows_lines) {
                (Lanes::Depth, true, _) => "the right operand lies along the depth in memory",
                (Lanes::Columns, _, true) => "the right operand lies along its columns in memory",
                _ => "the lanes cross the right operand in memory",
            }),
            (pack_left && self.left.operations > 0)
                .then_some("the left one is computed once for all columns"),
            (pack_right_from.is_some() && self.right.operations > 0)
                .then_some("the right one is computed once for a block of rows"),
        ];
        let spreads_columns = lanes == Lanes::Depth && most_rows <= ROWS_THAT_WAIT_FOR_MEMORY;
        Ok(ProductNest {
            tiling,
            tiles,
            rows_to_a_packet,
            loads_stripes: rows_to_a_packet > 1 && self.right.is_tensor,
            most_rows,
            most_depth: self.most[2].unwrap_or(usize::MAX),
            span: match lanes {
                Lanes::Depth => {
                    (panel_bytes(machine) / (most_rows * self.dtype.size()) / Product::BLOCK).max(1)
                        * Product::BLOCK
                }
                Lanes::Columns => Product::BLOCK,
            },
            spreads_columns,
            prefetched_columns: match self.right.follows_depth {
                true => columns.div_ceil(most_rows.div_ceil(rows)),
                false => 0,
            },
            streamed: [
                pack_right_from.map_or(most_rows, |least| most_rows.min(least - 1)),
                self.most[1]
                    .unwrap_or(usize::MAX)
                    .min(STREAMED_COLUMNS)
                    .next_multiple_of(columns * packet.width),
            ],
            pairs_bf16: dot
                && lanes == Lanes::Depth
                && pack_left
                && self.dtype == DType::F32
                && self.is_narrow(),
            dot: (dot && lanes == Lanes::Depth && self.has_dot(machine)).then_some(narrow),
            prefetch_step: self.prefetch_step,
            reasons: reasons.into_iter().flatten().collect(),
        })
    }
}

/// What the left operand may take of the second cache. Pages land in it at random, so far from all of it is safe.
fn panel_bytes(machine: &Machine) -> usize {
    machine.cache_bytes[1] as usize * 3 / 8
}

fn narrow(kernel: &Kernel, value: Value) -> Option<DType> {
    match kernel.definition(value)? {
        Op::Broadcast { value: tile, .. } | Op::Extract { tile, .. } => narrow(kernel, *tile),
        Op::Map(Elementwise::Cast(DType::F32), args) => {
            Some(kernel.ty(args[0]).dtype).filter(|&dtype| dtype == DType::BF16)
        }
        Op::Map(Elementwise::Cast(DType::I32), args) => {
            Some(kernel.ty(args[0]).dtype).filter(|dtype| matches!(dtype, DType::I8 | DType::U8))
        }
        _ => None,
    }
}
