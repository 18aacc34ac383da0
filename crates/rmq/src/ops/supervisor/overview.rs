//! The probes of all workers as one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::timeout;

use super::control_socket::{ControlSocket, Report};
use crate::metrics;
use crate::ops::probes::Subject;

/// Just inside the second that Kubernetes gives a probe, so that it still gets the reason.
const ANSWER_TIME: Duration = Duration::from_millis(900);

#[derive(Clone, Debug)]
pub(super) enum State {
    Up(ControlSocket),
    /// Completes a sentence that starts with the worker.
    Down(String),
}

#[derive(Debug)]
pub(super) struct Overview {
    workers: Vec<watch::Sender<State>>,
    restarts: Family<[(&'static str, usize); 1], Counter>,
    is_stopping: AtomicBool,
}

impl Overview {
    pub fn new(processes: usize) -> Self {
        let unstarted = |_| watch::Sender::new(State::Down("is starting".into()));
        Self {
            workers: (0..processes).map(unstarted).collect(),
            restarts: Family::default(),
            is_stopping: AtomicBool::new(false),
        }
    }

    pub fn set(&self, number: usize, state: State) {
        self.workers[number].send_replace(state);
    }

    pub fn set_stopping(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub fn count_restart(&self, number: usize) {
        self.restarts.get_or_create(&[("worker", number)]).inc();
    }

    /// Asks all workers at once.
    async fn reports(&self) -> Vec<Result<Report, String>> {
        let ask = |worker: &watch::Sender<State>| {
            let state = worker.borrow().clone();
            tokio::spawn(async move {
                match state {
                    State::Down(reason) => Some(Err(reason)),
                    State::Up(socket) => {
                        timeout(ANSWER_TIME, socket.report()).await.ok()?.ok().map(Ok)
                    }
                }
            })
        };
        let mut reports = Vec::new();
        for question in self.workers.iter().map(ask).collect::<Vec<_>>() {
            let answer = question.await.ok().flatten();
            reports.push(answer.unwrap_or_else(|| Err("does not answer".into())));
        }
        reports
    }
}

impl Subject for Overview {
    /// Workers are labelled, not summed: a sum would fall at each restart, and spoil `rate()`.
    async fn metrics(&self) -> String {
        let up = Family::<_, Gauge>::default();
        let mut merged = Merged::default();
        for (number, report) in self.reports().await.into_iter().enumerate() {
            let labels = [("worker", number)];
            up.get_or_create(&labels).set(report.is_ok().into());
            drop(self.restarts.get_or_create(&labels)); // shows 0 before the first
            if let Ok(report) = report {
                merged.add(&report.metrics, number);
            }
        }
        let mut own = Registry::with_prefix("rmq");
        own.register("worker_up", "Whether the worker answers", up);
        own.register("worker_restarts", "Times that it was started again", self.restarts.clone());
        merged.text() + &metrics::encode(&own)
    }

    async fn problems(&self) -> Vec<String> {
        if self.is_stopping.load(Ordering::Relaxed) {
            return vec!["the workers are stopping".into()];
        }
        let mut problems = Vec::new();
        for (number, report) in self.reports().await.into_iter().enumerate() {
            match report {
                Ok(report) => problems
                    .extend(report.problems.iter().map(|each| format!("worker {number}: {each}"))),
                Err(reason) => problems.push(format!("worker {number} {reason}")),
            }
        }
        problems
    }
}

/// The format wants all samples of a metric together, under one heading.
#[derive(Default)]
struct Merged {
    /// Each heading, with its samples.
    families: Vec<(String, String)>,
}

impl Merged {
    fn add(&mut self, text: &str, worker: usize) {
        let mut heading = String::new();
        let mut current = 0;
        for line in text.split_inclusive('\n') {
            if line.starts_with("# HELP") {
                heading.clear(); // the one before had no samples
            }
            if line.starts_with('#') {
                heading.push_str(line);
                continue;
            }
            if !heading.is_empty() {
                current = self.family(std::mem::take(&mut heading));
            }
            let (name, rest) = line.split_at(line.find(['{', ' ']).unwrap_or(0));
            let sample = match rest.strip_prefix('{') {
                Some(labels) => format!("{name}{{worker=\"{worker}\",{labels}"),
                None => format!("{name}{{worker=\"{worker}\"}}{rest}"),
            };
            if let Some((_, samples)) = self.families.get_mut(current) {
                samples.push_str(&sample);
            }
        }
    }

    fn family(&mut self, heading: String) -> usize {
        self.families.iter().position(|(known, _)| *known == heading).unwrap_or_else(|| {
            self.families.push((heading, String::new()));
            self.families.len() - 1
        })
    }

    fn text(self) -> String {
        self.families.into_iter().flat_map(<[String; 2]>::from).collect()
    }
}
