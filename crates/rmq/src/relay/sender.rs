//! Sends a page of rows, and waits only briefly for any one destination.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;

use super::{
    Broker, Candidate, Content, Flow, Front,
    rounds::{Group, PIPELINES_AT_ONCE, rounds, turns},
    rows::Flows,
};
use crate::{Error, ProtocolError, PublishError, publish::Route};

/// After this long, the rows that have no outcome are left under way while the relay goes on.
const PATIENCE: Duration = Duration::from_millis(500);
/// Later rounds take a round trip each, for which new rows wait.
const LATER_ROUNDS: Duration = Duration::from_millis(250);
const MAX_SLOW_PIPELINES: usize = 64;
const MAX_CONNECTIONS: usize = 4;
/// With more routing keys than this under way, their whole destination counts as busy.
const KEYS_OF_A_DESTINATION: usize = 32;
const KEYS_IN_ALL: usize = 128;
const MAX_ROUTES: usize = 4096;

/// A row's version and destination.
type Address = (i16, Bytes);

/// A row that is in none of the lists stays as it was.
#[derive(Default)]
pub(super) struct Outcome {
    pub confirmed: Vec<Candidate>,
    pub failed: Vec<(Candidate, PublishError)>,
    /// Those whose destination can't be read, and why.
    pub unreadable: Vec<(Candidate, String)>,
    pub outage: Option<Error>,
}

impl Outcome {
    pub fn kept(&self) -> Vec<&Candidate> {
        let failed = self.failed.iter().map(|(row, _)| row);
        failed.chain(self.unreadable.iter().map(|(row, _)| row)).collect()
    }
}

/// A connection, and the number that tells it from the others.
pub(super) struct Numbered<B: Broker>(u64, B::Connection);

/// A channel to one destination. It serves many rounds, as opening one takes a round trip.
struct Pipeline<B: Broker> {
    channel: B::Pipeline,
    connection: u64,
    under_way: BTreeMap<i64, Candidate>,
    has_timed_out: bool,
}

impl<B: Broker> Pipeline<B> {
    /// True once nothing is under way.
    async fn collect(&mut self, broker: &mut B, outcome: &mut Outcome, patience: Duration) -> bool {
        for (id, result) in broker.outcomes(&mut self.channel, patience).await {
            let Some(row) = self.under_way.remove(&id) else { continue };
            match result {
                Ok(()) => outcome.confirmed.push(row),
                Err(it) if is_outage(&it.error) => drop(outcome.outage.get_or_insert(it.error)),
                Err(failure) => {
                    self.has_timed_out |= is_timeout(&failure);
                    outcome.failed.push((row, failure));
                }
            }
        }
        self.under_way.is_empty()
    }

    fn flows(&self) -> Flows {
        let keys = self.under_way.values().map(|row| (&row.destination, &row.routing_key));
        let distinct = BTreeSet::from_iter(keys).into_iter();
        distinct.map(|(destination, key)| Flow::Route(destination.clone(), key.clone())).collect()
    }
}

/// What one page's rounds share.
struct Sending<'a, B: Broker> {
    connection: Numbered<B>,
    contents: &'a BTreeMap<i64, Content>,
    idle: BTreeMap<Address, Pipeline<B>>,
    outcome: Outcome,
}

pub(super) struct Sender<B: Broker> {
    pub broker: B,
    connections: Vec<Numbered<B>>,
    opened: u64,
    /// A queue is declared once for each of these.
    routes: BTreeMap<Address, Arc<Route>>,
    slow: Vec<Pipeline<B>>,
    /// Routing keys that have timed out. They get one row at a time, until one has an answer.
    pub silent: Flows,
}

impl<B: Broker> Sender<B> {
    pub fn new(mut broker: B) -> Self {
        let connections = vec![Numbered(0, broker.shared_connection())];
        let (routes, slow, silent) = Default::default();
        Self { broker, connections, opened: 0, routes, slow, silent }
    }

    pub fn is_waiting(&self) -> bool {
        !self.slow.is_empty()
    }

    /// The flows that take no rows for now, as earlier ones are still under way.
    pub fn busy(&self) -> Flows {
        if self.slow.len() >= MAX_SLOW_PIPELINES {
            return [Flow::All].into();
        }
        let mut flows: Flows = self.slow.iter().flat_map(Pipeline::flows).collect();
        if self.slow.len() >= MAX_SLOW_PIPELINES / 2 {
            flows.extend(self.silent.iter().cloned());
        }
        let mut keys = BTreeMap::<_, usize>::new();
        flows.iter().for_each(|flow| *keys.entry(flow.destination()).or_default() += 1);
        let most = if flows.len() <= KEYS_IN_ALL { KEYS_OF_A_DESTINATION } else { 0 };
        let widened = |flow: &Flow| match flow.destination() {
            Some(all) if keys[&Some(all)] > most => Flow::Destination(all.clone()),
            _ => flow.clone(),
        };
        flows.iter().map(widened).collect()
    }

    /// A connection that has no slow rows on it, or else the one with the fewest.
    pub async fn connect(&mut self) -> Result<Numbered<B>, Error> {
        let Numbered(number, connection) = self.choose_connection();
        self.broker.connect(&connection).await?;
        Ok(Numbered(number, connection))
    }

    fn choose_connection(&mut self) -> Numbered<B> {
        let load = |Numbered(number, _): &&Numbered<B>| -> usize {
            let own = self.slow.iter().filter(|it| it.connection == *number);
            own.map(|it| it.under_way.len()).sum()
        };
        let is_full = self.connections.len() >= MAX_CONNECTIONS;
        let best = self.connections.iter().min_by_key(load).filter(|it| is_full || load(it) == 0);
        if let Some(Numbered(number, connection)) = best {
            return Numbered(*number, connection.clone());
        }
        let spare = self.broker.spare_connection();
        self.opened += 1;
        self.connections.push(Numbered(self.opened, spare.clone()));
        Numbered(self.opened, spare)
    }

    pub fn close_spare_connections(&mut self) {
        if self.slow.is_empty() {
            self.connections.truncate(1);
        }
    }

    pub async fn collect_slow(&mut self) -> Outcome {
        let mut outcome = Outcome::default();
        for mut pipeline in std::mem::take(&mut self.slow) {
            let flows = pipeline.flows();
            if !pipeline.collect(&mut self.broker, &mut outcome, Duration::ZERO).await {
                self.slow.push(pipeline);
            } else if pipeline.has_timed_out {
                if flows.len() <= KEYS_OF_A_DESTINATION && self.silent.len() < KEYS_IN_ALL {
                    self.silent.extend(flows);
                }
                // The broker may never read that connection again.
                self.connections.retain(|Numbered(number, _)| *number != pipeline.connection);
            }
        }
        self.note_answers(&outcome);
        outcome
    }

    /// A row goes out only once the one before it in its partition is confirmed.
    ///
    /// The broker may refuse one message and take the next, so only different partitions are
    /// pipelined. Every row must have its content.
    pub async fn send<F: Front>(
        &mut self,
        front: &mut F,
        connection: Numbered<B>,
        rows: &[Candidate],
        contents: &BTreeMap<i64, Content>,
    ) -> Outcome {
        let (idle, outcome) = Default::default();
        let mut sending = Sending { connection, contents, idle, outcome };
        let (mut deadline, mut broken, mut tried) = (None, BTreeSet::new(), Flows::new());
        'rounds: for round in rounds(rows) {
            if let Some(deadline) = deadline
                && (front.now() > deadline || front.is_stopping().await)
            {
                break;
            }
            let before = sending.outcome.confirmed.len();
            let mut going = round.clone();
            going.retain(|row| !broken.contains(&row.partition) && self.may_try(row, &mut tried));
            for together in turns(going) {
                if !self.send_together(front, &mut sending, together).await {
                    break 'rounds;
                }
            }
            deadline.get_or_insert(front.now() + LATER_ROUNDS);
            let confirmed = &sending.outcome.confirmed[before..];
            let went_on: BTreeSet<_> = confirmed.iter().map(|row| row.partition).collect();
            broken.extend(round.iter().map(|row| row.partition).filter(|it| !went_on.contains(it)));
        }
        self.note_answers(&sending.outcome);
        sending.outcome
    }

    /// A silent flow gets one row of a page.
    fn may_try(&self, row: &Candidate, tried: &mut Flows) -> bool {
        self.silent.is_empty() || !self.silent.contains(&row.flow()) || tried.insert(row.flow())
    }

    /// False if the connection may not be fit for more.
    async fn send_together<F: Front>(
        &mut self,
        front: &mut F,
        Sending { connection, contents, idle, outcome }: &mut Sending<'_, B>,
        groups: Vec<Group<'_>>,
    ) -> bool {
        if idle.len() > PIPELINES_AT_ONCE {
            idle.clear();
        }
        let mut started = Vec::new();
        for rows in groups {
            let address = (rows[0].version, rows[0].destination.clone());
            let opened = match idle.remove(&address) {
                Some(pipeline) => Ok(pipeline),
                None => self.open(front, connection, &address).await,
            };
            let mut pipeline = match opened {
                Ok(pipeline) => pipeline,
                Err(why) => {
                    outcome.unreadable.extend(rows.iter().map(|&row| (row.clone(), why.clone())));
                    continue;
                }
            };
            pipeline.under_way = rows.iter().map(|&row| (row.id, row.clone())).collect();
            let rows: Vec<_> = rows.into_iter().map(|row| (row, &contents[&row.id])).collect();
            self.broker.send(&mut pipeline.channel, &rows).await;
            if !self.silent.is_empty() && pipeline.flows().is_subset(&self.silent) {
                self.slow.push(pipeline);
            } else {
                started.push((address, pipeline));
            }
        }
        let (deadline, mut is_prompt) = (front.now() + PATIENCE, true);
        for (address, mut pipeline) in started {
            let patience = deadline.saturating_duration_since(front.now());
            if pipeline.collect(&mut self.broker, outcome, patience).await {
                idle.insert(address, pipeline);
            } else {
                self.slow.push(pipeline);
                is_prompt = false;
            }
        }
        is_prompt && outcome.outage.is_none()
    }

    async fn open<F: Front>(
        &mut self,
        front: &mut F,
        Numbered(number, connection): &Numbered<B>,
        address: &Address,
    ) -> Result<Pipeline<B>, String> {
        if !self.routes.contains_key(address) {
            let route = front.route(address.0, &address.1).await?;
            if self.routes.len() >= MAX_ROUTES {
                self.routes.clear();
            }
            self.routes.insert(address.clone(), route);
        }
        Ok(Pipeline {
            channel: self.broker.pipeline(connection, self.routes[address].clone()),
            connection: *number,
            under_way: BTreeMap::new(),
            has_timed_out: false,
        })
    }

    fn note_answers(&mut self, outcome: &Outcome) {
        if self.silent.is_empty() {
            return;
        }
        let refused = outcome.failed.iter().filter(|(_, it)| !is_timeout(it)).map(|(row, _)| row);
        let unreadable = outcome.unreadable.iter().map(|(row, _)| row);
        for row in outcome.confirmed.iter().chain(refused).chain(unreadable) {
            self.silent.remove(&row.flow());
        }
    }
}

/// A connection that is lost again on the second try is not among them, as a row may do that.
fn is_outage(error: &Error) -> bool {
    match error {
        Error::Protocol(error) => !matches!(error, ProtocolError::Silent(_)),
        Error::Connect { .. }
        | Error::NoFreeChannel
        | Error::Tls { .. }
        | Error::Authentication(_)
        | Error::VirtualHost(_)
        | Error::Blocked { .. } => true,
        _ => false,
    }
}

fn is_timeout(failure: &PublishError) -> bool {
    matches!(failure.error, Error::Timeout(_))
}
