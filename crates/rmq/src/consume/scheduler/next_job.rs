//! Chooses the messages of the next job, or the reason to start none. It changes nothing.

use std::time::{Duration, Instant};

use super::{Wait, calls::Calls, crash_count::CrashCount, ledger::Ledger, prefetch::COPY_PATIENCE};

/// The longest that a suspect waits for other calls, and that other messages wait for it.
pub(crate) const ISOLATION_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct View<'a> {
    pub ledger: &'a Ledger,
    pub calls: &'a Calls,
    pub crash_count: &'a CrashCount,
    pub batch_size: usize,
    /// Until when a short batch waits for more.
    pub batch_due: Instant,
    pub now: Instant,
}

/// With the time at which it ends by itself, if it does.
pub(super) struct Blocked(pub Wait, pub Option<Instant>);

impl View<'_> {
    pub fn next_job(&self) -> Result<Vec<u64>, Blocked> {
        if !self.ledger.has_work() {
            return Err(Blocked(Wait::NoMessage, None));
        }
        let suspect = self.calls.live_suspect();
        self.wait_until(Wait::SuspectRunning, suspect.map(|it| it.started + ISOLATION_LIMIT))?;
        if let Some(half) = self.ledger.halves.front() {
            return Ok(half.clone());
        }

        // Two suspects never run together, or the crash of one would park both.
        let is_suspect = |tag: &u64| self.crash_count.is_suspect(*tag);
        let mut waiting = self.ledger.waiting().filter(|tag| suspect.is_none() || !is_suspect(tag));
        let first = waiting.next().ok_or(Blocked(Wait::SuspectRunning, None))?;
        if is_suspect(&first) {
            let latest = self.calls.live().next_back().map(|it| it.started + ISOLATION_LIMIT);
            self.wait_until(Wait::MakingRoomForSuspect, latest)?;
        }
        if self.crash_count.is_redelivery(first) {
            let oldest = self.ledger.oldest_copy().map(|since| since + COPY_PATIENCE);
            self.wait_until(Wait::CopiesUnderWay, oldest)?;
        }

        let mut job = vec![first];
        if self.batch_size > 1 && !self.is_unbatched(first) {
            if self.ledger.count_waiting() < self.batch_size {
                self.wait_until(Wait::BatchFilling, Some(self.batch_due))?;
            }
            job.extend(
                waiting.take(self.batch_size - 1).take_while(|tag| !self.is_unbatched(*tag)),
            );
        }
        Ok(job)
    }

    fn is_unbatched(&self, tag: u64) -> bool {
        self.crash_count.is_suspect(tag)
            || self.ledger.get(tag).is_some_and(|entry| entry.message.crashes > 0)
    }

    fn wait_until(&self, reason: Wait, end: Option<Instant>) -> Result<(), Blocked> {
        end.filter(|end| self.now < *end).map_or(Ok(()), |end| Err(Blocked(reason, Some(end))))
    }
}
