"""The verdict on a run. Each check gives the ids that break one promise."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from .messages import always_fails, body_of, fails_once, is_rejected

# It may befall any message that is being fetched or run at several faults in a row.
CRASHED = 'WorkerCrashed'
# On the queue that has retries, and on the one that the broker dead-letters from.
TIMED_OUT = ('HandlerTimeout', 'rejected')


class Parked(NamedTuple):
    id: str
    body: bytes
    cause: str | None


class Effect(NamedTuple):
    order: str
    customer: int
    # The order's place among those of its customer.
    place: int


@dataclass
class Report:
    figures: dict
    violations: dict

    @property
    def broken(self):
        return {promise: sorted(ids) for promise, ids in self.violations.items() if ids}

    def __str__(self):
        lines = [
            f'{label}: {value:,}' if isinstance(value, int) else f'{label}: {value}'
            for label, value in self.figures.items()
        ]
        for label, ids in self.violations.items():
            lines.append(f'{label}: {len(ids):,} {", ".join(sorted(ids)[:10])}'.rstrip())
        return '\n'.join([*lines, 'FAILED' if self.broken else 'passed'])


def check_queues(history, parked):
    offered, confirmed, handled = (history[it].keys() for it in ('offered', 'confirmed', 'handled'))
    not_sent, parked_ids = history['not_sent'].keys(), {each.id for each in parked}
    delivered = handled | history['failed'].keys() | history['hung'].keys() | parked_ids
    known = [each for each in parked if each.id in offered]
    figures = {
        'confirmed': len(confirmed),
        'reported as not sent': len(not_sent),
        'reported as maybe delivered': len(history['unknown']),
        'handled': len(handled),
        'handled after a failure': len(handled & history['failed'].keys()),
        'hung': len(history['hung']),
        'parked': len(parked_ids),
        'parked as crashing': len({each.id for each in parked if each.cause == CRASHED}),
        'duplicates': history['handled'].total() + len(parked) - len(handled | parked_ids),
    }
    violations = {
        'confirmed, but neither handled nor parked': confirmed - handled - parked_ids,
        'reported as not sent, but delivered': not_sent & delivered,
        'corrupted': history['corrupted'].keys()
        | (delivered - offered)
        | {each.id for each in known if each.body != body_of(each.id)},
        'parked without a cause': {it.id for it in known if not _is_explained(it, history['hung'])},
    }
    return Report(figures, violations)


def _is_explained(parked, hung):
    if parked.cause in TIMED_OUT and parked.id in hung:
        return True
    if parked.cause == 'rejected' and fails_once(parked.id):
        return True  # by the broker, from the queue that has no retries
    can_never_succeed = always_fails(parked.id) or is_rejected(parked.id)
    return parked.cause == CRASHED or bool(parked.cause and can_never_succeed)


def check_transactions(history, orders, effects, ordered_customers):
    """`orders` is the set of ids in the database, and `effects` are in the order of writing."""
    counts = Counter(effect.order for effect in effects)
    rolled_back = history['rolled_back'].keys()
    places, overtaken = {}, set()
    for order, customer, place in effects:
        if customer in ordered_customers and place < places.get(customer, 0):
            overtaken.add(order)
        places[customer] = max(place, places.get(customer, 0))
    figures = {
        'committed': len(orders),
        'rolled back': len(rolled_back),
        'cut short by a fault': len(history['offered'].keys() - orders - rolled_back),
        'handler calls that were rolled back': history['handled'].total() - len(effects),
    }
    violations = {
        'committed, but without an effect': (orders | history['committed'].keys()) - counts.keys(),
        'more than one effect': {order for order, count in counts.items() if count > 1},
        'rolled back, but with an effect': (counts.keys() - orders) | (counts.keys() & rolled_back),
        'out of order': overtaken,
    }
    return Report(figures, violations)
