import json

from tests.support import CLASSIC, drain, publish

ROUNDS = 200
SCRIPT = """
    import gc, itertools, json, logging, os
    from django_rmq import Consumer, Producer

    logging.disable()
    producer, consumer, rounds = Producer(queue={out!r}), Consumer({queue!r}), itertools.count(1)

    def measure():
        gc.collect()
        with open('/proc/self/statm') as sizes:
            resident = int(sizes.read().split()[1]) * os.sysconf('SC_PAGE_SIZE')
        counts = [len(os.listdir('/proc/self/' + kind)) for kind in ('task', 'fd')]
        print(json.dumps([resident, len(gc.get_objects()), *counts]))

    @consumer
    def handle(ch, method, props, body):
        if next(rounds) in (30, {rounds}):
            measure()
        producer.publish(body)

    consumer.consume()
"""


def test_hundreds_of_reconnections_level_off(project, proxy, witness, name, dead):
    # A quorum queue's delivery limit would end the rounds.
    queue = witness.queue_declare(name(), durable=True, arguments=CLASSIC).method.queue
    project.configure(proxy, RECONNECT_INITIAL_BACKOFF=0.001)
    publish(witness, queue, 'comes back each time')
    script = project.script(SCRIPT.format(queue=queue, out=dead, rounds=ROUNDS))
    seen = set()
    while len(seen) < ROUNDS:
        # A cut before the confirm brings a copy, which is no new round.
        new = {each.properties.message_id for each in drain(witness, dead, 1)} - seen
        seen |= new
        if new:
            proxy.cut()
    assert proxy.counters().accepted >= 2 * ROUNDS
    early, late = map(json.loads, script.stdout.splitlines())
    memory, objects, threads, descriptors = (b - a for a, b in zip(early, late, strict=True))
    assert memory < 2 << 20
    assert objects < 100
    assert threads <= 0
    assert descriptors <= 6
