//! A repeated call neither compiles nor touches the heap.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use tilex::{Kernel, Options, Source, View};

thread_local! {
    static BLOCKS_TAKEN: Cell<usize> = const { Cell::new(0) };
}

struct Tally;

#[global_allocator]
static ALLOCATOR: Tally = Tally;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Tally {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BLOCKS_TAKEN.set(BLOCKS_TAKEN.get() + 1);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn calls_at_new_lengths_allocate_nothing() {
    let source = Source::library("rmsnorm").unwrap();
    let rmsnorm = Kernel::new(&source, &Options::new().threads(1)).unwrap();
    let (ones, mut y) = ([1f32; 300], [0f32; 300]);
    let mut call_twice = |length: usize| {
        let x = View::new(&ones[..length], &[length]).unwrap();
        let y = View::new_mut(&mut y[..length], &[length]).unwrap();
        rmsnorm.call().arg(x).arg(x).arg(y).arg(1e-6).run().unwrap();
        rmsnorm.call().arg(y).named("w", x).named("y", y).run().unwrap();
    };
    call_twice(300);
    let before = BLOCKS_TAKEN.get();
    (1..300).for_each(call_twice);
    assert_eq!(BLOCKS_TAKEN.get(), before);
}
