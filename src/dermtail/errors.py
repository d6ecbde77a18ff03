"""The one family of errors that the library raises."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class DermtailError(Exception):
    """Something that the user can put right. The message names the place, the cause and the remedy."""

    def __str__(self) -> str:
        return left_to_right(super().__str__())


class DiskError(DermtailError):
    """Something could not be written. Any further work would fail in the same way."""


class UnavailableError(DermtailError):
    """A model folder is whole, and this process lacks something that it needs."""


class ChangedError(UnavailableError):
    """A model folder was replaced or altered after it was opened."""


class UnreachableError(DermtailError):
    """Something has to be downloaded, and there is no connection."""


def left_to_right(text: str) -> str:
    """Spell out the characters by which a name could reverse the text around it."""
    return re.sub("[\u202a-\u202e\u2066-\u2069]", lambda found: repr(found[0])[1:-1], text)


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise DermtailError(
            f"This needs {listing(missing)}, from the extra '{extra}'. In dermtail's folder, run "
            f'pip install ".[{extra}]"; or add [{extra}] to the wheel or the git URL that you installed it from.'
        )


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message: ``a, b, c and 12 more``."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(n: int, one: str, many: str) -> str:
    """A number with the words that agree with it: ``1 image is``, ``1,200 images are``."""
    return f"{n:,} {one if n == 1 else many}"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped word, or all of them when none is near."""
    known = list(choices)
    nearest = get_close_matches(word.lower(), known, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {listing(known, 40)}."


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".:") + "."
