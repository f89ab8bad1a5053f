//! Cuts products into blocks of two axes, which the [nests](crate::nest::Tiling) then tile.
//!
//! A product of whole tensors gets a program for each block of its result. That program also does the
//! element-wise work on its rows of the operands, and that which leads from the block to a store.

use super::writer::{Canvas, Parts, Share, Writer, run};
use rustc_hash::FxHashSet;
use tilex_xir::analysis::{User, Uses};
use tilex_xir::ir::{Inst, Kernel, Op, Product, Subscript, Value};
use tilex_xir::sym::Sym;
use tilex_xir::transform::{Copier, Rewrite, remove_dead_code};

/// A program's block: enough of each axis to repay fetching and packing the other operand, and few enough
/// results to stay in a second-level cache beside them.
const ROWS: i64 = 96;
const COLUMNS: i64 = 512;
/// With fewer, packing the left operand would show.
const LEAST_COLUMNS: i64 = 64;
/// Whole register tiles fill blocks that are multiples of these.
const ROW_MULTIPLE: i64 = 6;
const COLUMN_MULTIPLE: i64 = 16;
/// The most operations after a product that go into its programs.
const MOST_WORK: usize = 48;

/// Takes a kernel with no dead code, and gives one whose products all have two axes and lie in programs.
pub(super) fn expand(kernel: Kernel, threads: usize) -> Kernel {
    if !kernel.insts.values().any(|inst| matches!(inst.op, Op::Product(_))) {
        return kernel;
    }
    [true, false].into_iter().fold(kernel, |kernel, fuses| {
        let (mut copier, uses) = (Copier::new(&kernel), Uses::of(&kernel));
        copier.insts(kernel.body, &mut Expander { uses, fuses, threads, is_in_program: false });
        remove_dead_code(&copier.builder.finish())
    })
}

struct Expander {
    uses: Uses,
    threads: usize,
    /// The first pass gives products to the stores that can take them, and the second does the rest.
    fuses: bool,
    is_in_program: bool,
}

impl Rewrite for Expander {
    fn inst(&mut self, copier: &mut Copier<'_>, inst: Inst) {
        let (source, is_in_program) = (copier.source, self.is_in_program);
        match source[inst].op {
            Op::Store { value, .. } if self.fuses && !is_in_program => {
                let products = Vec::from_iter(
                    self.products_for(source, inst, value).map(|each| copier.values[&each]),
                );
                let (Op::Store { tensor, at, value }, [first, ..]) =
                    (copier.op(&source[inst].op), &products[..])
                else {
                    return copier.copy(inst, self);
                };
                let kernel = copier.builder.kernel();
                copier.builder.site =
                    kernel[*first].inst.map_or(source[inst].site, |product| kernel[product].site);
                Writer { b: &mut copier.builder, is_in_program }.by_blocks(
                    self.threads,
                    &products,
                    value,
                    &mut Canvas::Tensor { tensor, at },
                );
            }
            Op::Product(Product { left, .. })
                if !self.fuses && (!is_in_program || source.ty(left).shape.len() > 2) =>
            {
                copier.copy(inst, self);
                let result = source[inst].results[0];
                let whole = copier.values[&result];
                let mut w = Writer { b: &mut copier.builder, is_in_program };
                let ty = w.b.ty(whole).clone();
                let (all, mut canvas) = (Subscript::whole(&ty.shape), w.temporary("product", ty));
                w.by_blocks(self.threads, &[whole], whole, &mut canvas);
                let sums = w.read(&canvas, &all);
                copier.bind(result, sums);
            }
            ref op => {
                self.is_in_program |= matches!(op, Op::Parallel { .. });
                copier.copy(inst, self);
                self.is_in_program = is_in_program;
            }
        }
    }
}

impl Expander {
    /// The products that serve nothing but the element-wise work that gives `store` its `value`.
    fn products_for<'k>(
        &self,
        kernel: &'k Kernel,
        store: Inst,
        value: Value,
    ) -> impl Iterator<Item = Value> + 'k {
        let block = self.uses.block_of(User::Inst(store));
        let (mut own, mut found, mut pending) =
            (FxHashSet::from_iter([store]), Vec::new(), vec![value]);
        while let Some(value) = pending.pop().filter(|_| own.len() <= MOST_WORK) {
            let is_own = |user: &User| matches!(user, User::Inst(user) if own.contains(user));
            if let Some(inst) = kernel[value].inst
                && matches!(kernel[inst].op, Op::Map(..) | Op::Product(_))
                && self.uses.block_of(User::Inst(inst)) == block
                && self.uses.users(value).iter().all(is_own)
                && own.insert(inst)
            {
                match &kernel[inst].op {
                    Op::Map(_, args) => pending.extend(args),
                    _ => found.push(value),
                }
            }
        }
        found.into_iter()
    }
}

impl Writer<'_> {
    fn operands(&self, product: Value) -> Product {
        let Some(Op::Product(operands)) = self.b.kernel().definition(product) else {
            unreachable!("a product")
        };
        operands.clone()
    }

    /// Writes `value`, which comes element by element from `products`, all over `canvas`.
    fn by_blocks(&mut self, threads: usize, products: &[Value], value: Value, canvas: &mut Canvas) {
        let shape = self.shape(value);
        let (rows, columns) = (self.row_axis(products, &shape), shape.len() - 1);
        let mut shares = vec![Share::Point; shape.len()];
        shares[rows] = block(&shape[rows], ROWS, ROW_MULTIPLE);
        shares[columns] =
            block(&shape[columns], most_columns(&shape[columns], threads), COLUMN_MULTIPLE);

        let others = Vec::from_iter((0..columns).filter(|&axis| axis != rows));
        self.programs(&shape, &shares, |w, at, _| {
            w.each_of(at, &others, canvas, &mut |w, at, canvas| {
                let mut parts = Parts::default();
                for &product in products {
                    let Product { left, right } = w.operands(product);
                    let depth = run(0.into(), w.shape(left).swap_remove(columns));
                    let left_at = [&at[..columns], std::slice::from_ref(&depth)].concat();
                    let mut right_at = [&at[..columns - 1], &[at[columns].clone(), depth]].concat();
                    if rows + 1 < columns {
                        right_at[rows] = Subscript::Point(0.into());
                    }
                    let (left, right) =
                        (w.reused_part(left, &left_at), w.reused_part(right, &right_at));
                    parts.add(product, at, w.b.value(Op::Product(Product { left, right })));
                }
                let part = w.part_with(value, at, &mut parts);
                w.write(canvas, at, part);
            });
        });
    }

    /// The axis whose positions all meet the same right operand. In a batch of single rows, that is the batch.
    fn row_axis(&self, products: &[Value], shape: &[Sym]) -> usize {
        let own = shape.len() - 2;
        let is_shared = |&axis: &usize| {
            products
                .iter()
                .all(|&product| is_repeated(self.b.kernel(), self.operands(product).right, axis))
        };
        // Position 0 stands for all, so the axis must have one. Programs see to that.
        let candidates = (0..own).filter(is_shared).filter(|_| !self.is_in_program);
        candidates
            .chain([own])
            .max_by_key(|&axis| shape[axis].as_constant().unwrap_or(ROWS).min(ROWS))
            .unwrap_or(own)
    }
}

/// A single row still makes two programs for each thread.
fn most_columns(length: &Sym, threads: usize) -> i64 {
    match threads {
        0 | 1 => COLUMNS,
        _ => (length.as_constant().unwrap_or(2 * COLUMNS) / (2 * threads as i64))
            .clamp(LEAST_COLUMNS, COLUMNS),
    }
}

/// Blocks of up to `most`, and nearly equal ones if the length is known.
fn block(length: &Sym, most: i64, multiple: i64) -> Share {
    let share = |total: i64, parts: i64| (total + parts - 1) / parts;
    match length.as_constant() {
        Some(length @ 1..) if length <= most => Share::Block(length.into()),
        Some(length @ 1..) => {
            Share::Block((share(share(length, share(length, most)), multiple) * multiple).into())
        }
        _ => Share::Block((share(most, multiple) * multiple).into()),
    }
}

/// Whether `value` is plainly the same all along `axis`.
fn is_repeated(kernel: &Kernel, value: Value, axis: usize) -> bool {
    matches!(kernel.definition(value), Some(Op::Broadcast { axes, .. }) if !axes.contains(&axis))
}
