"""The handler calls under way in this process, and where each one is."""

from __future__ import annotations

import asyncio
import sys
import traceback
from collections.abc import Iterator
from threading import get_ident
from types import FrameType, TracebackType
from typing import Any

from ._native import Job

# By the job's id.
running: dict[int, Call] = {}


class Call:
    """From its creation, on the thread that runs the job, until `end`."""

    __slots__ = ('is_reported', 'job', 'task', 'thread', 'where_it_timed_out')

    def __init__(self, job: Job) -> None:
        self.job = job
        self.thread = get_ident()
        self.task: asyncio.Task[Any] | None = None
        self.where_it_timed_out: TracebackType | None = None
        self.is_reported = False
        running[job.id] = self

    def end(self) -> None:
        del running[self.job.id]

    def where(self) -> TracebackType | None:
        """Its stack now, in the form that an exception takes. Any thread may ask."""
        where = None
        for frame in self._frames():
            where = TracebackType(where, frame, frame.f_lasti, frame.f_lineno or 0)
        return where

    def stack(self) -> str:
        lines = traceback.format_tb(self.where())
        return f'Stack (most recent call last):\n{"".join(lines)}'.rstrip()

    def _frames(self) -> list[FrameType]:
        """Innermost first."""
        coroutine = self.task and self.task.get_coro()
        if coroutine is not None and not getattr(coroutine, 'cr_running', False):
            return [*_awaiting(coroutine)][::-1]
        innermost = sys._current_frames().get(self.thread)
        return [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []


def _awaiting(awaitable: object) -> Iterator[FrameType]:
    while frame := getattr(awaitable, 'cr_frame', None):
        yield frame
        awaitable = getattr(awaitable, 'cr_await', None)


def as_utf8(text: str) -> str:
    """An exception's text, or a file's name, may hold lone surrogates."""
    return text.encode(errors='backslashreplace').decode()
