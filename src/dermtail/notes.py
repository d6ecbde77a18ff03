"""What a command skipped, guessed or doubts: logged at once, and gathered for its report.

Any code calls ``warn`` or ``remark``. Each command runs inside ``gathering``, and its report reads ``current``.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from dermtail.errors import left_to_right

log = logging.getLogger("dermtail")


@dataclass
class Notes:
    """Each text is kept once. ``quiet`` notes are not logged.

    A note may name a patient's file or id. ``public`` has, for those that may be shared, the words to share.
    """

    quiet: bool = False
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    public: dict[str, str] = field(default_factory=dict)

    def shareable(self, where: str = "The model's records have") -> "Notes":
        """The public notes, and a count of the other warnings."""
        warnings, remarks = (
            list(dict.fromkeys(self.public[text] for text in texts if text in self.public))
            for texts in (self.warnings, self.remarks)
        )
        if private := sum(text not in self.public for text in self.warnings):
            warnings.append(f"{where} further warnings ({private}), which may name cases or files.")
        return Notes(True, warnings, remarks)


_gathered: ContextVar[Notes] = ContextVar("notes")


@contextmanager
def gathering(quiet: bool = False) -> Iterator[Notes]:
    """Gather the notes of a block or a function, apart from those around it."""
    token = _gathered.set(Notes(quiet))
    try:
        yield _gathered.get()
    finally:
        _gathered.reset(token)


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Begin each note of a block with what it is about."""
    with gathering(quiet=True) as own:
        yield
    for say, texts in ((remark, own.remarks), (warn, own.warnings)):
        for text in texts:
            say(f"{subject}: {text}", text in own.public and f"{subject}: {own.public[text]}")


def current() -> Notes:
    return _gathered.get(Notes())


def thread_initializer() -> Callable[[], object]:
    """For a pool of threads, whose notes then go where this thread's do."""
    notes = current()
    return lambda: _gathered.set(notes)


def warn(text: str, public: bool | str = False) -> None:
    """Say what may make the figures mislead. ``public`` marks a text that names no case or file, or gives one."""
    _add(current().warnings, logging.WARNING, text, public)


def remark(text: str, public: bool | str = False) -> None:
    """Say what was chosen for the user."""
    _add(current().remarks, logging.INFO, text, public)


def _add(texts: list[str], level: int, text: str, public: bool | str) -> None:
    if (text := left_to_right(text)) in texts:
        return
    texts.append(text)
    if public:
        current().public[text] = left_to_right(public) if isinstance(public, str) else text
    if not current().quiet:
        log.log(level, "%s", text)
