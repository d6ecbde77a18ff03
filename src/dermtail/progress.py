"""Progress, as the library reports it to a callback."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """How far one task has come. ``done`` and ``total`` share a unit, and are equal in the task's last step."""

    task: str
    done: float
    total: float
    detail: str = ""


Progress = Callable[[Step], None]


def silent(step: Step) -> None:
    """The default callback."""
