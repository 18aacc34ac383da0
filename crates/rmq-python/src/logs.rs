//! Keeps the engine's log records until a Python thread fetches them. Where none can, because a
//! handler holds the GIL, a consumer's warnings and errors go to standard error as well.

use std::{
    fmt::Debug,
    io::{self, Write},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, Thread},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use pyo3::{IntoPyObject, prelude::*};
use rmq::front::{PerProcess, lock};
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
    span,
    subscriber::Interest,
};

/// A process that publishes once and then idles fetches nothing.
const MAX_WAITING: usize = 10_000;
/// A consumer fetches several times a second.
const FETCH_PATIENCE: Duration = Duration::from_secs(2);
/// Python's levels.
const DEBUG: u8 = 10;
const INFO: u8 = 20;
const WARNING: u8 = 30;
const ERROR: u8 = 40;

#[derive(IntoPyObject)]
pub enum Value {
    Text(String),
    Count(u64),
    Seconds(f64),
}

type Fields = Vec<(&'static str, Value)>;

struct Record {
    level: u8,
    text: String,
    time: SystemTime,
    fields: Fields,
    is_written: bool,
}

#[derive(Default)]
struct Logs {
    waiting: Mutex<Vec<Record>>,
    /// Each `Fallback` has a clone.
    consumers: Arc<()>,
    writer: OnceLock<Option<Thread>>,
}

static LOGS: PerProcess<Logs> = PerProcess::new(Logs::default);
/// There is one for each message, so they are made only where they are wanted.
static WANTS_DEBUG: AtomicBool = AtomicBool::new(false);

pub fn collect() {
    // It is set already when the module is imported a second time.
    let _ = tracing::subscriber::set_global_default(Collector);
}

#[pyfunction]
pub fn enable_debug_logs(enabled: bool) {
    WANTS_DEBUG.store(enabled, Relaxed);
}

#[pyfunction]
pub fn take_logs() -> Option<Vec<(u8, String, f64, Fields)>> {
    let records = std::mem::take(&mut *lock(&LOGS.get().waiting));
    let convert = |Record { level, text, time, fields, .. }| {
        let seconds = SystemTime::duration_since(&time, UNIX_EPOCH).unwrap_or_default();
        (level, text, seconds.as_secs_f64(), fields)
    };
    (!records.is_empty()).then(|| records.into_iter().map(convert).collect())
}

/// While one exists, records that aren't fetched are written to standard error.
pub struct Fallback(#[expect(dead_code, reason = "it is counted")] Arc<()>);

impl Fallback {
    pub fn new() -> Self {
        let logs = LOGS.get();
        // A write may block, which the engine's thread must not.
        logs.writer.get_or_init(|| {
            let writer = thread::Builder::new().name("rmq-logs".into()).spawn(keep_writing);
            writer.ok().map(|it| it.thread().clone())
        });
        Self(logs.consumers.clone())
    }
}

fn keep_writing() {
    loop {
        thread::park();
        thread::sleep(FETCH_PATIENCE);
        write_unfetched(FETCH_PATIENCE / 2);
    }
}

/// They stay, so that the application's log handlers get them if Python recovers.
pub fn write_unfetched(least_age: Duration) {
    let mut lines = String::new();
    for record in lock(&LOGS.get().waiting).iter_mut().filter(|it| it.level >= WARNING) {
        let is_due = record.time.elapsed().is_ok_and(|age| age >= least_age);
        if is_due && !std::mem::replace(&mut record.is_written, true) {
            let level = if record.level == ERROR { "ERROR" } else { "WARNING" };
            let time = humantime::format_rfc3339_millis(record.time);
            lines += &format!("{time} {level} (Python is not responding) {}\n", record.text);
        }
    }
    // There is nowhere left to report a failure of this.
    let _ = io::stderr().write_all(lines.as_bytes());
}

struct Collector;

impl Subscriber for Collector {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.target().starts_with("rmq") { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        !metadata.is_span() && (*metadata.level() <= Level::INFO || WANTS_DEBUG.load(Relaxed))
    }

    fn event(&self, event: &Event<'_>) {
        let level = match *event.metadata().level() {
            Level::ERROR => ERROR,
            Level::WARN => WARNING,
            Level::INFO => INFO,
            _ => DEBUG,
        };
        let (text, fields, time) = (String::new(), Vec::new(), SystemTime::now());
        let mut record = Record { level, text, time, fields, is_written: false };
        event.record(&mut record);

        let logs = LOGS.get();
        let mut waiting = lock(&logs.waiting);
        if waiting.len() == MAX_WAITING {
            let text = "Further records of the engine were dropped".into();
            record = Record { level: WARNING, text, fields: Vec::new(), ..record };
        }
        if waiting.len() <= MAX_WAITING {
            waiting.push(record);
        }
        if level >= WARNING && Arc::strong_count(&logs.consumers) > 1 {
            logs.writer.get().into_iter().flatten().for_each(Thread::unpark);
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.text = format!("{value:?}"),
            name => self.fields.push((name, Value::Text(format!("{value:?}")))),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), Value::Count(value)));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.fields.push((field.name(), Value::Seconds(value)));
    }
}
