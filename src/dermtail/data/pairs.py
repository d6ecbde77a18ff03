"""``pairs.csv``: the audit's pairs of images. Those marked as confirmed stay together in a split."""

from itertools import compress
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.labels.labels import Labels
from dermtail.data.linking import linked, pairs_within
from dermtail.data.names import IdIndex, name_key
from dermtail.data.tables.encodings import Encodings
from dermtail.data.tables.frames import TableInput, as_table
from dermtail.data.tables.table import Table, read_table
from dermtail.errors import DermtailError, counted

PAIRS_FILE = "pairs.csv"

_ANSWERS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0", ""), False)


def is_no_search(given: TableInput | None) -> bool:
    """Whether ``--duplicates`` is the word ``none``."""
    return isinstance(given, str | Path) and str(given) == "none"


def _read_pairs(given: TableInput, encodings: Encodings) -> tuple[Table, list[tuple[str, ...]], list[tuple[str, ...]]]:
    """The table, its confirmed pairs and its others. Without a column ``confirmed``, every row counts."""
    path = as_table(given, "duplicates")
    table = read_table(
        path / PAIRS_FILE if isinstance(path, Path) and path.is_dir() else path, encodings, may_be_empty=True
    )
    pairs = list(zip(*(table.filled(table.column(name)) for name in ("image_a", "image_b")), strict=True))
    answers = [True] * len(pairs)
    for column in table.matching(["confirmed"])[:1]:
        for row, answer in table.cells[column].items():
            if name_key(answer) not in _ANSWERS:
                raise DermtailError(
                    f"{table.path}, row {row}: '{answer}' under '{column}' is unclear. Write yes or no."
                )
        answers = [_ANSWERS[name_key(answer)] for answer in table.cells[column]]
    return table, list(compress(pairs, answers)), list(compress(pairs, (not answer for answer in answers)))


def overruled_pairs(labels: Labels, given: TableInput, encodings: Encodings) -> set[frozenset[int]]:
    """The pairs that the table marks as two lesions, by their numbers in ``labels.pictures()``."""
    index, pictures = IdIndex(labels.ids, "The labels"), labels.pictures().tolist()
    found = (map(index.find, pair) for pair in _read_pairs(given, encodings)[2])
    return {frozenset((pictures[a], pictures[b])) for a, b in found if a is not None and b is not None}


def tie_pairs(labels: Labels, given: TableInput, encodings: Encodings) -> Labels:
    """``given`` is the table or the audit's folder."""
    if is_no_search(given):
        return labels
    table, pairs, _ = _read_pairs(given, encodings)
    # An image without a label still links its partners, so it gets a number beyond the labelled ones.
    index = IdIndex(labels.ids, "The labels")
    numbers = {image: index.find(image) for pair in pairs for image in pair}
    unknown = [image for image, at in numbers.items() if at is None]
    if pairs and len(unknown) == len(numbers):
        raise DermtailError(f"{table.path} names none of the labelled images. Give the audit of these images.")
    if unknown:
        subject = counted(len(unknown), f"image in {table.path.name} is", f"images in {table.path.name} are")
        notes.remark(f"{subject} not among the labelled ones.", public=True)
    numbers |= {image: len(labels) + at for at, image in enumerate(unknown)}
    rows = np.array([[numbers[image] for image in pair] for pair in pairs], dtype=np.int64).reshape(-1, 2)
    subject = counted(
        len(pairs),
        f"confirmed pair from {table.path.name} counts as one lesion",
        f"confirmed pairs from {table.path.name} count as one lesion each",
    )
    notes.remark(f"{subject}.", public=True)
    return labels.tied(pairs_within(linked(rows, len(labels) + len(unknown))[: len(labels)]))
