"""Reading a plain table of people's decisions: for each reader and case, whether it was taken for a cancer."""

from collections.abc import Sequence

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Floats
from dermtail.data.labels.columns import LABEL_COLUMNS
from dermtail.data.labels.joining import GROUP_COLUMNS, NO_VALUE
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.malignant import malignancy
from dermtail.data.names import IdIndex, name_key
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError, counted, listing
from dermtail.predictions.reading import ANSWERS

_READER = ("reader", "reader_id", "rater", "rater_id", "observer", "clinician", "doctor")
_DECISION = ("decision", "refer", "answer", "diagnosis", "prediction", "label")
_ACTIONS = dict.fromkeys(("refer", "biopsy", "excise"), True) | dict.fromkeys(("dismiss", "discharge"), False)


def read_readers(table: Table, labels: Labels, cancers: Sequence[str]) -> dict[str, Floats]:
    """Each reader's ``[row]``: 1 for a cancer or a referral, 0 for neither, and NaN for a case that was not read.

    The table has a column for each reader, or the columns ``reader`` and ``decision``.
    """
    lesions = table.matching(GROUP_COLUMNS["lesion"]) if labels.per == "lesion" else []
    key, index = lesions[0] if lesions else table.key_column(), IdIndex(labels.ids, "The truth")
    ids = table.filled(key)
    rows = list(map(index.find, ids))
    if set(rows) == {None}:
        raise DermtailError(
            f"{table.path} names none of the scored {labels.per}s: it has {listing(ids, 3)}, and they are "
            f"{listing(labels.ids, 3)}. Match the ids."
        )
    if spare := rows.count(None):
        subject = counted(spare, f"row of {table.path.name} is", f"rows of {table.path.name} are")
        notes.warn(f"{subject} of no scored {labels.per}, and not used.")
    meanings = (
        ANSWERS | _ACTIONS | {name_key(name): name in cancers for name in (*labels.classes, *set(labels.names()))}
    )

    def meaning(cell: str) -> bool | None:
        return meanings.get(name_key(cell), malignancy(cell))

    found: dict[str, Floats] = {}
    for column, readers in _columns(table, key).items():
        cells = table.cells[column]
        said = {cell: meaning(cell) for cell in cells.unique() if name_key(cell) not in NO_VALUE}
        if not table.matching(_READER) and set(said.values()) <= {None}:
            notes.warn(f"{table.path.name}: '{column}' holds no decisions, and is not taken for a reader.")
            continue
        for number, cell, reader, row in zip(cells.index, cells, readers, rows, strict=True):
            if cell not in said or row is None:
                continue
            if (answer := said[cell]) is None:
                raise DermtailError(
                    f"{table.path}, row {number}, '{column}': '{cell}' is no decision. Write yes or no, or a "
                    "diagnosis, or leave it empty. If the column is no reader's, remove it."
                )
            if (own := found.get(reader)) is None:
                own = found[reader] = np.full(len(labels), np.nan)
            if own[row] == (not answer):
                raise DermtailError(f"{table.path}, row {number}: {reader} has two decisions for one case. Keep one.")
            own[row] = answer
    if not found:
        raise DermtailError(f"{table.path} has no decisions. Give each reader a column of yes and no.")
    notes.remark(f"The readers in {table.path.name} are {listing(found, 30)}.")
    return found


def _columns(table: Table, key: str) -> dict[str, list[str]]:
    """Each column of decisions, and the reader of each of its rows."""
    if reader := table.matching(_READER):
        if len(decisions := table.matching(_DECISION)) > 1 and not table.matching(_DECISION[:1]):
            raise DermtailError(f"{table.path}: {listing(decisions)} could each be the decision. Name one 'decision'.")
        if not decisions:
            raise DermtailError(f"{table.path} has the column '{reader[0]}', and needs one named 'decision' too.")
        spellings: dict[str, str] = {}
        return {decisions[0]: [spellings.setdefault(name_key(name), name) for name in table.filled(reader[0])]}
    ids = table.matching([*GROUP_COLUMNS["lesion"], *GROUP_COLUMNS["patient"]])
    if truth := table.matching([*LABEL_COLUMNS, "truth", "ground_truth", "histology", "pathology", "malignant"]):
        notes.warn(f"{table.path.name}: {listing(truth)} may be the truth, and is not taken for a reader.")
    return {name: [name] * len(table.cells) for name in table.columns if name not in (key, *ids, *truth)}
