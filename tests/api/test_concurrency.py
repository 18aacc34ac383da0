import asyncio
import sys
import threading

import pytest
from asgiref.sync import sync_to_async
from django import db

from django_rmq import Consumer, Producer
from tests.support import depth, publish, wait_until

from .helpers import bodies, left_in, numbered, wait_for

each_kind = pytest.mark.parametrize('kind', ['threads', 'async'])


def register(consumer, kind, work):
    """An async handler reaches `work(body)` as it would reach the ORM."""

    async def handle_async(ch, method, props, body):
        await sync_to_async(work)(body)

    consumer.handler(handle_async if kind == 'async' else lambda *arguments: work(arguments[3]))


@each_kind
def test_that_many_handlers_run_at_once_and_no_more(consuming, witness, queue, kind):
    consumer = Consumer(queue, prefetch_count=20, concurrency=4, ack_on_return=True)
    started, release = [], threading.Event()
    register(consumer, kind, lambda body: started.append(body) or release.wait(30))
    publish(witness, queue, *numbered(12))
    with consuming(consumer):
        wait_for(started, 4)
        wait_until(lambda: depth(witness, queue) == 0)
        assert sorted(started) == numbered(4)
        release.set()
        wait_for(started, 12)
    assert (sorted(started, key=int), left_in(witness, queue)) == (numbered(12), [])


@each_kind
def test_the_prefetch_is_raised_to_feed_them(consuming, witness, guarded, dead, kind):
    consumer, met = Consumer(guarded, concurrency=4, ack_on_return=True), []
    together = threading.Barrier(4, timeout=20)
    register(consumer, kind, lambda body: met.append(together.wait()))
    publish(witness, guarded.name, *numbered(8))
    with consuming(consumer):
        wait_for(met, 8)
    assert (left_in(witness, guarded.name), depth(witness, dead)) == ([], 0)


def test_a_multiple_ack_waits_for_the_handlers_that_it_covers(consuming, witness, guarded, dead):
    consumer = Consumer(guarded, concurrency=3)
    together, acked = threading.Barrier(3, timeout=20), threading.Event()

    @consumer
    def handle(ch, method, props, body):
        together.wait()
        if body == b'acks':
            ch.basic_ack(method.delivery_tag, multiple=True)
            acked.set()
        acked.wait(30)
        if body == b'fails':
            raise ValueError('after the ack of another')

    publish(witness, guarded.name, 'fails', 'returns', 'acks')
    with consuming(consumer):
        assert acked.wait(30)
    assert (left_in(witness, guarded.name), bodies(witness, dead, 1)) == ([], [b'fails'])


@each_kind
def test_a_slow_handler_holds_back_no_ack_and_gets_none(
    configure, consuming, proxy, witness, queue, kind
):
    configure(proxy)
    consumer = Consumer(queue, concurrency=2, ack_on_return=True)
    done, release = [], threading.Event()
    register(consumer, kind, lambda body: release.wait(30) if body == b'slow' else done.append(1))
    publish(witness, queue, 'slow', *numbered(20))
    with consuming(consumer):
        wait_for(done, 20)
        proxy.refuse()
        proxy.cut()
        assert left_in(witness, queue)[0] == b'slow'
        release.set()


@each_kind
def test_a_failure_costs_only_its_own_message(consuming, witness, guarded, dead, kind):
    consumer, seen = Consumer(guarded, concurrency=4, ack_on_return=True), []
    register(consumer, kind, lambda body: seen.append(body) or 1 / (int(body) % 10))
    publish(witness, guarded.name, *numbered(30))
    with consuming(consumer):
        wait_for(seen, 30)
    assert sorted(bodies(witness, dead, 3)) == [b'0', b'10', b'20']
    assert (len(seen), left_in(witness, guarded.name)) == (30, [])


@each_kind
def test_a_stop_waits_for_every_running_handler(consuming, witness, queue, kind):
    consumer = Consumer(queue, prefetch_count=10, concurrency=3, ack_on_return=True)
    started, release = [], threading.Event()
    register(consumer, kind, lambda body: started.append(body) or release.wait(30))
    publish(witness, queue, *numbered(5))
    with consuming(consumer) as running:
        wait_for(started, 3)
        running.stop_event.set()
        running.thread.join(0.3)
        assert running.thread.is_alive()
        release.set()
    assert left_in(witness, queue) == [b'3', b'4']


@each_kind
def test_each_thread_that_uses_the_database_is_cleaned_up(consuming, witness, queue, kind):
    consumer = Consumer(queue, concurrency=3, ack_on_return=True)
    together, used = threading.Barrier(3, timeout=20), []

    def query(body):
        connection = db.connections['default']
        was_closed = connection.connection is None
        connection.cursor().execute('SELECT 1')
        mine = connection.connection
        together.wait()
        used.append((connection, was_closed, connection.connection is mine))

    register(consumer, kind, query)
    publish(witness, queue, *numbered(9))
    with consuming(consumer):
        wait_for(used, 9)
    # CONN_MAX_AGE is 0, so each call must find its thread's last connection closed.
    assert [checks for _, *checks in used] == [[True, True]] * 9
    connections = {connection for connection, *_ in used}
    assert [each.connection for each in connections] == [None] * 3


@each_kind
def test_system_exit_stops_all_and_requeues(consuming, witness, guarded, dead, kind):
    def leave(body):
        raise SystemExit(3)

    consumer = Consumer(guarded, concurrency=3, ack_on_return=True)
    register(consumer, kind, leave)
    publish(witness, guarded.name, 'body')
    with pytest.raises(SystemExit):
        consuming(consumer).join()
    assert (left_in(witness, guarded.name), depth(witness, dead)) == ([b'body'], 0)


def test_async_handlers_share_one_loop_on_the_calling_thread(consuming, witness, queue, dead):
    consumer, places = Consumer(queue, concurrency=5), []

    @consumer
    async def handle(ch, method, props, body):
        await Producer(queue=dead).apublish(body)
        ch.basic_ack(method.delivery_tag)
        places.append((asyncio.get_running_loop(), threading.current_thread()))

    publish(witness, queue, *numbered(20))
    with consuming(consumer) as running:
        wait_for(places, 20)
    assert set(places) == {(places[0][0], running.thread)}
    assert (depth(witness, dead), left_in(witness, queue)) == (20, [])


@pytest.mark.skipif(sys.version_info < (3, 12), reason='Python 3.12 added eager tasks')
def test_a_handler_may_turn_on_eager_tasks(consuming, witness, queue):
    consumer, seen = Consumer(queue, ack_on_return=True), []

    @consumer
    async def handle(ch, method, props, body):
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        seen.append(body)

    publish(witness, queue, *numbered(3))
    with consuming(consumer):
        assert wait_for(seen, 3) == numbered(3)
    assert left_in(witness, queue) == []


def test_a_cancellation_inside_a_handler_is_its_failure(consuming, witness, guarded, dead):
    consumer = Consumer(guarded, ack_on_return=True)

    @consumer
    async def handle(ch, method, props, body):
        asyncio.current_task().cancel()
        await asyncio.sleep(30)

    publish(witness, guarded.name, 'a', 'b')
    consuming(consumer)
    assert bodies(witness, dead, 2) == [b'a', b'b']


def test_consume_inside_an_event_loop_says_what_to_do(queue):
    consumer = Consumer(queue)
    register(consumer, 'async', print)

    async def main():
        consumer.consume()

    with pytest.raises(RuntimeError, match='to_thread'):
        asyncio.run(main())
