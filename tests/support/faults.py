import struct
from types import SimpleNamespace

from .testkit import Endpoint, Owned


class Proxy(Endpoint, Owned):
    """A TCP proxy to a loopback port. A direction is 'to_server' or 'to_client'."""

    def __init__(self, target_port):
        self.port = self._launch('proxy', target_port)['port']

    def cut(self):
        """Closes every open connection. New ones still work."""
        self._call('cut')

    def cut_after(self, direction, count):
        """Lets `count` more bytes through, and cuts the connection that carries the last."""
        self._call('cut_after', [direction, count])

    def stall(self, direction=None):
        """Holds all data and any FIN until `resume`, on new connections too."""
        self._call('stall', direction)

    def stall_open(self):
        """Silences the open connections alone."""
        self._call('stall_open')

    def resume(self):
        self._call('resume')

    def refuse(self):
        """Refuses new connections until `accept`. Open ones live on."""
        self._call('refuse')

    def accept(self):
        self._call('accept')

    def act_as_4_3(self):
        """Reads later connections as AMQP without TLS, for `time_out_consumers`."""
        self._call('act_as_4_3')

    def time_out_consumers(self):
        """RabbitMQ 4.3's consumer timeout, for every consumer. Gives how many there were.

        Its unacked messages are requeued, it is sent basic.cancel, and its channel stays open.
        Unlike 4.3, the real broker counts the requeue in a quorum queue's x-delivery-count.
        """
        return self._call('time_out_consumers')

    def heal(self):
        self._call('heal')

    def counters(self):
        """Has the connections `accepted` and `open`, and the bytes `to_server` and `to_client`."""
        return SimpleNamespace(**self._call('counters'))


class DeadPort(Endpoint, Owned):
    """A reserved port where nothing listens."""

    def __init__(self):
        self.port = self._launch('port')['port']


class Peer(Endpoint, Owned):
    """Plays its steps to each client, and is silent after them. A bytes step is sent.

    Peer(Peer.handshake(), b'garbage', Peer.CLOSE)
    """

    CLOSE = 'close'

    def __init__(self, *steps):
        script = [{'send': list(step)} if isinstance(step, bytes) else step for step in steps]
        self.port = self._launch('peer', script)['port']

    def received(self):
        """What each client so far has sent."""
        return [bytes(sent) for sent in self._call('received')]

    @staticmethod
    def handshake(heartbeat=0):
        return {'handshake': {'heartbeat': heartbeat}}

    @staticmethod
    def read(count):
        return {'read': count}

    @staticmethod
    def expect(class_id, method_id):
        return {'expect': {'class': class_id, 'method': method_id}}

    @staticmethod
    def answer(class_id, method_id, arguments=b''):
        """Waits for the method, and sends its -ok on the same channel."""
        return {'answer': {'class': class_id, 'method': method_id, 'arguments': list(arguments)}}

    @staticmethod
    def sleep(seconds):
        return {'sleep_ms': round(seconds * 1000)}

    @staticmethod
    def frame(kind, channel, payload):
        return struct.pack('>BHI', kind, channel, len(payload)) + payload + b'\xce'
