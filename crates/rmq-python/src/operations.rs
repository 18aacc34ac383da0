//! Metrics, probes and the supervisor.

use std::{
    ffi::OsString,
    sync::{Arc, Mutex},
};

use pyo3::prelude::*;
use rmq::{
    Error,
    front::{self, SupervisorOptions, lock, within},
};

use crate::{arguments::timeout, op::Op};

#[pyfunction]
pub fn metrics_text(py: Python<'_>) -> String {
    py.detach(rmq::metrics::text)
}

#[pyfunction]
pub fn set_outbox_backlog(database: &str, rows: i64, oldest_age: f64) {
    rmq::metrics::set_outbox_backlog(database, rows, oldest_age);
}

#[pyclass(frozen, module = "django_rmq._native")]
pub struct Readiness(Arc<front::Readiness>);

#[pymethods]
impl Readiness {
    #[new]
    fn new(subject: String, max_silence: f64) -> Self {
        Self(front::Readiness::register(subject, timeout(max_silence)))
    }

    fn report(&self, problem: Option<String>) {
        self.0.report(problem);
    }
}

#[pyclass(frozen, module = "django_rmq._native")]
pub struct Probes {
    serving: Mutex<Option<rmq::Probes>>,
    #[pyo3(get)]
    address: String,
}

impl From<rmq::Probes> for Probes {
    fn from(probes: rmq::Probes) -> Self {
        Self { address: probes.address().to_string(), serving: Mutex::new(Some(probes)) }
    }
}

#[pymethods]
impl Probes {
    #[new]
    fn new(py: Python<'_>, host: &str, port: u16, consumers: usize) -> PyResult<Self> {
        Ok(py.detach(|| rmq::Probes::serve((host, port), consumers))?.into())
    }

    fn close(&self) -> Op {
        let serving = lock(&self.serving).take();
        Op::plain(async {
            if let Some(probes) = serving {
                probes.close().await;
            }
        })
    }
}

#[pyclass(frozen, module = "django_rmq._native")]
pub struct Supervisor(front::Supervisor);

#[pymethods]
impl Supervisor {
    #[new]
    fn new(
        program: OsString,
        arguments: Vec<OsString>,
        processes: usize,
        max_backoff: f64,
        grace: f64,
        recycles: bool,
    ) -> Self {
        let (max_backoff, grace) = (timeout(max_backoff), timeout(grace));
        let options =
            SupervisorOptions { program, arguments, processes, max_backoff, grace, recycles };
        Self(front::Supervisor::new(options))
    }

    fn serve_probes(&self, py: Python<'_>, host: &str, port: u16) -> PyResult<Probes> {
        Ok(py.detach(|| self.0.serve_probes((host, port)))?.into())
    }

    fn start(&self) -> PyResult<()> {
        Ok(self.0.start()?)
    }

    fn wait(&self, timeout: f64) -> Op {
        let ended = within(self::timeout(timeout), self.0.ended());
        Op::new(async { Ok::<_, Error>(ended.await) })
    }

    fn stop(&self) {
        self.0.stop();
    }

    fn kill(&self) {
        self.0.kill();
    }

    fn pass_on(&self, signal: i32) -> PyResult<()> {
        Ok(self.0.pass_on(signal)?)
    }
}

#[pyfunction]
pub fn join_supervisor(consumers: usize, grace: f64) -> PyResult<Option<usize>> {
    Ok(front::join_supervisor(consumers, timeout(grace))?)
}
