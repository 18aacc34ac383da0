"""The choice of a page, against rows in memory and a clock that the test moves."""

import itertools
import random
from collections import Counter

import pytest

from django_rmq.outbox._flows import OTHERS, Candidate, FairReader, Flow, flows_of

PAGE_ROWS, PAGE_BYTES = 200, 40_000
LARGEST = 1000
# Each flow may take one row above its share.
SPARE_ROWS = 24


def is_in(row, flows):
    return any(flow == OTHERS or flow in flows_of(row) for flow in flows)


class Rows:
    is_filtered = False

    def __init__(self):
        self.now = self.search_seconds = 0.0
        self.committed = {}
        self._ids = itertools.count(1)

    def new(self, destination, routing_key=b'', partition=None, size=10):
        return Candidate(next(self._ids), partition, size, 0, 0, 1, destination, routing_key)

    def commit(self, rows):
        self.committed = dict(sorted((self.committed | {row.id: row for row in rows}).items()))

    def find(self, search, limit, newest=False):
        self.now += self.search_seconds
        found = (
            row
            for row in (reversed if newest else iter)(self.committed.values())
            if row.position >= search.start
            and row.partition not in search.skipped_partitions
            and is_in(row, [search.flow])
            and not is_in(row, search.skipped_flows)
        )
        return list(itertools.islice(found, limit))

    def first_of_each(self, partitions, limit):
        places, found = Counter(), []
        for row in self.committed.values():
            places[row.partition] += 1
            if row.partition in partitions and places[row.partition] <= limit:
                found.append(row)
        return found

    def near_end(self):
        return 0, max(self.committed, default=0) - 20

    def send_page(self, reader, busy=()):
        """Returns the rows that left."""
        self.now += 0.25
        page = reader.page(PAGE_ROWS, PAGE_BYTES, busy)
        assert len(page) <= PAGE_ROWS + SPARE_ROWS
        assert sum(row.size for row in page) <= PAGE_BYTES + SPARE_ROWS * LARGEST
        return [self.committed.pop(row.id) for row in set(page) if not is_in(row, busy)]


@pytest.fixture
def rows():
    return Rows()


@pytest.fixture
def reader(rows):
    return FairReader(rows, rewind_share=0.08, clock=lambda: rows.now)


def random_pile(chance, rows, number):
    destination, size = b'%d' % number, chance.choice([10, 10, LARGEST])
    route_and_key = chance.choice(
        [
            lambda n: (b'', None),
            lambda n: (b'%d' % n, None),
            lambda n: (b'%d' % (n % 3), None),
            lambda n: (b'', number * 1000),
            lambda n: (b'', number * 1000 + n // 40),
            lambda n: (b'', number * 1000 + n),
        ]
    )
    return [rows.new(destination, *route_and_key(n), size) for n in range(chance.randrange(600))]


@pytest.mark.parametrize('seed', range(40))
def test_every_row_is_offered_and_a_fresh_one_soon(rows, reader, seed):
    chance = random.Random(seed)
    rows.is_filtered = chance.random() < 0.5
    piles = [random_pile(chance, rows, number) for number in range(chance.randint(1, 5))]
    written = [row for pile in piles for row in pile]
    late = chance.sample(written, len(written) // 50)
    rows.commit(set(written) - set(late))
    flows = [chance.choice(flows_of(pile[0])) for pile in piles if pile]

    for _ in range(8):
        busy = {flow for flow in flows if chance.random() < 0.4}
        fresh = rows.new(b'fresh')
        rows.commit([fresh, *late[-3:]])
        del late[-3:]
        assert any(fresh in rows.send_page(reader, busy) for _ in range(2))

    rows.commit(late)
    for flows_left in (busy, ()):
        for _ in range(200):
            if all(is_in(row, flows_left) for row in rows.committed.values()):
                break
            rows.send_page(reader, flows_left)
        assert [row for row in rows.committed.values() if not is_in(row, flows_left)] == []


def test_large_rows_of_busy_keys_leave_room_for_another_key(rows, reader):
    rows.commit(rows.new(b'stuck', b'', n // 8, LARGEST) for n in range(8 * 60))
    rows.commit(rows.new(b'sound', b'', 1000) for _ in range(300))
    reader.page(PAGE_ROWS, PAGE_BYTES, ())
    for _ in range(150):
        rows.send_page(reader, {Flow(b'stuck')})
    assert {row.destination for row in rows.committed.values()} == {b'stuck'}


def test_one_stalled_search_does_not_keep_a_late_commit_waiting(rows, reader):
    late, busy = rows.new(b'late'), {Flow(b'stuck')}
    rows.commit(rows.new(b'stuck') for _ in range(100))
    rows.search_seconds = 60
    rows.send_page(reader, busy)
    rows.search_seconds = 0
    rows.commit([late])
    rows.now += 10
    assert rows.send_page(reader, busy) == [late]
