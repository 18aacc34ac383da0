//! Blocks a thread on a future. Of the threads that wait on one connection, one leads: it sleeps
//! on the socket itself and reads for all. The others sleep until they are woken or promoted.

use std::{
    cell::RefCell,
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Instant,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Driver, background_io::PollMode};
use crate::runtime::lock;

thread_local! {
    /// `Some` while a future is polled from here: then, the connection that it waits on.
    static AWAITED: RefCell<Option<Option<Arc<Driver>>>> = const { RefCell::new(None) };
}

/// The threads that wait on one connection.
pub(super) struct BlockedThreads {
    followers: Mutex<Vec<Arc<BlockedThread>>>,
    /// Ends the leader's sleep when something other than the socket wakes it.
    wakeup_reader: UnixStream,
    wakeup_writer: UnixStream,
}

impl BlockedThreads {
    pub fn new() -> io::Result<Self> {
        let (wakeup_reader, wakeup_writer) = UnixStream::pair()?;
        wakeup_reader.set_nonblocking(true)?;
        wakeup_writer.set_nonblocking(true)?;
        Ok(Self { followers: Mutex::default(), wakeup_reader, wakeup_writer })
    }
}

struct BlockedThread {
    thread: Thread,
    woken: AtomicBool,
    promoted: AtomicBool,
    sleeping_on: Mutex<Option<Arc<Driver>>>,
}

impl BlockedThread {
    fn is_woken(&self) -> bool {
        self.woken.load(Ordering::SeqCst)
    }

    fn is_waiting(&self, deadline: Option<Instant>) -> bool {
        !self.is_woken() && deadline.is_none_or(|end| Instant::now() < end)
    }
}

impl Wake for BlockedThread {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.woken.swap(true, Ordering::SeqCst) {
            return;
        }
        match &*lock(&self.sleeping_on) {
            // It fails only when the socket is full of earlier wake-ups.
            Some(driver) => drop((&driver.blocked_threads.wakeup_writer).write(&[0])),
            None => self.thread.unpark(),
        }
    }
}

/// False if this thread isn't blocking, or will sleep on another connection.
pub(super) fn will_block_on(driver: &Arc<Driver>) -> bool {
    AWAITED.with_borrow_mut(|awaited| {
        awaited
            .as_mut()
            .is_some_and(|it| Arc::ptr_eq(it.get_or_insert_with(|| driver.clone()), driver))
    })
}

/// `None` at the deadline, after which the future can be waited for again.
pub fn block_on_until<T>(
    future: Pin<&mut (impl Future<Output = T> + ?Sized)>,
    deadline: Option<Instant>,
) -> Option<T> {
    let (woken, promoted, sleeping_on) = Default::default();
    let blocked =
        Arc::new(BlockedThread { thread: thread::current(), woken, promoted, sleeping_on });
    let waker = Waker::from(blocked.clone());
    // Inside a tokio task, a spent budget would leave the future asleep for good.
    let mut future = tokio::task::coop::unconstrained(future);
    loop {
        blocked.woken.store(false, Ordering::SeqCst);
        let outer = AWAITED.replace(Some(None));
        let polled = Pin::new(&mut future).poll(&mut Context::from_waker(&waker));
        let driver = AWAITED.replace(outer).flatten();
        if let Poll::Ready(value) = polled {
            return Some(value);
        }
        if let Some(driver) = driver {
            driver.lead_or_follow(&blocked, deadline);
        }
        while blocked.is_waiting(deadline) {
            sleep(deadline);
        }
        if deadline.is_some_and(|end| end <= Instant::now()) {
            return None;
        }
    }
}

fn sleep(deadline: Option<Instant>) {
    match deadline {
        Some(end) => thread::park_timeout(end.saturating_duration_since(Instant::now())),
        None => thread::park(),
    }
}

impl Driver {
    /// Returns early if the connection ends or its reading pauses.
    fn lead_or_follow(self: &Arc<Self>, blocked: &Arc<BlockedThread>, deadline: Option<Instant>) {
        let waiting = || blocked.is_waiting(deadline);
        let mut is_leader = false;
        while waiting() {
            let Ok(mut state) = self.lock() else { return };
            if !state.background_io.has_leader {
                (state.background_io.has_leader, state.background_io.was_polled, is_leader) =
                    (true, true, true);
                break;
            }
            lock(&self.blocked_threads.followers).push(blocked.clone());
            drop(state);
            sleep(deadline);
            lock(&self.blocked_threads.followers).retain(|other| !Arc::ptr_eq(other, blocked));
        }
        let mut may_read = is_leader;
        while may_read && waiting() && self.is_open() {
            may_read = self.lead(blocked, deadline);
        }
        // A follower may have been promoted just before it was woken, and must pass that on.
        if !blocked.promoted.swap(false, Ordering::SeqCst) && !is_leader {
            return;
        }

        let Ok(mut state) = self.lock() else { return };
        if is_leader {
            (state.background_io.has_leader, state.background_io.was_polled) = (false, true);
            if state.background_io.poll_mode == PollMode::Standby {
                state.flush_soon();
            }
        }
        if !state.background_io.has_leader {
            drop(state);
            if let Some(next) =
                lock(&self.blocked_threads.followers).iter().find(|it| !it.is_woken())
            {
                next.promoted.store(true, Ordering::SeqCst);
                next.thread.unpark();
            }
        }
    }

    /// Sleeps on the socket once, and reads it. False if reading has paused.
    fn lead(self: &Arc<Self>, blocked: &BlockedThread, deadline: Option<Instant>) -> bool {
        let mut watched = [
            PollFd::new(&*self.shared.socket, PollFlags::IN),
            PollFd::new(&self.blocked_threads.wakeup_reader, PollFlags::IN),
        ];
        let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
        *lock(&blocked.sleeping_on) = Some(self.clone());
        if !blocked.is_woken() {
            // A signal may interrupt it, and the caller then polls again.
            let _ = poll(&mut watched, left.and_then(|it| Timespec::try_from(it).ok()).as_ref());
        }
        *lock(&blocked.sleeping_on) = None;
        if !watched[1].revents().is_empty() {
            let _ = (&self.blocked_threads.wakeup_reader).read(&mut [0; 64]);
        }
        if !watched[0].revents().is_empty()
            && let Ok(mut state) = self.lock()
        {
            state.read_and_flush();
            return !state.is_paused();
        }
        true
    }
}
