"""Threads and event loops do each other's I/O, and none may be left waiting for another."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop
from pika.exceptions import AMQPError

from django_rmq import Producer
from tests.support import depth, wait_until

from .helpers import bodies, numbered


def test_threads_that_leave_their_loops_hold_up_no_other(witness, queue):
    producer, counts = Producer(queue=queue), [20 + 7 * each for each in range(16)]
    finished = threading.Barrier(len(counts), timeout=60)

    def publish_all(thread):
        for number in range(counts[thread]):
            producer.publish(f'{thread} {number}')
        finished.wait()

    with ThreadPoolExecutor(len(counts)) as pool:
        list(pool.map(publish_all, range(len(counts))))
    received = [body.split() for body in bodies(witness, queue, sum(counts))]
    for thread, count in enumerate(counts):
        assert [number for by, number in received if int(by) == thread] == numbered(count)


def test_threads_in_loops_all_learn_that_the_broker_has_gone(configure, proxy, witness, queue):
    configure(proxy)
    producer, confirmed = Producer(queue=queue), set()

    def publish_until_it_fails(thread):
        for number in range(100_000):
            producer.publish(body := f'{thread} {number}'.encode())
            confirmed.add(body)

    with ThreadPoolExecutor(16) as pool:
        threads = [pool.submit(publish_until_it_fails, each) for each in range(16)]
        wait_until(lambda: len(confirmed) > 500)
        proxy.refuse()
        proxy.cut()
        assert all(isinstance(each.exception(60), AMQPError) for each in threads)
    assert confirmed <= set(bodies(witness, queue))


def test_messages_go_out_while_their_loop_is_blocked(witness, queue):
    producer = Producer(queue=queue)

    async def block():
        wait_until(lambda: depth(witness, queue) == 11)

    async def scenario():
        await producer.apublish('connects')
        await asyncio.gather(*map(producer.apublish, numbered(10)), block())

    asyncio.run(scenario())
    assert bodies(witness, queue) == [b'connects', *numbered(10)]


def test_loops_and_threads_share_a_connection_through_its_loss(configure, proxy, witness, queue):
    configure(proxy)
    producer = Producer(queue=queue)
    halfway = threading.Barrier(4, action=proxy.cut, timeout=60)

    async def from_tasks(label):
        for half in 'ab':
            await asyncio.gather(*(producer.apublish(f'{label}{half}{n}') for n in range(50)))
            await asyncio.to_thread(halfway.wait)

    def from_a_thread(label):
        for half in 'ab':
            for number in range(50):
                producer.publish(f'{label}{half}{number}')
            halfway.wait()

    with ThreadPoolExecutor(4) as pool:
        work = [pool.submit(asyncio.run, from_tasks(label)) for label in 'AB']
        work += [pool.submit(from_a_thread, label) for label in 'CD']
        for each in work:
            each.result(60)
    sent = {f'{label}{half}{n}'.encode() for label in 'ABCD' for half in 'ab' for n in range(50)}
    assert set(bodies(witness, queue, 400)) == sent


@pytest.mark.parametrize('run', [asyncio.run, uvloop.run], ids=['asyncio', 'uvloop'])
def test_a_loop_lets_go_of_a_socket_that_was_lost(configure, proxy, witness, queue, run):
    configure(proxy)
    producer = Producer(queue=queue)

    async def publish_through_a_cut(number):
        await producer.apublish('connects')
        proxy.stall_open()
        waiting = asyncio.create_task(producer.apublish(str(number)))
        for _ in range(3):
            await asyncio.sleep(0)  # It writes, and then the loop watches the socket.
        await asyncio.gather(waiting, asyncio.to_thread(proxy.cut))

    async def growth_in_descriptors():
        before = len(os.listdir('/dev/fd'))
        for number in range(20):
            await publish_through_a_cut(number)
        return len(os.listdir('/dev/fd')) - before

    assert run(growth_in_descriptors()) < 20
    assert set(numbered(20)) <= set(bodies(witness, queue))
