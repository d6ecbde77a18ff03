"""Scoring one row a lesion: reading such a truth, and pooling a table of images."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from dermtail import notes
from dermtail.data.arrays import Ints
from dermtail.data.cases.schema import CaseSchema
from dermtail.data.cases.table import CaseTable, labelled_cases
from dermtail.data.labels.joining import GROUP_COLUMNS
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.options import Reading
from dermtail.data.names import column_key
from dermtail.data.preparation import DataOptions, case_columns, describe
from dermtail.data.sources.file import is_sources_file
from dermtail.data.tables.frames import TablePlace
from dermtail.errors import DermtailError
from dermtail.fusion.costs import Costs
from dermtail.fusion.decision import DecisionRule
from dermtail.predictions.table import UNFAMILIAR, Predictions

_LEAST_SHARE = 1e-9


def keyed_by_lesion(truth: Sequence[TablePlace], reading: Reading) -> Reading | None:
    """How to read a truth whose rows are lesions; ``None`` for one that lists images."""
    if any(isinstance(path, Path) and is_sources_file(path) for path in truth):
        return None
    if reading.id_column:
        return reading if column_key(reading.id_column) in map(column_key, GROUP_COLUMNS["lesion"]) else None
    tables = reading.tables([path for path in truth if not _is_folder(path)])
    columns = [column for table in tables for column in table.matching(GROUP_COLUMNS["lesion"])]
    if not columns or any(table.id_column() for table in tables):
        return None
    keyed = copy(reading)
    keyed.id_column = columns[0]
    return keyed


def lesions_of(images: Labels, truth: Sequence[TablePlace], reading: Reading) -> CaseTable:
    """The lesions of the labels that were read from ``truth``."""
    sources = truth[0] if isinstance(truth[0], Path) and is_sources_file(truth[0]) else None
    tables = [] if sources else [path for path in truth if not _is_folder(path)]
    if not (sources or tables):
        raise DermtailError("Folders by class have no lesions. For --per lesion, give a table with a lesion_id column.")
    data = DataOptions(sources, tables, reading, cases=case_columns("lesion", None, (), reading))
    return labelled_cases(images, describe(data), CaseSchema("lesion"))


def _is_folder(place: TablePlace) -> bool:
    return isinstance(place, Path) and place.is_dir()


def pooled(table: Predictions, lesions: Sequence[str], owners: Ints, costs: Costs, name: str) -> Predictions:
    """The mean of each lesion's rows. ``owners`` has each row's position in ``lesions``."""
    present, owners = np.unique(owners, return_inverse=True)
    ids = tuple(lesions[at] for at in present)
    sums = np.stack([np.bincount(owners, column) for column in table.probabilities.T], axis=1)
    means = sums / np.bincount(owners)[:, None]
    notes.remark(f"Each lesion has the mean of its images' probabilities in {name}.")
    if table.sets is not None:
        notes.warn(f"The conformal sets of {name} are for images, and are not scored by lesion.", public=True)
    result = Predictions(ids, table.classes, means)
    if table.decisions or table.diagnoses:
        made = " and without their sensitivity floor" if table.floors else ""
        notes.warn(
            f"The decisions of {name} are for images, so they are made anew for each lesion, "
            f"by the costs '{costs.name}'{made}.",
            public=True,
        )
    if table.decisions:
        # The mean of calibrated probabilities is the prevalence that they assume, which balanced costs divide by.
        mix = np.maximum(table.probabilities.mean(axis=0), _LEAST_SHARE)
        result = DecisionRule(costs, mix).tabulate(ids, means)
    if table.refer is not None:
        notes.remark(f"A lesion counts as referred if any of its images is in {name}.")
        result = replace(result, refer=np.bincount(owners, table.refer) > 0, referral=table.referral)

    def of_any(marks: tuple[str, ...] | None, surest: str) -> tuple[str, ...] | None:
        found = [""] * len(ids)
        for owner, mark in zip(owners.tolist(), marks or (), strict=False):
            if mark and found[owner] != surest:
                found[owner] = mark
        return marks and tuple(found)

    return replace(
        result, seen=of_any(table.seen, "content"), warnings=of_any(table.warnings, UNFAMILIAR), per="lesion"
    )
