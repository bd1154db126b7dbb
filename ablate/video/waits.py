"""Waiting times from visits, of which some were not seen to begin or to end. docs/queues.md gives the method."""

from collections import Counter, deque
from typing import Any

import numpy as np

from .crossings import Limit, Visit

UNSEEN_TAIL = 0.1  # the share of waits that may be longer than any that was seen to end
RECENT_EXITS = 20  # give the present rate of service
DOOR_EVIDENCE = 5  # people who vanished inside, if no more than 1 in 10 was seen to walk out


class Waits:
    """Its memory does not grow with the visits: lengths are kept to three digits."""

    def __init__(self, doors: bool | str) -> None:
        self._doors = doors
        self._visits: Counter[tuple[Limit, Limit, float]] = Counter()
        self._began: Counter[Limit] = Counter()
        self._ended: Counter[Limit] = Counter()
        self._busy = 0.0  # seconds for which anyone has been in the zone
        self._exits = {doors: deque([0.0], RECENT_EXITS + 1) for doors in (False, True)}  # by the clock `_busy`

    def add(self, visit: Visit) -> None:
        self._visits[visit.began, visit.ended, float(f"{round(visit.end - visit.start, 2):.3g}")] += 1
        self._began[visit.began] += 1
        self._ended[visit.ended] += 1
        for doors, exits in self._exits.items():
            if visit.ended == "seen" or (doors and visit.ended == "hidden"):
                exits.append(self._busy)

    def occupied(self, seconds: float) -> None:
        self._busy += seconds

    def for_newcomer(self, people: float) -> float | None:
        """The time for those present, and then the newcomer, to be served. An empty zone does not slow the rate."""
        exits = self._exits[self._has_door(self._ended)]
        return (people + 1) * (self._busy - exits[0]) / (len(exits) - 1) if len(exits) > 1 else None

    def summary(self) -> dict[str, Any]:
        doors_in, doors_out = self._has_door(self._began), self._has_door(self._ended)
        rows = [
            (
                length,
                count,
                began == "seen" or doors_in * (began == "hidden"),
                ended == "seen" or doors_out * (ended == "hidden"),
            )
            for (began, ended, length), count in self._visits.items()
        ]
        lengths, counts, entered, left = np.array(sorted(rows), float).reshape(-1, 4).T
        # Kaplan-Meier, over those who were seen to enter. One who was not seen to leave has waited at least so long.
        times, place = np.unique(lengths, return_inverse=True)
        ended, dropped = (np.bincount(place, counts * entered * kept) for kept in (left, 1))
        waiting = np.cumprod(1 - ended / np.maximum(np.cumsum(dropped[::-1])[::-1], 1))
        mean, method = None, None
        watched = times <= times[dropped > 0].max(initial=0)
        # Visits with no known start stay out of the curve, but overrule it if many of them outlast all of it.
        covers = len(times) > 0 and counts @ ~watched[place] <= UNSEEN_TAIL * counts.sum()
        if covers and waiting[-1] <= UNSEEN_TAIL:
            mean, method = float(np.diff(times[watched], prepend=0) @ np.r_[1, waiting[watched][:-1]]), "kaplan_meier"
        elif counts @ left:  # Little's law needs no whole visit
            mean, method = float(counts @ lengths / (counts @ left)), "little"

        def quantile(share: float) -> float | None:
            reached = np.flatnonzero(waiting <= 1 - share + 1e-9)
            return float(times[reached[0]]) if covers and len(reached) else None

        visits, whole = int(counts.sum()), int(counts @ (entered * left))
        return {
            "mean": mean and round(mean, 2),
            "median": quantile(0.5),
            "p90": quantile(0.9),
            "method": method,
            "visits": visits,
            "whole_visits": whole,
            "censored_share": 1 - whole / visits if visits else None,
            "doors": doors_in or doors_out,
        }

    @property
    def may_have_door(self) -> bool:
        return self._has_door(self._ended) or (self._doors == "auto" and not self._ended["seen"])

    def _has_door(self, limits: Counter[Limit]) -> bool:
        """Whether to take appearing, or vanishing, inside the zone for coming or going."""
        if self._doors == "auto":
            return limits["hidden"] >= max(DOOR_EVIDENCE, 9 * limits["seen"])
        return bool(self._doors)
