"""Chooses a page of rows, so that no key or destination with a backlog keeps others waiting.

Rows are read oldest first. When a page is full, the flows that crowd it are set apart: each gets a
share of every later page, and the search for other rows passes over them. That search remembers
how far it has come, and starts again now and then, since a transaction may commit late.

Nothing here is needed for order, which the relay checks afterwards.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

# A row's due time and id, which is the order of its state's rows.
Position: TypeAlias = tuple[int, int]
FRONT: Position = (0, 0)

# A partition sends one row for each round trip, so a cycle has no time for more.
ROWS_OF_A_PARTITION = 200
# Of a full page, a flow that has this many rows crowds it. A destination also needs this share.
_CROWD_ROWS = 8
_CROWD_SHARE = 1 / 16
_MAX_PARTITIONS = 256
_MAX_DESTINATIONS = 16
_MAX_SEARCHES = 48
_REWIND_SECONDS = 1.0
# Or else one search during which the database stalled would put off the next for many minutes.
_LONGEST_REWIND_SECONDS = 10.0


class Candidate(NamedTuple):
    id: int
    partition: int | None
    size: int
    due_ms: int
    attempts: int
    version: int
    destination: bytes
    routing_key: bytes

    @property
    def position(self) -> Position:
        return self.due_ms, self.id


class Flow(NamedTuple):
    """The rows of a destination, or those with one routing key there. With neither, all rows."""

    destination: bytes | None = None
    routing_key: bytes | None = None

    def contains(self, other: Flow) -> bool:
        return self in (OTHERS, Flow(other.destination), other)


OTHERS = Flow()


def flows_of(row: Candidate) -> tuple[Flow, Flow]:
    """The narrower is first."""
    return Flow(row.destination, row.routing_key), Flow(row.destination)


class Search(NamedTuple):
    flow: Flow
    start: Position
    skipped_flows: Sequence[Flow]
    skipped_partitions: Collection[int]


class Source(Protocol):
    """Rows that are due."""

    # Whether a search has to pass over rows that belong to another source.
    is_filtered: bool

    def find(self, search: Search, limit: int, newest: bool = False) -> list[Candidate]: ...
    def first_of_each(self, partitions: Collection[int], limit: int) -> list[Candidate]: ...
    def near_end(self) -> Position:
        """Few rows will yet appear before it."""


class FairReader:
    def __init__(
        self, source: Source, rewind_share: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """Starting a search again takes about `rewind_share` of the time."""
        self._source = source
        self._rewind_share = rewind_share
        self._clock = clock
        self._rewind_at = -math.inf
        self._slowest_search = 0.0
        self.reset()

    def reset(self) -> None:
        self._starts = {OTHERS: FRONT}
        self._partitions: set[int] = set()
        self._backlogged: set[Flow] = set()
        self._failing: set[Flow] = set()

    def page(self, rows: int, size: int, busy: Collection[Flow]) -> list[Candidate]:
        """About so many rows and bytes. The `busy` flows are left out."""
        for flow in busy:
            self._starts.setdefault(flow, FRONT)
        is_rewinding = self._clock() >= self._rewind_at
        if is_rewinding:
            self._rewind()
        page = _Page(rows, size)
        self._add_flows(page, busy)
        has_long_partition = self._add_partitions(page, busy)
        if is_rewinding:
            pause = max(_REWIND_SECONDS, self._slowest_search / self._rewind_share)
            self._rewind_at = self._clock() + min(pause, _LONGEST_REWIND_SECONDS)
        if not (busy or has_long_partition or self._backlogged):
            start = min(self._starts.values(), default=FRONT)
            self.reset()
            if self._source.is_filtered:
                self._starts[OTHERS] = min([start, *(row.position for row in page.rows)])
        return page.rows

    def note_outcomes(self, confirmed: Sequence[Candidate], failed: Sequence[Candidate]) -> None:
        """Where most rows fail, only trying tells the sound ones. So the newest get a turn too."""
        if failed or self._failing:
            good, bad = (Counter(map(self._flow_of, rows)) for rows in (confirmed, failed))
            self._failing = (self._failing - set(good)) | set(bad - good)

    def _flow_of(self, row: Candidate) -> Flow:
        return next((flow for flow in flows_of(row) if flow in self._starts), OTHERS)

    def _rewind(self) -> None:
        """The search for other rows, and one flow's in turn."""
        self._slowest_search = 0.0
        for flow in [OTHERS, *[each for each in self._starts if each != OTHERS][:1]]:
            del self._starts[flow]
            self._starts[flow] = FRONT

    def _add_flows(self, page: _Page, busy: Collection[Flow]) -> None:
        is_skipping = self._source.is_filtered or len(self._starts) > 1 or self._partitions
        end = self._source.near_end() if is_skipping else FRONT
        free = [flow for flow in self._starts if not any(each.contains(flow) for each in busy)]
        # What the short ones leave of their shares goes to the long ones.
        waiting = sorted(free, key=self._backlogged.__contains__)
        self._backlogged.clear()
        searches = 0
        while waiting:
            flow = waiting.pop(0)
            limit, size = page.share(len(waiting) + 1 + bool(self._partitions))
            found = self._find(flow, limit)
            fitting = within(found, size)
            is_full = len(found) >= limit or len(fitting) < len(found)
            first = min((row.position for row in found), default=end)
            self._starts[flow] = first if is_full else min(first, end)
            if is_full and searches < _MAX_SEARCHES:
                searches += 1
                known = len(self._partitions)
                crowding = self._set_apart(flow, found)
                if crowding or len(self._partitions) > known:
                    waiting = [flow, *waiting, *crowding]
                    end = self._source.near_end() if end == FRONT else end
                    continue
            page.add(fitting)
            if is_full:
                self._backlogged.add(flow)
            elif not found and flow != OTHERS:
                del self._starts[flow]

    def _find(self, flow: Flow, limit: int) -> list[Candidate]:
        narrower = [each for each in self._starts if each != flow and flow.contains(each)]
        search = Search(flow, self._starts[flow], narrower, self._partitions)
        started = self._clock()
        found = self._source.find(search, limit)
        self._slowest_search = max(self._slowest_search, self._clock() - started)
        if flow in self._failing and len(found) == limit > 1:
            newest = self._source.find(search, limit // 2, newest=True)
            found[limit - len(newest) :] = newest
        return found

    def _set_apart(self, flow: Flow, rows: list[Candidate]) -> list[Flow]:
        """Notes what crowds the flow's full page. Returns the new flows."""
        partitions = Counter(row.partition for row in rows if row.partition is not None)
        room = _MAX_PARTITIONS - len(self._partitions)
        long = {each for each, count in partitions.most_common(room) if count >= _CROWD_ROWS}
        self._partitions |= long
        crowd = max(_CROWD_ROWS, len(rows) * _CROWD_SHARE)
        routes = Counter(
            (row.destination, row.routing_key) for row in rows if row.partition not in long
        )
        counts: Counter[Flow] = Counter()
        for (destination, routing_key), count in routes.items():
            counts[Flow(destination, routing_key if count >= crowd else None)] += count
        crowding = [
            each
            for each, count in counts.most_common()
            if count >= crowd and each not in self._starts and flow.contains(each)
        ][: max(0, _MAX_DESTINATIONS + 1 - len(self._starts))]
        self._starts.update(dict.fromkeys(crowding, self._starts[flow]))
        return crowding

    def _add_partitions(self, page: _Page, busy: Collection[Flow]) -> bool:
        """True if one of them has more rows."""
        if not self._partitions:
            return False
        rows, size = page.share(1)
        limit = max(1, min(rows // len(self._partitions), ROWS_OF_A_PARTITION))
        places: Counter[int] = Counter()
        by_place = []
        for row in sorted(self._source.first_of_each(self._partitions, limit)):
            assert row.partition is not None
            places[row.partition] += 1
            if not (busy and any(flow in busy for flow in flows_of(row))):
                by_place.append((places[row.partition], row))
        fitting = within([row for _, row in sorted(by_place)], size)
        page.add(fitting)
        self._partitions = set(places)
        return limit in places.values() or len(fitting) < len(by_place)


class _Page:
    def __init__(self, rows: int, size: int) -> None:
        self.rows: list[Candidate] = []
        self._most_rows = rows
        self._size_left = size

    def share(self, among: int) -> tuple[int, int]:
        return max(1, (self._most_rows - len(self.rows)) // among), self._size_left // among

    def add(self, rows: list[Candidate]) -> None:
        self.rows += rows
        self._size_left -= sum(row.size for row in rows)


def within(rows: Iterable[Candidate], size: int) -> list[Candidate]:
    """The first fits whatever its size."""
    fitting = []
    for row in rows:
        fitting.append(row)
        size -= row.size
        if size <= 0:
            break
    return fitting
