//! The work of a scan, in rounds. A letter is acked only when it is discarded, or when its copy is
//! confirmed and routed, and where a requeue could drop it, its round never waits for the caller.

use rmq_protocol::{Incoming, Properties, Publish, Text};

use super::{
    DeadLetter, DeadLetters, Progress, Selection, copies, escape,
    fetching::Fetcher,
    probing::{Kind, probe},
    scan::Reporter,
};
use crate::{
    Error,
    publish::{Pipeline, send},
    retry::headers::DELIVERY_COUNT,
    transport::Connection,
};

/// A round's size follows the largest letter so far, so the first is small.
const FIRST_ROUND: usize = 4;
const GROWTH: usize = 4;
/// Also the most letters that a killed replay leaves in both queues.
const LARGEST_ROUND: usize = 1000;
const ROUND_BYTES: usize = 8 << 20;
/// A quorum queue puts what is given back behind what was given back before. So it keeps its order
/// only if a scan takes all of it, which is quick below these.
const ORDERED_LETTERS: u64 = 5000;
const ORDERED_BYTES: u64 = 64 << 20;
/// A policy can lower our delivery limit, unseen. A copy starts its count afresh.
const MOST_REQUEUES: i64 = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Action {
    Peek,
    Replay,
    Discard,
}

struct Fetched {
    tag: u64,
    stored: Properties,
    letter: DeadLetter,
}

enum Copy {
    Replayed(Box<Fetched>),
    Kept { tag: u64 },
}

struct Scanner<'a> {
    source: &'a DeadLetters,
    action: Action,
    selection: Selection,
    progress: Progress,
    fetcher: Fetcher,
    /// In `Other`, a letter that stays is copied to the queue's end.
    kind: Kind,
    /// Our queue is treated as any other, since its letters have been requeued enough.
    renewing: bool,
    copies: Pipeline<Copy>,
    /// How many copies this scan has put at the queue's end.
    kept: u64,
    to_ack: Vec<u64>,
    largest_letter: usize,
    /// Why a letter that stays has no copy. The scan must not go on charging such deliveries.
    not_kept: Option<Error>,
}

pub(super) async fn run(
    source: &DeadLetters,
    action: Action,
    selection: Selection,
    reporter: &Reporter,
) -> Result<(), Error> {
    let Some(connection) = reporter.unless_stopped(source.client.connect("dead letters")).await
    else {
        return Ok(());
    };
    let connection = connection?;
    let result = if action == Action::Discard && selection == Selection::all() {
        purge(&connection, &source.queue, reporter).await
    } else {
        match reporter.unless_stopped(Scanner::new(&connection, source, action, selection)).await {
            Some(scanner) => scanner?.run(reporter).await,
            None => Ok(()),
        }
    };
    connection.close().await;
    result
}

async fn purge(connection: &Connection, queue: &str, reporter: &Reporter) -> Result<(), Error> {
    let total = connection.channel()?.purge_queue(queue).await?.into();
    let (scanned, selected, done) = (total, total, total);
    reporter.update(&Progress { total, scanned, selected, done, ..Default::default() });
    Ok(())
}

impl<'a> Scanner<'a> {
    async fn new(
        connection: &Connection,
        source: &'a DeadLetters,
        action: Action,
        selection: Selection,
    ) -> Result<Self, Error> {
        let fetcher = Fetcher::new(connection.clone(), &source.queue)?;
        let total = fetcher.channel().inspect_queue(&source.queue).await?.ready.into();
        let kind = probe(connection, &source.queue).await?;
        if kind == Kind::Other && total > 0 {
            // An alarm or a missing permission must show before a delivery is charged.
            let nowhere = format!("rmq-nowhere-{}", uuid::Uuid::new_v4()).into();
            let (exchange, properties) = (Text::default(), Properties::default());
            let trial = Publish::new(exchange, nowhere, &properties, Default::default(), false)?;
            send(&source.client, None, &trial).await.map_err(|it| it.error)?;
        }
        Ok(Self {
            source,
            action,
            selection,
            progress: Progress { total, ..Default::default() },
            fetcher,
            kind,
            renewing: false,
            copies: Pipeline::new(source.client.clone(), None),
            kept: 0,
            to_ack: Vec::new(),
            largest_letter: 1,
            not_kept: None,
        })
    }

    async fn run(mut self, reporter: &Reporter) -> Result<(), Error> {
        let result = self.rounds(reporter).await;
        reporter.update(&self.progress);
        // Where this fails, the end of the connection gives them back.
        let _ = self.fetcher.give_back(self.kind).await;
        result
    }

    async fn rounds(&mut self, reporter: &Reporter) -> Result<(), Error> {
        let mut size = FIRST_ROUND;
        let mut count = self.begin_round(size, self.worth_fetching(), reporter).await?;
        while count > 0 {
            let before = self.progress.clone();
            let letters = self.take_round().await?;
            let is_full = self.progress.scanned - before.scanned >= count;
            size = (size * GROWTH).min(ROUND_BYTES / self.largest_letter).clamp(1, LARGEST_ROUND);

            // While a replay keeps nothing, the broker reads one round as it writes the last.
            let overlaps = self.action == Action::Replay
                && self.kind != Kind::Other
                && self.progress.failed == 0
                && self.progress.selected - before.selected == count;
            count = 0;
            if overlaps {
                count = self.begin_round(size, self.selection.worth_fetching(), reporter).await?;
            }
            self.settle().await?;
            reporter.update(&self.progress);
            reporter.step(letters).await;
            if is_full && count == 0 {
                self.fetcher.spread()?;
                count = self.begin_round(size, self.worth_fetching(), reporter).await?;
            }
        }
        Ok(())
    }

    /// Returns how many letters it has asked for.
    async fn begin_round(
        &mut self,
        size: usize,
        wanted: u64,
        reporter: &Reporter,
    ) -> Result<u64, Error> {
        let mut count =
            self.progress.total.saturating_sub(self.progress.scanned).min(wanted).min(size as u64);
        if count > 0 && self.kept > 0 {
            // Where somebody else has taken letters, the round would reach our own copies. Whether
            // the queue is really empty is for the round to find out.
            let ready = self.fetcher.channel().inspect_queue(&self.source.queue).await?.ready;
            if ready > 0 {
                count = count.min(u64::from(ready).saturating_sub(self.kept));
            }
        }
        if count == 0 || reporter.is_stopped() {
            return Ok(0);
        }
        self.fetcher.begin_round(count as u16).await.map(|()| count)
    }

    fn worth_fetching(&self) -> u64 {
        let total = self.progress.total;
        let is_small =
            total <= ORDERED_LETTERS && total * self.largest_letter as u64 <= ORDERED_BYTES;
        if is_small && (self.renewing || self.kind == Kind::Ours && self.fetcher.holds_any()) {
            return total;
        }
        self.selection.worth_fetching()
    }

    async fn take_round(&mut self) -> Result<Vec<DeadLetter>, Error> {
        let mut shown = Vec::new();
        while let Some(incoming) = self.fetcher.next().await? {
            let fetched = self.read(incoming);
            self.progress.scanned += 1;
            if !self.selection.take(&fetched.letter) {
                self.keep(&fetched);
                continue;
            }
            self.progress.selected += 1;
            match self.action {
                Action::Peek => {
                    self.keep(&fetched);
                    shown.push(fetched.letter);
                    self.progress.done += 1;
                }
                Action::Replay => self.replay(fetched),
                Action::Discard => {
                    self.to_ack.push(fetched.tag);
                    self.progress.done += 1;
                }
            }
        }
        Ok(shown)
    }

    fn read(&mut self, Incoming { tag, envelope, .. }: Incoming) -> Fetched {
        let size = envelope.properties.len() + envelope.body.len();
        self.largest_letter = self.largest_letter.max(size);
        let stored = Properties::decode(&envelope.properties).unwrap_or_default();
        let letter = DeadLetter::read(&stored, envelope.body, &self.source.queue, self.user());
        Fetched { tag, stored, letter }
    }

    fn replay(&mut self, fetched: Fetched) {
        match copies::for_replay(&fetched.letter, self.user()) {
            Ok(copy) => drop(self.copies.push(Copy::Replayed(fetched.into()), copy)),
            Err(error) => self.not_replayed(&fetched, &error.into()),
        }
    }

    fn not_replayed(&mut self, fetched: &Fetched, error: &Error) {
        let letter = &fetched.letter;
        self.progress.failed += 1;
        self.progress.first_failure.get_or_insert_with(|| {
            let name = letter.properties.message_id.as_ref().map(|id| escape(id));
            format!("{}: {error}", name.unwrap_or_else(|| letter.key()))
        });
        self.keep(fetched);
    }

    fn keep(&mut self, Fetched { tag, stored, letter }: &Fetched) {
        let requeues = stored.header(DELIVERY_COUNT).and_then(|count| count.as_int());
        if self.kind == Kind::Ours && requeues >= Some(MOST_REQUEUES) {
            (self.kind, self.renewing) = (Kind::Other, true);
        }
        if self.kind == Kind::Other {
            match copies::for_keeping(letter, stored, &self.source.queue, self.user()) {
                Ok(copy) => drop(self.copies.push(Copy::Kept { tag: *tag }, copy)),
                Err(error) => self.not_kept = Some(error.into()),
            }
        }
    }

    async fn settle(&mut self) -> Result<(), Error> {
        // The second time is for those that couldn't be replayed, and are kept.
        for _ in 0..2 {
            // Once the channel is gone the originals come back, and copies would double them.
            tokio::select! {
                biased;
                error = self.fetcher.channel().ended() => return Err(error),
                () = self.copies.drain() => {}
            }
            while let Some((copy, outcome)) = self.copies.take_outcome() {
                match (copy, outcome) {
                    (Copy::Kept { tag }, Ok(())) => {
                        self.to_ack.push(tag);
                        self.kept += 1;
                    }
                    (Copy::Kept { .. }, Err(failure)) => self.not_kept = Some(failure.error),
                    (Copy::Replayed(fetched), Ok(())) => {
                        self.to_ack.push(fetched.tag);
                        self.progress.done += 1;
                    }
                    (Copy::Replayed(fetched), Err(failure)) => {
                        self.not_replayed(&fetched, &failure.error);
                    }
                }
            }
        }
        self.to_ack.drain(..).for_each(|tag| self.fetcher.ack(tag));
        self.fetcher.confirm_acks().await?;
        self.copies.stopped_by().cloned().or(self.not_kept.take()).map_or(Ok(()), Err)
    }

    fn user(&self) -> &'a str {
        self.source.client.config().user_id()
    }
}
