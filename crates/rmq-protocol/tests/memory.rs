//! A program of its own, as it counts every allocation.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use rmq_protocol::{Confirms, Properties, Publish};

thread_local!(static ALLOCATED: Cell<isize> = const { Cell::new(0) });

struct Counting;

// SAFETY: all is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        ALLOCATED.set(ALLOCATED.get() - layout.size() as isize);
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_publish_that_is_never_confirmed_holds_no_memory_for_later_ones() {
    let properties = Properties::default();
    let publish = Publish::new("".into(), "key".into(), &properties, "body".into(), true).unwrap();
    let mut confirms = Confirms::default();
    confirms.push(publish.clone(), ());
    let mut allocated_after = |tags| {
        for tag in tags {
            confirms.push(publish.clone(), ());
            confirms.handle_confirm(tag, false, true, |(), _| {});
        }
        ALLOCATED.get()
    };
    assert_eq!(allocated_after(2..100), allocated_after(100..10_000));
    assert_eq!(confirms.into_pending().count(), 1);
}
