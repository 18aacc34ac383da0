//! The suspects of a process take turns, or the crash of one would count against all.

use std::sync::Arc;

use tokio::sync::{Mutex, Notify};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{restore, withdraw};
use crate::{
    Channel,
    consume::{
        Session,
        scheduler::{ISOLATION_LIMIT, Marker},
    },
    process::PerProcess,
    runtime::within,
};

static TURNS: PerProcess<Turns> = PerProcess::new(Default::default);

#[derive(Default)]
struct Turns {
    current: Mutex<()>,
    has_begun: Notify,
}

/// The turn passes on when the guard is dropped or the channel ends, or after the isolation limit.
/// A suspect that has run for that long isn't blamed for a crash during the turn of another.
pub(super) async fn take(
    session: &Arc<Session>,
    channel: &Channel,
    marker: &Marker,
) -> Option<DropGuard> {
    if !marker.is_for_suspect {
        return None;
    }
    let turns = TURNS.get();
    let turn = session.core.group.unless_stopping(turns.current.lock()).await?;
    turns.has_begun.notify_waiters();

    let over = CancellationToken::new();
    let guard = over.clone().drop_guard();
    let (session, channel, marker) = (session.clone(), channel.clone(), marker.clone());
    tokio::spawn(async move {
        let ended = || over.run_until_cancelled(channel.ended());
        within(ISOLATION_LIMIT, ended()).await;
        let mut turn = turn;
        loop {
            let another_begins = turns.has_begun.notified();
            drop(turn);
            tokio::select! {
                biased;
                _ = ended() => return,
                () = another_begins => {}
            }
            let is_withdrawn = withdraw(&session, marker.id);
            turn = turns.current.lock().await;
            if is_withdrawn && !over.is_cancelled() && channel.is_open() {
                restore(&session, &marker).await;
            }
        }
    });
    Some(guard)
}
