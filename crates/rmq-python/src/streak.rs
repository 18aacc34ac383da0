//! Notices a thread that publishes in a tight loop.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// So many publishes in a row make a loop, if each starts within `LONGEST_GAP` of the last.
const SHORTEST_LOOP: u32 = 8;
const LONGEST_GAP: Duration = Duration::from_micros(200);

thread_local! {
    /// This thread's streak, and when its last publish ended.
    static LAST: Cell<Option<(u32, Instant)>> = const { Cell::new(None) };
}

/// How many publishes came directly before this one.
pub struct Streak(u32);

impl Streak {
    /// Call it as any wait begins. A wait for something else breaks the streak.
    pub fn begin(is_publish: bool) -> Option<Self> {
        let last = LAST.take();
        is_publish.then(|| match last {
            Some((count, ended)) if ended.elapsed() < LONGEST_GAP => Self(count.saturating_add(1)),
            _ => Self(0),
        })
    }

    pub fn is_loop(&self) -> bool {
        self.0 >= SHORTEST_LOOP
    }

    pub fn end(&self) {
        LAST.set(Some((self.0, Instant::now())));
    }
}
