//! Derives a kernel's flags and barriers from its dependences.
//!
//! A forward analysis keeps, for the latest read and write of each buffer by each pipe, the set of
//! pipes that have been made to wait for it. Each access that finds its pipe missing from such a set
//! gets a flag or a barrier just before it, as late as can be, so that pipes overlap. Then each one
//! is moved out of its loop if that is enough, and dropped if the others imply it.

use super::{Buffer, Node, Pipe, Statement};
use std::sync::Arc;

const PIPES: [Pipe; 4] = [Pipe::S, Pipe::V, Pipe::Mte2, Pipe::Mte3];
/// A stand-in buffer for values that scalar code has read from UB. The vendor's samples put a flag
/// between such a read and a vector instruction that takes the value.
const SCALAR_OPERAND: &str = "a scalar operand";

pub fn derive(mut body: Vec<Statement>, buffers: &[Arc<Buffer>]) -> Vec<Statement> {
    let mut names: Vec<_> = buffers.iter().map(|buffer| buffer.name).collect();
    names.push(SCALAR_OPERAND);
    let first_hazard = |body: &[Statement]| {
        let mut waits = Waits(vec![[[EVERY_PIPE; 2]; 4]; names.len()]);
        waits.block(body, &mut Vec::new()).err()
    };

    let mut last = None;
    while let Some(hazard) = first_hazard(&body) {
        let Hazard { path, from, to, .. } = &hazard;
        let order = Statement::Order { from: *from, to: *to, guards: "" };
        // A loop's condition can only be guarded from outside, which is no use against its body.
        assert_ne!(last.as_ref(), Some(&(path.len(), *from, *to, hazard.buffer, hazard.at_head)));
        last = hazard.at_head.then_some((path.len(), *from, *to, hazard.buffer, true));
        insert(&mut body, path, order);
    }

    // The deepest first: those run most often.
    'improve: loop {
        for path in orders(&body) {
            let mut trial = body.clone();
            let order = remove(&mut trial, &path);
            let Some(hazard) = first_hazard(&trial) else {
                body = trial;
                continue 'improve;
            };
            let (block, at) = locate(&mut body, &path);
            if let Statement::Order { guards, .. } = &mut block[at] {
                *guards = names[hazard.buffer];
            }
            if let Some(outer) = enclosing_loop(&mut trial, &path) {
                insert(&mut trial, &outer, order);
                if first_hazard(&trial).is_none() {
                    body = trial;
                    continue 'improve;
                }
            }
        }
        return body;
    }
}

/// The way to a statement: its position, then which of its blocks, the position there, and so on.
type Path = Vec<usize>;

fn locate<'a>(block: &'a mut Vec<Statement>, path: &[usize]) -> (&'a mut Vec<Statement>, usize) {
    let [at, which, rest @ ..] = path else { return (block, path[0]) };
    match (&mut block[*at], which) {
        (Statement::Loop { body, .. } | Statement::If { then: body, .. }, 0)
        | (Statement::If { otherwise: body, .. }, _) => locate(body, rest),
        _ => panic!("a path leads through loops and branches"),
    }
}

fn insert(body: &mut Vec<Statement>, path: &[usize], statement: Statement) {
    let (block, at) = locate(body, path);
    block.insert(at, statement);
}

fn remove(body: &mut Vec<Statement>, path: &[usize]) -> Statement {
    let (block, at) = locate(body, path);
    block.remove(at)
}

fn enclosing_loop(body: &mut Vec<Statement>, path: &[usize]) -> Option<Path> {
    (1..path.len() - 1).rev().step_by(2).map(|len| path[..len].to_vec()).find(|outer| {
        let (block, at) = locate(body, outer);
        matches!(block[at], Statement::Loop { .. })
    })
}

fn orders(body: &[Statement]) -> Vec<Path> {
    let mut paths = Vec::new();
    for (at, statement) in body.iter().enumerate() {
        if matches!(statement, Statement::Order { .. }) {
            paths.push(vec![at]);
        }
        for (which, block) in statement.blocks().into_iter().enumerate() {
            paths.extend(orders(block).into_iter().map(|rest| [vec![at, which], rest].concat()));
        }
    }
    paths.sort_by_key(|path| std::cmp::Reverse(path.len()));
    paths
}

struct Hazard {
    path: Path,
    from: Pipe,
    to: Pipe,
    buffer: usize,
    /// In a loop's condition, on a later trip.
    at_head: bool,
}

#[derive(Clone, Copy)]
struct BufferUse {
    buffer: usize,
    pipe: Pipe,
    writes: bool,
}

const EVERY_PIPE: u8 = 0b1111;

fn bit(pipe: Pipe) -> u8 {
    1 << pipe as u8
}

/// By buffer, pipe and whether it wrote: the pipes that wait for the latest such access.
#[derive(Clone, PartialEq)]
struct Waits(Vec<[[u8; 2]; 4]>);

impl Waits {
    fn sets(&mut self) -> impl Iterator<Item = (Pipe, &mut u8)> {
        let by_pipe = self.0.iter_mut().flat_map(|buffer| PIPES.into_iter().zip(buffer));
        by_pipe.flat_map(|(pipe, sets)| sets.iter_mut().map(move |set| (pipe, set)))
    }

    fn meet(&mut self, mut other: Self) {
        self.sets().zip(other.sets()).for_each(|((_, mine), (_, theirs))| *mine &= *theirs);
    }

    fn block(&mut self, block: &[Statement], path: &mut Path) -> Result<(), Hazard> {
        for (at, statement) in block.iter().enumerate() {
            path.push(at);
            self.statement(statement, path)?;
            path.pop();
        }
        Ok(())
    }

    fn inner(&mut self, which: usize, block: &[Statement], path: &mut Path) -> Result<(), Hazard> {
        path.push(which);
        self.block(block, path)?;
        path.pop();
        Ok(())
    }

    fn statement(&mut self, statement: &Statement, path: &mut Path) -> Result<(), Hazard> {
        self.perform(statement, path)?;
        match statement {
            &Statement::Order { from, to, .. } => {
                let is_before = |pipe, set: u8| pipe == from || set & bit(from) != 0;
                let reached = self.sets().filter(|(pipe, set)| is_before(*pipe, **set));
                reached.for_each(|(_, set)| *set |= bit(to));
            }
            Statement::If { then, otherwise, .. } => {
                let mut other = self.clone();
                self.inner(0, then, path)?;
                other.inner(1, otherwise, path)?;
                self.meet(other);
            }
            Statement::Loop { may_be_empty, body, .. } => {
                let mut entry = self.clone();
                loop {
                    self.inner(0, body, path)?;
                    self.perform(statement, path).map_err(|h| Hazard { at_head: true, ..h })?;
                    let mut next = entry.clone();
                    next.meet(self.clone());
                    if next == entry {
                        break;
                    }
                    (entry, *self) = (next.clone(), next);
                }
                if *may_be_empty {
                    *self = entry;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn perform(&mut self, statement: &Statement, path: &Path) -> Result<(), Hazard> {
        let operands = self.0.len() - 1;
        let mut accesses = Vec::new();
        match statement {
            Statement::Disjoint(_) => {
                statement.walk(&mut |each| list(each, operands, &mut accesses))
            }
            _ => list(statement, operands, &mut accesses),
        }
        for &BufferUse { buffer, pipe: to, writes } in &accesses {
            for from in PIPES {
                let [read, written] = self.0[buffer][from as usize].map(|set| set & bit(to) == 0);
                if written || read && writes {
                    return Err(Hazard { path: path.clone(), from, to, buffer, at_head: false });
                }
            }
        }
        for BufferUse { buffer, pipe, writes } in accesses {
            // Only the scalar pipe orders itself.
            self.0[buffer][pipe as usize][usize::from(writes)] = bit(pipe) & bit(Pipe::S);
            if pipe == Pipe::S && !writes {
                self.0[operands][pipe as usize][1] = bit(Pipe::S);
            }
        }
        Ok(())
    }
}

fn list(statement: &Statement, operands: usize, accesses: &mut Vec<BufferUse>) {
    let mut add = |buffer, pipe, writes| accesses.push(BufferUse { buffer, pipe, writes });
    let assigned = match statement {
        Statement::Assign { target, .. } => Some(target.node()),
        _ => None,
    };
    for scalar in statement.scalars() {
        scalar.walk(&mut |node| {
            if let Node::Local(view) = node {
                add(view.buffer.number, Pipe::S, assigned == Some(node));
            }
        });
    }
    match statement {
        Statement::Transfer(copy) => {
            let pipe = if copy.is_load { Pipe::Mte2 } else { Pipe::Mte3 };
            add(copy.local.buffer.number, pipe, copy.is_load);
        }
        Statement::Vector(instruction) => {
            instruction.sources.iter().for_each(|view| add(view.buffer.number, Pipe::V, false));
            let written = instruction.scratch.iter().chain([&instruction.to]);
            written.for_each(|view| add(view.buffer.number, Pipe::V, true));
            if instruction.scalar.as_ref().is_some_and(|scalar| scalar.comes_from_ub()) {
                add(operands, Pipe::V, false);
            }
        }
        _ => {}
    }
}
