"""The dispatcher of a consumer with `deduplicate=True`."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from logging import WARNING
from typing import Any

from django import db
from pika.spec import BasicProperties

from .. import _native
from .._consuming.dispatch import Dispatcher
from .._databases import as_label
from .._logs import log
from .._messages import Delivery
from ..connections import get_connection_manager
from ._attempt import Attempt, Outage

_STOP_CHECK = 0.1


class _Interrupted(BaseException):
    """The worker stops while the database is away. Not an `Exception`, which would be a failure."""


class DeduplicatingDispatcher(Dispatcher):
    """The engine holds the handler's ack until `Job.done`, which comes after the commit."""

    def run(self, job: _native.Job) -> BaseException | None:
        try:
            return super().run(job)
        except _Interrupted:
            job.interrupted()
            return None

    def _handle(self, job: _native.Job, arguments: tuple[Any, ...]) -> object:
        given = [each.properties for each in arguments[0]] if self._is_batch else [arguments[2]]
        message_ids = self._ids_of(job, given)
        call_with_new = self._call_batch if self._is_batch else self._call_one
        unused, result = [arguments], None

        def work(new_ids: set[str | bytes]) -> bool:
            nonlocal result
            job.begin_transaction()
            # Read afresh for a second call, as the first may have changed the properties.
            fresh = unused.pop() if unused else self._arguments(job)
            result = call_with_new(job, fresh, [_take(each, new_ids) for each in message_ids])
            return not job.is_refused() and not inspect.iscoroutine(result)

        self._persist(job, message_ids, work)
        return result

    def _call_one(
        self, job: _native.Job, arguments: tuple[Any, ...], are_new: list[bool]
    ) -> object:
        channel, method, *_ = arguments
        return self._call(job, arguments) if are_new[0] else channel.basic_ack(method.delivery_tag)

    def _call_batch(
        self, job: _native.Job, arguments: tuple[list[Delivery]], are_new: list[bool]
    ) -> object:
        new = [each for each, is_new in zip(arguments[0], are_new, strict=True) if is_new]
        return self._call(job, (new,)) if new else None

    def _persist(
        self,
        job: _native.Job,
        message_ids: Sequence[str | bytes],
        work: Callable[[set[str | bytes]], bool],
    ) -> None:
        """It tries again for as long as the database is what fails."""
        database, queue = self._consumer._database, self._consumer.queue
        backoff = None
        job.prepare('its database')
        while True:
            try:
                Attempt(database, queue).run(filter(None, message_ids), work)
                return
            except Outage as outage:
                cause = outage.__cause__ or outage
            # With no worker this is an application's test, which must not hang.
            if self._is_stopping is None or job.is_out_of_time():
                raise cause
            job.wait_for(f'its database: {as_label(repr(cause), 200)}')
            backoff = backoff or self._new_backoff()
            pause = backoff.next()
            log(
                WARNING,
                job.log_fields(),
                'A database failed, so the message %r from %r is held and runs again in %.1f s: %s',
                *(message_ids[0], queue, pause, as_label(f'{cause!r}', 1000)),
            )
            for connection in db.connections.all(initialized_only=True):
                with suppress(db.Error):
                    connection.close()
            resume_at = time.monotonic() + pause
            while (left := resume_at - time.monotonic()) > 0 and not self._is_stopping():
                time.sleep(min(left, _STOP_CHECK))
            if self._is_stopping():
                raise _Interrupted

    def _new_backoff(self) -> _native.Backoff:
        consumer = self._consumer
        config = get_connection_manager(consumer.using).config
        initial = consumer._initial_backoff or config.reconnect_initial_backoff
        maximum = consumer._max_backoff or config.reconnect_max_backoff
        return _native.Backoff(min(initial, maximum), maximum)

    def _ids_of(self, job: _native.Job, properties: list[BasicProperties]) -> list[str | bytes]:
        message_ids = [each.message_id or '' for each in properties]
        if '' in message_ids:
            log(
                WARNING,
                job.log_fields(),
                'A message from %r has no message_id, so it is handled without a check for '
                'duplicates. Let its publisher set one.',
                self._consumer.queue,
            )
        return message_ids


def _take(message_id: str | bytes, new_ids: set[str | bytes]) -> bool:
    """Whether to handle it. A batch may hold a new id twice."""
    is_new = not message_id or message_id in new_ids
    new_ids.discard(message_id)
    return is_new
