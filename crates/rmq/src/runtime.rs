//! The engine's one background thread. Its timers work from any executor.

use std::{
    io,
    os::unix::net::UnixStream,
    pin::pin,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc},
    thread,
    time::Duration,
};

use futures_util::future::{Either, select};
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::oneshot,
};

use crate::{Error, process::PerProcess};

#[derive(Default)]
struct Engine {
    handle: OnceLock<Handle>,
    starting: Mutex<()>,
}

static ENGINE: PerProcess<Engine> = PerProcess::new(Engine::default);

/// Whatever can be a process's first use of the engine calls this. A failed start may be repeated.
pub(crate) fn start() -> io::Result<&'static Handle> {
    let engine = ENGINE.get();
    if let Some(handle) = engine.handle.get() {
        return Ok(handle);
    }
    let _only_starter = lock(&engine.starting);
    if let Some(handle) = engine.handle.get() {
        return Ok(handle);
    }
    // The thread builds its own runtime, since an async caller could not drop one after a failure.
    let (sender, started) = mpsc::channel();
    spawn_thread("rmq-engine", move || match new_runtime() {
        Ok(runtime) => {
            let _ = sender.send(Ok(runtime.handle().clone()));
            runtime.block_on(std::future::pending())
        }
        Err(error) => drop(sender.send(Err(error))),
    })?;
    let handle = started.recv().map_err(io::Error::other)??;
    Ok(engine.handle.get_or_init(|| handle))
}

/// For code that has a connection or a subscription, and so runs after [`start`].
pub(crate) fn handle() -> &'static Handle {
    start().expect("the engine has started already")
}

/// A runtime for the calling thread.
pub fn new_runtime() -> io::Result<Runtime> {
    let build = || {
        // Some versions of tokio panic if no descriptors are left for their signal handling.
        drop([UnixStream::pair()?, UnixStream::pair()?, UnixStream::pair()?]);
        Builder::new_current_thread().enable_all().thread_name("rmq-helper").build()
    };
    build().map_err(|error| exhausted("open a file descriptor", error))
}

/// Unlike `thread::spawn`, it doesn't panic when no thread is left.
pub fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).map_err(|error| exhausted("start a thread", error))
}

fn exhausted(action: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("the process can't {action} ({error}): raise its limit"))
}

/// For a caller that needed the engine in order to connect.
pub(crate) fn not_started(error: io::Error) -> Error {
    Error::Connect(format!("the broker: {error}"))
}

/// Runs on the engine's thread, to the end even if the caller stops waiting.
pub(crate) async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let task = start().map_err(not_started)?.spawn(work);
    task.await.map_err(|panic| Error::Internal(panic.to_string()))?
}

/// Like [`run`], for work that nobody awaits.
pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
    start().map(|engine| drop(engine.spawn(work))).map_err(not_started)
}

/// Keeps blocking work away from the heartbeats. tokio's pool would panic when no thread is left.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = oneshot::channel();
    spawn_thread("rmq-helper", move || drop(sender.send(work())))?;
    result.await.map_err(io::Error::other)
}

/// Runs `work` here, or on another thread if this one has lost the thread-locals that tokio needs.
///
/// C's `exit` destroys them before it calls its handlers, and uWSGI runs Python's `atexit` there.
pub fn with_thread_locals<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, Error> {
    thread_local!(static CANARY: Box<u8> = Box::default());
    let is_intact = CANARY.try_with(|_| ()).is_ok()
        && !Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed());
    if is_intact {
        return Ok(work());
    }
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, work);
        let helper = helper.map_err(|error| not_started(exhausted("start a thread", error)))?;
        Ok(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// It ends at once if the engine can't start, since nothing could then happen meanwhile.
pub(crate) fn sleep(duration: Duration) -> impl Future<Output = ()> {
    let timer = start().map(|engine| {
        let _entered = engine.enter();
        tokio::time::sleep(duration)
    });
    async {
        if let Ok(timer) = timer {
            timer.await;
        }
    }
}

/// `None` when the time ran out.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), pin!(async { sleep(limit).await })).await {
        Either::Left((value, _)) => Some(value),
        Either::Right(_) => None,
    }
}

/// One thread's panic must not make every later call panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
