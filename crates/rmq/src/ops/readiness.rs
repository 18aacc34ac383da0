//! The readiness of work that runs outside the engine, such as the outbox's relay.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::health::{self, Probed};
use crate::runtime::lock;

/// Counts towards `/readyz` until it is dropped.
pub struct Readiness {
    subject: String,
    /// Work that hangs can't report it, so a good report lasts only this long.
    max_silence: Duration,
    last_report: Mutex<Result<Instant, String>>,
}

impl Readiness {
    pub fn register(subject: String, max_silence: Duration) -> Arc<Self> {
        let last_report = Mutex::new(Err("it is starting".into()));
        let readiness = Arc::new(Self { subject, max_silence, last_report });
        health::register(Arc::downgrade(&readiness) as _);
        readiness
    }

    pub fn report(&self, problem: Option<String>) {
        *lock(&self.last_report) = problem.map_or_else(|| Ok(Instant::now()), Err);
    }
}

impl Probed for Readiness {
    fn is_consumer(&self) -> bool {
        false
    }

    fn is_running(&self) -> bool {
        true
    }

    fn unready(&self) -> Option<String> {
        let problem = match &*lock(&self.last_report) {
            Ok(at) if at.elapsed() <= self.max_silence => return None,
            Ok(at) => format!("it has been waiting for an answer for {} s", at.elapsed().as_secs()),
            Err(problem) => problem.clone(),
        };
        Some(format!("{} is not ready: {problem}", self.subject))
    }

    fn unhealthy(&self) -> Option<String> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_good_report_expires() {
        let max_silence = Duration::from_secs(10);
        let last_report = Mutex::new(Ok(Instant::now() - 2 * max_silence));
        let readiness = Readiness { subject: "the relay".into(), max_silence, last_report };
        assert!(readiness.unready().unwrap().contains("waiting for an answer"));
        readiness.report(None);
        assert_eq!(readiness.unready(), None);
    }
}
