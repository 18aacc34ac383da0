//! A crash marker as it lies in `<queue>.suspects`. This is a stored format.
//!
//! It is a copy of the first message that it names, with one more header. A worker of the first
//! release runs all that is in that queue, so to it a marker is only a duplicate.

use rmq_protocol::{Headers, Incoming, InvalidInput, Properties, Publish, Table, Text, Value};

use crate::{
    consume::{Digest, Received, core::Core, republish::stamped, scheduler::Marker},
    retry::{
        headers::{self, ACQUIRED_COUNT, ATTEMPTS, DELIVERY_COUNT, MARKER},
        queues,
    },
};

const ID: &str = "id";
const CRASHES: &str = "crashes";
const MESSAGES: &str = "messages";

pub(super) enum Stored {
    Marker {
        id: Text,
        crashes: u32,
        digests: Vec<Digest>,
    },
    /// A message that a worker of the first release moved there, and how often it has come back.
    Suspect {
        message: Box<Received>,
        returns: u32,
    },
}

/// `is_bare` leaves out the message's own headers, for when they leave no room.
pub(super) fn encode(
    core: &Core,
    marker: &Marker,
    id: &Text,
    is_bare: bool,
) -> Result<Publish, InvalidInput> {
    let mut first = Received::clone(&marker.messages[0]);
    if is_bare {
        let mut headers = Headers::new();
        headers.insert(ATTEMPTS, first.attempts)?;
        (first.properties.headers, first.moved_by_us) = (Some(headers), true);
    }
    let digests: Vec<u8> = marker.messages.iter().flat_map(|message| message.digest()).collect();
    let mut table = Table::new();
    table.insert(ID, id.clone());
    table.insert(CRASHES, marker.crashes);
    table.insert(MESSAGES, Value::Bytes(digests.into()));

    let mut properties = stamped(core, &first)?;
    properties.headers.get_or_insert_default().insert(MARKER, table)?;
    let queue = queues::suspects(&core.queue).name;
    Publish::new(Text::default(), queue.into(), &properties, first.body, true)
}

pub(super) fn decode(core: &Core, incoming: Incoming) -> Stored {
    let properties = Properties::decode(&incoming.envelope.properties).unwrap_or_default();
    let (message, _) = Received::read(incoming, &core.queue, &core.user);
    as_marker(&properties, &message).unwrap_or_else(|| {
        let counts = [DELIVERY_COUNT, ACQUIRED_COUNT].map(|it| headers::count(&properties, it));
        let returns = counts.into_iter().flatten().max().unwrap_or(0);
        Stored::Suspect { message: message.into(), returns }
    })
}

/// A handler may have forwarded the header to another message, which must not be thrown away.
fn as_marker(properties: &Properties, message: &Received) -> Option<Stored> {
    let Value::Table(table) = properties.header(MARKER)? else { return None };
    let Value::Bytes(bytes) = table.get(MESSAGES)? else { return None };
    let digests = bytes.as_chunks().0.to_vec();
    let (id, crashes) = (table.get(ID)?.as_text()?.clone(), table.get(CRASHES)?.as_int()?);
    let crashes = crashes.try_into().ok()?;
    (*digests.first()? == message.digest()).then_some(Stored::Marker { id, crashes, digests })
}
