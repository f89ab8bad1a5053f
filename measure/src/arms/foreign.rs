//! Calls the native entries of other people's libraries. Every argument is a pointer.
//!
//! Nothing can show that such code is sound: naming it in an experiment is the user's word for it.
#![allow(unsafe_code)]

use super::{Bench, Timed, clocked, scratch};
use crate::boundary::Native;
use crate::error::refuse;
use crate::peers::{EntryCall, Pointer};
use crate::{Error, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};
use memmap2::MmapRaw;
use std::ffi::c_int;
use std::path::{Path, PathBuf};

const ARGUMENTS_LIMIT: usize = 16;

type Entry = unsafe extern "C" fn();

/// The calls that together make one run of a peer.
pub struct Entries {
    pub preload: Vec<PathBuf>,
    /// The bytes of each scratch buffer.
    pub scratch: Vec<usize>,
    pub calls: Vec<EntryCall>,
}

pub struct Called {
    calls: Vec<(Entry, Vec<*mut u8>)>,
    // What the arguments point to.
    scratch: Vec<MmapRaw>,
    descriptors: Vec<MmapRaw>,
}

impl Called {
    pub fn new(entries: &Entries, bench: &Bench) -> Result<Self> {
        for path in &entries.preload {
            open(path, RTLD_GLOBAL)?.into_raw();
        }
        let scratch = entries.scratch.iter().map(|&bytes| scratch(bytes)).collect::<Result<_>>()?;
        let mut called = Self { calls: Vec::new(), scratch, descriptors: Vec::new() };
        for EntryCall { library: path, symbol, arguments } in &entries.calls {
            if arguments.len() > ARGUMENTS_LIMIT {
                refuse!("`{symbol}` takes more than the limit of {ARGUMENTS_LIMIT} arguments");
            }
            let library = open(path, RTLD_LOCAL)?;
            // SAFETY: the type is a placeholder, which `invoke` replaces.
            let Ok(entry) = (unsafe { library.get::<Entry>(symbol.as_bytes()) }) else {
                refuse!("{} does not export `{symbol}`; declare it extern \"C\"", path.display());
            };
            let arguments = arguments.iter().map(|pointer| called.resolve(pointer, bench));
            let arguments = arguments.collect::<Result<_>>()?;
            called.calls.push((*entry, arguments));
            // Libraries stay loaded, since few are written to be unloaded.
            library.into_raw();
        }
        Ok(called)
    }

    fn resolve(&mut self, pointer: &Pointer, bench: &Bench) -> Result<*mut u8> {
        let tensors = || bench.case.tensors.iter().enumerate();
        let named = |name: &String| tensors().find(|(_, tensor)| tensor.name == *name);
        let found = match pointer {
            Pointer::Tensor { name, offset } => named(name)
                .filter(|(_, tensor)| *offset < tensor.bytes())
                .map(|(number, _)| bench.arena.address(number).wrapping_add(*offset)),
            Pointer::Scratch { number, offset } => (self.scratch.get(*number))
                .filter(|buffer| *offset < buffer.len())
                .map(|buffer| buffer.as_mut_ptr().wrapping_add(*offset)),
            Pointer::Halide { name, shape } => match named(name) {
                Some((number, tensor)) if tensor.elements() == shape.iter().product::<usize>() => {
                    Some(self.describe(bench.arena.address(number), shape)?)
                }
                _ => None,
            },
        };
        found.ok_or_else(|| Error("an entry's arguments do not fit the case's tensors".into()))
    }

    /// Makes a `halide_buffer_t` for a dense f32 tensor.
    fn describe(&mut self, host: *mut u8, shape: &[usize]) -> Result<*mut u8> {
        #[repr(C)]
        struct Buffer {
            device: [u64; 2],
            host: *mut u8,
            flags: u64,
            /// The kind of number, its bits, and its lanes as a `u16`.
            element: [u8; 4],
            rank: i32,
            axes: *mut Axis,
            padding: usize,
        }
        /// Its least index, extent, stride and flags.
        type Axis = [i32; 4];

        let memory = scratch(size_of::<Buffer>() + shape.len() * size_of::<Axis>())?;
        let buffer = memory.as_mut_ptr().cast::<Buffer>();
        let (axes, rank) = (buffer.wrapping_add(1).cast::<Axis>(), shape.len() as i32);
        let (device, element, mut stride) = ([0; 2], [2, 32, 1, 0], 1);
        // SAFETY: the memory is aligned, and has room for the buffer and its axes.
        unsafe {
            buffer.write(Buffer { device, host, flags: 0, element, rank, axes, padding: 0 });
            for (axis, &length) in shape.iter().rev().enumerate() {
                axes.add(axis).write([0, length as i32, stride as i32, 0]);
                stride *= length;
            }
        }
        self.descriptors.push(memory);
        Ok(buffer.cast())
    }
}

fn open(path: &Path, scope: c_int) -> Result<Library> {
    // SAFETY: see the module's comment.
    unsafe { Library::open(Some(path), RTLD_NOW | scope) }.map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        Error(format!("cannot load {}: {cause}", path.display()))
    })
}

impl Timed<Native> for Called {
    fn time(&mut self, _: &mut Bench, calls: u64, batches: usize) -> Result<Vec<u64>> {
        clocked(calls, batches, || {
            for (entry, arguments) in &self.calls {
                // SAFETY: see the module's comment. The tensors are borrowed mutably.
                unsafe { invoke(*entry, arguments) };
            }
            Ok(())
        })
    }
}

/// # Safety
/// `entry` takes exactly these pointers.
#[inline(always)]
unsafe fn invoke(entry: Entry, arguments: &[*mut u8]) {
    macro_rules! by_count {
        () => { unreachable!("an entry has from 1 to {ARGUMENTS_LIMIT} arguments") };
        ($first:ident $($rest:ident)*) => {
            if let &[$first, $($rest),*] = arguments {
                type Typed = unsafe extern "C" fn($first: *mut u8, $($rest: *mut u8),*);
                // SAFETY: the caller's promise.
                unsafe { std::mem::transmute::<Entry, Typed>(entry)($first, $($rest),*) }
            } else {
                by_count!($($rest)*)
            }
        };
    }
    by_count!(a b c d e f g h i j k l m n o p)
}
