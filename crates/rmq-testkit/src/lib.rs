//! Real servers and faults for tests, all on loopback.
//!
//! Whatever goes wrong here panics with its cause, which fails the test. No process or folder
//! outlives its owner, however the owner ends.
//!
//! ```no_run
//! use rmq_testkit::{Broker, Proxy, unique, wait_until};
//!
//! let broker = Broker::shared();
//! let proxy = Proxy::start(broker.port);
//! let (url, queue) = (proxy.url(), unique("orders"));
//! // Connect to `url` and use `queue`, then:
//! wait_until("the client connects", || proxy.counters().open == 1);
//! proxy.cut();
//! ```

mod broker;
mod certificates;
mod cluster;
mod consumer_timeout;
mod database;
mod erlang;
mod frames;
mod node;
mod peer;
mod port;
mod proxy;
mod sandbox;
mod server;
mod service;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use broker::{Broker, Tls};
pub use certificates::Certificates;
pub use cluster::Cluster;
pub use database::{Database, DatabaseOptions, Engine};
pub use frames::{frame, method_frame};
pub use node::{Node, NodeOptions};
pub use peer::{Peer, Step};
pub use port::Port;
pub use proxy::{Counters, Direction, Proxy};
pub use sandbox::run_bound;

/// `name` with a suffix that no other test, process or run has.
pub fn unique(name: &str) -> String {
    format!("{name}-{:012x}", random() >> 16)
}

/// Polls `condition`, and panics with `what` if it isn't true within 30 seconds.
/// It blocks the thread, so an async test needs a multi-threaded runtime.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    wait_within(Duration::from_secs(30), what, condition);
}

#[track_caller]
pub fn wait_within(timeout: Duration, what: &str, condition: impl FnMut() -> bool) {
    assert!(poll(timeout, condition), "waited {timeout:?} in vain until {what}");
}

fn poll(timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    let mut pause = Duration::from_millis(1);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
    true
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Cleanup must still work after a test has panicked with the lock held.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn amqp_url(port: u16) -> String {
    format!("amqp://guest:guest@127.0.0.1:{port}/%2F")
}
