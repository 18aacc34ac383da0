//! Waiting for the engine: on a thread, or through a descriptor that an event loop watches.

use std::{
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use pyo3::{IntoPyObjectExt, exceptions::PyRuntimeError, prelude::*};
use rmq::{
    Error,
    front::{Process, block_on_until, lock, with_thread_locals},
};

use crate::fault::{Fault, raise};

const SIGNAL_CHECK: Duration = Duration::from_millis(250);

/// Makes the result's Python objects, once a thread has the GIL.
type Finish = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Work = Pin<Box<dyn Future<Output = Finish> + Send>>;

#[derive(Default)]
enum Stage {
    Running(Work),
    Done(Finish),
    #[default]
    Spent,
}

#[pyclass(frozen, generic, module = "django_rmq._native")]
pub struct Op {
    stage: Mutex<Stage>,
    process: Process,
}

impl Op {
    /// For a result that converts by itself. `()` becomes `None`.
    pub fn new<T, E>(work: impl Future<Output = Result<T, E>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        E: Into<Fault> + Send + 'static,
    {
        Self::converting(work, |py, value| {
            let is_unit = std::any::TypeId::of::<T>() == std::any::TypeId::of::<()>();
            if is_unit { Ok(py.None()) } else { value.into_py_any(py) }
        })
    }

    /// For work that can't fail and has no result.
    pub fn plain(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self::new(async {
            work.await;
            Ok::<_, Error>(())
        })
    }

    pub fn converting<T: Send + 'static, E: Into<Fault> + Send + 'static>(
        work: impl Future<Output = Result<T, E>> + Send + 'static,
        convert: impl FnOnce(Python<'_>, T) -> PyResult<Py<PyAny>> + Send + 'static,
    ) -> Self {
        let work: Work = Box::pin(async {
            let result = work.await;
            Box::new(|py: Python<'_>| convert(py, result.map_err(raise)?)) as Finish
        });
        Self { stage: Mutex::new(Stage::Running(work)), process: Process::current() }
    }

    /// The lock is never held during a wait.
    fn take(&self) -> Stage {
        let stage = std::mem::take(&mut *lock(&self.stage));
        if self.process.is_current() {
            return stage;
        }
        std::mem::forget(stage);
        Stage::Done(Box::new(|_| Err(raise(Error::Closed))))
    }
}

/// A panic ends the operation with an ordinary exception.
fn guarded(step: impl FnOnce() -> Option<Finish> + Send) -> Option<Finish> {
    catch_unwind(AssertUnwindSafe(|| with_thread_locals(step)))
        .unwrap_or_else(|_| Err(Error::Internal("the engine panicked".into())))
        .unwrap_or_else(|error| Some(Box::new(|_| Err(raise(error)))))
}

#[pymethods]
impl Op {
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        loop {
            let stage = match self.take() {
                Stage::Running(mut work) => py.detach(|| {
                    let slice = Some(Instant::now() + SIGNAL_CHECK);
                    let finish = guarded(|| block_on_until(work.as_mut(), slice));
                    finish.map_or(Stage::Running(work), Stage::Done)
                }),
                other => other,
            };
            let is_running = matches!(stage, Stage::Running(_));
            *lock(&self.stage) = stage;
            if !is_running {
                return self.result(py);
            }
            py.check_signals().inspect_err(|_| self.cancel())?;
        }
    }

    fn poll(&self, wakeup: &WakeupFd, token: u64) -> bool {
        let mut stage = self.take();
        if let Stage::Running(work) = &mut stage {
            let waker = Waker::from(Arc::new(TokenWaker(wakeup.0.clone(), token)));
            let finish = guarded(|| match work.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(finish) => Some(finish),
                Poll::Pending => None,
            });
            stage = finish.map_or(stage, Stage::Done);
        }
        let is_over = !matches!(stage, Stage::Running(_));
        *lock(&self.stage) = stage;
        is_over
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.take() {
            Stage::Done(finish) => finish(py),
            _ => Err(PyRuntimeError::new_err("the operation has no result to give")),
        }
    }

    fn cancel(&self) {
        self.take();
    }
}

impl Drop for Op {
    fn drop(&mut self) {
        self.cancel();
    }
}

#[pyclass(frozen, module = "django_rmq._native")]
pub struct WakeupFd(Arc<Wakeups>);

struct Wakeups {
    /// Of the operations that are worth polling again.
    tokens: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

#[pymethods]
impl WakeupFd {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self(Arc::new(Wakeups { tokens: Mutex::default(), reader, writer })))
    }

    fn fileno(&self) -> i32 {
        self.0.reader.as_raw_fd()
    }

    fn drain(&self) -> Vec<u64> {
        let mut tokens = lock(&self.0.tokens);
        // There is one byte at most, and none after a spurious wake-up.
        let _ = (&self.0.reader).read(&mut [0]);
        std::mem::take(&mut tokens)
    }
}

struct TokenWaker(Arc<Wakeups>, u64);

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        let mut tokens = lock(&self.0.tokens);
        if tokens.is_empty() {
            // Both ends live as long as the waker, and the socket is empty.
            let _ = (&self.0.writer).write(&[0]);
        }
        tokens.push(self.1);
    }
}
