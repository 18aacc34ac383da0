//! For the Python module, the `rmq` program and `rmq-sqlx`, which are released with this crate.
//! Not stable.

pub mod relay {
    pub use crate::relay::*;
}

pub use rmq_protocol::{Incoming, MAX_BODY, MAX_NESTING, MAX_PROPERTIES, Publish, escape_prose};

#[cfg(feature = "metrics")]
pub use crate::ops::supervisor::{Supervisor, SupervisorOptions, join_supervisor};
#[cfg(feature = "testing")]
pub use crate::simulation::{Cause, ConsumerId, EndlessLoop, OpenRequest, Simulation, Work};
pub use crate::{
    backoff::Backoff,
    config::Urls,
    consume::{
        Fate, Group, Job, JobId, Limits, Options, OrderBy, OrderingKey, Outcome, RateLimit,
        Received, Router, Session, Simulated, StopReason, Subscription, Unkeyed,
    },
    operating::moving::{PolicyLimits, start_move},
    ops::{metrics::set_outbox_backlog, readiness::Readiness},
    process::{PerProcess, Process},
    publish::{Batch, Pipeline, Route, publish_on, send},
    request::Request,
    retry::headers::{Advice, Failure},
    runtime::{lock, new_runtime, spawn, spawn_thread, with_thread_locals, within},
    service::{Attempts, Transactional},
    topology::plan::*,
    transport::{
        Connection, ConsumeFlags, ConsumerEvent, LoopSocket, Mailbox, Settlement, block_on_in_turn,
        until,
    },
};
