"""The one way out for messages: every publish is a call on `publisher`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from uuid import UUID

from pika.spec import BasicProperties

from . import _native
from ._faults import to_exception, translate, translated
from ._messages import Body, Message
from ._native import EngineError
from ._waiting import wait, wait_async
from .exceptions import BatchPublishError, PublishError
from .queues.queue_config import QueueConfig, _to_engine

if TYPE_CHECKING:
    from ._native import Text

Item: TypeAlias = Body | Message
OrderingKey: TypeAlias = str | bytes | int | UUID
_Outcome: TypeAlias = tuple[int, list[tuple[int, _native.Fault]], _native.Fault | None]

# About a millisecond of work, after which the event loop's other tasks get a turn.
_ITEMS_PER_TURN = 256


class Storing(NamedTuple):
    """An outbox's options, as they were given."""

    database: str
    ordering_key: OrderingKey | None
    delay: float | timedelta | None


class Route:
    """Where a producer sends."""

    def __init__(self, exchange: str, queue: QueueConfig | str, mandatory: bool = True) -> None:
        if not isinstance(exchange, str):
            raise TypeError(f"exchange must be a name, or '' for the default one, not {exchange!r}")
        if not isinstance(mandatory, bool):
            raise TypeError(f'mandatory must be True or False, not {mandatory!r}')
        self.exchange = exchange
        self.queue = queue
        self.mandatory = mandatory
        with translated():
            self.engine = _native.Producer(exchange, _to_engine(queue), mandatory)

    def __reduce__(self) -> tuple[Any, ...]:
        return Route, (self.exchange, self.queue, self.mandatory)

    def prepare(
        self, body: Body, routing_key: Text | None, properties: BasicProperties | None
    ) -> tuple[bytes, Text, BasicProperties]:
        """Checks a message, and returns a copy of it as it would be sent."""
        with translated():
            _, key, raw_properties, data = self.engine.prepare(body, routing_key, properties)
        return data, key, BasicProperties(*raw_properties)


class Publisher:
    def publish(
        self,
        client: _native.Client,
        route: Route,
        body: Body,
        routing_key: Text | None,
        properties: BasicProperties | None,
    ) -> None:
        try:
            wait(route.engine.publish(client, body, routing_key, properties))
        except EngineError as error:
            raise translate(error) from None

    async def apublish(
        self,
        client: _native.Client,
        route: Route,
        body: Body,
        routing_key: Text | None,
        properties: BasicProperties | None,
    ) -> None:
        try:
            await wait_async(route.engine.publish(client, body, routing_key, properties))
        except EngineError as error:
            raise translate(error) from None

    def publish_many(self, client: _native.Client, route: Route, items: Iterable[Item]) -> int:
        batch = _Batch(route.engine.batch(client))
        push = batch.push
        try:
            for item in items:
                if not push(item) and not wait(batch.ready()):
                    break
        except Exception as error:
            batch.conclude(wait(batch.finish()), interrupted_by=error)
            raise
        return batch.conclude(wait(batch.finish()))

    async def apublish_many(
        self, client: _native.Client, route: Route, items: Iterable[Item] | AsyncIterable[Item]
    ) -> int:
        batch = _Batch(route.engine.batch(client))
        try:
            if isinstance(items, AsyncIterable):
                async for item in items:
                    if not await batch.apush(item):
                        break
            else:
                for item in items:
                    if not await batch.apush(item):
                        break
        except Exception as error:
            batch.conclude(await wait_async(batch.finish()), interrupted_by=error)
            raise
        return batch.conclude(await wait_async(batch.finish()))

    def encode(
        self, route: Route, body: Body, routing_key: Text | None, properties: BasicProperties | None
    ) -> tuple[bytes, bytes, bytes]:
        """For the outbox: the routing key, properties and body as they will go on the wire."""
        with translated():
            return route.engine.encode(body, routing_key, properties)[1:]

    def note_stored(self, route: Route, encoded: tuple[bytes, bytes, bytes], how: Storing) -> None:
        """The outbox has a row for what `encode` returned, though it may yet be rolled back."""

    def basic_publish(
        self,
        via: _native.Client | _native.Channel,
        exchange: Text,
        routing_key: Text,
        body: Body,
        properties: BasicProperties | None,
        mandatory: bool,
    ) -> None:
        try:
            wait(via.publish(exchange, routing_key, body, properties, mandatory))
        except EngineError as error:
            raise translate(error) from None


# Look it up at each use, so that it can be replaced by one that traces or captures.
publisher = Publisher()


class _Batch:
    """The engine's batch, together with the items that it refused on sight."""

    def __init__(self, engine: _native.Batch) -> None:
        self._engine = engine
        self._push = engine.push
        self._count = 0
        self._refused: list[tuple[int, Exception]] = []

    def ready(self) -> _native.Op[bool]:
        with translated():
            return self._engine.ready()

    def finish(self) -> _native.Op[_Outcome]:
        with translated():
            return self._engine.finish()

    def push(self, item: Item) -> bool:
        """On False, wait for `ready`."""
        self._count += 1
        try:
            if isinstance(item, Message):
                return self._push(item.body, item.routing_key, item.properties)
            return self._push(item, None, None)
        except Exception as error:
            cause = translate(error) if isinstance(error, EngineError) else error
            self._refused.append((self._count - 1, cause.with_traceback(None)))
            return True

    async def apush(self, item: Item) -> bool:
        """On False, stop pushing."""
        if not self.push(item) and not await wait_async(self.ready()):
            return False
        if self._count % _ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)
        return True

    def conclude(
        self,
        outcome: _Outcome,
        interrupted_by: Exception | None = None,
    ) -> int:
        confirmed, faults, gave_up = outcome
        if not (faults or gave_up or self._refused):
            return confirmed
        failures = self._refused + [(index, to_exception(fault)) for index, fault in faults]
        failures.sort(key=lambda failure: failure[0])
        stopped_by = interrupted_by if gave_up is None else to_exception(gave_up, publishing=True)
        error = BatchPublishError(failures, confirmed, stopped_by)
        if gave_up is not None and isinstance(stopped_by, PublishError):
            stopped_by.maybe_delivered = error.maybe_delivered
        raise error from stopped_by
