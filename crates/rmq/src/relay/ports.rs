//! All that the relay asks of the world.

#![expect(async_fn_in_trait, reason = "each front names its own types, so `Send` is inferred")]

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{Candidate, Content, Due, Failure, Position, Search, State, Waiting};
use crate::{Error, PublishError, publish::Route};

/// A failure that no row can cause, so no row is made to wait for it.
#[derive(Debug)]
pub enum Outage<E> {
    Database(E),
    Broker(Error),
}

impl<E> From<E> for Outage<E> {
    fn from(error: E) -> Self {
        Self::Database(error)
    }
}

type Answer<T, S> = Result<T, <S as Store>::Error>;

/// The queries on one alias's rows in one database. No list of ids is ever empty.
///
/// Each commits by itself, so a relay that freezes holds no lock. Order rests on
/// [`waiting`](Self::waiting) alone, which must read one snapshot. So neither the choice of a page
/// nor a change of a row's state can break it, even one made by a relay that woke late.
pub trait Store {
    type Error;

    /// Of any alias, or 0.
    async fn last_id(&mut self) -> Answer<i64, Self>;

    /// The lowest position among the rows in that state.
    async fn first(&mut self, state: State) -> Answer<Option<Position>, Self>;

    /// Whether a row is ready, or scheduled for no later than `now_ms`.
    async fn has_due(&mut self, now_ms: i64) -> Answer<bool, Self>;

    async fn find(&mut self, search: &Search) -> Answer<Vec<Candidate>, Self>;

    /// Of each partition, the `limit` lowest ids that are due.
    async fn first_of_each(
        &mut self,
        due: Due,
        partitions: &[i64],
        limit: usize,
    ) -> Answer<Vec<Candidate>, Self>;

    /// Those that are ready, and of this alias.
    async fn ready_among(&mut self, ids: &[i64]) -> Answer<Vec<Candidate>, Self>;

    /// What else is in the partitions of these rows. One with nothing else may be left out.
    async fn waiting(&mut self, ids: &[i64]) -> Answer<BTreeMap<i64, Waiting>, Self>;

    /// A row that has gone was confirmed to another relay, or dropped.
    async fn load(&mut self, ids: &[i64]) -> Answer<BTreeMap<i64, Content>, Self>;

    async fn delete(&mut self, ids: &[i64]) -> Answer<(), Self>;

    /// Schedules each row, and counts its attempt.
    async fn postpone(&mut self, failures: &[Failure]) -> Answer<(), Self>;

    /// Makes them ready or held, with no due time.
    async fn set_state(&mut self, ids: &[i64], state: State) -> Answer<(), Self>;

    /// The `limit` lowest ids among a partition's held rows.
    async fn held_in(&mut self, partition: i64, limit: usize) -> Answer<Vec<i64>, Self>;

    /// The partitions of the first `limit` held rows from the partition `lowest` on, of any alias.
    async fn held_partitions(
        &mut self,
        lowest: i64,
        limit: usize,
    ) -> Answer<BTreeMap<i64, Waiting>, Self>;

    /// Its holder, which is empty while it is free, and its beat.
    async fn lease(&mut self) -> Answer<Option<(String, i64)>, Self>;

    /// False if it exists.
    async fn create_lease(&mut self, holder: &str) -> Answer<bool, Self>;

    /// Sets the holder and raises the beat. False unless the beat was `beat`.
    async fn take_lease(&mut self, beat: i64, holder: &str) -> Answer<bool, Self>;

    /// Sets the holder and raises the beat. False unless the holder was `from`.
    async fn pass_lease(&mut self, from: &str, to: &str) -> Answer<bool, Self>;
}

/// The program that runs a relay.
pub trait Front: Store {
    fn now(&self) -> Instant;

    /// Since 1970, by the clock that rows are scheduled by.
    async fn now_ms(&mut self) -> i64;

    async fn sleep(&mut self, duration: Duration);

    async fn is_stopping(&mut self) -> bool;

    /// Reads a row's [`Destination`](super::Destination), or says what is wrong with it.
    async fn route(&mut self, version: i16, destination: &Bytes) -> Result<Arc<Route>, String>;

    /// For the column `error`, in the names that the front's users know.
    async fn describe(&mut self, errors: Vec<PublishError>) -> Vec<String>;
}

/// Publishing with confirms. [`Publisher`](super::Publisher) is the real one.
pub trait Broker {
    /// Dropping the last clone closes it.
    type Connection: Clone;
    /// A channel to one destination.
    type Pipeline;

    /// The one that the rest of the process publishes on.
    fn shared_connection(&mut self) -> Self::Connection;

    fn spare_connection(&mut self) -> Self::Connection;

    /// Does nothing while it is open.
    async fn connect(&mut self, connection: &Self::Connection) -> Result<(), Error>;

    fn pipeline(&mut self, connection: &Self::Connection, route: Arc<Route>) -> Self::Pipeline;

    /// Sends them in the background. It is called only while nothing is under way.
    async fn send(&mut self, pipeline: &mut Self::Pipeline, rows: &[(&Candidate, &Content)]);

    /// The new outcomes by id, as soon as all rows have one, or after `patience`.
    async fn outcomes(
        &mut self,
        pipeline: &mut Self::Pipeline,
        patience: Duration,
    ) -> Vec<(i64, Result<(), PublishError>)>;

    /// The wait after so many failures in a row.
    fn backoff(&mut self, failures: u32) -> Duration;
}
