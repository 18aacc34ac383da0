//! Whether this process's consumers are subscribed, and why not.

use std::sync::{Arc, Mutex, Weak};

use crate::{process::PerProcess, runtime::lock};

static CONSUMERS: PerProcess<Mutex<Vec<Weak<State>>>> = PerProcess::new(Mutex::default);

#[derive(Debug)]
struct State {
    queue: String,
    unready: Mutex<Option<String>>,
}

/// One consumer's part in `/readyz`, for as long as it lives.
#[derive(Debug)]
pub(crate) struct Readiness(Arc<State>);

impl Readiness {
    pub(crate) fn new(queue: &str) -> Self {
        let unready = Mutex::new(Some("is connecting".to_owned()));
        let state = Arc::new(State { queue: queue.to_owned(), unready });
        let mut consumers = lock(CONSUMERS.get());
        consumers.retain(|each| each.strong_count() > 0);
        consumers.push(Arc::downgrade(&state));
        Self(state)
    }

    pub(crate) fn set_ready(&self) {
        *lock(&self.0.unready) = None;
    }

    /// `reason` completes a sentence that starts with the consumer.
    pub(crate) fn set_unready(&self, reason: String) {
        *lock(&self.0.unready) = Some(reason);
    }
}

/// Why the process isn't ready. `expected` covers consumers that have ended or are yet to start.
pub(crate) fn problems(expected: usize) -> Vec<String> {
    let running: Vec<_> = lock(CONSUMERS.get()).iter().filter_map(Weak::upgrade).collect();
    let unready = running.iter().filter_map(|state| {
        let reason = lock(&state.unready).clone()?;
        Some(format!("the consumer of {:?} {reason}", state.queue))
    });
    let missing = (running.len() < expected)
        .then(|| format!("{} of {expected} consumers are running", running.len()));
    unready.chain(missing).collect()
}
