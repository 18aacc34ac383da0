//! Whether this process is alive and its consumers can start work, and why not.

use std::sync::{Arc, Mutex, Weak};

use crate::{process::PerProcess, runtime::lock};

static CONSUMERS: PerProcess<Mutex<Vec<Weak<dyn Probed>>>> = PerProcess::new(Mutex::default);

/// A consumer or a relay. It is asked at each probe.
pub(crate) trait Probed: Send + Sync {
    fn is_consumer(&self) -> bool {
        true
    }
    fn is_running(&self) -> bool;
    /// Why it can't start work.
    fn unready(&self) -> Option<String>;
    /// What only a restart can cure.
    fn unhealthy(&self) -> Option<String>;
}

pub(crate) fn register(consumer: Weak<dyn Probed>) {
    let mut consumers = lock(CONSUMERS.get());
    consumers.retain(|each| each.strong_count() > 0);
    consumers.push(consumer);
}

/// Why the process isn't ready. `expected` covers consumers that have ended or are yet to start.
pub(crate) fn problems(expected: usize) -> Vec<String> {
    let mut running = consumers();
    running.retain(|consumer| consumer.is_running());
    let count = running.iter().filter(|each| each.is_consumer()).count();
    let missing =
        (count < expected).then(|| format!("{count} of {expected} consumers are running"));
    running.iter().filter_map(|consumer| consumer.unready()).chain(missing).collect()
}

/// Why the process should be restarted.
pub(crate) fn failures() -> Vec<String> {
    let mut failures: Vec<_> = consumers().iter().filter_map(|it| it.unhealthy()).collect();
    failures.dedup();
    failures
}

fn consumers() -> Vec<Arc<dyn Probed>> {
    lock(CONSUMERS.get()).iter().filter_map(Weak::upgrade).collect()
}
