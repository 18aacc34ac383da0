"""How much of its time the relay spends on what brings nothing."""

from __future__ import annotations

from collections import deque

POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 0.75
_POLL_SHARE = 0.05

_FAILURES_A_SECOND = 100
_MOST_RETRIES = 500
# Fewer aren't worth a search.
_FEWEST_RETRIES = 50
# So that rows whose cause was fixed speed up, even beside others that still fail.
_EARNED_BY_A_SUCCESS = 8


class PollPace:
    """A poll is costly while a long transaction keeps the database from removing sent rows."""

    def __init__(self) -> None:
        self._costs = deque([0.0], maxlen=3)

    def pause_after(self, cost: float) -> float:
        self._costs.append(cost)
        return min(max(min(self._costs) / _POLL_SHARE, POLL_SECONDS), _LONGEST_POLL_SECONDS)


class RetryBudget:
    """Limits the attempts that fail again, however many rows are stuck."""

    def __init__(self, now: float) -> None:
        self._left = float(_MOST_RETRIES)
        self._at = now

    def available(self, now: float) -> int:
        self._add((now - self._at) * _FAILURES_A_SECOND)
        self._at = now
        return int(self._left) if self._left >= _FEWEST_RETRIES else 0

    def note(self, succeeded: int, failed: int) -> None:
        self._add(succeeded * _EARNED_BY_A_SUCCESS - failed)

    def _add(self, retries: float) -> None:
        self._left = min(self._left + retries, _MOST_RETRIES)
