"""Sends a page of rows through the engine."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

from .. import _native
from .._faults import to_exception
from .._waiting import wait
from ._format import producer_for
from ._table import Row

# No row can cause these, so no row is made to wait for them.
_OUTAGES = {'connect', 'tls', 'protocol', 'authentication', 'virtual_host', 'blocked'}
# The broker limits a connection's channels.
_PIPELINES_AT_ONCE = 32

# A row's version and destination.
_Destination: TypeAlias = tuple[int, bytes]


@dataclass
class Outcome:
    """A row that is in neither list stays as it was."""

    confirmed: list[Row] = field(default_factory=list)
    failed: list[tuple[Row, Exception]] = field(default_factory=list)
    outage: Exception | None = None

    def note_fault(self, row: Row, fault: _native.Fault) -> None:
        if fault.kind in _OUTAGES:
            self.outage = self.outage or to_exception(fault)
        else:
            self.failed.append((row, to_exception(fault)))


class Sender:
    def __init__(self) -> None:
        # The engine declares a queue once for each of these objects.
        self._producer_for = lru_cache(maxsize=4096)(producer_for)

    def send(
        self, client: _native.Client, rows: Sequence[Row], should_pause: Callable[[], bool]
    ) -> Outcome:
        """A row goes out only once the one before it in its partition is confirmed.

        The broker may refuse one message and take the next, so only different partitions are
        pipelined.
        """
        outcome = Outcome()
        pipelines: dict[_Destination, _Pipeline] = {}
        broken: set[int | None] = set()
        for this_round in _rounds(rows):
            groups = defaultdict(list)
            for row in this_round:
                if row.partition not in broken:
                    groups[row.version, row.destination].append(row)
            listed = list(groups.items())
            before = len(outcome.confirmed)
            for start in range(0, len(listed), _PIPELINES_AT_ONCE):
                self._send_together(
                    client, listed[start : start + _PIPELINES_AT_ONCE], pipelines, outcome
                )
            if outcome.outage is not None or should_pause():
                break
            went_on = {row.partition for row in outcome.confirmed[before:]}
            broken.update(row.partition for row in this_round if row.partition not in went_on)
        return outcome

    def _send_together(
        self,
        client: _native.Client,
        groups: list[tuple[_Destination, list[Row]]],
        pipelines: dict[_Destination, _Pipeline],
        outcome: Outcome,
    ) -> None:
        if len(pipelines) > _PIPELINES_AT_ONCE:
            pipelines.clear()
        started = []
        for destination, rows in groups:
            if destination not in pipelines:
                try:
                    pipelines[destination] = _Pipeline(
                        self._producer_for(*destination).batch(client)
                    )
                except Exception as error:  # whatever is wrong with a stored row must stay its own
                    outcome.failed += [(row, error) for row in rows]
                    continue
            pipelines[destination].start(rows)
            started.append(pipelines[destination])
        for pipeline in started:
            pipeline.finish(outcome)


class _Pipeline:
    """A channel to one destination. It serves many rounds, as opening one takes a round trip."""

    def __init__(self, batch: _native.Batch) -> None:
        self._batch = batch
        self._pushed = 0
        self._rows: list[tuple[int, Row]] = []  # with the batch's index
        self._faults: dict[int, _native.Fault] = {}

    def start(self, rows: list[Row]) -> None:
        self._rows, self._faults = list(enumerate(rows, self._pushed)), {}
        for index, row in self._rows:
            self._pushed += 1
            try:
                has_room = self._batch.push_encoded(row.routing_key, row.properties, row.body)
            except _native.EngineError as error:
                self._faults[index] = error.args[0]
                continue
            if not has_room and not wait(self._batch.ready()):
                break

    def finish(self, outcome: Outcome) -> None:
        _, faults, gave_up = wait(self._batch.finish())
        self._faults.update(faults)
        for index, row in self._rows:
            fault = self._faults.get(index) if index < self._pushed else gave_up
            if fault is not None:
                outcome.note_fault(row, fault)
            elif index < self._pushed:
                outcome.confirmed.append(row)


def _rounds(rows: Sequence[Row]) -> list[list[Row]]:
    """Round n has each partition's nth row. The first also has the rows with no partition."""
    rounds: list[list[Row]] = []
    places: Counter[int] = Counter()
    for row in rows:
        place = 0
        if row.partition is not None:
            place = places[row.partition]
            places[row.partition] += 1
        if place == len(rounds):
            rounds.append([])
        rounds[place].append(row)
    return rounds
