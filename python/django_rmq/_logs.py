"""The engine never enters Python, so Python threads fetch its log records."""

import logging

from ._calls import running
from ._native import take_logs

logger = logging.getLogger('rabbitmq')


def forward_logs() -> None:
    records = take_logs()
    if records is None:
        return
    for level, text, created, pairs in records:
        if logger.isEnabledFor(level):
            fields = dict(pairs)
            if 'attempt' in fields:
                fields.setdefault('message_id', None)
            call = running.get(fields.pop('job', 0))
            record = logger.makeRecord(
                logger.name, level, 'engine', 0, text, (), None, None, fields
            )
            record.stack_info = None if call is None else call.stack()
            record.created, record.msecs = created, created % 1 * 1000
            logger.handle(record)
