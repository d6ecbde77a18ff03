"""Results go to standard output; progress, notes and errors go to standard error."""

import json
import logging
import sys
from typing import Any

from rich.console import Console
from rich.text import Text

# Users' file and class names are never read as markup.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def say(text: str) -> None:
    out.print(printable(text), soft_wrap=True)


def complain(label: str, style: str, text: str) -> None:
    err.print(Text.assemble((label, style), printable(text)), soft_wrap=True)


def print_json(content: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps(content, indent=2, allow_nan=False) + "\n")


class NoteHandler(logging.Handler):
    """Shows each of the library's notes once."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._shown:
            self._shown.add(text)
            complain("Warning: " if record.levelno >= logging.WARNING else "", "bold yellow", text)
