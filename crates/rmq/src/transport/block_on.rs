//! Blocks a thread on a future. Of the threads that wait on one connection, one leads: it sleeps on the
//! socket itself and reads for all. The others sleep until they are woken or promoted.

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
pub(super) struct Parked {
    followers: Mutex<Vec<Arc<Sleeper>>>,
    /// Ends the leader's sleep when something other than the socket wakes it.
    alarm: UnixStream,
    alarm_button: UnixStream,
}

impl Parked {
    pub fn new() -> io::Result<Self> {
        let (alarm, alarm_button) = UnixStream::pair()?;
        alarm.set_nonblocking(true)?;
        alarm_button.set_nonblocking(true)?;
        Ok(Self { followers: Mutex::default(), alarm, alarm_button })
    }
}

struct Sleeper {
    thread: Thread,
    woken: AtomicBool,
    promoted: AtomicBool,
    sleeping_on: Mutex<Option<Arc<Driver>>>,
}

impl Sleeper {
    fn is_woken(&self) -> bool {
        self.woken.load(Ordering::SeqCst)
    }

    fn is_waiting(&self, deadline: Option<Instant>) -> bool {
        !self.is_woken() && deadline.is_none_or(|end| Instant::now() < end)
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.woken.swap(true, Ordering::SeqCst) {
            return;
        }
        match &*lock(&self.sleeping_on) {
            // It fails only when the alarm is already ringing.
            Some(driver) => drop((&driver.parked.alarm_button).write(&[0])),
            None => self.thread.unpark(),
        }
    }
}

/// False if this thread isn't blocking, or will sleep on another connection.
pub(super) fn will_park_on(driver: &Arc<Driver>) -> bool {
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
    let sleeper = Arc::new(Sleeper { thread: thread::current(), woken, promoted, sleeping_on });
    let waker = Waker::from(sleeper.clone());
    // Inside a tokio task, a spent budget would leave the future asleep for good.
    let mut future = tokio::task::coop::unconstrained(future);
    loop {
        sleeper.woken.store(false, Ordering::SeqCst);
        let outer = AWAITED.replace(Some(None));
        let polled = Pin::new(&mut future).poll(&mut Context::from_waker(&waker));
        let driver = AWAITED.replace(outer).flatten();
        if let Poll::Ready(value) = polled {
            return Some(value);
        }
        if let Some(driver) = driver {
            driver.park(&sleeper, deadline);
        }
        while sleeper.is_waiting(deadline) {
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
    fn park(self: &Arc<Self>, sleeper: &Arc<Sleeper>, deadline: Option<Instant>) {
        let waiting = || sleeper.is_waiting(deadline);
        let mut leads = false;
        while waiting() {
            let Ok(mut state) = self.lock() else { return };
            if !state.background_io.led {
                (state.background_io.led, state.background_io.was_polled, leads) =
                    (true, true, true);
                break;
            }
            lock(&self.parked.followers).push(sleeper.clone());
            drop(state);
            sleep(deadline);
            lock(&self.parked.followers).retain(|other| !Arc::ptr_eq(other, sleeper));
        }
        let mut may_read = leads;
        while may_read && waiting() && self.is_open() {
            may_read = self.lead(sleeper, deadline);
        }
        // A follower may have been promoted just before it was woken, and must pass that on.
        if !sleeper.promoted.swap(false, Ordering::SeqCst) && !leads {
            return;
        }

        let Ok(mut state) = self.lock() else { return };
        if leads {
            (state.background_io.led, state.background_io.was_polled) = (false, true);
            if state.background_io.poll_mode == PollMode::Rest {
                state.flush_soon();
            }
        }
        if !state.background_io.led {
            drop(state);
            if let Some(next) = lock(&self.parked.followers).iter().find(|it| !it.is_woken()) {
                next.promoted.store(true, Ordering::SeqCst);
                next.thread.unpark();
            }
        }
    }

    /// Sleeps on the socket once, and reads it. False if reading has paused.
    fn lead(self: &Arc<Self>, sleeper: &Sleeper, deadline: Option<Instant>) -> bool {
        let mut watched = [
            PollFd::new(&*self.shared.socket, PollFlags::IN),
            PollFd::new(&self.parked.alarm, PollFlags::IN),
        ];
        let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
        *lock(&sleeper.sleeping_on) = Some(self.clone());
        if !sleeper.is_woken() {
            // A signal may interrupt it, and the caller then looks again.
            let _ = poll(&mut watched, left.and_then(|it| Timespec::try_from(it).ok()).as_ref());
        }
        *lock(&sleeper.sleeping_on) = None;
        if !watched[1].revents().is_empty() {
            let _ = (&self.parked.alarm).read(&mut [0; 64]);
        }
        if !watched[0].revents().is_empty()
            && let Ok(mut state) = self.lock()
        {
            state.pump();
            return !state.is_paused();
        }
        true
    }
}
