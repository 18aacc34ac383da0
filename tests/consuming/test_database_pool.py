import pytest

from tests.support import publish, wait_until

from .helpers import declare, said, write_handlers

HANDLERS = {
    'sync': 'def handle(*_):\n    query()',
    'async': 'async def handle(*_):\n    await sync_to_async(query)()',
}
QUERY = """
from asgiref.sync import sync_to_async
from django.db import connection


def query():
    with connection.cursor() as cursor:
        cursor.execute('SELECT 1')
    say('handled')


{handler}


for queue in {queues!r}:
    consumer(queue, ack_on_return=True)(handle)
"""


@pytest.mark.parametrize('kind', HANDLERS)
def test_an_idle_handler_holds_no_pooled_connection(project, postgres, witness, name, kind):
    pool = {'min_size': 2, 'max_size': 2, 'timeout': 10}
    project.settings['DATABASES'] = {'default': postgres.settings(OPTIONS={'pool': pool})}
    queues = [declare(witness, name()) for _ in range(5)]
    write_handlers(project, QUERY.format(handler=HANDLERS[kind], queues=queues))
    worker = project.start('start_consumers')
    for queue in queues:
        publish(witness, queue, 'body')
    wait_until(lambda: len(said(worker, 'handled')) == 5 or 'ERROR' in worker.stderr)
    assert len(said(worker, 'handled')) == 5, worker.stderr
