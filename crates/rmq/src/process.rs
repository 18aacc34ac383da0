//! State that a forked child must not inherit.

use std::{
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering},
};

use crate::close_on_fork::{after_fork_in_child, after_fork_in_parent, before_fork};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Tells a process from its ancestors, without the system call that a pid takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process(u64);

impl Process {
    pub fn current() -> Self {
        static WATCHING: AtomicBool = AtomicBool::new(false);
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
            // SAFETY: it is registered as the child's handler, together with `before_fork`.
            unsafe { after_fork_in_child() };
        }
        if !WATCHING.load(Ordering::Relaxed) && !WATCHING.swap(true, Ordering::Relaxed) {
            // SAFETY: the child's handler is async-signal-safe.
            unsafe {
                libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(in_child))
            };
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// A value made on first use in each process.
///
/// A child leaks its parent's: the locks in it may be held by threads that are gone, and its
/// runtime is still the parent's. For the same reason this takes no lock itself.
pub struct PerProcess<T> {
    current: AtomicPtr<(Process, T)>,
    make: fn() -> T,
    owned: PhantomData<std::sync::Arc<T>>,
}

impl<T> PerProcess<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), make, owned: PhantomData }
    }

    pub fn get(&self) -> &T {
        loop {
            let seen = self.current.load(Ordering::Acquire);
            // SAFETY: a pointer that was stored is freed only by `drop`, which has `&mut self`.
            if let Some((owner, value)) = unsafe { seen.as_ref() }
                && owner.is_current()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((Process::current(), (self.make)())));
            let swap =
                self.current.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire);
            if swap.is_err() {
                // SAFETY: another thread won, so `fresh` was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let stored = *self.current.get_mut();
        // SAFETY: it came from `Box::into_raw`, and no borrow of it outlives `self`.
        unsafe {
            if stored.as_ref().is_some_and(|(owner, _)| owner.is_current()) {
                drop(Box::from_raw(stored));
            }
        }
    }
}
