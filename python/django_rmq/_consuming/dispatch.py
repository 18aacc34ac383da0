"""The one place where a handler is called and its job is ended."""

from __future__ import annotations

import asyncio
import inspect
import threading
import traceback
from collections.abc import Callable
from logging import ERROR, WARNING
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from pika.spec import Basic, BasicProperties

from .. import _tracing
from .._calls import Call, as_utf8, running
from .._handles.events import Events
from .._handles.handler_channel import HandlerChannel
from .._logs import log
from .._messages import to_delivery
from .._native import Client, Job
from ..exceptions import HandlerTimeout, Reject
from ..signals import handler_failed
from .connections import abandon_connections
from .handler import Handler

if TYPE_CHECKING:
    from ..consumer import Consumer

_Deliver = Basic.Deliver


class Dispatcher:
    """`run` and `arun` return the handler's exception, if any.

    What they raise (`SystemExit`, say) is the worker's end and not the message's fault, and the
    caller must then pass it to `end_unhandled`.
    """

    def __init__(
        self,
        consumer: Consumer,
        handler: Handler,
        client: Client,
        events: Events,
        stop: Callable[[], None],
        is_stopping: Callable[[], bool] | None = None,
    ) -> None:
        self._consumer = consumer
        self._handler = handler
        self._func = handler.func
        self._is_batch = handler.batch is not None
        self._timeout = consumer._timeout
        self._client = client
        self._events = events
        self._stop = stop
        self._is_stopping = is_stopping  # None where no worker runs
        self._channels: dict[int, HandlerChannel] = {}
        self._channels_lock = threading.Lock()
        if _tracing.is_on():
            from .._spans.consuming import TracedRuns

            traced = TracedRuns(self.run, self.arun, consumer.queue, self._is_batch)
            self.run, self.arun = traced.run, traced.arun  # type: ignore[method-assign]

    def run(self, job: Job) -> BaseException | None:
        arguments = self._arguments(job)
        try:
            result = self._handle(job, arguments)
        except Exception as error:
            # With no worker, the connections hold the transaction of an application's test.
            if job.is_out_of_time() and self._is_stopping is not None:
                abandon_connections()
            self._fail(job, error)
            return error
        if result is not None and inspect.iscoroutine(result):
            result.close()
            raise TypeError(
                f'The handler {self._handler.name} returned a coroutine, which nothing would run. '
                'Make it, and each decorator around it, an async def.'
            )
        job.done()
        return None

    async def arun(self, job: Job) -> BaseException | None:
        # In a task of its own, a cancellation inside the handler differs from the worker's.
        task = asyncio.create_task(self._exception_of(self._arguments(job)))
        running[job.id].task = task
        if self._timeout is not None and job.is_out_of_time():
            task.cancel()  # the watchdog has found none to cancel
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        error = asyncio.CancelledError() if task.cancelled() else task.result()
        if isinstance(error, Exception | asyncio.CancelledError | None) and job.is_out_of_time():
            error = self._timeout_of(running[job.id])
        if error is None:
            job.done()
        elif isinstance(error, Exception | asyncio.CancelledError):
            await sync_to_async(self._fail)(job, error)  # receivers may use the database
        else:
            raise error
        return error

    def report_abandoned(self, call: Call) -> None:
        """The engine has failed the call's message without it, and has logged that."""
        if not call.is_reported and len(call.job.deliveries()) == 1:
            call.is_reported = True
            self._send_signal(call.job, self._timeout_of(call))

    def _call(self, job: Job, arguments: tuple[Any, ...]) -> object:
        """Calls the user's function, the only place where a timeout may interrupt."""
        if self._timeout is None:
            return self._func(*arguments)
        try:
            try:
                job.enter_handler(threading.get_ident())
                if not job.is_out_of_time():
                    result = self._func(*arguments)
            finally:
                job.leave_handler()
                _take_pending_interruption()
        except Exception:
            if not job.is_out_of_time():
                raise
        if job.is_out_of_time():
            raise self._timeout_of(running[job.id])
        return result

    # The inbox wraps this one.
    _handle = _call

    def _timeout_of(self, call: Call) -> HandlerTimeout:
        error = HandlerTimeout(f'the handler ran for over {self._timeout:g} s')
        return error.with_traceback(call.where_it_timed_out)

    async def _exception_of(self, arguments: tuple[Any, ...]) -> BaseException | None:
        try:
            await self._func(*arguments)
        except BaseException as error:
            return error
        return None

    def _arguments(self, job: Job) -> tuple[Any, ...]:
        if self._is_batch:
            return ([to_delivery(raw) for raw in job.deliveries()],)
        consumer_tag, tag, redelivered, exchange, routing_key, properties, body = job.delivery()
        return (
            self._channels.get(job.session_id) or self._new_channel(job, consumer_tag),
            _Deliver(consumer_tag, tag, redelivered, exchange, routing_key),
            BasicProperties(*properties),
            body,
        )

    def _new_channel(self, job: Job, consumer_tag: str) -> HandlerChannel:
        with self._channels_lock:
            channel = self._channels.get(job.session_id) or HandlerChannel(
                self._client, job.session, consumer_tag, self._events, self._stop
            )
            self._channels = {job.session_id: channel}
        return channel

    def _fail(self, job: Job, error: BaseException) -> None:
        call = running[job.id]
        if job.is_abandoned():
            self.report_abandoned(call)
        else:
            call.is_reported = True
            self._report(job, error)
        described = traceback.TracebackException.from_exception(error)
        job.failed(
            type(error).__name__,
            as_utf8(str(described)),
            as_utf8(''.join(described.format())),
            isinstance(error, Reject),
        )

    def _report(self, job: Job, error: BaseException) -> None:
        queue, name, fields = self._consumer.queue, self._handler.name, job.log_fields()
        deliveries = job.deliveries()
        if len(deliveries) > 1:
            text = 'The handler %s failed on a batch of %d from %r, which is split and tried again'
            log(WARNING, fields, text, name, len(deliveries), queue, error=error)
            return
        about = (name, to_delivery(deliveries[0]).properties.message_id, queue)
        if isinstance(error, Reject):
            text = 'The handler %s rejected the message %r from %r: %r'
            log(WARNING, fields, text, *about, error)
        else:
            text = 'The handler %s failed on the message %r from %r'
            log(ERROR, fields, text, *about, error=error)
        self._send_signal(job, error)

    def _send_signal(self, job: Job, error: BaseException) -> None:
        method, properties, body = to_delivery(job.delivery())
        handler_failed.send_robust(
            type(self._consumer),
            consumer=self._consumer,
            exception=error,
            method=method,
            properties=properties,
            body=body,
        )


def dispatcher_class(consumer: Consumer) -> type[Dispatcher]:
    if not consumer._deduplicate:
        return Dispatcher
    consumer._check_inbox()
    from ..inbox._dispatch import DeduplicatingDispatcher

    return DeduplicatingDispatcher


def end_unhandled(job: Job, error: BaseException) -> None:
    """The error ends the worker. Where the message caused it, crash protection counts that."""
    if isinstance(error, Exception | KeyboardInterrupt | asyncio.CancelledError):
        job.interrupted()
    else:
        job.fatal()


def _take_pending_interruption() -> None:
    """Python raises one at the start of a function, at the latest."""
