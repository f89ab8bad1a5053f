//! An ordinary launch never touches the heap.
#![allow(unsafe_code)]

use crate::launching::{KERNEL, SIGNATURE};
use crate::support::{floats, signature};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use tilex_abi::{Bindings, Number};
use tilex_runtime::{Argument, Call, Threads, View};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes straight to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn allocations_in(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn checking_strided_broadcast_and_in_place_arguments_allocates_nothing() {
    let signature = signature("x: T[*B, 2*H]; c: f32[*B, H]; s: f32[*B, H]; y: Out T[*B, 2*H]");
    let bindings = Bindings::open(&signature);
    let (mut fused, angles) = ([0f32; 240], floats(&[5, 1, 4]));
    let count = allocations_in(|| {
        let fused = View::new_mut(&mut fused, &[240]).unwrap();
        let query: Argument = fused.restride(0, &[5, 2, 8], &[48, 8, 1]).unwrap().into();
        let arguments = [query, angles, angles, query];
        let call = Call::check(&signature, &bindings, &arguments, &[]).unwrap();
        assert_eq!(call.prepare(|_, _| true).unwrap().addressing().in_place[..], [(0, 3)]);
    });
    assert_eq!(count, 0);
}

#[test]
fn a_second_run_reuses_its_workspaces() {
    let bindings = Bindings::open(&SIGNATURE);
    let number = Number::Int(64).into();
    let arguments = [floats(&[500]), floats(&[500]), number, number, number];
    let run = || {
        let call = Call::check(&SIGNATURE, &bindings, &arguments, &[]).unwrap();
        KERNEL.run(&call.prepare(|_, _| false).unwrap(), Threads::ONE).unwrap();
    };
    assert!(allocations_in(run) > 0);
    assert_eq!(allocations_in(run), 0);
}
