"""A project with the archive, and its tables as plain SQL shows them."""

import contextlib
import json
import sqlite3
import textwrap
import uuid

import pika
import psycopg
import pymysql

from tests.dashboard.site import use_database
from tests.failures.helpers import failure
from tests.support import depth, publish, wait_until

WAITING, REPLAYED, DISCARDED, TOO_LARGE, GONE = range(5)
MESSAGING = """
    from pathlib import Path

    from django_rmq import Consumer, Retry
    from django_rmq.registries.registry import get_consumers_registry

    orders = Consumer({queue!r}, retry=Retry([]), ack_on_return=True)


    @orders
    def bill(ch, method, props, body):
        if not Path('fixed').exists():
            raise ValueError('no luck')
        print('billed', body)


    get_consumers_registry().register(orders)
"""


@contextlib.contextmanager
def new_database(server):
    """Gives its settings."""
    name = f'archive_{uuid.uuid4().hex}'
    server.sql(f'CREATE DATABASE {name}' + ' CHARACTER SET latin1' * (server.engine == 'mariadb'))
    yield server.settings(NAME=name)
    server.sql(f'DROP DATABASE {name}' + ' WITH (FORCE)' * (server.engine == 'postgresql'))


def connect(settings):
    if 'sqlite' in settings['ENGINE']:
        return sqlite3.connect(settings['NAME'], timeout=30, isolation_level=None)
    where = {key.lower(): settings[key] for key in ('HOST', 'PORT', 'USER')}
    if 'mysql' in settings['ENGINE']:
        return pymysql.connect(**where, database=settings['NAME'], autocommit=True)
    return psycopg.connect(**where, dbname=settings['NAME'], autocommit=True)


class Tables:
    def __init__(self, settings):
        self.settings = dict(settings)

    def sql(self, statement):
        with contextlib.closing(connect(self.settings)) as connection:
            cursor = connection.cursor()
            cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def count(self, status=WAITING):
        return self.sql(f'SELECT COUNT(*) FROM rmq_archive_letter WHERE status = {status}')[0][0]

    def ids(self, status=WAITING):
        query = f'SELECT message_id FROM rmq_archive_letter WHERE status = {status} ORDER BY id'
        return [each for (each,) in self.sql(query)]


class Shop(Tables):
    def __init__(self, project, witness, queue, settings):
        super().__init__(settings)
        self.project, self.witness = project, witness
        self.queue, self.dead = queue, f'{queue}.dead'
        use_database(project, settings)
        project.settings['INSTALLED_APPS'].append('django_rmq.archive')
        project.write('shop/messaging.py', MESSAGING.format(queue=queue))
        witness.queue_declare(queue, durable=True)
        self.run("call_command('migrate'); call_command('setup_rabbitmq_topology')")

    def run(self, source):
        source = 'from django.core.management import call_command\n' + textwrap.dedent(source)
        script = self.project.script(source)
        assert script.wait() == 0, script.output
        return script.stdout

    def worker(self):
        return self.project.start('start_consumers')

    def park(self, *ids, body=None, error='ValueError', **headers):
        for each in ids:
            stored = failure(self.queue, error, **headers)
            publish(self.witness, self.dead, body or each, message_id=each, headers=stored)

    def park_many(self, count):
        with self.witness.connection.channel() as unconfirmed:
            for number in map(str, range(count)):
                properties = pika.BasicProperties(message_id=number, headers=failure(self.queue))
                unconfirmed.basic_publish('', self.dead, number, properties)
            # A close can drop what the broker's channel has yet to pass to a quorum queue.
            wait_until(lambda: depth(self.witness, self.dead) == count)

    def archive(self, count):
        """Runs a worker until so many letters wait in the table."""
        worker = self.worker()
        wait_until(lambda: worker.returncode is not None or self.count() >= count, timeout=60)
        self.stop_when_settled(worker)
        return worker

    def stop_when_settled(self, worker, left=0):
        wait_until(lambda: depth(self.witness, self.dead) == left, timeout=60)
        assert worker.stop() == 0, worker.output
        assert depth(self.witness, self.dead) == left

    def command(self, action, *flags, status=0):
        return self.project.manage('dead_letters', action, self.dead, *flags, status=status)

    def listed(self, *flags):
        lines = self.command('list', '--json', *flags).stdout.splitlines()
        return [json.loads(line)['message_id'] for line in lines]
