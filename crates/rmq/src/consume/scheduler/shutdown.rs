//! The order of a stop: no new job, then the running calls, then their copies, and then the close.

use std::time::{Duration, Instant};

use super::calls::{Calls, Health};

/// How long the copies of the last failed messages get.
pub(super) const LAST_COPIES: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Shutdown {
    deadline: Option<Instant>,
    /// Until then the front may still settle, from callbacks that its handlers have left.
    is_released: bool,
    drained_at: Option<Instant>,
}

pub(super) enum Step {
    Wait(Option<Instant>),
    Close,
}

impl Shutdown {
    pub fn tighten(&mut self, deadline: Option<Instant>, is_released: bool) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
        self.is_released |= is_released;
    }

    pub fn next_step(&mut self, calls: &Calls, is_publishing: bool, now: Instant) -> Step {
        if calls.iter().any(|(_, call)| call.health != Health::Abandoned) {
            let is_late = self.deadline.is_some_and(|deadline| deadline <= now);
            return if is_late { Step::Close } else { Step::Wait(self.deadline) };
        }
        // An abandoned call may have the thread that would release it.
        if !self.is_released && calls.is_empty() {
            return Step::Wait(None);
        }
        let end = *self.drained_at.get_or_insert(now) + LAST_COPIES;
        if is_publishing && now < end { Step::Wait(Some(end)) } else { Step::Close }
    }
}
