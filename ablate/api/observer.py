"""How a running study tells its caller what is happening."""

import logging
from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingRow:
    label: str
    state: str  # waiting, running, or how it ended
    fraction: float = 0.0
    seconds: float = 0.0
    score: float | None = None  # the study's metric: on the curve while it runs, and on all of val once it is done
    cause: str = ""  # of a failure


class Observer:
    """The default logs notes and warnings, to the `ablate` logger."""

    def note(self, message: str) -> None:
        logging.getLogger("ablate").info(message)

    def warn(self, message: str) -> None:
        logging.getLogger("ablate").warning(message)

    def trainings(self, rows: list[TrainingRow], total: int, metric: str, seconds_left: float | None) -> None:
        """Called about twice a second while trainings run. `total` counts those that a search has yet to choose."""
