"""Which tests share a process under `--dist loadgroup`, and which start first.

Each process starts its own spare node, browser and site when it first needs them, at several
seconds of CPU each. So the tests that need one are kept together. Other tests go file by file.
"""

import pytest

# The two longest groups start at once, with light tests beside them: several heavy groups together
# starve each other of CPU. The other long ones follow, so that none runs alone at the end.
ORDER = [
    'chaos',
    'own_broker',
    'api/',
    'messages/',
    'failures/',
    'delays/',
    'fake/',
    'pacing/',
    'faults/test_broker_limits.py',
    'dashboard',
    'consuming/',
    'cli/',
    'faults/test_cluster.py',
    'transactions/',
    'archive/',
    'docs/',
    'demo/',
    'tasks/',
    'operations/',
    'testkit/',
    'faults/',
]


def group_of(item):
    file = item.nodeid.partition('::')[0].removeprefix('tests/')
    package = file.partition('/')[0]
    if package in ('chaos', 'dashboard'):
        return package
    return 'own_broker' if 'own_broker' in item.fixturenames else file


def rank_of(item):
    ranks = (rank for rank, start in enumerate(ORDER) if group_of(item).startswith(start))
    return next(ranks, len(ORDER))


def arrange(items):
    items.sort(key=rank_of)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
