"""Moves one alias's rows from one database to the broker, one page in each cycle."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from django import db
from pika.exceptions import AMQPError

from .. import _native
from .._databases import as_label, now_ms
from .._logs import forward_logs, logger
from .._waiting import wait
from ..connections import get_connection_manager
from ._lease import Lease
from ._sending import Outcome, Sender
from ._table import Candidate, Failure, Table, Waiting
from .models import HELD, READY, SCHEDULED

_POLL_SECONDS = 0.05
# A cycle's rows are in memory, and are sent again if the relay dies before it has deleted them.
_PAGE_ROWS = 2000
_PAGE_BYTES = 8 << 20
# A long partition takes a round trip for each row. The cycle ends early, to renew the lease.
_CYCLE_SECONDS = 1.0
# Rows that have waited are older, and so go first. This leaves room in a page for new ones.
_WOKEN_ROWS = _PAGE_ROWS // 4
# With more partitions to release than this, one row of each is enough for a cycle.
_FEW_PARTITIONS = 50

_SWEEP_SECONDS = 1.0
_SWEEP_STEPS = 10
_SWEEP_ROWS = 100
_ERROR_LENGTH = 1000
_CENTURY_MS = 36_500 * 86_400_000


class Relay:
    def __init__(self, database: str, alias: str, stop: threading.Event) -> None:
        self.sent = 0
        self.failed = 0
        self._database = database
        self._alias = alias
        self._stop = stop
        self._manager = get_connection_manager(alias)
        config = self._manager.config
        self._backoff = _native.Backoff(
            config.reconnect_initial_backoff, config.reconnect_max_backoff
        )
        self._table = Table(database, alias)
        self._lease = Lease(database, alias)
        self._sender = Sender()
        self._sweeping: Iterator[list[Waiting]] | None = None
        self._swept_at = -math.inf

    def run(self) -> None:
        """Until it is stopped, through any outage."""
        connection = db.connections[self._database]
        while not self._stop.is_set():
            pause = _POLL_SECONDS
            try:
                if self._step():
                    pause = 0
                self._backoff.reset()
            except (db.Error, AMQPError) as error:
                pause = self._backoff.next()
                logger.warning(
                    'The outbox of %r in %r cannot be relayed. Trying again in %.1f s: %s',
                    *(self._alias, self._database, pause, _describe(error)),
                )
                self._stand_down()
                with suppress(db.Error):
                    connection.close()
            connection.queries_log.clear()  # which fills up under DEBUG
            forward_logs()
            self._stop.wait(pause)
        self._stand_down()

    def run_once(self) -> None:
        """Until what is due now has been tried, by this relay or another. An outage raises."""
        last_id, until_ms = self._table.last_id(), now_ms()
        for partitions in self._table.held_partitions(_SWEEP_ROWS):
            self._release_first_rows(partitions)
        try:
            while not self._stop.is_set() and self._has_left(last_id, until_ms):
                if not self._cycle(until_ms, last_id):
                    time.sleep(_POLL_SECONDS)
        finally:
            self._stand_down()

    def _has_left(self, last_id: int, until_ms: int) -> bool:
        scheduled, ready = self._table.first(SCHEDULED), self._table.first(READY)
        return bool((ready and ready[0] <= last_id) or (scheduled and scheduled[1] <= until_ms))

    def _stand_down(self) -> None:
        with suppress(db.Error):  # then the others wait for its silence
            self._lease.release()

    def _step(self) -> bool:
        self._sweep()
        now = now_ms()
        if self._table.has_due(now):
            return self._cycle(now)
        self._lease.release_if_idle()
        return False

    def _cycle(self, until_ms: int, last_id: float = math.inf) -> bool:
        """False if it is another relay's turn."""
        client = self._manager._client
        # First, so that a relay with no way to the broker leaves the rows to one that has.
        wait(client.publishing_connection())
        if not self._lease.hold():
            return False
        table = self._table
        table.move(table.scheduled_until(until_ms, _WOKEN_ROWS), READY)
        candidates, waiting = table.page(_PAGE_ROWS)
        free, held_up = _sort_out([each for each in candidates if each.id <= last_id], waiting)
        table.move(held_up, HELD)
        rows = table.load(_within_budget(free))

        deadline = time.monotonic() + _CYCLE_SECONDS
        outcome = self._sender.send(
            client, rows, lambda: self._stop.is_set() or time.monotonic() > deadline
        )
        self._settle(outcome, free, waiting)
        if outcome.outage is not None:
            raise outcome.outage
        return True

    def _settle(self, outcome: Outcome, free: list[Candidate], waiting: dict[int, Waiting]) -> None:
        confirmed = {row.id for row in outcome.confirmed}
        if waiting:
            unfinished = {each.partition for each in free if each.id not in confirmed}
            cleared = {each.partition for each in free} - unfinished
            # Before the delete, so that a kill between the two leaves no row held for nothing.
            self._release(
                {partition: each for partition, each in waiting.items() if partition in cleared}
            )
        self._table.delete(sorted(confirmed))
        self.sent += len(confirmed)
        if not outcome.failed:
            return
        now = now_ms()
        failures = [
            Failure(row.id, now + self._pause_ms(row.attempts + 1, error), _describe(error))
            for row, error in outcome.failed
        ]
        self._table.postpone(failures)
        self.failed += len(failures)
        logger.error(
            'Outbox rows in %r that failed, and are kept for another attempt: %d. Row %d: %s',
            *(self._database, len(failures), failures[0].id, failures[0].error),
        )

    def _pause_ms(self, attempts: int, error: Exception) -> int:
        # A delayed-message exchange may have kept it, and each attempt would add a copy.
        if getattr(error, '_may_be_delayed', False):
            return _CENTURY_MS
        return 1 + round(self._backoff.after(attempts) * 1000)

    def _release(self, waiting: dict[int, Waiting]) -> None:
        partitions = [
            partition for partition, each in waiting.items() if each.releasable is not None
        ]
        if len(partitions) > _FEW_PARTITIONS:
            self._release_first_rows(list(waiting.values()))
            return
        held = [
            self._table.held_in(partition, _WOKEN_ROWS // len(partitions))
            for partition in partitions
        ]
        self._table.move([row for rows in held for row in rows], READY)

    def _release_first_rows(self, partitions: list[Waiting]) -> None:
        self._table.move(
            [row for each in partitions if (row := each.releasable) is not None], READY
        )

    def _sweep(self) -> None:
        """Finds the rows that are held behind nothing, as after someone deleted a stuck row."""
        if time.monotonic() - self._swept_at < _SWEEP_SECONDS:
            return
        self._swept_at = time.monotonic()
        self._sweeping = self._sweeping or self._table.held_partitions(_SWEEP_ROWS)
        steps = list(islice(self._sweeping, _SWEEP_STEPS))
        if len(steps) < _SWEEP_STEPS:
            self._sweeping = None
        self._release_first_rows([each for partitions in steps for each in partitions])


def _sort_out(
    candidates: list[Candidate], waiting: dict[int, Waiting]
) -> tuple[list[Candidate], list[int]]:
    free, held_up = [], []
    for each in candidates:
        if each.partition in waiting and waiting[each.partition].holds_up(each.id):
            held_up.append(each.id)
        else:
            free.append(each)
    return free, held_up


def _within_budget(candidates: list[Candidate]) -> list[int]:
    ids, size = [], 0
    for each in candidates:
        if size >= _PAGE_BYTES:
            break
        ids.append(each.id)
        size += each.size
    return ids


def _describe(error: Exception) -> str:
    return as_label(f'{type(error).__name__}: {str(error).strip()}', _ERROR_LENGTH)
