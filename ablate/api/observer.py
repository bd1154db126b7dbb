"""How a running study tells its caller what is happening."""

import logging
from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingRow:
    label: str
    state: str  # waiting, running, or how it ended
    fraction: float
    seconds: float
    score: float | None  # the study's metric: on the curve while it runs, and on all of val once it is done


class Observer:
    """The default logs notes and warnings, to the `ablate` logger."""

    def note(self, message: str) -> None:
        logging.getLogger("ablate").info(message)

    def warn(self, message: str) -> None:
        logging.getLogger("ablate").warning(message)

    def trainings(self, rows: list[TrainingRow], metric: str, seconds_left: float | None) -> None:
        """Called about twice a second while trainings run."""
