//! What operators see and use: metrics, probes and the supervisor of worker processes.

pub(crate) mod health;
pub mod metrics;
pub(crate) mod probes;
pub(crate) mod readiness;
pub(crate) mod supervisor;
