"""A forked child holds none of its parent's sockets open."""

import contextlib
import os
import re
import signal
import socket
from urllib.request import urlopen

from tests.support import consumer_count, depth, publish, wait_until

from .helpers import REGISTER

FORKING_HANDLER = """
import os, signal

@consumer({queue!r})
def handle(ch, method, props, body):
    ch.basic_publish('', {dead!r}, 'opens the publishing connection')
    if not os.fork():
        os.write(1, f'child {{os.getpid()}} of {{os.getppid()}}\\n'.encode())
        signal.pause()
"""


@contextlib.contextmanager
def forked_by(worker, witness, queue):
    """Has the handler fork, and gives the id of the process that did."""
    publish(witness, queue, 'fork')
    found = wait_until(lambda: re.search(r'child (\d+) of (\d+)\n', worker.stdout))
    child, parent = map(int, found.groups())
    try:
        yield parent
    finally:
        os.kill(child, signal.SIGKILL)  # which fails if it hasn't outlived the test


def test_a_killed_workers_child_keeps_no_connection_or_port(project, proxy, witness, queue, dead):
    project.configure(proxy, HEARTBEAT=0)
    project.write('shop/messaging.py', REGISTER + FORKING_HANDLER.format(queue=queue, dead=dead))
    worker = project.start('start_consumers', '--listen', '127.0.0.1:0')
    port = int(wait_until(lambda: re.search(r'http://127.0.0.1:(\d+)', worker.stdout))[1])

    def is_healthy():
        with urlopen(f'http://127.0.0.1:{port}/healthz', timeout=5) as response:
            return response.status == 200

    with socket.create_connection(('127.0.0.1', port), timeout=5) as idle_client:
        assert is_healthy()  # so the earlier client has been accepted
        with forked_by(worker, witness, queue):
            assert is_healthy()
            assert (proxy.counters().open, consumer_count(witness, queue)) == (2, 1)
            worker.stop(signal.SIGKILL)
            assert idle_client.recv(1) == b''
            wait_until(lambda: proxy.counters().open == 0)
            wait_until(lambda: depth(witness, queue) == 1)
            socket.create_server(('127.0.0.1', port)).close()


def test_a_child_keeps_no_control_socket(project):
    script = project.script("""
        import os, socket
        from django_rmq._native import join_supervisor

        def holders():
            count = 0
            for number in range(256):
                try:
                    count += os.path.samestat(os.fstat(number), control)
                except OSError:
                    pass
            return count

        supervisors, workers = socket.socketpair()
        control = os.fstat(workers.fileno())
        os.dup2(workers.fileno(), 0)
        workers.close()
        os.environ['RMQ_WORKER'] = '1'
        assert join_supervisor(0, 1) == 1
        if not (child := os.fork()):
            os._exit(holders())
        print('child', os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 'parent', holders())
        os._exit(0)
    """)
    script.wait_for('child 0 parent 1')


def test_a_socket_that_is_still_connecting_becomes_dev_null(project):
    # A listener whose backlog is full answers no SYN.
    with socket.create_server(('127.0.0.1', 0), backlog=0) as listener:
        address = listener.getsockname()
        project.configure({'HOST': address[0], 'PORT': address[1], 'CONNECT_TIMEOUT': 60})
        with socket.create_connection(address):
            script = project.script("""
                import os, socket, threading, time
                from django_rmq import Producer

                def tcp_socket():
                    for number in range(256):
                        try:
                            found = socket.socket(fileno=number)
                        except OSError:
                            continue
                        found.detach()
                        if found.family == socket.AF_INET:
                            return number

                threading.Thread(target=Producer().publish, args=['', 'key'], daemon=True).start()
                while not (number := tcp_socket()):
                    time.sleep(0.01)
                if not (child := os.fork()):
                    is_null = os.path.samestat(os.fstat(number), os.stat(os.devnull))
                    print('null', is_null, 'inheritable', os.get_inheritable(number))
                    os._exit(0)
                os.waitpid(child, 0)
                assert tcp_socket() == number
            """)
            assert script.wait() == 0, script.output
    assert 'null True inheritable False' in script.stdout
