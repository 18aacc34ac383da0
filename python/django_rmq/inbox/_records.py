from __future__ import annotations

import secrets
from collections.abc import Iterable, Sequence
from hashlib import sha256

from django.db import connections

from .._django.databases import as_bytes, as_label, now_ms
from .models import InboxRecord

_TABLE = InboxRecord._meta.db_table
# Older versions of SQLite take 999 parameters.
_RECORDS_AT_ONCE = 150
_PRUNED_AT_ONCE = 900


def digest_of(queue: str, message_id: str | bytes) -> str:
    name = as_bytes(queue)
    return sha256(b'%d:%b%b' % (len(name), name, as_bytes(message_id))).hexdigest()


class Records:
    """Those of one transaction. Every message passes through here, so it is plain SQL."""

    def __init__(self, database: str, queue: str) -> None:
        self._connection = connections[database]
        self._queue = queue
        self._writer = secrets.randbits(63)
        self._written: list[str] = []

    def add(self, message_ids: Iterable[str | bytes]) -> set[str | bytes]:
        """Returns the ids that are new. It waits for a transaction that has added one of them."""
        ids = {digest_of(self._queue, each): each for each in message_ids}
        digests = sorted(ids)  # so that two batches can't deadlock
        queue, now = as_label(self._queue), now_ms()
        insert, conflict = (
            ('INSERT IGNORE', '')
            if self._connection.vendor == 'mysql'
            else ('INSERT', 'ON CONFLICT DO NOTHING')
        )
        for start in range(0, len(digests), _RECORDS_AT_ONCE):
            chunk = digests[start : start + _RECORDS_AT_ONCE]
            rows = [(each, queue, as_label(ids[each]), self._writer, now) for each in chunk]
            with self._connection.cursor() as cursor:
                cursor.execute(
                    f'{insert} INTO {_TABLE} (digest, queue, message_id, writer, handled_ms) '
                    f'VALUES {", ".join(["(%s, %s, %s, %s, %s)"] * len(rows))} {conflict}',
                    [value for row in rows for value in row],
                )
                added = cursor.rowcount
            if added:
                self._written += chunk if added == len(chunk) else self._own(chunk)
        return {ids[each] for each in self._written}

    def are_intact(self) -> bool:
        """After a swallowed error, a database may answer COMMIT by silently rolling back.

        The driver's status would save this query, but miss a handler's own ROLLBACK.
        """
        return self._own(self._written[:1] or ['']) == self._written[:1]

    def _own(self, digests: Sequence[str]) -> list[str]:
        with self._connection.cursor() as cursor:
            cursor.execute(
                f'SELECT digest FROM {_TABLE} '
                f'WHERE digest IN ({", ".join(["%s"] * len(digests))}) AND writer = %s',
                [*digests, self._writer],
            )
            return [digest for (digest,) in cursor.fetchall()]


def prune(database: str, before_ms: int) -> int:
    """In short transactions, so that no handler waits for long."""
    records = InboxRecord.objects.using(database)
    oldest = records.filter(handled_ms__lt=before_ms).order_by('handled_ms')
    deleted = 0
    while digests := list(oldest.values_list('digest', flat=True)[:_PRUNED_AT_ONCE]):
        deleted += records.filter(digest__in=digests).delete()[0]
    return deleted
