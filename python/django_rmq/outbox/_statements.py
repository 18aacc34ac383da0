"""Runs one of the relay's statements, and keeps PostgreSQL to the index that it was written for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

# Where the statistics say that the table is nearly empty, the planner would as soon read a
# whole backlog for every page. The settings end with the message that carries them.
_BY_INDEX = 'SET LOCAL enable_sort = off; SET LOCAL enable_seqscan = off; SET LOCAL jit = off; '


def run(connection: BaseDatabaseWrapper, sql: str, values: Mapping[str, str | bytes]) -> list[Any]:
    is_postgresql = connection.vendor == 'postgresql'
    with _cursor(connection) as cursor:
        cursor.execute(_BY_INDEX + sql if is_postgresql else sql, values)
        # psycopg2 starts at the last statement's result, and psycopg at the first.
        while is_postgresql and cursor.statusmessage == 'SET' and cursor.nextset():
            pass
        return list(cursor.fetchall()) if cursor.description else []


def _cursor(connection: BaseDatabaseWrapper) -> CursorWrapper:
    """One that takes several statements in a message."""
    cursor = connection.cursor()
    if not getattr(connection.features, 'uses_server_side_binding', False):
        return cursor
    from psycopg import ClientCursor

    with cursor:
        return CursorWrapper(ClientCursor(cursor.connection), connection)
