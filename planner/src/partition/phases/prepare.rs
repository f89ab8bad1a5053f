//! Makes phases fit real memory, where outputs start as garbage and may lie on top of inputs.

use tilex_abi::Scalar;
use tilex_xir::analysis::{Facts, slab_to_snapshot};
use tilex_xir::ir::{Inst, Kernel, Op, Param, Subscript, Value};
use tilex_xir::transform::{Copier, Rewrite};

/// Adds a first phase for each tensor in `to_zero`, and makes [`Kernel::in_place`] hold.
pub(super) fn prepare(kernel: &Kernel, to_zero: &[Param]) -> Kernel {
    let mut copier = Copier::new(kernel);
    to_zero.iter().for_each(|&tensor| zero(&mut copier, tensor));
    copier.insts(kernel.body, &mut Snapshots { facts: Facts::of(kernel), taken: Vec::new() });
    copier.builder.finish()
}

fn zero(copier: &mut Copier<'_>, tensor: Param) {
    let (param, builder) = (&copier.source[tensor], &mut copier.builder);
    let (extents, row) = param.ty.shape.split_at(param.ty.shape.len().saturating_sub(1));
    builder.site = param.site;
    let coordinates = builder.open(extents, &[]).into_iter();
    let points = coordinates.map(|coordinate| Subscript::Point(coordinate.into()));
    let zero = builder.constant(Scalar::from_bits(param.ty.dtype, 0));
    let value = builder.splat(zero, row);
    builder.push(Op::Store { tensor, at: points.chain(Subscript::whole(row)).collect(), value });
    copier.close_programs(extents.to_vec(), param.site);
}

/// Loads an input at the start of each program, where a later load could see the program's stores.
struct Snapshots {
    facts: Facts,
    /// In the current phase: the input, its subscripts in the source, and the loaded tile.
    taken: Vec<(Param, Vec<Subscript>, Value)>,
}

impl Rewrite for Snapshots {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let source = copier.source;
        match &source[inst].op {
            Op::Parallel { extents, body } => {
                let copied_extents = copier.open_programs(extents, &[*body]);
                self.taken.clear();
                for &pair in &source.in_place {
                    // One snapshot of an input serves for all the outputs that it may be.
                    if self.taken.iter().all(|taken| taken.0 != pair.0)
                        && let Some(slab) =
                            slab_to_snapshot(source, &self.facts, extents, *body, pair)
                    {
                        let load = Op::Load { tensor: pair.0, at: copier.subscripts(&slab) };
                        self.taken.push((pair.0, slab, copier.builder.value(load)));
                    }
                }
                copier.insts(*body, self);
                copier.close_programs(copied_extents, source[inst].site);
            }
            Op::Load { tensor, at }
                if let Some((_, slab, tile)) = self.taken.iter().find(|each| each.0 == *tensor) =>
            {
                let within: Vec<_> = at.iter().zip(slab).filter_map(relative_to).collect();
                let extract = Op::Extract { tile: *tile, at: copier.subscripts(&within) };
                let copy = copier.builder.value(extract);
                copier.bind(source[inst].results[0], copy);
            }
            _ => copier.copy(inst, self),
        }
    }
}

/// A load's subscript as one into the slab, unless the slab does not have that axis.
fn relative_to((at, slab): (&Subscript, &Subscript)) -> Option<Subscript> {
    let Subscript::Range { start: origin, len, .. } = slab else { return None };
    Some(match at {
        _ if at == slab => Subscript::prefix(len.clone()),
        Subscript::Point(position) => Subscript::Point(position - origin),
        Subscript::Range { start, step, len } => {
            Subscript::Range { start: start - origin, step: step.clone(), len: len.clone() }
        }
    })
}
