//! `django_rmq._native`: conversions and waiting, and no policy. `_native.pyi` describes it.

mod arguments;
mod backoff;
mod channel;
mod client;
mod consumer;
mod dead_letter;
mod dead_letters;
mod failure;
mod fault;
mod group;
mod job;
mod json;
mod logs;
mod mailbox;
mod messages;
mod op;
mod operating;
mod operations;
mod plan;
mod producer;
mod queue;
mod relay;
mod router;
mod simulated_channel;
mod simulation;
mod streak;
mod subscription;
mod tables;
mod unkeyed;
mod wakeup;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        backoff::Backoff,
        channel::{Channel, Connection},
        client::{Client, parse_urls},
        consumer::{Consumer, Retry},
        dead_letter::DeadLetter,
        dead_letters::{
            DeadLetters, Intake, Progress, Scan, Selection, Turn, escape_text, replay_stored,
            search_spellings, try_publishing,
        },
        fault::{EngineError, Fault},
        group::{Group, exit_later},
        job::Job,
        json::json_fault,
        logs::{enable_debug_logs, take_logs},
        mailbox::Mailbox,
        messages::decode_properties,
        op::Op,
        operations::{
            Probes, Readiness, Supervisor, join_supervisor, metrics_text, set_outbox_backlog,
        },
        plan::Recorder,
        producer::{Batch, Producer},
        queue::Queue,
        router::Router,
        simulated_channel::SimulatedChannel,
        simulation::{Cause, OpenRequest, Simulation},
        subscription::{Session, Subscription},
        unkeyed::Unkeyed,
        wakeup::WakeupFd,
    };

    #[pymodule_init]
    fn start(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::logs::collect();
        crate::operating::register(module)?;
        crate::relay::register(module)
    }
}
