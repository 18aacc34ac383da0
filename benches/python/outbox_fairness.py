"""How long fresh messages wait while the relay meets a pile of other rows."""

import random
import time
from collections.abc import Callable
from pathlib import Path
from threading import Event, Thread
from typing import Any

from django.db import connection, transaction

from django_rmq import Consumer
from django_rmq.outbox import OutboxProducer

BODY = b'x' * 256
SEED_ROWS = 1_000
FRESH_A_SECOND = 10
SECONDS = 10
DELAY = 0.1
TICKS_A_SECOND = 100

# By pile: the options of its nth row, given the fresh messages' queue and another.
PILES: dict[str, Callable[[int, str, str], dict[str, Any]]] = {
    'one-key': lambda n, own, other: {'routing_key': own, 'ordering_key': 'long'},
    '100-keys': lambda n, own, other: {'routing_key': own, 'ordering_key': n // 10},
    'destination': lambda n, own, other: {'routing_key': other},
    'delayed': lambda n, own, other: {'routing_key': other, 'delay': DELAY},
    'unconfirmed': lambda n, own, other: {'routing_key': other},
    'unroutable': lambda n, own, other: {'routing_key': 'nobody'},
    'unroutable-keys': lambda n, own, other: {'routing_key': f'nobody.{n}'},
    'failed': lambda n, own, other: {'routing_key': 'nobody', 'delay': DELAY},
}


def write_pile(pile: str, rows: int, own: str, other: str) -> None:
    """The database copies the first rows. Call it in a transaction."""
    from django_rmq.outbox.models import OutboxMessage

    events = OutboxProducer()
    for number in range(SEED_ROWS):
        events.publish(BODY, **PILES[pile](number, own, other))
    if pile == 'failed':
        OutboxMessage.objects.update(attempts=10)
    columns = ', '.join(each.column for each in OutboxMessage._meta.fields if not each.primary_key)
    order = 'lane, id, copy' if pile == '100-keys' else 'copy, id'
    with connection.cursor() as cursor:
        cursor.execute(
            f'INSERT INTO rmq_outbox ({columns}) SELECT {columns} FROM rmq_outbox, '
            f'(SELECT id AS copy FROM rmq_outbox LIMIT %s) copies ORDER BY {order}',
            [max(0, rows // SEED_ROWS - 1)],
        )


def cpu_seconds(pid: int) -> float:
    times = Path(f'/proc/{pid}/stat').read_text().rpartition(')')[2].split()[11:13]
    return sum(map(int, times)) / TICKS_A_SECOND


def measure(spec: dict[str, Any], relay_pid: int) -> dict[str, Any]:
    """The first fresh message is committed with the pile, as its last row."""
    pile, own = spec['pile'], spec['queue']
    committed: dict[bytes, float] = {}
    arrived: dict[bytes, float] = {}
    consumer, stop = Consumer(own, ack_on_return=True, prefetch_count=500), Event()

    @consumer
    def handle(ch: Any, method: Any, props: Any, body: bytes) -> None:
        arrived.setdefault(body, time.monotonic())

    def publish() -> bytes:
        body = b'%d' % len(committed)
        is_delayed = pile in ('delayed', 'failed') and len(committed) % 2
        OutboxProducer().publish(body, own, delay=DELAY if is_delayed else None)
        return body

    def await_all() -> None:
        deadline = time.monotonic() + 60
        while committed.keys() - arrived.keys():
            if time.monotonic() > deadline:
                raise TimeoutError('a fresh message has not arrived')
            time.sleep(0.01)

    Thread(target=consumer.consume, args=[stop], daemon=True).start()
    committed[publish()] = time.monotonic()
    await_all()
    time.sleep(0.5)  # for the relay to delete it
    with transaction.atomic():
        write_pile(pile, spec['rows'], own, spec['other'])
        last = publish()
    started = committed[last] = time.monotonic()
    cpu_before, pauses = cpu_seconds(relay_pid), random.Random(1)
    while time.monotonic() - started < SECONDS:
        time.sleep(pauses.expovariate(FRESH_A_SECOND))
        body = publish()
        committed[body] = time.monotonic()
    cpu_share = (cpu_seconds(relay_pid) - cpu_before) / (time.monotonic() - started)
    await_all()
    stop.set()
    waits = [arrived[body] - at for body, at in committed.items()]
    return {'waits': waits[1:], 'cpu_share': cpu_share}
