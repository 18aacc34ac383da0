"""Drives our outbox on PostgreSQL. Its argument and last line are JSON: see suites/outbox.py."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from threading import Event, Thread, Timer
from typing import Any

import django
import outbox_fairness
from contract import HOST, Meter
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

from django_rmq import Consumer
from django_rmq.outbox import OutboxProducer

Spec = dict[str, Any]

BODY = b'x' * 256
SEED_ROWS = 1_000
COMMITS_A_SECOND = 100
WARMUP = 20
DAY = 86_400


def relay_once() -> None:
    with redirect_stdout(StringIO()):
        call_command('relay_outbox', once=True)


def write(queue: str, rows: int, keys: list[str | None], delay: int | None = None) -> None:
    """The database copies the first rows, as writing a million would take minutes."""
    from django_rmq.outbox.models import OutboxMessage

    events, seeds = OutboxProducer(queue=queue), min(rows, SEED_ROWS)
    before = OutboxMessage.objects.order_by('id').values_list('id', flat=True).last() or 0
    with transaction.atomic():
        for number in range(seeds):
            events.publish(BODY, ordering_key=keys[number % len(keys)], delay=delay)
    columns = ', '.join(each.column for each in OutboxMessage._meta.fields if not each.primary_key)
    with connection.cursor() as cursor:
        cursor.execute(
            f'INSERT INTO rmq_outbox ({columns}) SELECT {columns} FROM generate_series(1, %s) n, '
            'LATERAL (SELECT n, * FROM rmq_outbox WHERE id > %s ORDER BY id LIMIT %s) seeds '
            'LIMIT %s',
            [rows // max(seeds, 1), before, seeds, rows - seeds],
        )


def fill(spec: Spec) -> Spec:
    call_command('migrate', verbosity=0)
    with connection.cursor() as cursor:
        cursor.execute('TRUNCATE rmq_outbox, rmq_outbox_lease')
        if waiting := spec['waiting']:
            write(spec['queue'], waiting // 2, [None, 'stuck'], delay=DAY)
            write(spec['queue'], waiting // 2, ['stuck'])
            relay_once()  # which sets the held-up rows aside
        write(spec['queue'], spec['rows'], [*map(str, range(spec['keys']))] or [None])
        cursor.execute('CHECKPOINT')
    return {}


def drain(spec: Spec) -> Spec:
    from django_rmq.outbox.models import OutboxMessage

    before = OutboxMessage.objects.count()
    limit = Timer(spec['seconds'], os.kill, [os.getpid(), signal.SIGTERM])
    limit.start()
    meter = Meter()
    relay_once()
    report = meter.stop()
    limit.cancel()
    return vars(report) | {'sent': before - OutboxMessage.objects.count()}


def relay(spec: Spec) -> Spec:
    call_command('relay_outbox')
    return {}


@contextmanager
def relay_process(spec: Spec) -> Iterator[int]:
    command = [sys.executable, __file__, json.dumps(spec | {'action': 'relay'})]
    quiet = subprocess.DEVNULL if 'pile' in spec else None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=quiet) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


def fairness(spec: Spec) -> Spec:
    with relay_process(spec) as pid:
        return outbox_fairness.measure(spec, pid)


def latency(spec: Spec) -> Spec:
    """From just before the commit to the handler's call, with the relay in a process of its own."""
    latencies: list[int] = []
    done = Event()
    consumer = Consumer(spec['queue'], ack_on_return=True)

    @consumer
    def handle(ch: Any, method: Any, props: Any, body: bytes) -> None:
        latencies.append(time.perf_counter_ns() - int(body))
        if len(latencies) == WARMUP + spec['rows']:
            done.set()

    worker = Thread(target=consumer.consume, args=[done], daemon=True)
    worker.start()
    events, pauses = OutboxProducer(queue=spec['queue']), random.Random(1)
    with relay_process(spec):
        for number in range(WARMUP + spec['rows']):
            if number == WARMUP:
                deadline = time.monotonic() + 30
                while len(latencies) < WARMUP and time.monotonic() < deadline:
                    time.sleep(0.01)
            with transaction.atomic():
                events.publish(str(time.perf_counter_ns()).ljust(len(BODY)))
            time.sleep(pauses.expovariate(COMMITS_A_SECOND))
        worker.join(30)
    if not done.is_set():
        sys.exit(f'only {len(latencies)} messages arrived')
    return {'latencies_ns': latencies[WARMUP:]}


if __name__ == '__main__':
    given = json.loads(sys.argv[1])
    settings.configure(
        INSTALLED_APPS=['django_rmq', 'django_rmq.outbox'],
        DATABASES={'default': given['database']},
        RABBITMQ_CONNECTIONS={'default': {'HOST': HOST, 'PORT': given['port']}},
    )
    django.setup()
    actions = {each.__name__: each for each in (fill, drain, relay, latency, fairness)}
    print(json.dumps(actions[given['action']](given)))
