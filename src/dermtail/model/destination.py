"""The two folders that ``--out`` names: a model and its records. Each is written whole or not at all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from dermtail.checksums import checksum
from dermtail.errors import DermtailError
from dermtail.files import check_out_folder, new_file, new_folder
from dermtail.model.folder import ModelFolder
from dermtail.model.layout import MANIFEST, VAL, records_of


@dataclass(frozen=True)
class Destination:
    """A run that can resume has a ``work`` folder, where it notes what it has put in place."""

    folder: Path
    overwrite: bool = False
    work: Path | None = None

    @property
    def records(self) -> Path:
        return records_of(self.folder)

    def check(self, apart_from: Sequence[ModelFolder] = ()) -> None:
        """Refuse folders that are taken, or that would replace any part of the models ``apart_from``."""
        own = self.folder.resolve(), self.records.resolve()
        for model in apart_from:
            pairs = product(own, (model.files.root, model.records.root))
            if any(ours.is_relative_to(theirs) or theirs.is_relative_to(ours) for ours, theirs in pairs):
                raise DermtailError(
                    f"{model.path} and its records are never changed. Give --out a folder apart from them."
                )
        check_out_folder(self.folder, self._may_replace(self.folder / MANIFEST))
        check_out_folder(self.records, self._may_replace(self.records / VAL))

    @contextmanager
    def drafts(self) -> Iterator[tuple[Path, Path]]:
        """The records are put in place first, so that no model appears without its own."""
        with (
            new_folder(self.folder, self._may_replace(self.folder / MANIFEST), self.work) as model,
            new_folder(self.records, self._may_replace(self.records / VAL), self.work) as records,
        ):
            yield model, records
            if self.work:
                for marker in (model / MANIFEST, records / VAL):
                    with new_file(self._receipt(marker)) as receipt:
                        receipt.touch()

    def _may_replace(self, marker: Path) -> bool:
        """Also what this run put in place itself, before it was stopped."""
        return self.overwrite or (self.work is not None and marker.is_file() and self._receipt(marker).exists())

    def _receipt(self, marker: Path) -> Path:
        assert self.work is not None
        return self.work / f"delivered-{checksum(marker)}"
