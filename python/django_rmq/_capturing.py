"""The publisher of `testing.capture_published`."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING

from django.db import transaction
from pika.spec import BasicProperties

from . import _native
from ._messages import Body, Message
from ._publishing import Item, OrderingKey, Publisher, Route, Storing
from .exceptions import BatchPublishError

if TYPE_CHECKING:
    from ._native import Text


@dataclass(frozen=True, slots=True)
class Published:
    """A message as the broker would have received it."""

    exchange: str
    routing_key: Text
    body: bytes
    properties: BasicProperties
    # Of a message in the outbox. They aren't part of the message, so equality leaves them out.
    delay: float | timedelta | None = field(default=None, compare=False)
    ordering_key: OrderingKey | None = field(default=None, compare=False)


class _Uncommitted:
    """Django has no hook for a rollback, but it then lets go of the on_commit callbacks."""

    def __init__(self, sent: list[Published], entry: Published) -> None:
        self._on_rollback = weakref.finalize(self, _take_back, sent, entry)

    def commit(self) -> None:
        self._on_rollback.detach()


def _take_back(sent: list[Published], entry: Published) -> None:
    for index in reversed(range(len(sent))):
        if sent[index] is entry:
            del sent[index]
            return


class CapturingPublisher(Publisher):
    def __init__(self, sent: list[Published]) -> None:
        self._sent = sent

    def publish(
        self,
        client: _native.Client,
        route: Route,
        body: Body,
        routing_key: Text | None,
        properties: BasicProperties | None,
    ) -> None:
        data, key, prepared = route.prepare(body, routing_key, properties)
        self._sent.append(Published(route.exchange, key, data, prepared))

    async def apublish(
        self,
        client: _native.Client,
        route: Route,
        body: Body,
        routing_key: Text | None,
        properties: BasicProperties | None,
    ) -> None:
        self.publish(client, route, body, routing_key, properties)

    def publish_many(self, client: _native.Client, route: Route, items: Iterable[Item]) -> int:
        count = 0
        failures: list[tuple[int, Exception]] = []
        for index, item in enumerate(items):
            message = item if isinstance(item, Message) else Message(item)
            try:
                self.publish(client, route, message.body, message.routing_key, message.properties)
            except Exception as error:
                failures.append((index, error))
            else:
                count += 1
        if failures:
            raise BatchPublishError(failures, count)
        return count

    async def apublish_many(
        self, client: _native.Client, route: Route, items: Iterable[Item] | AsyncIterable[Item]
    ) -> int:
        if isinstance(items, AsyncIterable):
            items = [item async for item in items]
        return self.publish_many(client, route, items)

    def note_stored(self, route: Route, encoded: tuple[bytes, bytes, bytes], how: Storing) -> None:
        routing_key, wire, body = encoded
        properties = BasicProperties(*_native.decode_properties(wire))
        data, key, prepared = route.prepare(body, routing_key, properties)
        entry = Published(route.exchange, key, data, prepared, how.delay, how.ordering_key)
        self._sent.append(entry)
        transaction.on_commit(_Uncommitted(self._sent, entry).commit, how.database)

    def basic_publish(
        self,
        via: _native.Client | _native.Channel,
        exchange: Text,
        routing_key: Text,
        body: Body,
        properties: BasicProperties | None,
        mandatory: bool,
    ) -> None:
        """A channel sends the properties as given, without a producer's defaults."""
        name = exchange.decode() if isinstance(exchange, bytes) else exchange
        data, key, _ = Route(name, '').prepare(body, routing_key, properties)
        self._sent.append(Published(name, key, data, deepcopy(properties) or BasicProperties()))
