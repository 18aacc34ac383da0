"""The proxy's stand-in for RabbitMQ 4.3's consumer timeout, as pika meets it."""

import pika
import pytest

from tests.support import ServiceError, consumer_count, depth, drain, publish, wait_until


@pytest.fixture(params=['quorum', 'classic'])
def queue(request, witness, name):
    arguments = {'x-queue-type': request.param}
    return witness.queue_declare(name(), durable=True, arguments=arguments).method.queue


class Client:
    def __init__(self, connection):
        self.channel, self.deliveries, self.cancels = connection.channel(), [], []
        self.channel.add_on_cancel_callback(lambda it: self.cancels.append(it.method.consumer_tag))

    def subscribe(self, queue, **options):
        def keep(channel, method, properties, body):
            self.deliveries.append((method.delivery_tag, method.redelivered, body))

        return self.channel.basic_consume(queue, keep, **options)

    def wait_for(self, received, count):
        connection = self.channel.connection
        wait_until(lambda: connection.process_data_events() or len(received) >= count)
        return received

    def is_open(self):
        """After a round trip, so that the broker has judged all that was sent."""
        self.channel.basic_qos()
        return self.channel.is_open


@pytest.fixture
def connection(proxy, name):
    proxy.act_as_4_3()
    with pika.BlockingConnection(pika.URLParameters(proxy.url)) as opened:
        yield opened


@pytest.fixture
def client(connection):
    return Client(connection)


def left_in(witness, queue, count):
    return sorted(seen.body for seen in drain(witness, queue, at_least=count))


def test_the_unacked_are_requeued_and_the_client_can_subscribe_again(proxy, client, witness, queue):
    spans_frames = bytes(300_000)
    publish(client.channel, queue, b'acked', b'', spans_frames)
    tag = client.subscribe(queue)
    client.wait_for(client.deliveries, 3)
    client.channel.basic_ack(1)
    assert client.is_open()

    assert proxy.time_out_consumers() == 1

    assert client.wait_for(client.cancels, 1) == [tag]
    wait_until(lambda: (depth(witness, queue), consumer_count(witness, queue)) == (2, 0))
    client.subscribe(queue)
    assert client.wait_for(client.deliveries, 5)[3:] == [(4, True, b''), (5, True, spans_frames)]
    assert proxy.time_out_consumers() == 1
    assert left_in(witness, queue, 2) == [b'', spans_frames]


def test_late_settlements_change_nothing(proxy, client, witness, queue):
    publish(witness, queue, b'1', b'2', b'3', b'4')
    client.subscribe(queue)
    client.wait_for(client.deliveries, 4)
    proxy.time_out_consumers()

    client.channel.basic_ack(1)
    client.channel.basic_nack(2, requeue=False)
    client.channel.basic_reject(3, requeue=False)
    client.channel.basic_ack(4, multiple=True)

    assert client.is_open()
    assert left_in(witness, queue, 4) == [b'1', b'2', b'3', b'4']


def test_a_late_multiple_ack_still_covers_what_was_not_requeued(proxy, client, witness, queue):
    publish(witness, queue, b'fetched', b'delivered')
    assert client.channel.basic_get(queue)[2] == b'fetched'
    client.subscribe(queue)
    client.wait_for(client.deliveries, 1)
    proxy.time_out_consumers()

    client.channel.basic_ack(2, multiple=True)

    assert client.is_open()
    assert left_in(witness, queue, 1) == [b'delivered']
    # The broker no longer knows the tag, so it has had the ack.
    client.channel.basic_ack(1)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match='unknown delivery tag 1'):
        client.is_open()


def test_it_covers_every_live_consumer_and_no_other(proxy, connection, witness, queue):
    automatic, manual, cancelled, closed = (Client(connection) for _ in range(4))
    publish(witness, queue, b'gone')
    automatic.subscribe(queue, auto_ack=True)
    automatic.wait_for(automatic.deliveries, 1)
    tags = {manual.subscribe(queue), manual.subscribe(queue)}
    cancelled.channel.basic_cancel(cancelled.subscribe(queue))
    closed.subscribe(queue)
    closed.channel.close()

    assert proxy.time_out_consumers() == 3

    assert set(manual.wait_for(manual.cancels, 2)) == tags
    assert len(automatic.wait_for(automatic.cancels, 1)) == 1
    assert (automatic.is_open(), cancelled.is_open(), cancelled.cancels) == (True, True, [])
    assert proxy.time_out_consumers() == 0


def test_the_client_gets_the_cancel_and_not_the_brokers_answer(proxy, client, queue, monkeypatch):
    client.subscribe(queue)
    decode, methods = pika.frame.decode_frame, []

    def decode_and_note(*arguments):
        size, frame = decode(*arguments)
        if isinstance(frame, pika.frame.Method):
            methods.append(frame.method.NAME)
        return size, frame

    monkeypatch.setattr(pika.frame, 'decode_frame', decode_and_note)
    proxy.time_out_consumers()

    assert client.is_open()
    assert methods == ['Basic.Cancel', 'Basic.QosOk']


def test_it_must_be_asked_for_before_the_client_connects(proxy):
    with pytest.raises(ServiceError, match='act_as_4_3'):
        proxy.time_out_consumers()
