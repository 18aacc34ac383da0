"""What handlers do while `Worker.misbehaving` tells them to."""

import os
import time

POLL_INTERVAL = 0.02
CRAWL_SECONDS = 1
FOR_EVER = 24 * 3600


def is_told_to(orders, misbehaviour):
    return os.path.exists(f'{orders.folder}/{orders.name}.{misbehaviour}')


def hang_if_told_to(orders, record, ids):
    if is_told_to(orders, 'crawl'):
        time.sleep(CRAWL_SECONDS)
    if is_told_to(orders, 'block'):
        record('hung', ids)
        # A timeout can interrupt Python only between two calls.
        time.sleep(FOR_EVER)
    if is_told_to(orders, 'hang'):
        record('hung', ids)
        try:
            while is_told_to(orders, 'hang'):
                time.sleep(POLL_INTERVAL)
        except BaseException:
            record('interrupted', ids)
            raise
