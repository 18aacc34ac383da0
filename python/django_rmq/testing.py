"""For an application's own tests. Nothing here needs a broker."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

from asgiref.sync import async_to_sync
from pika.spec import BasicProperties

from . import _publishing
from ._calls import Call
from ._capturing import CapturingPublisher, Published
from ._consuming.dispatch import dispatcher_class
from ._consuming.watchdog import Watchdog
from ._faults import translated
from ._handles.events import Events
from ._logs import forward_logs
from ._messages import Body
from .connections import get_connection_manager
from .consumer import Consumer

__all__ = ['Outcome', 'Published', 'capture_published', 'deliver']


@dataclass(frozen=True, slots=True)
class Outcome:
    """What would have become of the message, and what the handler raised."""

    action: Literal['ack', 'requeue', 'retry', 'dead_letter', 'unsettled']
    exception: BaseException | None


@contextmanager
def capture_published() -> Iterator[list[Published]]:
    """Collects what any thread publishes, checked as for a broker, and sends none of it."""
    sent: list[Published] = []
    previous, _publishing.publisher = _publishing.publisher, CapturingPublisher(sent)
    try:
        yield sent
    finally:
        _publishing.publisher = previous


def deliver(
    consumer: Consumer,
    body: Body,
    properties: BasicProperties | None = None,
    *,
    routing_key: str | None = None,
) -> Outcome:
    """Calls the handler with one message, on the test's own database connection."""
    handler = consumer._handler
    if handler is None:
        raise ValueError(f'The consumer of {consumer.queue!r} has no handler to deliver to.')
    client = get_connection_manager(consumer.using)._client
    events = Events()
    with translated():
        subscription = consumer._to_engine(handler).simulate(body, routing_key, properties)
    dispatcher = dispatcher_class(consumer)(consumer, handler, client, events, subscription.stop)
    job = subscription.take()
    assert job is not None  # a simulation always holds one
    with ExitStack() as running:
        running.callback(Call(job).end)
        running.callback(job.interrupted)
        if consumer._timeout is not None:
            report = dispatcher.report_abandoned
            running.enter_context(Watchdog(consumer.queue, subscription, lambda: False, report))
        # Through async_to_sync, the ORM calls of an async handler come back to this thread.
        error = async_to_sync(dispatcher.arun)(job) if handler.is_async else dispatcher.run(job)
    events.run_due()  # an ack may be waiting in add_callback_threadsafe
    forward_logs()
    return Outcome(job.session.simulated(), error)
