"""Stands in for brokers that can't be installed, by changing a real one's frames."""

import contextlib
import socket
import struct
import threading

from pika import frame, spec

from tests.support.testkit import HOST, Endpoint


class Interceptor(Endpoint, contextlib.ExitStack):
    """A proxy that has `rule(frame, to_client)` return what the broker gets for a client's frame.

    `rule` comes from `new_rule()`, once for each connection.
    """

    def __init__(self, target_port, new_rule):
        super().__init__()
        self._target, self._new_rule = (HOST, target_port), new_rule
        self._listener = self.enter_context(socket.create_server((HOST, 0)))
        self.callback(_shut, self._listener)
        self.port = self._listener.getsockname()[1]
        _start(self._accept)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        rule, writing = self._new_rule(), threading.Lock()

        def to_client(data):
            with writing:
                client.sendall(data)

        def relay_answers():
            with contextlib.suppress(OSError):
                for data in _frames(server):
                    to_client(data)
            _shut(client)

        with client, socket.create_connection(self._target) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = _start(relay_answers)
            with contextlib.suppress(OSError):
                server.sendall(client.recv(8, socket.MSG_WAITALL))
                for data in _frames(client):
                    server.sendall(rule(data, to_client))
            _shut(server)
            answers.join()


def refusing_passive_declares():
    """As RabbitMQ 4.2.6 does without a permission. Every version has a 403 for this name."""

    def rule(data, to_client):
        channel, method = _method(data)
        if isinstance(method, spec.Queue.Declare) and method.passive:
            return frame.Method(channel, spec.Queue.Declare(queue='amq.refused')).marshal()
        return data

    return rule


def refusing_transient_queues():
    """For versions before 3.13, which have no setting for it."""
    text = 'INTERNAL_ERROR - Feature `transient_nonexcl_queues` is deprecated.'

    def rule(data, to_client):
        _, method = _method(data)
        if not isinstance(method, spec.Queue.Declare):
            return data
        if method.passive or method.durable or method.exclusive:
            return data
        to_client(frame.Method(0, spec.Connection.Close(541, text, 50, 10)).marshal())
        return b''

    return rule


def returning_every_mandatory_message():
    """As a delayed-message exchange does, which also delivers it. A body must fit one frame."""
    returned = []

    def rule(data, to_client):
        channel, method = _method(data)
        if isinstance(method, spec.Basic.Publish) and method.mandatory:
            reply = spec.Basic.Return(312, 'NO_ROUTE', method.exchange, method.routing_key)
            returned.append(frame.Method(channel, reply).marshal())
        elif returned:
            returned.append(data)
        if len(returned) == 3:
            to_client(b''.join(returned))
            returned.clear()
        return data

    return rule


def _method(data):
    _, decoded = frame.decode_frame(data)
    return decoded.channel_number, getattr(decoded, 'method', None)


def _frames(source):
    with source.makefile('rb') as stream:
        while len(head := stream.read(7)) == 7:
            yield head + stream.read(struct.unpack('>BHI', head)[2] + 1)


def _shut(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
