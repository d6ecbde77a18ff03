"""The user's word on how text tables are encoded. Nothing is guessed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dermtail.errors import DermtailError


@dataclass(frozen=True)
class Encodings:
    """``typed`` serves the tables that people type: labels, costs and prevalence.

    Splits and predictions come from programs, and stay UTF-8 unless ``files`` names them.
    """

    typed: str = "utf-8"
    files: Mapping[Path, str] = field(default_factory=dict)

    def of(self, path: Path, typed: bool) -> str:
        return self.files.get(path.resolve(), self.typed if typed else "utf-8")


UTF8 = Encodings()


def parse_encodings(given: str | Sequence[str]) -> Encodings:
    """From ``NAME`` and any number of ``FILE=NAME``."""
    typed, files = "utf-8", {}
    for text in [given] if isinstance(given, str) else given:
        file, _, name = text.rpartition("=")
        try:
            "a".encode(name)
        except LookupError as error:
            raise DermtailError(f"There is no text encoding '{name}'. Give one such as cp1252 or utf-16.") from error
        if not file:
            typed = name
        elif Path(file).is_file():
            files[Path(file).resolve()] = name
        else:
            raise DermtailError(f"--encoding {text}: there is no file {file}. Check the path.")
    return Encodings(typed, files)
