//! Puts crash markers in `<queue>.suspects`, and removes them.
//!
//! A worker fetches its own marker back and holds it unacked, so that only a marker whose worker
//! has died, or lost its connection, is there for others to find.

mod format;
mod scan;
mod turns;

use std::{
    collections::{HashMap, VecDeque},
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use rmq_protocol::Text;
use tokio::time::sleep;
use tokio_util::sync::DropGuard;

use self::scan::Scanner;
use super::{
    Session, log_message,
    republish::{promptly, send_to_own},
    scheduler::{Marker, MarkerId},
};
use crate::{Channel, Client, Error, retry::queues, runtime::lock, transport::Settlement};

/// A worker of the first release may have left a message there.
const SWEEP_EVERY: Duration = Duration::from_secs(5);
const MAX_VOID: usize = 256;

/// A marker's unacked delivery.
type Held = (Channel, u64);

/// A session's markers.
#[derive(Default)]
pub(super) struct HeldMarkers {
    placed: Mutex<HashMap<MarkerId, Placed>>,
    scanner: tokio::sync::Mutex<Scanner>,
}

#[derive(Default)]
struct Placed {
    /// `None` where it could not be fetched back.
    delivery: Option<Held>,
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
    let Some(channel) = &session.channel else { return };
    let placing = async {
        let turn = turns::take(&session, channel, &marker).await;
        let (published, delivery) = publish_and_hold(&session, &marker).await;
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
    discard(session, marker, placed.delivery);
}

/// Takes the marker out of the broker until `restore`, so that a crash leaves no trace of it.
fn withdraw(session: &Session, marker: MarkerId) -> bool {
    let held = lock(&session.markers.placed).get_mut(&marker).and_then(|it| it.delivery.take());
    held.map(|held| discard(session, marker, Some(held))).is_some()
}

async fn restore(session: &Session, marker: &Marker) {
    let (_, mut delivery) = publish_and_hold(session, marker).await;
    if let Some(placed) = lock(&session.markers.placed).get_mut(&marker.id) {
        placed.delivery = delivery.take();
        return;
    }
    discard(session, marker.id, delivery);
}

fn discard(session: &Session, marker: MarkerId, delivery: Option<Held>) {
    if !delivery.is_some_and(|(channel, tag)| channel.settle_in_bulk(tag, Settlement::Ack, 1)) {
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

async fn publish_and_hold(session: &Session, marker: &Marker) -> (Result<(), Error>, Option<Held>) {
    let Some(client) = &session.core.client else { return (Err(Error::Closed), None) };
    let id = stored_id(session, marker.id);
    let published = promptly(client, Box::pin(publish(session, client, marker, &id))).await;
    let delivery = scan::run(session, published.is_ok().then_some(&id)).await;
    (published, delivery)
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

fn stored_id(session: &Session, marker: MarkerId) -> Text {
    format!("{:016x}-{marker}", session.id()).into()
}
