//! `concatenate`, `stack` and `pad`.

use super::arguments::{Given, literal_axis};
use super::elaborator::Elaborator;
use super::items::Item;
use super::promotion::Kind;
use crate::diagnostic::Diagnostic;
use crate::elementwise::Elementwise::Le;
use crate::ir::{Check, Op, Subscript, Value};
use crate::sym::Sym;
use crate::syntax::Result;
use tilex_abi::FaultKind;

impl<'m> Elaborator<'m> {
    /// With `is_new`, each tile first gets the axis, with length 1.
    pub fn concatenate(
        &mut self,
        tiles: Given<'m>,
        axis: Option<Given<'m>>,
        is_new: bool,
    ) -> Result<Value> {
        let site = tiles.site;
        if !matches!(&tiles.item, Item::Tuple(items) if !items.is_empty()) {
            return Err(Diagnostic::new(site, "expected a tuple of at least one tile")
                .with_help("put the tiles in brackets of their own, as in `((a, b), axis=0)`"));
        }
        let mut operands =
            tiles.items().into_iter().map(|tile| self.given(tile)).collect::<Result<Vec<_>>>()?;
        let axis = match axis {
            Some(Given { item: Item::None, .. }) if !is_new => {
                operands =
                    operands.into_iter().map(|each| self.flattened(each)).collect::<Result<_>>()?;
                None
            }
            _ => axis,
        };
        let dtype = operands
            .iter()
            .map(|&each| self.kind(each))
            .reduce(Kind::join)
            .expect("a tile")
            .dtype();
        let first = self.shape(operands[0]).to_vec();
        let mut shape = first.clone();
        shape.extend(is_new.then(|| 1.into()));
        self.check_rank(shape.len())?;
        if shape.is_empty() {
            return Err(Diagnostic::new(site, "scalars have no axis to join along")
                .with_help("use `stack`"));
        }
        let axis = self.axis_of(axis.map_or(Ok((0, site)), literal_axis)?, &shape)?;

        let mut tiles = Vec::new();
        for operand in operands {
            let (tile, own) = (self.convert(operand, dtype)?, self.shape(operand).to_vec());
            let mut wanted = first.clone();
            if !is_new && own.len() == first.len() {
                wanted[axis] = own[axis].clone();
            }
            self.spend_on_proofs(own.iter().chain(&wanted))?;
            if own.len() != wanted.len()
                || !own.iter().zip(&wanted).all(|(own, wanted)| self.equate(own, wanted))
            {
                let message = format!(
                    "the shapes {} and {} cannot be joined",
                    self.show_shape(&first),
                    self.show_shape(&own)
                );
                let help = if is_new {
                    "they have to be equal".into()
                } else {
                    format!("they may differ only on axis {axis}")
                };
                return Err(Diagnostic::new(site, message).with_help(help));
            }
            let mut value = self.value(Op::Extract { tile, at: Subscript::whole(&wanted) });
            if is_new {
                wanted.insert(axis, 1.into());
                let axes = (0..wanted.len()).filter(|&each| each != axis).collect();
                value = self.value(Op::Broadcast { value, axes, shape: wanted });
            }
            tiles.push(value);
        }
        self.joined(tiles, axis)
    }

    pub fn pad(
        &mut self,
        x: Given<'m>,
        widths: Given<'m>,
        value: Option<Given<'m>>,
    ) -> Result<Value> {
        let operand = self.given(x)?;
        let (mut tile, rank) = (self.materialise(operand), self.shape(operand).len());
        let (site, value) = match value {
            Some(value) => (value.site, self.given(value)?),
            None => (widths.site, 0.into()),
        };
        if !self.shape(value).is_empty() {
            return Err(Diagnostic::new(site, "`value` must be a scalar")
                .with_help("to put tiles round one, use `concatenate`"));
        }
        let value = self.at(site, |this| this.convert(value, this.builder.ty(tile).dtype))?;

        // As in NumPy, one pair serves all axes, and one width both ends.
        let (site, entries) = (widths.site, widths.clone().items());
        let is_by_axis = entries.iter().any(|entry| matches!(entry.item, Item::Tuple(_)));
        let pairs: Vec<_> = if is_by_axis {
            entries.into_iter().map(Given::items).collect()
        } else {
            vec![widths.items()]
        };
        if ![1, rank].contains(&pairs.len())
            || pairs.iter().any(|pair| !matches!(pair.len(), 1 | 2))
        {
            let message = format!(
                "these widths do not suit the shape {}",
                self.show_shape(self.shape(operand))
            );
            return Err(Diagnostic::new(site, message)
                .with_help("give a pair `(before, after)` for each axis"));
        }
        for (axis, pair) in
            pairs.iter().cycle().take(rank).enumerate().collect::<Vec<_>>().into_iter().rev()
        {
            let mut border = |width: &Given<'m>| {
                let mut shape = self.builder.ty(tile).shape.clone();
                shape[axis] = self.width(width.clone())?;
                Ok(self.splat(value, &shape))
            };
            let tiles = vec![border(&pair[0])?, tile, border(&pair[pair.len() - 1])?];
            tile = self.joined(tiles, axis)?;
        }
        Ok(tile)
    }

    fn width(&mut self, given: Given<'m>) -> Result<Sym> {
        let (site, value) = (given.site, self.given_integer(given, "a width")?);
        let width = self.facts().exact(value);
        self.at(site, |this| {
            if this.guards == 0 && this.facts().is_less(&width, &0.into()) {
                return Err(this
                    .error("a width cannot be negative")
                    .with_help("to cut a tile, slice it"));
            }
            if !this.facts().is_nonnegative(&width) {
                let zero = this.size(&0.into());
                let (condition, details) =
                    (this.map(Le, &[zero, value]), [width.clone(), 0.into(), 0.into()]);
                this.check(Check::Holds { condition, fault: FaultKind::NegativeCount, details });
            }
            this.new_length(width)
        })
    }

    fn joined(&mut self, mut tiles: Vec<Value>, axis: usize) -> Result<Value> {
        let first = tiles[0];
        tiles.retain(|&tile| !self.builder.ty(tile).shape[axis].is(0));
        let joined = match tiles[..] {
            [] => return Ok(first),
            [only] => return Ok(only),
            _ => self.value(Op::Concatenate { tiles, axis }),
        };
        // Joining a tile to itself over and over must not make a length that wraps.
        let length = self.builder.ty(joined).shape[axis].clone();
        self.spend_on_proofs([&length])?;
        if self.facts().capacity(&length).is_none() {
            return Err(self
                .error("the dims set no bound on the joined length")
                .with_help("join fewer slices, or give their bounds as dims"));
        }
        self.require_countable(&[length])?;
        Ok(joined)
    }
}
