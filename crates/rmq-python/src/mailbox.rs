use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use pyo3::{IntoPyObjectExt, prelude::*};
use rmq::front::{self, ConsumerEvent, until, within};

use crate::{
    arguments::{Any, from_text},
    fault::Fault,
    messages::raw_incoming,
    op::Op,
};

#[pyclass(frozen, module = "django_rmq._native")]
pub struct Mailbox {
    pub events: Arc<front::Mailbox<ConsumerEvent>>,
    woken: Arc<AtomicBool>,
}

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> Self {
        Self { events: front::Mailbox::bounded(Arc::default()), woken: Arc::default() }
    }

    fn take<'py>(&self, py: Python<'py>) -> PyResult<Option<(Any<'py>, Any<'py>)>> {
        let Some(event) = self.events.take() else { return Ok(None) };
        let (tag, content) = match event {
            ConsumerEvent::Delivery(tag, it) => {
                (tag.clone(), raw_incoming(py, &tag, &it)?.into_any())
            }
            ConsumerEvent::Cancelled(tag) => (tag, py.None().into_bound(py)),
            ConsumerEvent::Ended(tag, cause) => (tag, Fault::from(cause).into_bound_py_any(py)?),
        };
        Ok(Some((from_text(py, &tag), content)))
    }

    fn wait(&self, timeout: f64) -> Op {
        let (events, woken) = (self.events.clone(), self.woken.clone());
        Op::plain(async move {
            let any =
                until(events.notify(), || woken.swap(false, SeqCst) || !events.items().is_empty());
            within(crate::arguments::timeout(timeout), any).await;
        })
    }

    fn wake(&self) {
        self.woken.store(true, SeqCst);
        self.events.notify().notify_waiters();
    }
}
