"""A message's id decides its body, and how handlers treat it. crates/rmq-chaos has the same rules.

The divisors are primes, so that every kind meets every queue and every place in a batch.
"""

RETRY_DELAYS = [0.2, 0.2]


def number_of(message_id):
    return int(message_id.rpartition('-')[2])


def body_of(message_id):
    number = number_of(message_id)
    spans_frames = number % 4001 == 4
    return f'{message_id} '.encode() * (8000 if spans_frames else 1 + number % 13)


def fails_once(message_id):
    return number_of(message_id) % 211 == 1


def fails_once_when_told_to(message_id):
    return number_of(message_id) % 5 == 0


def always_fails(message_id):
    return number_of(message_id) % 1009 == 2


def is_rejected(message_id):
    return number_of(message_id) % 1009 == 3
