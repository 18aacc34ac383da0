"""System checks. None of them contacts the broker."""

from importlib import metadata
from typing import Any

from django.core.checks import CheckMessage, Error, Warning

import django_rmq

from ._settings import ignored_url_parameters, unknown_keys
from .consumer import Consumer


def check_keys(**_: Any) -> list[CheckMessage]:
    return [
        Warning(
            f'{unknown.path} has the unknown key {unknown.key!r}, which is ignored.',
            hint=unknown.hint,
            id='django_rmq.W001',
        )
        for unknown in unknown_keys()
    ]


def check_url_parameters(**_: Any) -> list[CheckMessage]:
    return [
        Warning(
            f"{path}['URL'] has the parameter {name!r}, which is ignored.",
            hint='Remove it. The page "Settings" of the manual lists those that are read.',
            id='django_rmq.W001',
        )
        for path, name in ignored_url_parameters()
    ]


def check_distributions(**_: Any) -> list[CheckMessage]:
    try:
        other = metadata.version('django-rmq')
    except metadata.PackageNotFoundError:
        return []
    return [
        Error(
            f'django-rmq {other} is installed beside django-rmq-rs, and the two overwrite each '
            "other's files.",
            hint='Run "pip uninstall django-rmq django-rmq-rs", then install django-rmq-rs again.',
            id='django_rmq.E002',
        )
    ]


def check_dead_lettering(**_: Any) -> list[CheckMessage]:
    return [
        Warning(
            f'The consumer of {consumer.queue!r} names no dead-letter exchange, so the broker '
            f'drops each message that its handler {consumer.handler_name} fails on.',
            hint='Pass retry=Retry(...), or a QueueConfig with a dead_letter_exchange. If a policy '
            'gives the queue one, add this check to SILENCED_SYSTEM_CHECKS.',
            id='django_rmq.W002',
        )
        for registry in (django_rmq.consumers_registries or {}).values()
        for consumer in registry.all()
        if isinstance(consumer, Consumer) and consumer._drops_failures()
    ]


ALL = (check_keys, check_url_parameters, check_distributions, check_dead_lettering)
