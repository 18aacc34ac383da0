//! Sockets that a forked child must not keep open.
//!
//! A child's copy would keep a dead parent's consumers subscribed and its ports bound. So the child
//! puts `/dev/null` in the place of each. The parent's socket is untouched, and the number stays
//! taken, so nothing that still refers to it can reach a later file.

use std::{
    cell::UnsafeCell,
    io,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    os::fd::{AsRawFd, RawFd},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use crate::process::Process;

static OPEN: Registry = Registry { busy: AtomicBool::new(false), sockets: UnsafeCell::new(vec![]) };

/// `busy` is held while a socket is opened or closed, and across a fork, so a child finds the list
/// exact. It isn't a `Mutex`, which a child can't safely release.
struct Registry {
    busy: AtomicBool,
    sockets: UnsafeCell<Vec<RawFd>>,
}

// SAFETY: `sockets` is used only by the holder of `busy`.
unsafe impl Sync for Registry {}

impl Registry {
    fn acquire(&self) {
        while self.busy.swap(true, Ordering::Acquire) {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    fn release(&self) {
        self.busy.store(false, Ordering::Release);
    }

    fn with<T>(&self, change: impl FnOnce(&mut Vec<RawFd>) -> T) -> T {
        struct Held<'a>(&'a Registry);
        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.release();
            }
        }
        self.acquire();
        let _held = Held(self);
        // SAFETY: this thread holds `busy`.
        change(unsafe { &mut *self.sockets.get() })
    }
}

#[derive(Debug)]
pub(crate) struct CloseOnFork<T: AsRawFd> {
    socket: ManuallyDrop<T>,
    process: Process,
}

impl<T: AsRawFd> CloseOnFork<T> {
    /// A fork waits for `open`, which must neither block nor open or drop another of these.
    pub fn open(open: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        let process = Process::current();
        OPEN.with(|sockets| {
            let socket = open()?;
            sockets.push(socket.as_raw_fd());
            Ok(Self { socket: ManuallyDrop::new(socket), process })
        })
    }
}

impl<T: AsRawFd> Deref for CloseOnFork<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.socket
    }
}

impl<T: AsRawFd> DerefMut for CloseOnFork<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.socket
    }
}

impl<T: AsRawFd> Drop for CloseOnFork<T> {
    fn drop(&mut self) {
        // A child that makes itself a daemon closes every descriptor, and then reuses the numbers.
        if !self.process.is_current() {
            return;
        }
        let number = self.socket.as_raw_fd();
        OPEN.with(|sockets| {
            sockets.retain(|other| *other != number);
            // SAFETY: it isn't used again.
            unsafe { ManuallyDrop::drop(&mut self.socket) };
        });
    }
}

pub(crate) extern "C" fn before_fork() {
    OPEN.acquire();
}

pub(crate) extern "C" fn after_fork_in_parent() {
    OPEN.release();
}

/// Async-signal-safe: it takes no lock, and neither allocates nor frees.
///
/// # Safety
///
/// Call it only in a new child, whose parent called `before_fork`.
pub(crate) unsafe fn after_fork_in_child() {
    // SAFETY: this is the only thread, and it holds `busy`. The descriptors are ours to replace.
    unsafe {
        let sockets = &mut *OPEN.sockets.get();
        let open_null = || libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        while let Some(socket) = sockets.pop() {
            let null = open_null();
            if null >= 0 {
                libc::dup2(null, socket);
                libc::fcntl(socket, libc::F_SETFD, libc::FD_CLOEXEC);
                libc::close(null);
            } else if io::Error::last_os_error().raw_os_error() == Some(libc::EMFILE) {
                // No other number is free, so it gets this one.
                libc::close(socket);
                open_null();
            }
        }
    }
    OPEN.release();
}
