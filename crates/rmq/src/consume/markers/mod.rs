//! Puts crash markers in `<queue>.suspects`, and removes them.
//!
//! A worker fetches its own marker back and holds it unacked, so that only a marker whose worker
//! has died, or lost its connection, is there for others to find.

mod format;
mod scan;

use std::{
    collections::{HashMap, VecDeque},
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use rmq_protocol::Text;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::scan::Scanner;
use super::{
    Session, log_message,
    republish::{promptly, send_to_own},
    scheduler::{ISOLATION_LIMIT, Marker, MarkerId},
};
use crate::{
    Channel, Client, Error,
    process::PerProcess,
    retry::queues,
    runtime::{lock, within},
    transport::Settlement,
};

/// A worker of the first release may have left a message there.
const SWEEP_EVERY: Duration = Duration::from_secs(5);
const MAX_VOID: usize = 256;

/// Suspects of different queues take turns too, or the crash of one would count against both.
static TURN: PerProcess<tokio::sync::Mutex<()>> = PerProcess::new(Default::default);

/// A session's markers.
#[derive(Default)]
pub(super) struct HeldMarkers {
    placed: Mutex<HashMap<MarkerId, Placed>>,
    scanner: tokio::sync::Mutex<Scanner>,
}

#[derive(Default)]
struct Placed {
    /// `None` where it could not be fetched back.
    delivery: Option<(Channel, u64)>,
    _turn: Option<DropGuard>,
}

/// The ids of this subscription's markers that prove nothing, but could not be removed.
#[derive(Default)]
pub(super) struct VoidMarkers(Mutex<VecDeque<Text>>);

impl VoidMarkers {
    fn add(&self, id: Text) {
        let mut ids = lock(&self.0);
        ids.truncate(MAX_VOID - 1);
        ids.push_front(id);
    }

    fn contains(&self, id: &Text) -> bool {
        lock(&self.0).contains(id)
    }

    fn forget(&self, id: &Text) {
        lock(&self.0).retain(|other| other != id);
    }

    fn count(&self) -> usize {
        lock(&self.0).len()
    }
}

/// It also finds the markers that earlier workers have left for the waiting messages.
pub(super) async fn place(session: Arc<Session>, marker: Marker) {
    let (core, id) = (&*session.core, stored_id(&session, marker.id));
    let (Some(client), Some(channel)) = (&core.client, &session.channel) else { return };
    let placing = async {
        let turn = if marker.is_for_suspect { take_turn(&session, channel).await } else { None };
        let published = promptly(client, publish(&session, client, &marker, &id)).await;
        let wanted = published.is_ok().then_some(&id);
        let delivery = scan::run(&session, wanted).await;
        (published, Placed { delivery, _turn: turn })
    };
    let (published, placed) = tokio::select! {
        biased;
        _ = channel.ended() => return core.void_markers.add(id),
        result = placing => result,
    };
    if let Err(error) = &published {
        let (queue, message) = (&core.queue, &marker.messages[0]);
        log_message!(
            warn,
            queue,
            message,
            "The redelivered message {} of {queue:?}, and those just after it, run without crash \
             protection: {error}",
            message.name()
        );
    }
    lock(&session.markers.placed).insert(marker.id, placed);
    let noted = session
        .update(|scheduler, now| scheduler.handle_marker_placed(marker.id, published.is_ok(), now));
    if noted.is_none() {
        remove(&session, marker.id);
    }
}

/// It writes at once, so that the marker is gone before its last message is acked.
pub(super) fn remove(session: &Session, marker: MarkerId) {
    let placed = lock(&session.markers.placed).remove(&marker).unwrap_or_default();
    if !placed
        .delivery
        .is_some_and(|(channel, tag)| channel.settle_in_bulk(tag, Settlement::Ack, 1))
    {
        session.core.void_markers.add(stored_id(session, marker));
    }
}

pub(super) async fn sweep_regularly<T>(session: &Session) -> T {
    while session.core.options.retry.is_some() {
        scan::sweep(session).await;
        sleep(SWEEP_EVERY).await;
    }
    pending().await
}

/// Leaves no void marker behind, and waits until the broker has taken the acks of the others.
pub(super) async fn close(session: &Session) {
    if session.core.void_markers.count() > 0 {
        scan::run(session, None).await;
    }
    session.markers.scanner.lock().await.close().await;
}

async fn publish(
    session: &Session,
    client: &Client,
    marker: &Marker,
    id: &Text,
) -> Result<(), Error> {
    let (core, queue) = (&session.core, queues::suspects(&session.core.queue));
    let send = async |is_bare| {
        send_to_own(client, &queue, &format::encode(core, marker, id, is_bare)?).await
    };
    match send(false).await {
        Err(Error::Invalid(_)) => send(true).await,
        result => result,
    }
}

/// The turn passes on when the guard is dropped or the channel ends, or after the isolation limit.
async fn take_turn(session: &Session, channel: &Channel) -> Option<DropGuard> {
    let turn = session.core.group.unless_stopping(TURN.get().lock()).await?;
    let over = CancellationToken::new();
    let (guard, channel) = (over.clone().drop_guard(), channel.clone());
    tokio::spawn(async move {
        within(ISOLATION_LIMIT, over.run_until_cancelled(channel.ended())).await;
        drop(turn);
    });
    Some(guard)
}

fn stored_id(session: &Session, marker: MarkerId) -> Text {
    format!("{:016x}-{marker}", session.id()).into()
}
