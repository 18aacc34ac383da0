"""Gathers each cycle's rows: the ready ones, the delayed ones, and those that are tried again."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence

from ._due_rows import ReadyRows, ScheduledRows
from ._flows import Candidate, FairReader, Flow, within
from ._pacing import RetryBudget
from ._table import Table
from .models import READY, SCHEDULED

# A cycle's rows are in memory, and are sent again if the relay dies before it has deleted them.
_PAGE_ROWS = 2000
_PAGE_BYTES = 8 << 20
# Of each kind of row that has waited. This leaves room in a page for new ones.
_WOKEN_ROWS = _PAGE_ROWS // 4
# With more partitions to release than this, one row of each is enough for a cycle.
_FEW_PARTITIONS = 50


class Pages:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._delayed_rows = ScheduledRows(table, failed=False)
        self._failed_rows = ScheduledRows(table, failed=True)
        self._ready = FairReader(ReadyRows(table), rewind_share=0.08)
        self._delayed = FairReader(self._delayed_rows, rewind_share=0.03)
        self._failed = FairReader(self._failed_rows, rewind_share=0.01)
        self._budget = RetryBudget(time.monotonic())
        # They are older than where a search goes on.
        self._released: list[int] = []

    def next(self, until_ms: int, busy: Collection[Flow], *, paced: bool) -> list[Candidate]:
        """In the order of their ids."""
        released = self._table.ready_among(self._released[:_WOKEN_ROWS])
        self._released[:_WOKEN_ROWS] = [row.id for row in released]
        page = within(released, _PAGE_BYTES // 4)
        page += self._scheduled(until_ms, busy, paced)
        size = _PAGE_BYTES - sum(row.size for row in page)
        page += self._ready.page(_PAGE_ROWS - len(page), max(size, _PAGE_BYTES // 4), busy)
        return sorted({row.id: row for row in page}.values())

    def note_outcomes(self, confirmed: Sequence[Candidate], failed: Sequence[Candidate]) -> None:
        self._ready.note_outcomes(confirmed, [row for row in failed if not row.due_ms])
        self._budget.note(*(sum(row.attempts > 0 for row in rows) for rows in (confirmed, failed)))

    def release(self, first_held: dict[int, int]) -> None:
        """Makes some held rows of each partition ready, given the id of its first."""
        ids = list(first_held.values())
        if len(ids) <= _FEW_PARTITIONS:
            limit = _WOKEN_ROWS // max(1, len(ids))
            ids = [row for each in first_held for row in self._table.held_in(each, limit)]
        self._table.move(ids, READY)
        self._released = sorted({*self._released, *ids})[:_PAGE_ROWS]

    def _scheduled(self, until_ms: int, busy: Collection[Flow], paced: bool) -> list[Candidate]:
        first = self._table.first(SCHEDULED)
        if first is None or first[1] > until_ms:
            self._delayed.reset()
            self._failed.reset()
            return []
        self._delayed_rows.until_ms = self._failed_rows.until_ms = until_ms
        rows = self._delayed.page(_WOKEN_ROWS, _PAGE_BYTES // 4, busy)
        retries = self._budget.available(time.monotonic()) if paced else _WOKEN_ROWS
        if retries:
            rows += self._failed.page(min(retries, _WOKEN_ROWS), _PAGE_BYTES // 4, busy)
        return rows
