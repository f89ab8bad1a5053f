//! Factors that the user has fixed.

use crate::nest::{Lanes, Tiling};
use crate::{Layout, Packet, PlanError, Policy, Transform, npu};
use std::collections::BTreeSet;
use std::str::FromStr;
use tilex_abi::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    Program,
    Local,
}

/// Each factor applies wherever it is legal. The planner chooses the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Forced {
    pub distribution: Option<Distribution>,
    pub local_lanes: Option<usize>,
    pub width: Option<usize>,
    pub layout: Option<Layout>,
    pub materialise: Option<Policy>,
    pub grain: Option<i64>,
    pub unroll: Option<usize>,
    pub pipeline: Option<bool>,
    pub prefetch: Option<bool>,
    pub non_temporal_stores: Option<bool>,
    pub skips_transforms: bool,
    pub product: ForcedTiling,
    pub npu: npu::Forced,
}

/// Parts of a [`Tiling`](crate::nest::Tiling).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ForcedTiling {
    pub lanes: Option<Lanes>,
    /// Rows and columns.
    pub tile: Option<(usize, usize)>,
    pub block_rows: Option<usize>,
    pub dot: Option<bool>,
    /// The left operand and the right one.
    pub packs: Option<[bool; 2]>,
}

const KEYS: &str = "distribution, local_lanes, layout, materialise, width, grain, unroll, pipeline, prefetch, stores, transforms, product_lanes, tile, block_rows, pack and dot, and on the 910B also cores, parts, batch, chunk and buffers";

impl Forced {
    /// Those that partitioning may apply.
    pub fn transforms(&self) -> BTreeSet<Transform> {
        let is_allowed = |&transform: &Transform| {
            !self.skips_transforms
                && (transform != Transform::PrefetchRows || self.prefetch != Some(false))
        };
        Transform::ALL.into_iter().filter(is_allowed).collect()
    }

    /// Whether a packet has the width and distribution asked for.
    pub(crate) fn admits(&self, packet: Packet) -> bool {
        let distributed = match (self.distribution, self.local_lanes) {
            (_, Some(lanes)) => packet.local_lanes == lanes,
            (Some(Distribution::Program), None) => packet.local_lanes == 1,
            (Some(Distribution::Local), None) => packet.programs() == 1,
            (None, None) => true,
        };
        // One lane is every distribution at once, which is not what was asked for.
        let wide_enough =
            packet.width > 1 || self.distribution.is_none() && self.local_lanes.is_none();
        distributed && self.width.map_or(wide_enough, |width| width == packet.width)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let bad = |wanted: &str| format!("`{key}={value}` is not valid: {key} takes {wanted}");
        let one_of = |allowed: &[usize], wanted: &str| {
            value.parse().ok().filter(|number| allowed.contains(number)).ok_or_else(|| bad(wanted))
        };
        let up_to = |most: i64| {
            let number = value.parse().ok().filter(|number| (1..=most).contains(number));
            number.ok_or_else(|| bad(&format!("1 to {most}")))
        };
        match (key, value) {
            ("distribution", "program") => self.distribution = Some(Distribution::Program),
            ("distribution", "local") => self.distribution = Some(Distribution::Local),
            ("distribution", _) => return Err(bad("`program` or `local`")),
            ("layout", "aos") => self.layout = Some(Layout::Aos),
            ("layout", "soa") => self.layout = Some(Layout::Soa),
            ("layout", "packed") => self.npu.layout = Some(npu::Layout::Packed),
            ("layout", "padded") => self.npu.layout = Some(npu::Layout::Padded),
            ("layout", _) => {
                return Err(bad("`aos` or `soa`, or on the 910B `packed` or `padded`"));
            }
            ("cores", _) => self.npu.cores = Some(up_to(65535)?),
            ("parts", _) => self.npu.parts = Some(up_to(256)?),
            ("batch", _) => self.npu.batch = Some(up_to(65535)?),
            ("buffers", _) => self.npu.buffers = Some(up_to(2)?),
            ("chunk", _) => {
                let chunk = up_to(65535).ok().filter(|chunk| chunk % npu::CHUNK_UNIT == 0);
                self.npu.chunk = Some(chunk.ok_or_else(|| bad("a multiple of 128 below 65536"))?);
            }
            ("materialise", "snapshot") => self.materialise = Some(Policy::Snapshot),
            ("materialise", "stream") => self.materialise = Some(Policy::Inline),
            ("materialise", _) => return Err(bad("`snapshot` or `stream`")),
            ("local_lanes", "0") => self.local_lanes = None,
            ("local_lanes", _) => {
                self.local_lanes =
                    Some(one_of(&Packet::WIDTHS, "1, 2, 4, 8 or 16, or 0 to search")?);
            }
            ("width", _) => self.width = Some(one_of(&Packet::WIDTHS, "1, 2, 4, 8 or 16")?),
            ("unroll", _) => self.unroll = Some(one_of(&Packet::UNROLLS, "1, 2, 4 or 8")?),
            ("prefetch", "on" | "off") => self.prefetch = Some(value == "on"),
            ("pipeline", "on" | "off") => self.pipeline = Some(value == "on"),
            ("transforms", "on" | "off") => self.skips_transforms = value == "off",
            ("prefetch" | "pipeline" | "transforms", _) => return Err(bad("`on` or `off`")),
            ("stores", "streaming" | "cached") => {
                self.non_temporal_stores = Some(value == "streaming")
            }
            ("stores", _) => return Err(bad("`cached` or `streaming`")),
            ("product_lanes", "depth") => self.product.lanes = Some(Lanes::Depth),
            ("product_lanes", "columns") => self.product.lanes = Some(Lanes::Columns),
            ("product_lanes", _) => return Err(bad("`depth` or `columns`")),
            ("tile", _) => {
                let tile = value
                    .split_once('x')
                    .and_then(|(rows, columns)| rows.parse().ok().zip(columns.parse().ok()));
                let fits = |(rows, columns): &(usize, usize)| {
                    Tiling::ROWS.contains(rows) && Tiling::COLUMNS.contains(columns)
                };
                self.product.tile = Some(
                    tile.filter(fits)
                        .ok_or_else(|| bad("1 to 16 rows by 1, 2, 4 or 8 columns, as in 3x4"))?,
                );
            }
            ("block_rows", _) => {
                let rows = value.parse().ok().filter(|rows| Tiling::BLOCK_ROWS.contains(rows));
                self.product.block_rows = Some(rows.ok_or_else(|| bad("1 to 1024"))?);
            }
            ("pack", "none" | "left" | "right" | "both") => {
                self.product.packs =
                    Some(["left", "right"].map(|side| value == side || value == "both"))
            }
            ("dot", "on" | "off") => self.product.dot = Some(value == "on"),
            ("dot", _) => return Err(bad("`on` or `off`")),
            ("pack", _) => return Err(bad("`none`, `left`, `right` or `both`")),
            ("grain", _) => {
                let grain = value.parse().ok().filter(|grain| (1..=limits::DIM).contains(grain));
                self.grain =
                    Some(grain.ok_or_else(|| bad("a number of programs, from 1 to 2^48"))?);
            }
            _ => return Err(format!("`{key}` is not a plan factor; the factors are {KEYS}")),
        }
        Ok(())
    }

    fn contradiction(&self) -> Option<String> {
        let lanes = self.local_lanes?;
        match (self.distribution, self.width) {
            (Some(Distribution::Program), _) if lanes > 1 => {
                Some("`distribution=program` means `local_lanes=1`; drop one of the two".into())
            }
            (Some(Distribution::Local), width) if lanes == 1 && width != Some(1) => {
                Some("`local_lanes=1` means `distribution=program`; drop one of the two".into())
            }
            (_, Some(width)) if lanes > width => Some(format!(
                "`local_lanes={lanes}` does not fit in `width={width}`; lower it or widen the packet"
            )),
            _ => None,
        }
    }
}

/// Reads `KEY=VALUE,...`.
impl FromStr for Forced {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self, PlanError> {
        let mut forced = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (key, value) = item.split_once('=').ok_or_else(|| {
                PlanError(format!("`{item}` is not KEY=VALUE; the keys are {KEYS}"))
            })?;
            forced.set(key.trim(), value.trim()).map_err(PlanError)?;
        }
        forced.contradiction().map_or(Ok(forced), |message| Err(PlanError(message)))
    }
}
