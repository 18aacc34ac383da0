//! Keeps several copies of a command running.

mod control_socket;
mod overview;
mod worker;

use std::ffi::OsString;
use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::sync::{broadcast, watch};

pub use self::control_socket::join_supervisor;
use self::overview::Overview;
use self::worker::Worker;
use crate::ops::probes::Probes;
use crate::runtime;

/// Signals that a worker's task may lag behind by, before it skips the oldest.
const PENDING_SIGNALS: usize = 16;

#[derive(Clone, Debug)]
pub struct SupervisorOptions {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub processes: usize,
    /// The wait before a restart doubles up to this. A worker that lives this long resets it.
    pub max_backoff: Duration,
    /// How long workers get after SIGTERM, before SIGKILL.
    pub grace: Duration,
    /// Whether a worker that exits with 0 is making way for a new one, which then starts at once.
    pub recycles: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Running,
    Stopping,
    Killing,
}

/// It installs no signal handler: its owner does, and calls `stop`, `kill` or `pass_on`.
/// Dropping it stops the workers.
#[derive(Debug)]
pub struct Supervisor {
    options: Arc<SupervisorOptions>,
    overview: Arc<Overview>,
    phase: watch::Sender<Phase>,
    signals: broadcast::Sender<Signal>,
    failures: watch::Sender<Option<Vec<String>>>,
}

impl Supervisor {
    pub fn new(options: SupervisorOptions) -> Self {
        Self {
            overview: Arc::new(Overview::new(options.processes)),
            options: Arc::new(options),
            phase: watch::Sender::new(Phase::Running),
            signals: broadcast::Sender::new(PENDING_SIGNALS),
            failures: watch::Sender::new(None),
        }
    }

    /// One port for all the workers, which must call [`join_supervisor`].
    pub fn serve_probes(&self, address: impl ToSocketAddrs) -> io::Result<Probes> {
        Probes::serve_for(address, self.overview.clone())
    }

    /// Call it once.
    pub fn start(&self) -> io::Result<()> {
        let engine = runtime::start()?;
        // Linux ties a child to the thread that started it, and the engine's thread never ends.
        let tasks: Vec<_> = (0..self.options.processes)
            .map(|number| Worker {
                number,
                options: self.options.clone(),
                overview: self.overview.clone(),
                phase: self.phase.subscribe(),
                signals: self.signals.subscribe(),
            })
            .map(|worker| engine.spawn(worker.keep_running()))
            .collect();
        let outcome = self.failures.clone();
        engine.spawn(async move {
            let mut failures = Vec::new();
            for task in tasks {
                failures.extend(task.await.unwrap_or_else(|panic| Some(panic.to_string())));
            }
            outcome.send_replace(Some(failures));
        });
        Ok(())
    }

    /// Waits until all workers have ended after `stop` or `kill`, and gives a sentence for each
    /// that didn't end cleanly. Cancel-safe.
    pub fn ended(&self) -> impl Future<Output = Vec<String>> + Send + use<> {
        let mut failures = self.failures.subscribe();
        async move {
            let ended = failures.wait_for(Option::is_some).await;
            ended.ok().and_then(|failures| failures.clone()).unwrap_or_default()
        }
    }

    /// Sends each worker SIGTERM, and restarts none from now on.
    pub fn stop(&self) {
        self.advance(Phase::Stopping);
    }

    pub fn kill(&self) {
        self.advance(Phase::Killing);
    }

    pub fn pass_on(&self, signal: i32) -> io::Result<()> {
        let signal = Signal::from_named_raw(signal)
            .ok_or_else(|| io::Error::other(format!("there is no signal {signal}")))?;
        // With no worker there is nobody to tell.
        let _ = self.signals.send(signal);
        Ok(())
    }

    fn advance(&self, to: Phase) {
        self.phase.send_modify(|phase| *phase = to.max(*phase));
    }
}
