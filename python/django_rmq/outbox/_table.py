"""The relay's statements.

Each commits by itself, so a relay that freezes holds no lock, and a pooler sees no session state.
Each reads a bounded stretch of one index, so its time doesn't grow with the rows that wait.

Order rests on `page` alone: it reads the oldest ready rows, and what else waits in their
partitions, in one snapshot. So no change of a row's state can break it, even one made by a relay
that woke late.

A partition is the rows of one ordering key. Its column is named `lane`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from django.db import connections

from .models import BY_PARTITION, BY_TURN, HELD, READY, SCHEDULED, OutboxMessage

_TABLE = OutboxMessage._meta.db_table
_COLUMNS = {index.name: index.fields for index in OutboxMessage._meta.indexes}
# Older versions of SQLite take 999 parameters.
_FAILURES_AT_ONCE = 500


class Candidate(NamedTuple):
    id: int
    partition: int | None
    size: int


class Waiting(NamedTuple):
    """The ids of a partition's first scheduled row and first held row."""

    scheduled: int | None
    held: int | None

    def holds_up(self, row: int) -> bool:
        return any(first is not None and first < row for first in self)

    @property
    def releasable(self) -> int | None:
        """The first held row, unless a scheduled one is ahead of it."""
        return None if self.held is None or self.holds_up(self.held) else self.held


class Row(NamedTuple):
    id: int
    partition: int | None
    attempts: int
    version: int
    destination: bytes
    routing_key: bytes
    properties: bytes
    body: bytes


_ROW_COLUMNS = ', '.join('lane' if field == 'partition' else field for field in Row._fields)


class Failure(NamedTuple):
    id: int
    due_ms: int
    error: str


class Table:
    """One alias's rows in one database."""

    def __init__(self, database: str, alias: str) -> None:
        self._database = database
        self._alias = alias
        self._vendor = connections[database].vendor

    def last_id(self) -> int:
        [(last,)] = self._run(f'SELECT MAX(id) FROM {_TABLE}')
        return last or 0

    def first(self, state: int) -> tuple[int, int] | None:
        """The id and due time of the state's next row."""
        rows = self._run(f'SELECT id, due_ms {self._by_turn(state)} LIMIT 1')
        return rows[0] if rows else None

    def has_due(self, now_ms: int) -> bool:
        """One look at the index, since an idle relay does nothing else."""
        scan = self._scan(BY_TURN, ['%(alias)s'])
        return any(
            state == READY or (state == SCHEDULED and due_ms <= now_ms)
            for state, due_ms in self._run(f'SELECT state, due_ms {scan} LIMIT 1')
        )

    def page(self, limit: int) -> tuple[list[Candidate], dict[int, Waiting]]:
        """There is no cursor, because a transaction may commit late with a lower id."""
        found = self._run(
            f'WITH page AS (SELECT id, lane, size {self._by_turn(READY)} LIMIT {limit}) '
            'SELECT id, lane, size, 0 FROM page UNION ALL '
            f'SELECT NULL, lane, {self._first_in_partition(SCHEDULED)}, '
            f'{self._first_in_partition(HELD)} '
            'FROM (SELECT DISTINCT lane FROM page WHERE lane IS NOT NULL) lanes'
        )
        candidates = sorted(Candidate(*each[:3]) for each in found if each[0] is not None)
        waiting = {
            partition: Waiting(scheduled, held)
            for row, partition, scheduled, held in found
            if row is None and (scheduled, held) != (None, None)
        }
        return candidates, waiting

    def load(self, ids: Sequence[int]) -> list[Row]:
        """A row that has gone since `page` was confirmed to another relay, or discarded."""
        if not ids:
            return []
        found = self._run(f'SELECT {_ROW_COLUMNS} FROM {_TABLE} WHERE {_among(ids)}')
        # psycopg2 gives a memoryview.
        return [Row._make((*each[:4], *map(bytes, each[4:]))) for each in sorted(found)]

    def delete(self, ids: Sequence[int]) -> None:
        if not ids:
            return
        sql = f'DELETE FROM {_TABLE} WHERE {_among(ids)}'
        if self._vendor == 'mysql':  # whose DELETE heeds the hint only in a join
            listed = ' UNION ALL '.join(f'SELECT {row:d} AS sent' for row in ids)
            sql = f'DELETE {_TABLE} FROM ({listed}) ids STRAIGHT_JOIN {self._by_id()} ON id = sent'
        self._run(sql)

    def postpone(self, failures: Sequence[Failure]) -> None:
        for start in range(0, len(failures), _FAILURES_AT_ONCE):
            chunk = failures[start : start + _FAILURES_AT_ONCE]
            times = ' '.join(f'WHEN {each.id:d} THEN {each.due_ms:d}' for each in chunk)
            errors = ' '.join(f'WHEN {each.id:d} THEN %(e{each.id:d})s' for each in chunk)
            self._run(
                f'UPDATE {self._by_id()} SET state = {SCHEDULED}, attempts = attempts + 1, '
                f'due_ms = CASE id {times} END, error = CASE id {errors} END '
                f'WHERE {_among(each.id for each in chunk)}',
                **{f'e{each.id:d}': each.error for each in chunk},
            )

    def move(self, ids: Sequence[int], state: int) -> None:
        """To READY or HELD."""
        if ids:
            self._run(f'UPDATE {self._by_id()} SET state = {state}, due_ms = 0 WHERE {_among(ids)}')

    def scheduled_until(self, now_ms: int, limit: int) -> list[int]:
        scan = self._scan(BY_TURN, ['%(alias)s', str(SCHEDULED)], at_most=str(now_ms))
        return [row for (row,) in self._run(f'SELECT id {scan} LIMIT {limit}')]

    def held_in(self, partition: int, limit: int) -> list[int]:
        scan = self._scan(BY_PARTITION, [str(HELD), str(partition)])
        return [row for (row,) in self._run(f'SELECT id {scan} LIMIT {limit}')]

    def held_partitions(self, rows_at_once: int) -> Iterator[list[Waiting]]:
        """Every partition that has held rows, of any alias. Each step is one statement."""
        lowest = 0
        while True:
            scan = self._scan(BY_PARTITION, [str(HELD)], at_least=str(lowest))
            found = self._run(
                f'SELECT lane, {self._first_in_partition(SCHEDULED)}, held FROM ('
                f'SELECT lane, MIN(id) AS held FROM (SELECT lane, id {scan} LIMIT {rows_at_once}) '
                'stretch GROUP BY lane) lanes'
            )
            if not found:
                return
            yield [Waiting(scheduled, held) for _, scheduled, held in found]
            lowest = max(partition for partition, _, _ in found) + 1

    def _by_turn(self, state: int) -> str:
        return self._scan(BY_TURN, ['%(alias)s', str(state)])

    def _first_in_partition(self, state: int) -> str:
        return f'(SELECT id {self._scan(BY_PARTITION, [str(state), "lanes.lane"])} LIMIT 1)'

    def _by_id(self) -> str:
        # On a small table InnoDB would read every row, and wait for those not yet committed.
        return f'{_TABLE} FORCE INDEX (PRIMARY)' if self._vendor == 'mysql' else _TABLE

    def _scan(self, index: str, prefix: list[str], at_least: str = '', at_most: str = '') -> str:
        """The rows whose first columns in the index equal `prefix`, in the index's order.

        The bounds are on the next column. A queue's statistics are always stale, so the planner
        is left no other way. PostgreSQL takes no hints, but can serve a range of row values, in
        this order, from this index alone.
        """
        columns = _COLUMNS[index]
        hint = {'mysql': f'FORCE INDEX ({index})', 'sqlite': f'INDEXED BY {index}'}
        bounds = {'>=': at_least, '<=': at_most}
        if self._vendor == 'postgresql':
            ends = {sign: [*prefix, bound] if bound else prefix for sign, bound in bounds.items()}
            terms = [
                f'({", ".join(columns[: len(values)])}) {sign} ({", ".join(values)})'
                for sign, values in ends.items()
            ]
        else:
            terms = [f'{column} = {value}' for column, value in zip(columns, prefix, strict=False)]
            terms += [f'{columns[len(prefix)]} {sign} {to}' for sign, to in bounds.items() if to]
        return (
            f'FROM {_TABLE} {hint.get(self._vendor, "")} WHERE {" AND ".join(terms)} '
            f'ORDER BY {", ".join(columns)}'
        )

    def _run(self, sql: str, **values: str) -> list[Any]:
        with connections[self._database].cursor() as cursor:
            cursor.execute(sql, {'alias': self._alias, **values})
            return list(cursor.fetchall()) if cursor.description else []


def _among(ids: Iterable[int]) -> str:
    return f'id IN ({",".join(map(str, ids))})'
