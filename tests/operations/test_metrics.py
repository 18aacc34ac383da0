import contextlib

import pytest
from pika.exceptions import AMQPError

from django_rmq import Producer, QueueConfig
from django_rmq.metrics import metrics_text
from tests.support import publish, wait_until

from .scraping import Metrics


def now():
    return Metrics(metrics_text())


@pytest.fixture
def growth():
    """By how much a metric has grown during this test."""
    before = now()
    return lambda name, **labels: now().sum(name, **labels) - before.sum(name, **labels)


def outcomes(growth):
    every = ('confirmed', 'unroutable', 'refused', 'not_sent', 'unknown')
    counts = {each: growth('rmq_publishes_total', outcome=each) for each in every}
    return {outcome: count for outcome, count in counts.items() if count}


def test_publishes_are_counted_by_the_brokers_answer(configure, name, growth):
    limit = {'x-max-length': 4, 'x-overflow': 'reject-publish'}
    producer = Producer(queue=QueueConfig(name(), extra_arguments=limit))
    producer.publish(b'1')
    producer.publish_many([b'2', b'3', b'4'])
    for routing_key in (None, name('nowhere'), name('nowhere')):
        with pytest.raises(AMQPError):
            producer.publish(b'5', routing_key)

    assert outcomes(growth) == {'confirmed': 4, 'refused': 1, 'unroutable': 2}
    assert growth('rmq_confirm_seconds_count') >= 4
    assert growth('rmq_confirm_seconds_sum') > 0
    assert growth('rmq_publishes_in_flight') == 0


def test_a_publish_with_no_answer_is_not_sent_or_unknown(configure, proxy, name, growth):
    configure(proxy, PUBLISH_TIMEOUT=1)
    producer = Producer(queue=QueueConfig(name()))
    proxy.refuse()
    with pytest.raises(AMQPError):
        producer.publish(b'')
    proxy.accept()
    producer.publish(b'')
    reconnections = growth('rmq_reconnections_total', role='publisher')
    proxy.cut()
    producer.publish(b'')
    assert growth('rmq_reconnections_total', role='publisher') == reconnections + 1

    proxy.stall('to_client')
    with pytest.raises(TimeoutError):
        producer.publish(b'')
    proxy.cut()
    assert outcomes(growth) == {'not_sent': 1, 'confirmed': 2, 'unknown': 1}
    wait_until(lambda: growth('rmq_publishes_in_flight') == 0)


def test_an_alarm_shows_as_a_blocked_connection(configure, own_broker, name, growth):
    configure(own_broker, PUBLISH_TIMEOUT=0.5)
    producer = Producer(queue=QueueConfig(name()))
    own_broker.memory_alarm()

    def is_blocked():
        with contextlib.suppress(AMQPError):
            producer.publish(b'')
        return growth('rmq_blocked_connections') == 1

    wait_until(is_blocked)
    own_broker.memory_alarm(False)
    wait_until(lambda: growth('rmq_blocked_connections') == 0)


def test_deliveries_are_counted_by_outcome_under_any_queue_name(project, witness, name):
    # In a process of its own, as this one may have used up its queue labels.
    queue = project.environment['QUEUE'] = name('a"b\\c{d} é')
    witness.queue_declare(queue, durable=True)
    publish(witness, queue, b'fail', b'reject', b'requeue')
    script = project.script("""
        import os, threading, time
        from django_rmq import Consumer, Reject, Retry
        from django_rmq.metrics import metrics_text

        consumer = Consumer(os.environ['QUEUE'], retry=Retry(delays=[0.01]))
        stop, calls = threading.Event(), []

        @consumer
        def handle(ch, method, props, body):
            calls.append(body)
            if len(calls) == 5:
                stop.set()
            if calls.count(body) == 2:
                ch.basic_ack(method.delivery_tag)
            elif body == b'requeue':
                ch.basic_nack(method.delivery_tag)
            else:
                raise Reject('never') if body == b'reject' else ValueError('not yet')

        consumer.consume(stop)
        print(metrics_text(), end='')
    """)
    assert script.wait() == 0, script.output

    metrics = Metrics(script.stdout)
    expected = {'acked': 2, 'requeued': 1, 'rejected': 0, 'retried': 1, 'parked': 1}
    assert expected == {
        each: metrics.sum('rmq_deliveries_total', queue=queue, outcome=each) for each in expected
    }
    assert metrics.values('rmq_handler_seconds_count', queue=queue) == [5]
    assert metrics.values('rmq_deliveries_in_flight', queue=queue) == [0]


def test_the_queue_label_is_bounded(project):
    script = project.script("""
        from django_rmq import Consumer
        from django_rmq.metrics import metrics_text
        from django_rmq.testing import deliver

        for number in range(250):
            consumer = Consumer(f'tenant\\n{number}')
            consumer(lambda *_: None)
            deliver(consumer, b'')
        print(metrics_text(), end='')
    """)
    assert script.wait() == 0, script.output
    labels = {sample.labels.get('queue') for sample in Metrics(script.stdout).samples}
    assert labels == {None, '(other)', *(f'tenant\n{number}' for number in range(200))}


def test_a_forked_child_counts_from_zero(project, name):
    script = project.script(f"""
        import os
        from django_rmq import Producer, QueueConfig
        from django_rmq.metrics import metrics_text

        producer = Producer(queue=QueueConfig({name()!r}))
        producer.publish_many([b''] * 3)
        if os.fork() == 0:
            producer.publish(b'')
            print(metrics_text(), end='', flush=True)
            os._exit(0)
        os.wait()
    """)
    assert script.wait() == 0, script.output
    assert Metrics(script.stdout).values('rmq_publishes_total', outcome='confirmed') == [1]
