import base64
import json
import os
import subprocess
from signal import SIGINT, SIGTERM

import pytest

from tests.support import consumer_count, depth, drain, exists, publish, wait_until

from .program import finish, next_line


def numbers(*bounds):
    return [b'%d' % number for number in range(*bounds)]


def fill(rmq, queue, count):
    rmq('publish', queue, '--lines', '-', input=b'\n'.join(numbers(count)))


def bodies(witness, queue, at_least=0):
    return [each.body for each in drain(witness, queue, at_least)]


@pytest.fixture
def dead(witness, name):
    return witness.queue_declare(name('dead'), durable=True).method.queue


@pytest.fixture
def guarded(witness, name, dead):
    """A queue whose rejected messages go to `dead`."""
    route = {'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': dead}
    return witness.queue_declare(name(), durable=True, arguments=route).method.queue


@pytest.mark.parametrize(
    ('kind', 'count', 'more'),
    [
        ('classic', 0, []),
        ('classic', 1, []),
        ('classic', 90, []),
        ('quorum', 90, []),
        # A prefetch of 50, at which a stop would otherwise start a second consumer.
        ('classic', 400, []),
        ('classic', 7, ['--concurrency', '4', '--', 'awk', '1']),
    ],
)
def test_a_count_leaves_the_rest_untouched(rmq, witness, name, kind, count, more):
    witness.queue_declare(queue := name(), durable=True, arguments={'x-queue-type': kind})
    fill(rmq, queue, count + 15)
    printed = rmq('consume', queue, '--count', str(count), *more).stdout.splitlines()
    assert (sorted(printed) if more else printed) == numbers(count)
    rest = drain(witness, queue, 15)
    assert [each.body for each in rest] == numbers(count, count + 15)
    assert not any(each.method.redelivered for each in rest)


def test_a_count_acks_what_it_has_while_it_waits_for_more(rmq, witness, queue, proxy):
    fill(rmq, queue, 39)
    process = rmq.start('--url', proxy.url, 'consume', queue, '--count', '40')
    assert [next_line(process.stdout) for _ in range(39)][-1] == '38\n'
    # One connection declares, one runs dry, and the third would get what that left unacked.
    wait_until(lambda: proxy.counters().accepted == 3)
    publish(witness, queue, b'last', b'other')
    assert finish(process).out == 'last\n'
    [other] = drain(witness, queue)
    assert (other.body, other.method.redelivered) == (b'other', False)


def test_a_pipe_gets_exact_bytes_and_a_terminal_gets_escapes(rmq, witness, queue):
    publish(witness, queue, *[b'\x1b[2J\xff\n\xc3\xa9'] * 2)
    assert rmq('consume', queue, '--count', '1').stdout == b'\x1b[2J\xff\n\xc3\xa9\n'
    shown = rmq.on_terminal('stdout', 'consume', queue, '--count', '1')
    assert shown.decode() == '\\u{1b}[2J\\xff\\n\xe9\r\n'


def test_json(rmq, witness, queue):
    headers = {'n': 1, 'nested': {'list': [True, None]}}
    publish(witness, queue, 'two\nlines', message_id='m1', headers=headers, priority=3)
    publish(witness, queue, b'\xff\x00')
    printed = rmq('consume', queue, '--count', '2', '--json').out
    text, binary = map(json.loads, printed.splitlines())
    assert text == {
        'message_id': 'm1',
        'exchange': '',
        'routing_key': queue,
        'redelivered': False,
        'attempts': 0,
        'properties': {'priority': 3},
        'headers': headers,
        'body': 'two\nlines',
    }
    assert base64.b64decode(binary['body_base64']) == b'\xff\x00'


@pytest.mark.parametrize('command', [[], ['--', 'cat']], ids=['printing', 'command'])
def test_a_closed_pipe_ends_it_and_keeps_what_wasnt_written(rmq, witness, queue, command):
    # No pipe holds one of these whole.
    big = [letter * (1 << 20) + b'.' for letter in (b'a', b'b')]
    publish(witness, queue, *big)
    process = rmq.start('consume', queue, *command)
    assert process.stdout.read(1) == b'a'
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (0, b'')
    assert bodies(witness, queue, 2) == big


def test_a_closed_pipe_ends_it_on_an_idle_queue(rmq, witness, queue):
    publish(witness, queue, b'only')
    process = rmq.start('consume', queue)
    assert next_line(process.stdout) == 'only\n'
    process.stdout.close()
    assert process.wait(60) == 0
    assert depth(witness, queue) == 0


def test_a_failed_write_keeps_the_message(rmq, witness, queue):
    publish(witness, queue, b'kept')
    with open('/dev/full', 'wb') as full:
        result = finish(rmq.start('consume', queue, stdout=full), 1)
    assert "can't write to standard output" in result.err
    assert bodies(witness, queue, 1) == [b'kept']


def test_it_declares_a_missing_queue_and_outlasts_an_outage(rmq, witness, name, proxy):
    process = rmq.start('--url', proxy.url, 'consume', queue := name())
    assert 'has been declared' in next_line(process.stderr)
    wait_until(lambda: exists(witness, queue) and consumer_count(witness, queue))
    proxy.cut()
    assert 'Reconnecting' in next_line(process.stderr)
    publish(witness, queue, b'after')
    assert next_line(process.stdout) == 'after\n'
    process.send_signal(SIGTERM)
    finish(process)
    assert depth(witness, queue) == 0


def test_a_command_gets_the_body_and_no_shell(rmq, witness, queue):
    publish(witness, queue, b'$(echo)\x00\xff', b'x' * (1 << 20), b'as json')
    assert rmq('consume', queue, '--count', '1', '--', 'cat').stdout == b'$(echo)\x00\xff'
    assert rmq('consume', queue, '--count', '1', '--', 'echo', '$HOME;').out == '$HOME;\n'
    as_json = rmq('consume', queue, '--count', '1', '--json', '--', 'cat').out
    assert json.loads(as_json)['body'] == 'as json'
    assert depth(witness, queue) == 0


def test_a_failed_command_rejects_its_message(rmq, witness, guarded, dead):
    publish(witness, guarded, b'bad', b'good', message_id='m1')
    result = rmq('consume', guarded, '--count', '2', '--', 'grep', '-q', 'good')
    assert 'failed on the message "m1": "grep" ended with exit status: 1' in result.err
    assert bodies(witness, dead, 1) == [b'bad']
    assert depth(witness, guarded) == 0


def test_a_command_that_cant_start_costs_no_message(rmq, witness, queue):
    publish(witness, queue, b'a', b'b')
    assert "can't run ./absent" in rmq('consume', queue, '--', './absent', status=1).err
    assert bodies(witness, queue, 2) == [b'a', b'b']


def test_retries_end_in_the_dead_queue(rmq, witness, queue):
    publish(witness, queue, b'bad')
    command = ['--', 'sh', '-c', 'cat; exit 3']
    result = rmq('consume', queue, '--count', '3', '--retry', '10ms, 10ms', *command)
    assert result.out == 'bad' * 3
    [parked] = drain(witness, f'{queue}.dead', 1)
    headers = parked.properties.headers
    assert (headers['x-rmq-attempts'], headers['x-rmq-error-type']) == (3, 'CommandFailed')
    assert 'exit status: 3' in headers['x-rmq-error-message']
    assert depth(witness, queue) == 0


def test_commands_run_at_once(rmq, queue):
    fill(rmq, queue, 3)
    meet = 'touch "$(cat)"; timeout 50 sh -c "until ls 0 1 2; do sleep 0.02; done" >/dev/null 2>&1'
    assert rmq('consume', queue, '--count=3', '--concurrency=3', '--', 'sh', '-c', meet).err == ''


def test_ctrl_c_lets_the_running_command_finish(rmq, witness, queue, tmp_path):
    publish(witness, queue, b'running', b'waiting')
    os.mkfifo(tmp_path / 'gate')
    process = rmq.start('consume', queue, '--', 'cat', 'gate')
    with open(tmp_path / 'gate', 'w') as gate:
        os.killpg(process.pid, SIGINT)
        wait_until(lambda: consumer_count(witness, queue) == 0)
        gate.write('finished')
    assert finish(process).out == 'finished'
    [waiting] = drain(witness, queue)
    assert (waiting.body, waiting.method.redelivered) == (b'waiting', False)


def test_a_command_that_is_stopped_with_it_costs_no_message(rmq, witness, queue):
    publish(witness, queue, b'kept')
    rmq('consume', queue, '--', 'sh', '-c', 'kill -TERM $PPID $$')
    assert bodies(witness, queue, 1) == [b'kept']


def test_one_signal_after_its_own_stop_lets_the_command_finish(rmq, witness, queue, tmp_path):
    publish(witness, queue, b'running')
    os.mkfifo(tmp_path / 'gate')
    process = rmq.start('consume', queue, '--', 'cp', 'gate', 'copy')
    with open(tmp_path / 'gate', 'w'):
        process.stdout.close()
        wait_until(lambda: consumer_count(witness, queue) == 0)
        process.send_signal(SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
    assert (process.wait(60), depth(witness, queue)) == (0, 0)
