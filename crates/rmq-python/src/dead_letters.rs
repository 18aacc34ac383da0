use std::sync::Arc;

use pyo3::prelude::*;
use rmq::{
    Error,
    dead_letters::{self as engine, Selection, escape, escape_lines},
};

use crate::{
    arguments::{Any, text, whole},
    client::Client,
    fault::invalid,
    op::Op,
};

#[pyclass(frozen, module = "django_rmq._native")]
pub struct DeadLetters(engine::DeadLetters);

#[pymethods]
impl DeadLetters {
    #[new]
    fn new(client: &Client, queue: String) -> Self {
        Self(engine::DeadLetters::new(&client.0, queue))
    }

    fn count(&self) -> Op {
        let dead = self.0.clone();
        Op::new(async move { dead.count().await })
    }

    fn start(
        &self,
        action: &str,
        ids: Option<Vec<Any>>,
        keys: Option<Vec<String>>,
        error_type: Option<String>,
        limit: Option<&Any>,
    ) -> PyResult<Scan> {
        let mut selection = keys.into_iter().fold(Selection::all(), Selection::keys);
        selection = error_type.into_iter().fold(selection, Selection::error_type);
        if let Some(ids) = ids {
            let ids: PyResult<Vec<_>> = ids.iter().map(|id| text("a message id", id)).collect();
            selection = selection.ids(ids?);
        }
        if let Some(limit) = limit {
            selection = selection.limit(whole("the limit", limit)?);
        }
        Ok(Scan(Arc::new(match action {
            "peek" => self.0.peek(selection),
            "replay" => self.0.replay(selection),
            "discard" => self.0.discard(selection),
            _ => return Err(invalid("the action", "must be peek, replay or discard")),
        })))
    }
}

#[pyclass(frozen, module = "django_rmq._native")]
pub struct Scan(Arc<engine::Scan>);

#[pymethods]
impl Scan {
    fn next(&self) -> Op {
        let scan = self.0.clone();
        Op::new(async move {
            let letters = scan.next().await?;
            Ok::<Option<Vec<_>>, Error>(letters.map(|it| it.into_iter().map(DeadLetter).collect()))
        })
    }

    fn progress(&self) -> Progress {
        Progress(self.0.progress())
    }

    fn close(&self) -> Op {
        let scan = self.0.clone();
        Op::plain(async move { scan.close().await })
    }
}

#[pyclass(frozen, module = "django_rmq._native")]
pub struct Progress(engine::Progress);

#[pymethods]
impl Progress {
    #[getter]
    fn total(&self) -> u64 {
        self.0.total
    }

    #[getter]
    fn scanned(&self) -> u64 {
        self.0.scanned
    }

    #[getter]
    fn selected(&self) -> u64 {
        self.0.selected
    }

    #[getter]
    fn done(&self) -> u64 {
        self.0.done
    }

    #[getter]
    fn failed(&self) -> u64 {
        self.0.failed
    }

    #[getter]
    fn first_failure(&self) -> Option<&str> {
        self.0.first_failure.as_deref()
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }
}

#[pyclass(frozen, module = "django_rmq._native")]
pub struct DeadLetter(engine::DeadLetter);

#[pymethods]
impl DeadLetter {
    #[getter]
    fn key(&self) -> String {
        self.0.key()
    }

    #[getter]
    fn message_id(&self) -> Option<String> {
        self.0.properties.message_id.as_deref().map(escape)
    }

    #[getter]
    fn queue(&self) -> String {
        escape(&self.0.queue)
    }

    #[getter]
    fn exchange(&self) -> String {
        escape(&self.0.exchange)
    }

    #[getter]
    fn routing_key(&self) -> String {
        escape(&self.0.routing_key)
    }

    #[getter]
    fn attempts(&self) -> u32 {
        self.0.attempts
    }

    #[getter]
    fn error_type(&self) -> String {
        escape(&self.0.error_type)
    }

    #[getter]
    fn error_message(&self) -> String {
        escape(&self.0.error_message)
    }

    #[getter]
    fn traceback(&self) -> String {
        escape_lines(&self.0.traceback)
    }

    #[getter]
    fn failed_at(&self) -> Option<u64> {
        self.0.failed_at
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.body.len()
    }

    #[getter]
    fn properties(&self) -> Vec<(String, String)> {
        self.0.shown_properties()
    }

    #[getter]
    fn headers(&self) -> Vec<(String, String)> {
        self.0.shown_headers()
    }

    fn body_text(&self, limit: usize) -> String {
        escape_lines(&self.0.body[..limit.min(self.0.body.len())])
    }

    fn summary(&self) -> String {
        self.0.summary()
    }

    fn details(&self) -> String {
        self.0.details()
    }

    fn to_json(&self, full: bool) -> String {
        self.0.to_json(full)
    }
}
