import contextlib
import functools
import re
from types import SimpleNamespace

import pika

from . import strict
from .management import Management
from .testkit import Endpoint, Owned, Restartable


def _options(management, tls, config):
    return {'management': management, 'tls': tls, 'config': strict.config_with(config)}


class _Broker(Endpoint):
    def _describe(self, description):
        self.name = description['name']
        self.port = description['port']
        port, tls = description['management_port'], description['tls']
        self.management = port and Management(port)
        # port, mutual_port (requires a client certificate), and the PEM files ca, ca_key,
        # client_cert, client_key, wrong_ca, wrong_client_cert and wrong_client_key. The
        # server's certificate names localhost alone.
        self.tls = tls and SimpleNamespace(**tls)

    def ctl(self, *arguments):
        """The output of rabbitmqctl."""
        return self._call('ctl', arguments)

    def eval(self, expressions):
        """The value of Erlang expressions that end with a full stop. Far quicker than `ctl`."""
        return self._call('eval', expressions)

    @contextlib.contextmanager
    def suspended_queue(self, name):
        """A classic queue then neither confirms nor refuses, like one without a majority."""
        resource = f'rabbit_misc:r(<<"/">>, queue, <<"{name}">>)'
        process = f'amqqueue:get_pid(element(2, rabbit_amqqueue:lookup({resource})))'
        self.eval(f'sys:suspend({process}).')
        try:
            yield
        finally:
            self.eval(f'sys:resume({process}).')

    @contextlib.contextmanager
    def slow_log(self):
        """All quorum queues then write as if to a slow disk."""
        stall = 'sys:suspend(ra_log_wal), timer:sleep(100), sys:resume(ra_log_wal)'
        loop = f'fun Loop() -> {stall}, receive stop -> ok after 1 -> Loop() end end'
        self.eval(f'register(slow_log, spawn({loop})).')
        try:
            yield
        finally:
            self.eval('slow_log ! stop.')

    @functools.cached_property
    def version(self):
        """Such as (3, 10, 8)."""
        answer = self.eval('rabbit_misc:version().')
        return tuple(map(int, re.search(r'(\d+)\.(\d+)\.(\d+)', answer).groups()))

    def connect(self, user=strict.OPERATOR):
        """A pika connection. It has no heartbeat, so it can idle through a long test."""
        login = pika.PlainCredentials(user, user)
        return pika.BlockingConnection(
            pika.ConnectionParameters(self.host, self.port, credentials=login, heartbeat=0)
        )


class SharedBroker(_Broker, Owned):
    """The node of `rmq-testkit run`, or else a new one. It has TLS and the management plugin."""

    def __init__(self):
        # A user's channel limit covers the whole node, so each process of the run needs its own.
        own = _options(management=True, tls=True, config=())
        self._describe(self._launch('node', own) if strict.IS_ON else self._launch('shared'))
        strict.restrict_guest(self)


class _Node(_Broker, Restartable):
    def pause(self):
        self._call('pause')

    def resume(self):
        self._call('resume')

    def memory_alarm(self, on=True):
        self._call('memory_alarm', on)

    def disk_alarm(self, on=True):
        self._call('disk_alarm', on)

    @contextlib.contextmanager
    def consumer_timeout(self, seconds):
        """Until the block ends, channels that opened inside it have this timeout.

        It is the node's own setting, since a queue can have one only from RabbitMQ 3.12.
        """
        # The broker otherwise looks at consumers' timeouts once a minute.
        before = self._swap_settings(round(seconds * 1000), 100)
        try:
            yield
        finally:
            # A node that is down reads its settings afresh when it starts.
            if self.pid():
                self.resume()
                self._swap_settings(*before)

    def _swap_settings(self, consumer_timeout, channel_tick_interval):
        """Takes milliseconds, and gives the values that they replace."""
        replaced = self.eval(
            'Swap = fun(Key, New) -> {ok, Old} = application:get_env(rabbit, Key), '
            'application:set_env(rabbit, Key, New), Old end, '
            f'{{Swap(consumer_timeout, {consumer_timeout}), '
            f'Swap(channel_tick_interval, {channel_tick_interval})}}.',
        )
        return re.findall(r'\w+', replaced)

    def heal(self):
        """Undoes stop, kill, pause and the alarms."""
        self._call('heal')

    def pid(self):
        return self._call('pid')


class Node(_Node, Owned):
    """`config` holds lines for rabbitmq.conf."""

    def __init__(self, *, management=False, tls=False, config=()):
        self._describe(self._launch('node', _options(management, tls, config)))
        strict.restrict_guest(self)


class _Member(_Node):
    def __init__(self, call, description):
        self._call = call
        self._describe(description)

    def peers(self):
        """The names of the nodes that this one says it is connected to."""
        return set(re.findall(r'\w+@\w+', self.eval('nodes().')))

    def sees_a_whole_cluster(self):
        # Only nodes that keep their metadata in Mnesia remember a partition.
        running = 'list_running' if self.version >= (3, 12) else 'all_running'
        lists = f'[nodes(), rabbit_nodes:{running}(), rabbit_node_monitor:partitions()]'
        # While such a node restarts to heal one, the question fails.
        question = f'catch list_to_tuple([length(List) || List <- {lists}]).'
        return self.eval(question) == '{2, 3, 0}'


class Cluster(Owned):
    """Three nodes. Calls to them run one at a time, and a node can't start without a majority."""

    def __init__(self, *, management=False, tls=False, config=(), partitionable=False):
        options = _options(management, tls, config)
        subject = 'partitionable_cluster' if partitionable else 'cluster'
        self.nodes = [
            _Member(functools.partial(self._call, node=index), description)
            for index, description in enumerate(self._launch(subject, options))
        ]
        strict.restrict_guest(self.nodes[0])

    def settings(self, **overrides):
        return {'NODES': [node.settings() for node in self.nodes], **overrides}

    def silence(self, node, others):
        """Nothing passes between the node and those others until `heal`, and none is told."""
        self._break_links('silence', node, others)

    def sever(self, node, others):
        """Like `silence`, but they notice, as they would by themselves after a minute."""
        self._break_links('sever', node, others)

    def _break_links(self, how, node, others):
        for other in others:
            self._call(how, [self.nodes.index(node), self.nodes.index(other)])

    def is_whole(self):
        """Whether each node says that all three are running, with no partition between them."""
        return all(node.sees_a_whole_cluster() for node in self.nodes)

    def heal(self):
        self._call('heal')
