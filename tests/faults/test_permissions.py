"""Each row of the table in docs/hosted.md is enough for its feature, and has nothing to spare."""

import contextlib
import io
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import CommandError, call_command
from pika.exceptions import AMQPError, NackError

from django_rmq import Binding, Consumer, Message, Pause, Producer, QueueConfig
from django_rmq.exceptions import BatchPublishError
from django_rmq.registries.registry import get_consumers_registry
from tests.api.helpers import bodies, record
from tests.cli.program import RMQ
from tests.failures.helpers import OURS, failing, failure, parked
from tests.support import ROOT, depth, drain, exists, publish, wait_until

KINDS = ('configure', 'write', 'read')
REFUSED = 'ACCESS_REFUSED'
DELAY_MS = 10


def accepts(witness, queue, body):
    """RabbitMQ 3.10 shows a new quorum queue a moment before the queue takes messages."""
    try:
        publish(witness, queue, body)
    except NackError:
        return False
    return True


def documented():
    """For each feature, its pairs of a kind of permission and a resource."""
    section = (ROOT / 'docs' / 'hosted.md').read_text().split('## Permissions')[1].split('##')[0]
    rows = [line.split('|')[1:-1] for line in section.splitlines() if line.startswith('|')]
    return {
        feature.strip(): [
            (kind, resource)
            for kind, cell in zip(KINDS, cells, strict=True)
            for resource in re.findall('`(.+?)`', cell)
        ]
        for feature, *cells in rows[2:]
    }


class RefusedError(Exception):
    """For a refusal that is only logged or printed."""


def check_output(text):
    if REFUSED in text:
        raise RefusedError(text)


class Features:
    """Each method uses one feature as the restricted user, and checks its effect."""

    def __init__(self, request, name, witness, caplog):
        self.fixture, self.witness, self.caplog = request.getfixturevalue, witness, caplog
        self.queue, self.exchange = name(), name('exchange')
        self.dead = f'{self.queue}.dead'

    def wait_until(self, condition):
        wait_until(lambda: REFUSED in self.caplog.text or condition())
        check_output(self.caplog.text)

    def command(self, *arguments):
        out = io.StringIO()
        call_command(*arguments, stdout=out, stderr=out)
        check_output(out.getvalue())
        return out.getvalue()

    def set_up(self, config):
        consumer = Consumer(config)
        record(consumer)
        get_consumers_registry().register(consumer)
        self.command('setup_rabbitmq_topology')

    def make_queue(self):
        self.witness.queue_declare(self.queue, durable=True)

    def make_exchange(self):
        self.witness.exchange_declare(self.exchange, 'fanout', durable=True)

    def make_letters(self):
        self.make_queue()
        self.witness.queue_declare(self.dead, durable=True, arguments=OURS)
        for label in ('kept', 'replayed', 'purged'):
            publish(self.witness, self.dead, label, message_id=label, headers=failure(self.queue))

    def publish_by_name(self):
        self.make_queue()
        Producer(queue=self.queue).publish('body')
        assert bodies(self.witness, self.queue) == [b'body']

    def publish_to_exchange(self):
        self.make_queue()
        self.make_exchange()
        self.witness.queue_bind(self.queue, self.exchange)
        Producer(self.exchange).publish('body', 'key')
        assert bodies(self.witness, self.queue) == [b'body']

    def publish_with_config(self):
        Producer(queue=QueueConfig(self.queue)).publish('body')
        assert bodies(self.witness, self.queue) == [b'body']

    def publish_with_delay(self):
        self.make_queue()
        Producer(queue=self.queue).publish('body', delay=0.2)
        assert bodies(self.witness, self.queue, 1) == [b'body']

    def bind(self, exchange_type=None):
        if not exchange_type:
            self.make_exchange()
        binding = Binding(self.exchange, exchange_type=exchange_type)
        self.set_up(QueueConfig(self.queue, bindings=[binding]))
        publish(self.witness, '', 'body', exchange=self.exchange)
        assert bodies(self.witness, self.queue) == [b'body']

    def bind_with_type(self):
        self.bind('fanout')

    def declare_with_dead_letter_exchange(self):
        self.make_exchange()
        self.set_up(QueueConfig(self.queue, dead_letter_exchange=self.exchange))
        assert exists(self.witness, self.queue)

    def consume(self):
        self.make_queue()
        publish(self.witness, self.queue, 'body')
        consumer = Consumer(self.queue)
        seen = record(consumer)
        with self.fixture('consuming')(consumer):
            self.wait_until(lambda: seen)

    def retry(self):
        """The message is redelivered, so it gets a crash marker."""
        self.make_queue()
        publish(self.witness, self.queue, 'body')
        self.witness.basic_nack(self.witness.basic_get(self.queue)[0].delivery_tag)
        consumer, calls = failing(self.queue, [DELAY_MS / 1000], times=2)
        with self.fixture('consuming')(consumer):
            self.wait_until(lambda: len(calls) == 2 and depth(self.witness, self.dead))
            assert [each.body for each in parked(self.witness, self.queue)] == [b'body']
            # A renewal declares it again, so a whole one lies between the two.
            waiting = f'{self.queue}.retry.{DELAY_MS}'
            for count in (3, 4):
                self.witness.queue_delete(waiting)
                self.wait_until(lambda: exists(self.witness, waiting))
                # RabbitMQ 3.10 stops all dead-lettering if a queue is deleted before its own began.
                self.wait_until(lambda: accepts(self.witness, waiting, 'passes through'))
                self.wait_until(lambda count=count: len(calls) == count)
        assert calls[0].method.redelivered

    def pause(self):
        self.make_queue()
        publish(self.witness, self.queue, 'pauses', 'succeeds')
        consumer, seen = Consumer(self.queue), []

        @consumer.on
        def handle(body: bytes) -> None:
            if body == b'pauses':
                raise Pause(0.1)
            seen.append(body)

        with self.fixture('consuming')(consumer):
            self.wait_until(lambda: seen)

    def request(self):
        self.make_queue()
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(Producer(queue=self.queue).request, 'question', timeout=30)
            wait_until(lambda: reply.done() or depth(self.witness, self.queue))
            for _, asked, _ in drain(self.witness, self.queue):
                publish(self.witness, asked.reply_to, 'answer', correlation_id=asked.correlation_id)
            assert reply.result().body == b'answer'

    def answer(self):
        self.make_queue()
        replies = self.witness.queue_declare(f'{self.queue}.replies', durable=True).method.queue
        publish(self.witness, self.queue, 'question', reply_to=replies)
        consumer = Consumer(self.queue)

        @consumer.on
        def echo(body: bytes) -> bytes:
            return body

        with self.fixture('consuming')(consumer):
            self.wait_until(lambda: depth(self.witness, replies))

    def consume_temporary(self):
        self.make_exchange()
        consumer = Consumer(QueueConfig.temporary(bindings=[Binding(self.exchange)]))
        seen = record(consumer)

        def has_arrived():
            # A queue that goes with a refused consumer nacks what was on its way.
            with contextlib.suppress(NackError):
                self.witness.basic_publish(self.exchange, '', 'body')
            return seen

        with self.fixture('consuming')(consumer):
            self.wait_until(has_arrived)

    def handle_dead_letters(self):
        self.make_letters()
        assert 'kept' in self.command('dead_letters', 'list', self.dead)
        assert 'a frame' in self.command('dead_letters', 'show', self.dead)
        self.command('dead_letters', 'replay', self.dead, '--id=replayed')
        self.command('dead_letters', 'purge', self.dead, '--id=purged', '--yes')
        assert bodies(self.witness, self.queue) == [b'replayed']
        assert bodies(self.witness, self.dead, 1) == [b'kept']

    def purge(self):
        self.make_letters()
        assert 'Purged 3' in self.command('dead_letters', 'purge', self.dead, '--yes')

    def pause_as_operator(self):
        self.make_queue()
        self.witness.queue_declare(f'{self.queue}.suspects', durable=True, arguments=OURS)
        self.command('consumers', 'pause', self.queue)
        assert self.fixture('broker').management.exchange(f'{self.queue}.suspects')
        self.command('consumers', 'resume', self.queue)

    def move(self):
        self.make_queue()
        target = self.witness.queue_declare(f'{self.queue}.target', durable=True).method.queue
        publish(self.witness, self.queue, 'body')
        url = self.fixture('broker').url.replace('guest:guest', f'{self.fixture("user")}:secret')
        call = [RMQ, 'move', self.queue, target, '--url', url]
        check_output(subprocess.run(call, capture_output=True, text=True, timeout=60).stderr)
        assert bodies(self.witness, target) == [b'body']

    def plan(self):
        self.make_queue()
        consumer = Consumer(QueueConfig(self.queue))
        record(consumer)
        get_consumers_registry().register(consumer)
        assert 'Plan: 1 in place' in self.command('setup_rabbitmq_topology', '--plan')

    def relay(self):
        project = self.fixture('project')
        project.configure(self.fixture('broker'), USER=self.fixture('user'), PASSWORD='secret')
        project.settings['INSTALLED_APPS'].append('django_rmq.outbox')
        script = project.script(f"""
            from django.core.management import call_command
            from django_rmq import QueueConfig
            from django_rmq.outbox import OutboxProducer

            call_command('migrate')
            OutboxProducer(queue=QueueConfig({self.queue!r})).publish('body')
            call_command('relay_outbox', '--once')
        """)
        status = script.wait()
        check_output(script.output)
        assert (status, bodies(self.witness, self.queue)) == (0, [b'body'])


USES = {
    'Publish to a queue by name': Features.publish_by_name,
    'Publish to an exchange': Features.publish_to_exchange,
    'Publish with a `QueueConfig`': Features.publish_with_config,
    'Publish with a `delay`': Features.publish_with_delay,
    'Declare a `QueueConfig` with a binding': Features.bind,
    'The same, where the binding has an `exchange_type`': Features.bind_with_type,
    'Declare a `QueueConfig` with a dead-letter exchange': (
        Features.declare_with_dead_letter_exchange
    ),
    'Consume a queue that exists, by name': Features.consume,
    'The same with `retry=`, which includes crash protection': Features.retry,
    'Pause, or wait for a rate limit, and move a message to the end of `Q`': Features.pause,
    'Send a request, besides publishing it': Features.request,
    'Answer a request': Features.answer,
    'Consume a temporary queue that is bound to `X`': Features.consume_temporary,
    'List, show, replay or purge some dead letters': Features.handle_dead_letters,
    'Purge all dead letters': Features.purge,
    'Pause or resume `Q` as an operator': Features.pause_as_operator,
    'Move the messages of `Q` to another queue': Features.move,
    'Compare a queue in a topology plan': Features.plan,
    'Relay an outbox row that has a `QueueConfig`': Features.relay,
}
NEEDS = {USES[feature]: grants for feature, grants in documented().items()}
# From the rows that a feature adds to.
BESIDES = {
    Features.request: {('write', 'amq.default')},
    Features.answer: {('read', 'Q')},
    Features.pause: {('read', 'Q')},
}


@pytest.fixture
def user(broker, name):
    user = name('user')
    broker.management.put('users', user, body={'password': 'secret', 'tags': ''})
    yield user
    broker.management.delete('users', user)


@pytest.fixture
def with_only(request, configure, broker, witness, name, user, caplog):
    """`with_only(grants)` gives the `Features` of a user who has no other permission."""

    def with_only(grants):
        features = Features(request, name, witness, caplog)
        real = {'Q': features.queue, 'X': features.exchange, '<ms>': str(DELAY_MS)}
        names = {kind: [] for kind in KINDS}
        for kind, resource in grants:
            pattern = re.escape(re.sub('Q|X|<ms>', lambda it: real[it[0]], resource))
            names[kind].append(pattern.replace(r'\*', '.+'))
        patterns = {kind: f'^({"|".join(each)})$' for kind, each in names.items()}
        broker.management.put('permissions', '/', user, body=patterns)
        configure(broker, USER=user, PASSWORD='secret', HEARTBEAT=1)
        return features

    return with_only


@pytest.mark.parametrize('use', USES.values())
def test_the_documented_permissions_are_enough(with_only, use, caplog):
    use(with_only({*NEEDS[use], *BESIDES.get(use, ())}))
    assert REFUSED not in caplog.text


@pytest.mark.parametrize(
    ('use', 'kind', 'resource'), [(use, *grant) for use in NEEDS for grant in NEEDS[use]]
)
def test_each_documented_permission_is_needed(with_only, use, kind, resource):
    features = with_only({*NEEDS[use], *BESIDES.get(use, ())} - {(kind, resource)})
    with pytest.raises((AMQPError, CommandError, RefusedError), match=REFUSED):
        use(features)


def test_a_refused_delay_names_the_fix(with_only):
    features = with_only(NEEDS[Features.publish_by_name])
    features.make_queue()
    producer, fix = Producer(queue=features.queue), re.escape(r'permissions on ^rmq\.delay\.')
    with pytest.raises(AMQPError, match=fix) as caught:
        producer.publish('body', delay=1)
    assert caught.value.maybe_delivered is False
    with pytest.raises(BatchPublishError, match=fix):
        producer.publish_many(['before', Message('refused', delay=1), 'after'])
    assert bodies(features.witness, features.queue) == [b'before', b'after']
