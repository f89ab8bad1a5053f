//! The state that each loop of a nest hands to those inside it.

use super::combine::Combiner;
use super::position::{Position, Trip};
use crate::packet::{Ty, Val, Var};
use tilex_planner::nest::Nest;
use tilex_planner::schedule::Stage;

/// What the loops so far have settled.
pub(super) struct Cursor<'s> {
    pub stage: &'s Stage,
    pub nest: &'s Nest,
    pub index: Vec<Position>,
    /// The part of each axis that is left to the loops inside, unless that is all of it.
    pub spans: Vec<Option<(Val, Val)>>,
    pub trip: Trip,
    pub accumulators: Vec<Accumulator>,
}

pub struct Accumulator {
    pub combiner: Combiner,
    pub partials: Partials,
    /// Whether element `i` must join partial `i % stripes`.
    pub is_striped: bool,
    pub block_start: Val,
}

pub enum Partials {
    Registers(Vec<Vec<Var>>),
    Memory { start: Val, count: usize, ty: Ty },
}

impl Accumulator {
    /// With one variable for each packet of a trip.
    pub fn of_columns(combiner: Combiner, vars: &[Var], block_start: Val) -> Self {
        let partials = Partials::Registers(vars.iter().map(|&var| vec![var]).collect());
        Self { combiner, partials, is_striped: false, block_start }
    }
}
