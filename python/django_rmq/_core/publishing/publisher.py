"""The one way out for messages: through the tracer, if there is one, and into the sink."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Protocol

from ..._native import Client, EngineError, Op
from ..errors import translate, translated
from ..messages import Delivery, Item, to_delivery
from ..waiting import wait, wait_async
from .batches import Batch, Stamp
from .routes import Outgoing, Route
from .sinks import EngineSink, Sink


class SendTracer(Protocol):
    def sending(self, message: Outgoing, operation: str) -> AbstractContextManager[Outgoing]: ...
    def sending_many(self, route: Route) -> AbstractContextManager[Stamp]: ...


class Publisher:
    def __init__(self) -> None:
        self.sink: Sink = EngineSink()
        self._find_tracer: Callable[[], SendTracer | None] = lambda: None

    def trace_with(self, find_tracer: Callable[[], SendTracer | None]) -> None:
        self._find_tracer = find_tracer

    @contextmanager
    def diverted_to(self, sink: Sink) -> Iterator[None]:
        """For every thread."""
        previous, self.sink = self.sink, sink
        try:
            yield
        finally:
            self.sink = previous

    def send(self, client: Client, message: Outgoing) -> None:
        # Even an empty `with` shows in the rate of a loop of `publish`.
        if (tracer := self._tracer()) is None:
            return self._send(client, message)
        with tracer.sending(message, 'publish') as message:
            return self._send(client, message)

    def _send(self, client: Client, message: Outgoing) -> None:
        if (sent := self._start(client, message)) is not None:
            wait(sent)

    def _start(self, client: Client, message: Outgoing) -> Op[None] | None:
        try:
            return self.sink.start(client, message)
        except EngineError as error:
            raise translate(error) from None

    def asend(self, client: Client, message: Outgoing) -> Awaitable[None]:
        if (tracer := self._tracer()) is None:
            return self._asend(client, message)
        return self._asend_traced(tracer, client, message)

    async def _asend_traced(self, tracer: SendTracer, client: Client, message: Outgoing) -> None:
        with tracer.sending(message, 'publish') as message:
            await self._asend(client, message)

    def _asend(self, client: Client, message: Outgoing) -> Awaitable[None]:
        sent = self._start(client, message)
        return _nothing() if sent is None else wait_async(sent)

    def send_on_commit(self, client: Client, message: Outgoing, database: str) -> None:
        self.sink.on_commit(lambda: self.send(client, message), database)

    def send_many(self, client: Client, route: Route, items: Iterable[Item]) -> int:
        with self._batch(client, route) as batch:
            try:
                all(map(batch.push, items))
            except Exception as error:
                batch.finish(interrupted_by=error)
                raise
            return batch.finish()

    async def asend_many(
        self, client: Client, route: Route, items: Iterable[Item] | AsyncIterable[Item]
    ) -> int:
        with self._batch(client, route) as batch:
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
                await batch.afinish(interrupted_by=error)
                raise
            return await batch.afinish()

    def request(self, client: Client, message: Outgoing, timeout: float) -> Delivery:
        with self.sending(message) as message:
            return to_delivery(self.sink.request(client, message, timeout))

    async def arequest(self, client: Client, message: Outgoing, timeout: float) -> Delivery:
        with self.sending(message) as message:
            return to_delivery(await self.sink.arequest(client, message, timeout))

    def encode(self, message: Outgoing) -> tuple[bytes, bytes, bytes]:
        """For the outbox: the routing key, properties and body as they will go on the wire."""
        with self.sending(message, 'create') as message, translated():
            encode = message.producer.encode
            return encode(message.body, message.routing_key, message.properties)[1:]

    def sending(
        self, message: Outgoing, operation: str = 'publish'
    ) -> AbstractContextManager[Outgoing]:
        tracer = self._tracer()
        return nullcontext(message) if tracer is None else tracer.sending(message, operation)

    @contextmanager
    def _batch(self, client: Client, route: Route) -> Iterator[Batch]:
        tracer = self._tracer()
        with nullcontext() if tracer is None else tracer.sending_many(route) as stamp:
            yield self.sink.start_batch(client, route, stamp)

    def _tracer(self) -> SendTracer | None:
        return self._find_tracer() if self.sink.is_traced else None


async def _nothing() -> None:
    pass


publisher = Publisher()
