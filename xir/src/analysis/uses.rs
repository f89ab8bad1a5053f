//! Use-def chains, and where each instruction lies.

use crate::ir::{Block, Inst, Kernel, Op, Value};
use cranelift_entity::SecondaryMap;
use std::ops::Range;

/// One use of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Inst(Inst),
    Yield(Block),
}

/// Positions count instructions and ends of blocks in the order of the text.
#[derive(Default)]
pub struct Uses {
    users: SecondaryMap<Value, Vec<User>>,
    positions: SecondaryMap<Inst, u32>,
    spans: SecondaryMap<Block, Range<u32>>,
    inst_blocks: SecondaryMap<Inst, Option<Block>>,
    value_blocks: SecondaryMap<Value, Option<Block>>,
    owners: SecondaryMap<Block, Option<Inst>>,
}

impl Uses {
    pub fn of(kernel: &Kernel) -> Self {
        let mut uses = Self::default();
        uses.scan(kernel, kernel.body, &mut 0);
        uses
    }

    fn scan(&mut self, kernel: &Kernel, block: Block, next: &mut u32) {
        let start = *next;
        kernel[block].params.iter().for_each(|&param| self.value_blocks[param] = Some(block));
        for &inst in &kernel[block].insts {
            self.positions[inst] = *next;
            *next += 1;
            self.inst_blocks[inst] = Some(block);
            for value in kernel[inst].op.uses() {
                self.users[value].push(User::Inst(inst));
            }
            for inner in kernel[inst].op.blocks() {
                self.owners[inner] = Some(inst);
                self.scan(kernel, inner, next);
            }
            kernel[inst].results.iter().for_each(|&result| self.value_blocks[result] = Some(block));
        }
        kernel[block].yields.iter().for_each(|&value| self.users[value].push(User::Yield(block)));
        *next += 1;
        self.spans[block] = start..*next;
    }

    /// In order of position, once for each mention.
    pub fn users(&self, value: Value) -> &[User] {
        &self.users[value]
    }

    pub fn position(&self, user: User) -> u32 {
        match user {
            User::Inst(inst) => self.positions[inst],
            User::Yield(block) => self.spans[block].end - 1,
        }
    }

    /// The positions inside a block, its end included.
    pub fn span(&self, block: Block) -> Range<u32> {
        self.spans[block].clone()
    }

    pub fn block_of(&self, user: User) -> Block {
        match user {
            User::Inst(inst) => self.inst_blocks[inst].expect("a placed instruction"),
            User::Yield(block) => block,
        }
    }

    pub fn defining_block(&self, value: Value) -> Block {
        self.value_blocks[value].expect("a placed value")
    }

    /// The blocks around `user`, innermost first, each with the instruction that owns it.
    pub fn enclosing(&self, user: User) -> impl Iterator<Item = (Block, Inst)> {
        let owned = |block: Block| Some((block, self.owners[block]?));
        std::iter::successors(owned(self.block_of(user)), move |&(_, owner)| {
            owned(self.block_of(User::Inst(owner)))
        })
    }

    /// The body of the outermost `For` that repeats `user` but not the definition of `value`.
    pub fn loop_between(&self, kernel: &Kernel, value: Value, user: User) -> Option<Block> {
        let home = self.span(self.defining_block(value)).end - 1;
        (self.enclosing(user))
            .take_while(|&(block, _)| !self.span(block).contains(&home))
            .filter(|&(_, owner)| matches!(kernel[owner].op, Op::For { .. }))
            .map(|(block, _)| block)
            .last()
    }
}
