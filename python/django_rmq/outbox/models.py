"""Private, but their rows are a stored format: every later release must be able to send them."""

from django.db import models

# In the order in which the relay's index has to list them.
READY = 0
SCHEDULED = 1  # by a delay or a failure, until `due_ms`
HELD = 2  # behind an earlier row of its partition that isn't ready

BY_TURN = 'rmq_outbox_by_turn'
BY_PARTITION = 'rmq_outbox_by_lane'


class OutboxMessage(models.Model):
    id = models.BigAutoField(primary_key=True)

    version = models.SmallIntegerField()
    alias = models.CharField(max_length=255)
    destination = models.BinaryField()
    routing_key = models.BinaryField()
    properties = models.BinaryField()
    body = models.BinaryField()
    size = models.BigIntegerField()

    # The row's partition: a hash of the key, as a database's collation may take two keys for one.
    lane = models.BigIntegerField(null=True)
    ordering_key = models.CharField(max_length=255)

    state = models.SmallIntegerField()
    due_ms = models.BigIntegerField()  # 0 unless it is scheduled
    first_due_ms = models.BigIntegerField()
    attempts = models.IntegerField()
    error = models.TextField()

    class Meta:
        db_table = 'rmq_outbox'
        default_permissions = ()
        indexes = (
            models.Index(name=BY_TURN, fields=['alias', 'state', 'due_ms', 'id']),
            models.Index(name=BY_PARTITION, fields=['state', 'lane', 'id']),
        )


class OutboxLease(models.Model):
    alias = models.CharField(max_length=255, primary_key=True)
    holder = models.CharField(max_length=255)  # empty while it is free
    beat = models.BigIntegerField()

    class Meta:
        db_table = 'rmq_outbox_lease'
        default_permissions = ()
