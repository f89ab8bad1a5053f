//! Repeats a launch, or the types of its outputs, without checking it all again, when only its
//! tensors' addresses are new.
#![allow(unsafe_code)]

use super::Executable;
use crate::call::{SlotArray, are_apart};
use crate::tensor::Layout;
use crate::{Argument, Launch, Result, Shape, Threads};
use arrayvec::ArrayVec;
use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tilex_abi::{DType, Number};

const MOST_PARAMETERS: usize = 8;
/// Enough for the kernels and shapes that one step of a model goes through.
const PLACES: usize = 32;

thread_local! {
    /// Each thread has its own, so that no call takes a lock.
    static RECENT: RefCell<Box<[Option<CachedLaunch>]>> =
        RefCell::new((0..PLACES).map(|_| None).collect());
    static OUTPUT_SHAPES: RefCell<Box<[Option<CachedOutputs>]>> =
        RefCell::new((0..PLACES).map(|_| None).collect());
}

/// One kernel's claim on the launches that each thread has made lately.
#[derive(Debug)]
pub struct LaunchCache {
    /// No other has it, ever.
    owner: u64,
}

struct CachedLaunch {
    owner: u64,
    arguments: ArrayVec<Outline, MOST_PARAMETERS>,
    slots: SlotArray,
    /// It is followed only by its owner, which it outlives.
    executable: *const Executable,
    repeats: u64,
    most_repeats: u64,
}

/// What the missing outputs of some arguments came to. A launch cannot tell, as the outputs that it
/// was passed may have settled a dim.
struct CachedOutputs {
    owner: u64,
    arguments: Vec<Outline>,
    outputs: Vec<(DType, Shape)>,
}

/// All of an argument but a tensor's address.
enum Outline {
    Missing,
    Number(Number),
    Tensor { layout: Layout, is_written: bool },
}

impl Outline {
    fn of(argument: &Argument, is_written: bool) -> Self {
        match argument {
            Argument::Tensor(view) => Self::Tensor { layout: *view.layout(), is_written },
            Argument::Number(number) => Self::Number(*number),
            Argument::Missing | Argument::Word(_) | Argument::Pair(_) => Self::Missing,
        }
    }

    #[inline]
    fn fits(&self, argument: &Argument) -> bool {
        match (self, argument) {
            (Self::Missing, Argument::Missing) => true,
            (Self::Number(Number::Float(old)), Argument::Number(Number::Float(new))) => {
                old.to_bits() == new.to_bits()
            }
            (Self::Number(old), Argument::Number(new)) => old == new,
            (Self::Tensor { layout, is_written }, Argument::Tensor(view)) => {
                (view.is_writable() || !is_written) && layout.is_same(view.layout())
            }
            _ => false,
        }
    }
}

#[inline]
fn all_fit(outlines: &[Outline], given: &[Argument]) -> bool {
    outlines.len() == given.len()
        && outlines.iter().zip(given).all(|(outline, argument)| outline.fits(argument))
}

impl Default for LaunchCache {
    fn default() -> Self {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        Self { owner: OWNERS.fetch_add(1, Relaxed) }
    }
}

impl LaunchCache {
    /// Notes a launch that `executable` has accepted, if it used its arguments as they were given.
    /// It stands for at most `most_repeats` later ones.
    ///
    /// # Safety
    /// `executable` lives as long as `self`, and does not move.
    pub unsafe fn record(&self, launch: &Launch, executable: &Executable, most_repeats: u64) {
        let Some(given) = launch.plain_arguments().filter(|all| all.len() <= MOST_PARAMETERS)
        else {
            return;
        };
        let outline = |(parameter, argument)| Outline::of(argument, launch.writes(parameter));
        let cached = CachedLaunch {
            owner: self.owner,
            arguments: given.iter().enumerate().map(outline).collect(),
            slots: launch.slots().into(),
            executable,
            repeats: 0,
            most_repeats,
        };
        // A thread that is ending has no table.
        let _ = RECENT.try_with(|recent| recent.borrow_mut()[self.place(given)] = Some(cached));
    }

    /// Runs the kernel, if this thread lately ran it on arguments like these.
    #[inline]
    pub fn repeat(&self, given: &[Argument], threads: Threads) -> Option<Result<()>> {
        let attempt = |recent: &RefCell<Box<[Option<CachedLaunch>]>>| {
            let mut recent = recent.borrow_mut();
            let CachedLaunch { arguments, slots, executable, repeats, most_repeats, .. } =
                recent[self.place(given)].as_mut().filter(|each| each.owner == self.owner)?;
            if arguments.len() != given.len() || repeats == most_repeats {
                return None;
            }
            for (parameter, (outline, argument)) in arguments.iter().zip(given).enumerate() {
                if !outline.fits(argument) {
                    return None;
                }
                let Argument::Tensor(view) = argument else { continue };
                let is_written = matches!(outline, Outline::Tensor { is_written: true, .. });
                if is_written && !are_apart(given, parameter) {
                    return None;
                }
                slots[parameter] = view.as_ptr().expose_provenance() as i64;
            }
            *repeats += 1;
            // SAFETY: `record` was promised that the code outlives `self`. It accepted a launch that
            // differed only in its addresses, and as in that one, nothing overlaps what is written.
            Some(unsafe { (**executable).run_unchecked(slots, threads) })
        };
        RECENT.try_with(attempt).ok()?
    }

    /// How often this thread has repeated a launch like this one since it was recorded.
    pub fn repeats_of(&self, launch: &Launch) -> u64 {
        let count = |recent: &RefCell<Box<[Option<CachedLaunch>]>>| {
            let (given, recent) = (launch.plain_arguments()?, recent.borrow());
            let CachedLaunch { owner, arguments, repeats, .. } =
                recent[self.place(given)].as_ref()?;
            (*owner == self.owner && all_fit(arguments, given)).then_some(*repeats)
        };
        RECENT.try_with(count).ok().flatten().unwrap_or(0)
    }

    /// Notes the types of the outputs that `given` lacks.
    pub fn record_outputs(&self, given: &[Argument], outputs: Vec<(DType, Shape)>) {
        let outline = |argument| {
            Outline::of(argument, matches!(argument, Argument::Tensor(view) if view.is_writable()))
        };
        let arguments = given.iter().map(outline).collect();
        let cached = Some(CachedOutputs { owner: self.owner, arguments, outputs });
        let _ = OUTPUT_SHAPES.try_with(|all| all.borrow_mut()[self.place(given)] = cached);
    }

    /// Lends those types to `read`, if this thread lately noted them for arguments like these.
    #[inline]
    pub fn recall_outputs<T>(
        &self,
        given: &[Argument],
        read: impl FnOnce(&[(DType, Shape)]) -> T,
    ) -> Option<T> {
        let attempt = |all: &RefCell<Box<[Option<CachedOutputs>]>>| {
            let all = all.borrow();
            let CachedOutputs { owner, arguments, outputs } = all[self.place(given)].as_ref()?;
            (*owner == self.owner && all_fit(arguments, given)).then(|| read(outputs))
        };
        OUTPUT_SHAPES.try_with(attempt).ok()?
    }

    /// A kernel that takes turns between sizes gets a place for each.
    #[inline]
    fn place(&self, given: &[Argument]) -> usize {
        let size = match given.first() {
            Some(Argument::Tensor(view)) => view.len() as u64,
            _ => 0,
        };
        let mixed = size.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - PLACES.ilog2());
        mixed.wrapping_add(self.owner) as usize % PLACES
    }
}
