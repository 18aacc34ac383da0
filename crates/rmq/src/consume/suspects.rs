//! Crash protection.
//!
//! A redelivered message may have killed its worker, or may just have been prefetched beside the
//! one that did. All go to a quorum queue of suspects, from which one is fetched only when it can
//! start at once. The broker's count of its deliveries there is then a count of its crashes.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use rmq_protocol::Properties;
use tokio::sync::Mutex;

use super::{Session, moving::Move, session::Stage};
use crate::{
    Channel, Error,
    process::PerProcess,
    retry::{
        headers::{DELIVERY_COUNT, Failure},
        queues,
    },
    runtime::within,
    transport::until,
};

/// Another worker may have died holding a suspect.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Else a suspect that its handler keeps requeueing would starve all other messages.
const TURN_OF_OTHERS: Duration = Duration::from_millis(10);
const WAIT_FOR_MOVES: Duration = Duration::from_secs(2);

/// Two suspects of different queues must not run together either.
static TURN: PerProcess<Mutex<()>> = PerProcess::new(Mutex::default);

/// Ends only when the channel fails. The session starts out paused.
pub(super) async fn try_suspects(
    session: &Arc<Session>,
    channel: &Channel,
    max_crashes: u32,
) -> Error {
    let context = &session.context;
    let queue = queues::suspects(&context.queue).name;
    loop {
        if let Err(error) = try_those_waiting(session, channel, &queue, max_crashes).await {
            return error;
        }
        session.set_paused(false);
        tokio::time::sleep(TURN_OF_OTHERS).await;
        let is_new = || !context.is_stopped() && session.ledger().new_suspects;
        within(LOOK_EVERY, until(&context.progress, is_new)).await;
    }
}

async fn try_those_waiting(
    session: &Arc<Session>,
    channel: &Channel,
    queue: &str,
    max_crashes: u32,
) -> Result<(), Error> {
    session.ledger().new_suspects = false;
    for _ in 0..channel.inspect_queue(queue).await?.ready {
        if session.context.is_stopped() || !try_one(session, channel, queue, max_crashes).await? {
            break;
        }
    }
    if !session.context.is_stopped() && std::mem::take(&mut session.ledger().suspects_first) {
        session.consume(channel, &session.context.options.arguments).await?;
    }
    Ok(())
}

async fn try_one(
    session: &Arc<Session>,
    channel: &Channel,
    queue: &str,
    max_crashes: u32,
) -> Result<bool, Error> {
    let context = &session.context;
    let running_below =
        |count| until(&context.progress, move || context.running.load(Ordering::SeqCst) < count);
    let _turn = match TURN.get().try_lock() {
        Ok(turn) => turn,
        Err(_) => {
            session.set_paused(false);
            TURN.get().lock().await
        }
    };
    // After a deploy all prefetched messages are suspects, so their first run may have company,
    // provided that one false charge can't park them.
    let may_have_company = max_crashes > 2;
    session.set_paused(true);
    let is_idle = || session.ledger().ready.is_empty();
    until(&context.progress, is_idle).await;
    running_below(if may_have_company { context.options.concurrency } else { 1 }).await;
    // A crash in the middle of a move would leave the message in both queues.
    within(WAIT_FOR_MOVES, until(&context.progress, || session.ledger().moves == 0)).await;
    let fetching = session.fetching.lock().await;
    if context.is_stopped() {
        return Ok(false);
    }

    let last_tag = session.unsettled_up_to(u64::MAX).and_then(|tags| tags.last().copied());
    session.ledger().suspect_comes_after = Some(last_tag.unwrap_or(0));
    let Some((mut incoming, _)) = channel.get(queue, false).await? else {
        session.ledger().suspect_comes_after = None;
        return Ok(false);
    };
    let properties = Properties::decode(&incoming.envelope.properties).unwrap_or_default();
    let charges = properties.header(DELIVERY_COUNT).and_then(|count| count.as_int()).unwrap_or(0);
    let charges = charges.clamp(0, i32::MAX.into()) as u32;
    let proven = charges.saturating_sub(context.false_charges.load(Ordering::SeqCst));
    incoming.redelivered = true;
    let admitted = session.admit(&mut session.ledger(), incoming, true);
    session.ledger().suspect_comes_after = None;
    let Some(received) = admitted else { return Ok(true) };
    // One more crash is what made it a suspect, though only a charge here proves anything.
    let crashes = charges + 1;
    if proven > 0 && proven + 1 >= max_crashes {
        let message =
            format!("its worker died, or lost its connection, {crashes} times while handling it");
        let failure = Failure { kind: "WorkerCrashed".into(), message, ..Default::default() };
        let block_on = Move::Park { attempts: received.attempts.saturating_add(crashes), failure };
        session.begin_move(&mut session.ledger(), received.tag, block_on);
        return Ok(true);
    }
    drop(fetching);

    let runs_alone = charges > 0 || !may_have_company;
    if runs_alone {
        running_below(1).await;
    }
    {
        let mut ledger = session.ledger();
        (ledger.suspect, ledger.paused) = (Some(received.tag), runs_alone);
        ledger.ready.push_front(vec![received]);
    }
    context.notify.notify_waiters();
    until(&context.progress, || session.ledger().suspect.is_none()).await;
    Ok(true)
}

impl Session {
    /// After a stop. Left to the disconnect, a suspect that never started would be charged a crash.
    pub(super) async fn put_back_suspects(self: &Arc<Self>) {
        let _fetching = self.fetching.lock().await;
        let mut ledger = self.ledger();
        let unstarted =
            ledger.entries.values().filter(|it| it.is_suspect && it.stage == Stage::Waiting);
        for tag in unstarted.map(|it| it.received.tag).collect::<Vec<_>>() {
            self.begin_move(&mut ledger, tag, Move::Suspect);
        }
    }

    /// After a lost connection, which charges a suspect even if it never started.
    pub(super) fn note_false_charge(&self) {
        let ledger = self.ledger();
        let unstarted =
            ledger.entries.values().any(|it| it.is_suspect && it.stage == Stage::Waiting);
        if unstarted || ledger.suspect_comes_after.is_some() {
            self.context.false_charges.fetch_add(1, Ordering::SeqCst);
        }
    }

    fn set_paused(&self, paused: bool) {
        if std::mem::replace(&mut self.ledger().paused, paused) && !paused {
            self.context.notify.notify_waiters();
        }
    }
}
