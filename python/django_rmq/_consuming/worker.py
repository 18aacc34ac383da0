"""One call of `Consumer.consume`: threads or tasks that take jobs and call the handler."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django import db
from pika.exceptions import AMQPError

from .._calls import Call, running
from .._handles.events import Events
from .._logs import forward_logs
from .._native import Client, Group, Job, Op, Subscription
from .._waiting import wait, wait_async
from .connections import BorrowedConnections
from .dispatch import dispatcher_class, end_unhandled
from .handler import Handler
from .watchdog import Watchdog

if TYPE_CHECKING:
    from ..consumer import Consumer

# The consumers that this thread's is to stop with. `consume` has no room for it in its signature.
current_group: ContextVar[Group | None] = ContextVar('current_group', default=None)

# Whatever concerns an idle worker wakes it sooner.
_IDLE = 10.0
# How soon a stopping worker runs a callback from one of its other handlers.
_CALLBACK_CHECK = 0.25
# A silent broker takes seconds to give up on, which is too long for Ctrl-C.
_CLOSE_AFTER_INTERRUPT = 0.5


class Worker:
    def __init__(
        self,
        consumer: Consumer,
        handler: Handler,
        client: Client,
        subscription: Subscription,
        stop_event: threading.Event | None,
    ) -> None:
        self._queue = consumer.queue
        self._concurrency = consumer._concurrency
        self._is_async = handler.is_async
        self._subscription = subscription
        self._stop_requested = (stop_event or threading.Event()).is_set
        self._failures: list[BaseException] = []
        self._events = Events(also_wake=subscription.wake)
        self._dispatcher = dispatcher_class(consumer)(
            consumer, handler, client, self._events, subscription.stop, self._is_stopping
        )

    def run(self) -> None:
        subscription, report = self._subscription, self._dispatcher.report_abandoned
        with Watchdog(self._queue, subscription, self._stop_requested, report):
            try:
                if self._is_async:
                    self._run_tasks()
                else:
                    self._run_threads()
                if self._failures:
                    raise self._failures[0]
                self._events.run_due()  # an ack may be waiting in add_callback_threadsafe
            except KeyboardInterrupt:
                subscription.abort()  # the other handlers' messages will come again
                closing = threading.Thread(target=self._close_quietly, daemon=True)
                closing.start()
                closing.join(_CLOSE_AFTER_INTERRUPT)
                raise
            except BaseException:
                self._close_quietly()
                raise
            wait(subscription.close())

    def _close_quietly(self) -> None:
        with suppress(AMQPError):
            wait(self._subscription.close())

    def _is_stopping(self) -> bool:
        return self._stop_requested() or self._subscription.is_stopped

    def _next_step(self, *, runs_callbacks: bool) -> Job | Op[None] | None:
        """A job, or what to wait for, or None at the stop. Every message passes through here."""
        events, subscription = self._events, self._subscription
        if events.pending and runs_callbacks:
            events.run_due()
        if self._stop_requested():
            return None
        job = subscription.take()
        if job is not None or subscription.is_stopped:
            return job
        return subscription.wait(events.patience(_IDLE) if runs_callbacks else _IDLE)

    def _run_threads(self) -> None:
        others = [
            threading.Thread(target=self._other_thread, name=f'rmq-{self._queue}-{n}', daemon=True)
            for n in range(1, self._concurrency)
        ]
        for thread in others:
            thread.start()
        try:
            self._work(runs_callbacks=True)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._failures.append(error)
        self._subscription.stop()
        for thread in others:
            while thread.is_alive() and not _is_abandoned(thread):
                self._events.run_due()
                thread.join(_CALLBACK_CHECK)

    def _other_thread(self) -> None:
        try:
            self._work(runs_callbacks=False)
        except BaseException as error:
            self._failures.append(error)
        finally:
            self._subscription.stop()
            db.connections.close_all()

    def _work(self, *, runs_callbacks: bool) -> None:
        borrowed = BorrowedConnections()
        while (step := self._next_step(runs_callbacks=runs_callbacks)) is not None:
            if isinstance(step, Job):
                self._call(step)
            else:
                borrowed.give_back()
                wait(step)

    def _call(self, job: Job) -> None:
        call = Call(job)
        try:
            db.close_old_connections()
            self._dispatcher.run(job)
        except BaseException as error:
            end_unhandled(job, error)
            raise
        finally:
            call.end()
        forward_logs()

    def _run_tasks(self) -> None:
        if asyncio._get_running_loop() is not None:
            raise RuntimeError(
                'consume() blocks and runs an event loop of its own. From async code, use '
                '"await asyncio.to_thread(consumer.consume, stop_event)".'
            )

        async def run_all() -> None:
            turn = asyncio.Lock()
            await asyncio.gather(*(self._task(turn) for _ in range(self._concurrency)))

        asyncio.run(run_all())

    async def _task(self, turn: asyncio.Lock) -> None:
        # Like a request under ASGI, each task has its own thread for the ORM, and so its own
        # database connection: cleaning up for one handler can't disturb another.
        async with ThreadSensitiveContext():
            try:
                await self._awork(turn)
            except asyncio.CancelledError:
                raise
            except BaseException as error:
                self._failures.append(error)
            finally:
                self._subscription.stop()
                await sync_to_async(db.connections.close_all)()

    async def _awork(self, turn: asyncio.Lock) -> None:
        borrowed = await sync_to_async(BorrowedConnections)()
        while True:
            async with turn:  # so that a message wakes one idle task, not all of them
                while isinstance(step := self._next_step(runs_callbacks=True), Op):
                    await wait_async(step)
            if step is None:
                return
            await self._acall(step)
            if borrowed.are_open():
                await sync_to_async(borrowed.give_back)()

    async def _acall(self, job: Job) -> None:
        call = Call(job)
        try:
            await sync_to_async(db.close_old_connections)()
            await self._dispatcher.arun(job)
        except BaseException as error:
            end_unhandled(job, error)
            raise
        finally:
            call.end()
        forward_logs()


def _is_abandoned(thread: threading.Thread) -> bool:
    return any(
        call.thread == thread.ident and call.job.is_abandoned() for call in running.copy().values()
    )
