//! Where a stream's consumer resumes, since the broker keeps no position for it.

use std::time::{SystemTime, UNIX_EPOCH};

use rmq_protocol::{Properties, Value};

use super::{Session, options::STREAM_OFFSET};
use crate::runtime::lock;

pub(super) fn of(properties: &Properties) -> Option<i64> {
    properties.header(STREAM_OFFSET)?.as_int()
}

/// Its offsets start over, so the broker would skip all below one from the old stream.
pub(super) fn start_of_a_new_stream() -> Value {
    "first".into()
}

/// The lowest unsettled offset, or else the one after the last that has arrived.
pub(super) fn after(session: &Session) -> Option<Value> {
    let unsettled = session.core.update(|state, now| {
        session.core.receive(state, now);
        state.scheduler.unsettled().find_map(|message| of(&message.properties))
    });
    let next = lock(&session.last_offset).map(|offset| offset.saturating_add(1));
    unsettled.or(next).map(Value::Int)
}

/// Before any delivery there is no offset, and "next" would skip what comes during the outage.
pub(super) fn since(session: &Session, subscribed_at: SystemTime) -> Option<Value> {
    let asked = session.core.options.arguments.get(STREAM_OFFSET);
    let is_relative =
        |it: &Value| it.as_text().is_some_and(|text| text == "next" || text == "last");
    let seconds = subscribed_at.duration_since(UNIX_EPOCH).ok()?.as_secs();
    asked.is_none_or(is_relative).then_some(Value::Timestamp(seconds))
}
