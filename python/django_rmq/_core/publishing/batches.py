"""One call of `publish_many`: it tries every item, and keeps count."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ... import _native
from ...exceptions import BatchPublishError, PublishError
from ..errors import to_exception, translate, translated
from ..messages import Item, Message
from ..waiting import wait, wait_async
from .hooks import outgoing, publish_hooks
from .routes import Outgoing, Route

Stamp: TypeAlias = Callable[[Outgoing], Outgoing]
_Outcome: TypeAlias = tuple[int, list[tuple[int, _native.Fault]], _native.Fault | None]

# About a millisecond of work, after which the event loop's other tasks get a turn.
_ITEMS_PER_TURN = 256


class Batch:
    """For a sink that takes each message at once. After the last `push`, call `finish`."""

    def __init__(
        self, route: Route, stamp: Stamp | None, take: Callable[[Outgoing], object]
    ) -> None:
        self._route = route
        self._stamp = stamp
        self._take = take
        self._count = 0
        self._refused: list[tuple[int, Exception]] = []

    def push(self, item: Item) -> bool:
        """On False, push no more."""
        self._offer(item)
        return True

    async def apush(self, item: Item) -> bool:
        return self.push(item)

    def finish(self, interrupted_by: Exception | None = None) -> int:
        return self._conclude((self._count - len(self._refused), [], None), interrupted_by)

    async def afinish(self, interrupted_by: Exception | None = None) -> int:
        return self.finish(interrupted_by)

    def _offer(self, item: Item) -> object:
        """Returns what `take` does, or True where the item is refused on sight."""
        self._count += 1
        try:
            return self._hand_over(item)
        except Exception as error:
            cause = translate(error) if isinstance(error, _native.EngineError) else error
            self._refused.append((self._count - 1, cause.with_traceback(None)))
            self._skip()
            return True

    def _hand_over(self, item: Item) -> object:
        if isinstance(item, Message):
            message = outgoing(
                self._route,
                item.body,
                item.routing_key,
                item.properties,
                item.delay,
                item.ordering_key,
            )
        else:
            message = outgoing(self._route, item, None, None)
        return self._take(message if self._stamp is None else self._stamp(message))

    def _skip(self) -> None:
        """An item was refused, and keeps its index."""

    def _conclude(self, outcome: _Outcome, interrupted_by: Exception | None) -> int:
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


class PipelinedBatch(Batch):
    """The engine sends ahead of the confirms, and says when to wait for room."""

    def __init__(self, route: Route, stamp: Stamp | None, client: _native.Client) -> None:
        engine = self._engine = route.engine.batch(client)
        super().__init__(route, stamp, partial(_push, engine))
        self._is_unaltered = stamp is None and not publish_hooks()

    def push(self, item: Item) -> bool:
        return bool(self._offer(item) or wait(self._ready()))

    async def apush(self, item: Item) -> bool:
        if not self._offer(item) and not await wait_async(self._ready()):
            return False
        if self._count % _ITEMS_PER_TURN == 0:
            await asyncio.sleep(0)
        return True

    def finish(self, interrupted_by: Exception | None = None) -> int:
        return self._conclude(wait(self._outcome()), interrupted_by)

    async def afinish(self, interrupted_by: Exception | None = None) -> int:
        return self._conclude(await wait_async(self._outcome()), interrupted_by)

    def _hand_over(self, item: Item) -> object:
        # The way through `outgoing` would leave a plain body as it is, at a third of its cost.
        if self._is_unaltered and (type(item) is bytes or type(item) is str):
            return self._engine.push(self._route.engine, item, None, None)
        return super()._hand_over(item)

    def _skip(self) -> None:
        self._engine.skip()

    def _ready(self) -> _native.Op[bool]:
        with translated():
            return self._engine.ready()

    def _outcome(self) -> _native.Op[_Outcome]:
        with translated():
            return self._engine.finish()


def _push(engine: _native.Batch, message: Outgoing) -> bool:
    return engine.push(
        message.producer, message.body, message.routing_key, message.properties, message.seconds
    )
