//! A handler's result, and what it does to the job.

use std::{any::type_name, error::Error, fmt, sync::Arc};

use super::Delivery;
use crate::{
    consume::{Job, Options, Outcome, Received, log_message},
    retry::headers::Failure,
};

type AnyError = Box<dyn Error + Send + Sync>;

/// A handler's failure. `?` makes one from any error, or from a string.
#[derive(Debug)]
pub struct HandlerError {
    kind: &'static str,
    error: AnyError,
    reject: bool,
}

impl HandlerError {
    /// A failure that no retry can mend, so the message is parked at once.
    pub fn reject(reason: impl Into<AnyError>) -> Self {
        Self { kind: "Reject", error: reason.into(), reject: true }
    }

    /// Sets the name that dead letters are grouped by. The default is the error's type.
    #[must_use]
    pub fn named(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    fn into_failure(self) -> Failure {
        let causes = std::iter::successors(self.error.source(), |&cause| cause.source());
        Failure {
            kind: self.kind.into(),
            message: self.error.to_string(),
            traceback: causes.take(32).map(|cause| format!("caused by: {cause}\n")).collect(),
            reject: self.reject,
        }
    }
}

impl<E: Into<AnyError>> From<E> for HandlerError {
    fn from(error: E) -> Self {
        Self { kind: type_name::<E>(), error: error.into(), reject: false }
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

pub(crate) fn deliveries_of(job: &Job) -> impl Iterator<Item = Delivery> {
    let delivery = |received: &Arc<Received>| Delivery {
        session: job.session().clone(),
        received: received.clone(),
    };
    job.deliveries().iter().map(delivery)
}

/// `None` is a call that was cancelled at its timeout.
pub(crate) fn conclude(
    job: Job,
    options: &Options,
    result: Option<std::thread::Result<Result<(), HandlerError>>>,
) {
    let failure = match result {
        Some(Ok(Ok(()))) => return job.finish(Outcome::Done),
        Some(Ok(Err(error))) if !job.is_out_of_time() => error.into_failure(),
        Some(Err(panic)) if !job.is_out_of_time() => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Failure::new(
                "panic",
                text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default(),
            )
        }
        _ => options.timeout_failure(""),
    };
    let (handler, queue) = (&options.handler_name, options.queue.name());
    let Failure { kind, message, .. } = &failure;
    match &job.deliveries()[..] {
        [alone] => log_message!(
            error,
            queue,
            alone,
            "The handler {handler} failed on the message {} of {queue:?}: {kind}: {message:?}",
            alone.name()
        ),
        batch => tracing::warn!(
            queue,
            "The handler {handler} failed on a batch of {} from {queue:?}, which is split and \
             tried again: {kind}: {message:?}",
            batch.len()
        ),
    }
    job.finish(Outcome::Failed(failure));
}
