//! The consumers of one `start_consumers`, and the exit that no handler can hold up.

use std::{thread, time::Duration};

use pyo3::prelude::*;
use rmq::{
    CancellationToken, Error,
    front::{self, Limits, StopReason, within},
};

use crate::{arguments::timeout, fault::raise, logs, op::Op};

#[pyclass(frozen, module = "django_rmq._native")]
pub struct Group(pub front::Group);

#[pymethods]
impl Group {
    #[new]
    fn new(
        shutdown_timeout: f64,
        max_messages: Option<u64>,
        max_memory: Option<u64>,
        worker: u64,
        workers: u64,
    ) -> PyResult<Self> {
        let shutdown_timeout = Some(timeout(shutdown_timeout));
        let limits = Limits { shutdown_timeout, max_messages, max_memory, stops_when_stuck: true };
        limits.check().map_err(raise)?;
        Ok(Self(front::Group::new(limits.staggered(worker, workers), &CancellationToken::new())))
    }

    #[getter]
    fn is_stopping(&self) -> bool {
        self.0.is_stopping()
    }

    #[getter]
    fn stuck(&self) -> Option<String> {
        if let Some(StopReason::HandlerStuck(about)) = self.0.reason() { Some(about) } else { None }
    }

    #[getter]
    fn outlasted(&self) -> Vec<String> {
        self.0.outlasted()
    }

    fn close(&self, limit: f64) -> Op {
        let group = self.0.clone();
        group.stop();
        Op::plain(async move { drop(within(timeout(limit), group.ended()).await) })
    }

    fn exit_if_stuck(&self, after: f64) -> PyResult<()> {
        let group = self.0.clone();
        exit_when(move || rmq::blocking::wait(group.ended()), timeout(after))
    }
}

#[pyfunction]
pub fn exit_later(after: f64) -> PyResult<()> {
    exit_when(|| Err(Error::Closed), timeout(after))
}

/// On a thread that never needs the GIL.
fn exit_when(
    failure: impl FnOnce() -> Result<(), Error> + Send + 'static,
    after: Duration,
) -> PyResult<()> {
    let exit = move || {
        if failure().is_err() {
            thread::sleep(after);
            logs::write_unfetched(Duration::ZERO);
            // SAFETY: it runs no destructor and no exit hook, which could wait for the handler.
            unsafe { libc::_exit(1) }
        }
    };
    Ok(thread::Builder::new().name("rmq-exit".into()).spawn(exit).map(drop)?)
}
