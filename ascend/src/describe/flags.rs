//! Derives a kernel's flags and barriers from its dependences.
//!
//! A forward analysis keeps, for the latest read and write of each slot by each pipe, the set of
//! pipes that have been made to wait for it. Each access that finds its pipe missing from such a set
//! gets a flag or a barrier just before it, as late as can be, so that pipes overlap. Then each one
//! is moved out of its loop if that is enough, and dropped if the others imply it.
//!
//! With double buffers, trip `i + 2` reuses the slots of trip `i`. A flag just before its load would
//! also wait for trip `i + 1`. So such a dependence gets a *handover*: a flag for each side, which
//! is set as a trip ends and waited for as the next on that side begins.

use super::{Pipe, Slot, Statement, Tensor};
use rustc_hash::FxHashMap;

const PIPES: [Pipe; 4] = [Pipe::S, Pipe::V, Pipe::Mte2, Pipe::Mte3];
/// A stand-in slot for values that scalar code has read from UB. The vendor's samples put a flag
/// between such a read and a vector instruction that takes the value.
const SCALAR_OPERAND: &str = "a scalar operand";

type Handovers = Vec<(Pipe, Pipe)>;

/// The kernel may touch an element of a `watched` tensor twice.
pub fn derive(
    mut body: Vec<Statement>,
    slots: &[Slot],
    watched: &[Tensor],
) -> (Vec<Statement>, Handovers) {
    let places = &Places::new(slots, watched);
    let mut handovers = Handovers::new();
    places.add_evident_barriers(&mut body);

    let mut last = None;
    while let Some(hazard) = places.first_hazard(&body, &handovers) {
        let Hazard { path, from, to, place, .. } = hazard;
        if hazard.spans_turns && from != to && from != Pipe::S && !handovers.contains(&(from, to)) {
            handovers.push((from, to));
            continue;
        }
        // A loop's condition can only be guarded from outside, which is no use against its body.
        assert_ne!(last.as_ref(), Some(&(path.len(), from, to, place, hazard.at_head)));
        last = hazard.at_head.then_some((path.len(), from, to, place, true));
        insert(&mut body, &path, Statement::Order { from, to, guards: "?".into() });
    }

    while places.improve(&mut body, &handovers) {}
    for at in (0..handovers.len()).rev() {
        let handover = handovers.remove(at);
        if places.first_hazard(&body, &handovers).is_some() {
            handovers.insert(at, handover);
        }
    }
    (body, handovers)
}

/// What the analysis follows: the slots, the watched tensors, and scalar operands.
struct Places<'a> {
    slots: &'a [Slot],
    by_buffer: FxHashMap<usize, usize>,
    watched: &'a [Tensor],
    names: Vec<String>,
}

impl<'a> Places<'a> {
    fn new(slots: &'a [Slot], watched: &'a [Tensor]) -> Self {
        let by_buffer = slots.iter().enumerate().map(|(at, slot)| (slot.buffer.number, at));
        let names = (slots.iter().map(|slot| slot.buffer.name.clone()))
            .chain(watched.iter().map(|tensor| tensor.name() + "Gm"))
            .chain([SCALAR_OPERAND.into()]);
        Self { slots, by_buffer: by_buffer.collect(), watched, names: names.collect() }
    }

    fn of_tensor(&self, tensor: Tensor) -> Option<usize> {
        self.watched.iter().position(|&each| each == tensor).map(|at| self.slots.len() + at)
    }

    fn scalar_operand(&self) -> usize {
        self.names.len() - 1
    }

    /// Drops each order that the others imply, or else moves it out of all the loops that it can leave. Gives whether
    /// any moved, and so may now imply others.
    fn improve(&self, body: &mut Vec<Statement>, handovers: &[(Pipe, Pipe)]) -> bool {
        // A change shifts the paths after it, so they go backwards.
        let (mut paths, mut has_moved) = (orders(body), false);
        while let Some(mut path) = paths.pop() {
            let mut order = remove(body, &path);
            let Some(hazard) = self.first_hazard(body, handovers) else { continue };
            if let Statement::Order { guards, .. } = &mut order {
                guards.clone_from(&self.names[hazard.place]);
            }
            while let Some(outer) = enclosing_loop(body, &path) {
                insert(body, &outer, order);
                let is_enough = self.first_hazard(body, handovers).is_none();
                order = remove(body, &outer);
                if !is_enough {
                    break;
                }
                (path, has_moved) = (outer, true);
            }
            insert(body, &path, order);
            let inside = paths.iter_mut().filter(|each| each.starts_with(&path));
            inside.for_each(|each| each[path.len() - 1] += 1);
        }
        has_moved
    }

    /// The launch decides whether buffers have one side or two, so both must be safe.
    fn first_hazard(&self, body: &[Statement], handovers: &[(Pipe, Pipe)]) -> Option<Hazard> {
        let has_sides = self.slots.iter().any(|slot| slot.alternates);
        [true, false].into_iter().skip(usize::from(!has_sides)).find_map(|is_double| {
            let mut waits = Waits(vec![[[SETTLED; 2]; 4]; 2 * self.names.len()]);
            let mut analysis =
                Analysis { places: self, handovers, is_double, entries: Default::default() };
            analysis.block(&mut waits, body, &mut Vec::new()).err()
        })
    }

    fn accesses(&self, statement: &Statement) -> Vec<Access> {
        let mut accesses = Vec::new();
        let mut list = |statement: &Statement| {
            let mut add = |place, pipe, writes| accesses.push(Access { place, pipe, writes });
            statement.touches(&mut |view, pipe, writes| {
                add(self.by_buffer[&view.resolved().buffer.number], pipe, writes);
            });
            match statement {
                Statement::Transfer(copy)
                    if let Some(place) = self.of_tensor(copy.global.tensor) =>
                {
                    add(place, copy.pipe(), !copy.is_load);
                }
                Statement::Vector(each)
                    if each.scalar.as_ref().is_some_and(|it| it.comes_from_ub()) =>
                {
                    add(self.scalar_operand(), Pipe::V, false);
                }
                _ => {}
            }
        };
        match statement {
            Statement::Disjoint(_) => statement.walk(&mut list),
            _ => list(statement),
        }
        accesses
    }

    /// Most barriers stand between two neighbouring instructions, and need no search.
    fn add_evident_barriers(&self, block: &mut Vec<Statement>) {
        let mut earlier = Vec::new();
        for mut statement in std::mem::take(block) {
            let own = self.accesses(&statement);
            let depends = |a: &Access| {
                let conflicts = |b: &Access| a.place == b.place && (a.writes || b.writes);
                earlier.iter().any(conflicts)
            };
            let is_vector = own.iter().all(|access| access.pipe == Pipe::V);
            if is_vector && own.iter().any(depends) {
                block.push(Statement::Order { from: Pipe::V, to: Pipe::V, guards: String::new() });
            }
            if !matches!(statement, Statement::Disjoint(_)) {
                statement.blocks_mut().into_iter().for_each(|each| self.add_evident_barriers(each));
            }
            earlier = if is_vector { own } else { Vec::new() };
            block.push(statement);
        }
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

/// Those that are not evident, in order.
fn orders(body: &[Statement]) -> Vec<Path> {
    let mut paths = Vec::new();
    for (at, statement) in body.iter().enumerate() {
        if matches!(statement, Statement::Order { guards, .. } if !guards.is_empty()) {
            paths.push(vec![at]);
        }
        for (which, block) in statement.blocks().into_iter().enumerate() {
            paths.extend(orders(block).into_iter().map(|rest| [vec![at, which], rest].concat()));
        }
    }
    paths
}

struct Hazard {
    path: Path,
    from: Pipe,
    to: Pipe,
    place: usize,
    /// In a loop's condition, on a later trip.
    at_head: bool,
    /// Whether the earlier access was in an earlier trip, to a slot that alternates.
    spans_turns: bool,
}

#[derive(Clone, Copy)]
struct Access {
    place: usize,
    pipe: Pipe,
    writes: bool,
}

/// What comes after an access: a bit for each pipe, one for the end of its trip, and for each
/// handover one for the flag of this side and one for that of the other.
type Followers = u32;

const SETTLED: Followers = !0;
const TURN_ENDED: Followers = 1 << 4;
const THIS_SIDE: Followers = 0x5555_5500;

fn bit(pipe: Pipe) -> Followers {
    1 << pipe as u8
}

fn flag_bit(handover: usize) -> Followers {
    1 << (8 + 2 * handover)
}

/// By place, pipe and whether it wrote: the followers of the latest such access. The second half is
/// for the other side of each slot.
#[derive(Clone, PartialEq)]
struct Waits(Vec<[[Followers; 2]; 4]>);

impl Waits {
    fn sets(&mut self) -> &mut [Followers] {
        self.0.as_flattened_mut().as_flattened_mut()
    }

    fn meet(&mut self, other: &Self) {
        let theirs = other.0.as_flattened().as_flattened();
        self.sets().iter_mut().zip(theirs).for_each(|(mine, theirs)| *mine &= theirs);
    }

    /// `follower` comes after all that has the follower `earlier`.
    fn pass_on(&mut self, earlier: Followers, follower: Followers) {
        for set in self.sets() {
            *set |= if *set & earlier != 0 { follower } else { 0 };
        }
    }

    /// `follower` comes after all that `from` has done or waited for.
    fn follow(&mut self, from: Pipe, follower: Followers) {
        self.pass_on(bit(from), follower);
        for place in &mut self.0 {
            place[from as usize] = place[from as usize].map(|set| set | follower);
        }
    }
}

struct Analysis<'a> {
    places: &'a Places<'a>,
    handovers: &'a [(Pipe, Pipe)],
    is_double: bool,
    /// Where each loop settled when last it ran. Starting there spares a nest twice the trips for each level.
    entries: FxHashMap<Path, Waits>,
}

type Safe = Result<(), Hazard>;

impl Analysis<'_> {
    fn block(&mut self, waits: &mut Waits, block: &[Statement], path: &mut Path) -> Safe {
        for (at, statement) in block.iter().enumerate() {
            path.push(at);
            self.statement(waits, statement, path)?;
            path.pop();
        }
        Ok(())
    }

    fn inner(
        &mut self,
        waits: &mut Waits,
        which: usize,
        block: &[Statement],
        path: &mut Path,
    ) -> Safe {
        path.push(which);
        self.block(waits, block, path)?;
        path.pop();
        Ok(())
    }

    fn statement(&mut self, waits: &mut Waits, statement: &Statement, path: &mut Path) -> Safe {
        self.perform(waits, statement, path)?;
        match statement {
            &Statement::Order { from, to, .. } => waits.follow(from, bit(to)),
            Statement::Return => waits.0.fill([[SETTLED; 2]; 4]),
            Statement::Apart(tensors) => {
                let places = tensors.iter().filter_map(|&tensor| self.places.of_tensor(tensor));
                places.for_each(|place| waits.0[place] = [[SETTLED; 2]; 4]);
            }
            Statement::If { then, otherwise, .. } => {
                let mut other = waits.clone();
                self.inner(waits, 0, then, path)?;
                self.inner(&mut other, 1, otherwise, path)?;
                waits.meet(&other);
            }
            &Statement::Loop { may_be_empty, alternates, ref body, .. } => {
                if let Some(settled) = self.entries.get(path) {
                    waits.meet(settled);
                }
                let mut entry = waits.clone();
                loop {
                    if alternates {
                        self.begin_turn(waits);
                    }
                    self.inner(waits, 0, body, path)?;
                    if alternates {
                        self.end_turn(waits);
                    }
                    self.perform(waits, statement, path)
                        .map_err(|h| Hazard { at_head: true, ..h })?;
                    let mut next = entry.clone();
                    next.meet(waits);
                    if next == entry {
                        break;
                    }
                    (entry, *waits) = (next.clone(), next);
                }
                if may_be_empty {
                    waits.clone_from(&entry);
                }
                self.entries.insert(path.clone(), entry);
            }
            _ => {}
        }
        Ok(())
    }

    fn begin_turn(&self, waits: &mut Waits) {
        for (at, &(_, to)) in self.handovers.iter().enumerate() {
            waits.pass_on(flag_bit(at), bit(to));
        }
    }

    fn end_turn(&self, waits: &mut Waits) {
        for (at, &(from, _)) in self.handovers.iter().enumerate() {
            waits.follow(from, flag_bit(at));
        }
        waits.sets().iter_mut().for_each(|set| *set |= TURN_ENDED);
        if !self.is_double {
            return;
        }
        for set in waits.sets() {
            let (own, other) = (*set & THIS_SIDE, *set & THIS_SIDE << 1);
            *set = *set ^ own ^ other | own << 1 | other >> 1;
        }
        let other_side = self.places.names.len();
        for (place, _) in self.places.slots.iter().enumerate().filter(|(_, slot)| slot.alternates) {
            waits.0.swap(place, other_side + place);
        }
    }

    fn perform(&self, waits: &mut Waits, statement: &Statement, path: &Path) -> Safe {
        let accesses = self.places.accesses(statement);
        for &Access { place, pipe: to, writes } in &accesses {
            // A wait for another pipe often makes a barrier needless, so the own pipe comes last.
            for from in PIPES.into_iter().filter(|&from| from != to).chain([to]) {
                let conflicting = &waits.0[place][from as usize][usize::from(!writes)..];
                if let Some(set) = conflicting.iter().find(|&set| set & bit(to) == 0) {
                    let alternates = self.places.slots.get(place).is_some_and(|it| it.alternates);
                    let (path, spans_turns) = (path.clone(), alternates && set & TURN_ENDED != 0);
                    return Err(Hazard { path, from, to, place, at_head: false, spans_turns });
                }
            }
        }
        for Access { place, pipe, writes } in accesses {
            // Only the scalar pipe orders itself.
            waits.0[place][pipe as usize][usize::from(writes)] = bit(pipe) & bit(Pipe::S);
            if pipe == Pipe::S && !writes {
                waits.0[self.places.scalar_operand()][pipe as usize][1] = bit(Pipe::S);
            }
        }
        Ok(())
    }
}
