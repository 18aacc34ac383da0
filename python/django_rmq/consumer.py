from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic, BasicProperties

from . import _known_queues, _native
from ._consuming.handler import Handler
from ._consuming.worker import Worker, current_group
from ._databases import require_app, require_database
from ._durations import to_seconds
from ._faults import translated
from ._logs import log, logger
from ._messages import Delivery
from ._retry import Retry
from .connections import get_connection_manager
from .queues.queue_config import QueueConfig, _name_of, _renamed, _to_engine

__all__ = ['Consumer', 'Delivery', 'MessageCallback']

MessageCallback: TypeAlias = Callable[
    [BlockingChannel, Basic.Deliver, BasicProperties, bytes], None
]

_Single = TypeVar(
    '_Single', bound=Callable[[BlockingChannel, Basic.Deliver, BasicProperties, bytes], object]
)
_Many = TypeVar('_Many', bound=Callable[[list[Delivery]], object])


class Consumer:
    """A queue and its one handler. It opens nothing until `consume`."""

    # Seconds until a call with no timeout gets a warning. None is the engine's five minutes.
    _slow_after: float | None = None

    def __init__(
        self,
        queue: QueueConfig | str,
        prefetch_count: int = 1,
        reconnect_initial_backoff: float | None = None,
        reconnect_max_backoff: float | None = None,
        using: str | None = None,
        *,
        concurrency: int = 1,
        ack_on_return: bool = False,
        arguments: Mapping[str, Any] | None = None,
        retry: Retry | None = None,
        deduplicate: bool = False,
        database: str = DEFAULT_DB_ALIAS,
        timeout: float | timedelta | None = None,
    ) -> None:
        if retry is not None and not isinstance(retry, Retry):
            raise TypeError(f'retry must be a Retry, such as Retry(delays=[1, 10]), not {retry!r}')
        self.queue = _name_of(queue)
        self._queue_given = queue
        self._prefetch_count = prefetch_count
        self._initial_backoff = reconnect_initial_backoff
        self._max_backoff = reconnect_max_backoff
        self._using = using
        _known_queues.note(using, queue, by_consumer=True)
        self._concurrency = concurrency
        self._ack_on_return = ack_on_return
        self._arguments = None if arguments is None else dict(arguments)
        self._retry = retry
        self._deduplicate = deduplicate
        self._database = database
        self._timeout = None if timeout is None else to_seconds(timeout)
        self._handler: Handler | None = None
        self._to_engine(None)  # wrong options fail here, and not in the worker

    @property
    def prefetch_count(self) -> int:
        return self._prefetch_count

    @property
    def using(self) -> str | None:
        return self._using

    @property
    def handler_name(self) -> str:
        return 'unregistered' if self._handler is None else self._handler.name

    def __repr__(self) -> str:
        return f'<{type(self).__name__} queue={self.queue!r} handler={self.handler_name}>'

    def handler(self, func: _Single) -> _Single:
        """Registers `func(ch, method, props, body)`, which may be `async def`."""
        self._register(Handler(func))
        return func

    def __call__(self, func: _Single) -> _Single:
        return self.handler(func)

    def batch(self, size: int = 100, wait: float = 0.05) -> Callable[[_Many], _Many]:
        """Registers `func(deliveries)`, called at `size` messages or after `wait` seconds.

        All are acked when it returns. When it raises, the batch is split and tried again.
        """
        if callable(size):
            raise TypeError('batch needs its parentheses: @consumer.batch(size=100, wait=0.05)')

        def register(func: _Many) -> _Many:
            self._register(Handler(func, batch=(size, wait)))
            return func

        return register

    def consume(self, stop_event: threading.Event | None = None) -> None:
        """Handles messages, through any outage, until `stop_event` is set."""
        if self._handler is None:
            logger.warning('The consumer of %r has no handler, so it will not start', self.queue)
            return
        try:
            self._check_inbox()
            client = get_connection_manager(self._using)._client
            with translated():
                subscription = self._to_engine(self._handler).subscribe(client, current_group.get())
            Worker(self, self._handler, client, subscription, stop_event).run()
        except (Exception, SystemExit) as error:
            text = 'The consumer of %r has stopped: %r'
            log(logging.ERROR, {'queue': self.queue}, text, self.queue, error, error=error)
            raise

    def _register(self, handler: Handler) -> None:
        if self._handler is not None:
            raise RuntimeError(
                f'The consumer of {self.queue!r} already has a handler, {self.handler_name}. '
                f'Give {handler.name} a Consumer of its own.'
            )
        if self._deduplicate and handler.is_async:
            raise TypeError(
                f'The handler {handler.name} is async, but deduplicate=True runs it in a database '
                'transaction, which Django has only for sync code. Make it a plain def.'
            )
        if apps.models_ready:
            self._check_inbox()
        self._to_engine(handler)
        self._handler = handler

    def _check_inbox(self) -> None:
        if self._deduplicate:
            require_app('django_rmq.inbox', 'deduplicate=True')
            from .inbox.models import InboxRecord

            require_database(self._database, InboxRecord)

    def _to_engine(self, handler: Handler | None) -> _native.Consumer:
        with translated():
            return _native.Consumer(
                _to_engine(_renamed(self._queue_given, self.queue)),
                handler_name=self.handler_name if handler is None else handler.name,
                prefetch=self._prefetch_count,
                concurrency=self._concurrency,
                ack_on_return=bool(self._ack_on_return),
                arguments=self._arguments,
                retry=None if self._retry is None else self._retry._to_engine(),
                batch=None if handler is None else handler.batch,
                timeout=self._timeout,
                slow_after=self._slow_after,
                initial_backoff=self._initial_backoff,
                max_backoff=self._max_backoff,
            )

    def _drops_failures(self) -> bool:
        """As far as the code shows: a policy on the broker may still dead-letter them."""
        declared = getattr(self._queue_given, 'arguments', None) or {}
        is_stream = declared.get('x-queue-type') == 'stream' or (
            'x-stream-offset' in (self._arguments or {})
        )
        return self._retry is None and not is_stream and 'x-dead-letter-exchange' not in declared
