//! What is being planned: a kernel in phases, how its arguments lie, and the machine.

use crate::Machine;
use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;
use std::ops::Deref;
use tilex_abi::{Addressing, Strides};
use tilex_xir::analysis::{Facts, Independence, Uses, Varying, independence};
use tilex_xir::ir::{Block, Inst, Kernel, Op, Param, Site, Value};
use tilex_xir::sym::Sym;

/// An analysed kernel, and the CPU to plan it for.
pub struct Problem<'a> {
    pub analysed: Analysed<'a>,
    pub machine: &'a Machine,
    /// Whether a stage may take its axes in another order than the source's.
    pub interchanges: bool,
}

/// What the plans for every target start from.
pub struct Analysed<'a> {
    /// In the form that [`crate::partition::phases`] gives.
    pub kernel: &'a Kernel,
    pub addressing: &'a Addressing,
    pub facts: Facts,
    pub uses: Uses,
    pub phases: Vec<Phase>,
    keys: SecondaryMap<Value, (Site, u32)>,
}

/// One `Parallel`. All its programs end before the next phase starts.
pub struct Phase {
    pub inst: Inst,
    /// What plans call it.
    pub key: String,
    pub extents: Vec<Sym>,
    pub body: Block,
    pub varying: Varying,
    pub independence: Independence,
}

/// Tells apart the things that come from one place in the source.
#[derive(Default)]
struct Ordinals(FxHashMap<Site, u32>);

impl Ordinals {
    fn next(&mut self, site: Site) -> (Site, u32) {
        let count = self.0.entry(site).or_default();
        *count += 1;
        (site, *count)
    }
}

fn spell((site, ordinal): (Site, u32)) -> String {
    if ordinal == 1 { site.to_string() } else { format!("{site}#{ordinal}") }
}

impl<'a> Problem<'a> {
    pub fn new(
        kernel: &'a Kernel,
        addressing: &'a Addressing,
        machine: &'a Machine,
        interchanges: bool,
    ) -> Self {
        Self { analysed: Analysed::new(kernel, addressing), machine, interchanges }
    }
}

impl<'a> Deref for Problem<'a> {
    type Target = Analysed<'a>;

    fn deref(&self) -> &Analysed<'a> {
        &self.analysed
    }
}

impl<'a> Analysed<'a> {
    pub fn new(kernel: &'a Kernel, addressing: &'a Addressing) -> Self {
        let (facts, uses) = (Facts::of(kernel), Uses::of(kernel));
        let (mut phases, mut keys, mut phase_ordinals) =
            (Vec::new(), SecondaryMap::new(), Ordinals::default());
        for &inst in &kernel[kernel.body].insts {
            let Op::Parallel { extents, body } = &kernel[inst].op else { continue };
            let mut ordinals = Ordinals::default();
            kernel.walk(*body, &mut |inst| {
                for &tile in
                    kernel[inst].results.iter().filter(|&&value| !kernel.ty(value).is_scalar())
                {
                    keys[tile] = ordinals.next(kernel[inst].site);
                }
            });
            phases.push(Phase {
                inst,
                key: spell(phase_ordinals.next(kernel[inst].site)),
                extents: extents.clone(),
                body: *body,
                varying: Varying::of(kernel, &uses, inst),
                independence: independence(kernel, &facts, inst),
            });
        }
        Self { kernel, addressing, facts, uses, phases, keys }
    }

    /// What plans call a tile that an instruction gives.
    pub fn key(&self, tile: Value) -> String {
        spell(self.keys[tile])
    }

    /// A tile as a message names it.
    pub fn describe(&self, tile: Value) -> String {
        let Site { line, column, .. } = self.keys[tile].0;
        match (&self.kernel[tile].name, self.kernel.definition(tile)) {
            (Some(name), _) => format!("`{name}` ({line}:{column})"),
            (None, Some(Op::Load { tensor, .. })) => {
                format!("the load of `{}` ({line}:{column})", self.kernel[*tensor].name)
            }
            _ => format!("the value at {line}:{column}"),
        }
    }

    pub fn strides(&self, tensor: Param) -> Strides {
        self.addressing.strides.get(tensor.index()).copied().unwrap_or(Strides::Dense)
    }

    /// Whether neighbours along `axis` are known to be neighbours in memory.
    pub fn is_contiguous(&self, tensor: Param, axis: usize) -> bool {
        stride(self.strides(tensor), &self.kernel[tensor].ty.shape, axis).is_some_and(|it| it.is(1))
    }
}

/// The elements between neighbours along `axis`, if the tensor's `class` tells.
pub(crate) fn stride(class: Strides, shape: &[Sym], axis: usize) -> Option<Sym> {
    match class.fixed_stride(shape.len()) {
        Some((fixed, stride)) => (fixed == axis).then(|| stride.into()),
        None => class.is_packed().then(|| packed_stride(class, shape, axis)),
    }
}

/// As [`stride`], taking the tensor to have no gaps.
pub fn packed_stride(class: Strides, shape: &[Sym], axis: usize) -> Sym {
    let inner = class.order(shape.len()).skip_while(|&each| each != axis).skip(1);
    Sym::product(inner.map(|each| &shape[each]))
}

impl Phase {
    /// Whether the programs must take effect one after another.
    pub fn is_ordered(&self) -> bool {
        !matches!(self.independence, Independence::Proven)
    }
}
