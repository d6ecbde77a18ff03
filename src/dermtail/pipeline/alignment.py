"""The start of ``evaluate`` and of ``compare``: tables of predictions, joined to their truth on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dermtail.data.arrays import Bools, Ints
from dermtail.data.dataset import read_truth
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.malignant import malignant_classes
from dermtail.data.labels.options import Reading
from dermtail.data.names import IdIndex, positions
from dermtail.data.split import PARTS, Split, parts_of, read_parts
from dermtail.errors import DermtailError, listing, suggestion
from dermtail.evaluation.cases import Cases, make_cases
from dermtail.files import StrPath
from dermtail.fusion.costs import load_costs
from dermtail.notes import Notes
from dermtail.pipeline.calls import with_decisions, without_truth
from dermtail.predictions.table import Predictions, read_predictions
from dermtail.progress import Progress, Step, silent
from dermtail.report.wording import floors_sentence

_MANY_ROWS = 20_000


@dataclass(frozen=True)
class CaseOptions:
    """Which rows are scored, and by which costs. The fields are ``evaluate``'s parameters."""

    reading: Reading
    split: StrPath | None = None
    part: str | None = None
    cost: StrPath | None = None
    rewards: StrPath | None = None
    malignant: str | Sequence[str] = ()
    by: str | Sequence[str] = ()
    keep_seen: bool = False
    skip_bad: bool = False

    @property
    def title(self) -> str:
        return "Scored images" if self.split is None else f"The {self.part or 'test'} part"


@dataclass(frozen=True)
class Aligned:
    """Each table's ``cases``, with the same rows, classes and costs.

    ``training_counts`` sets the tiers, and ``seen`` counts the rows that were left out because a model had seen them.
    """

    cases: list[Cases]
    malignant: tuple[str, ...]
    training_counts: Ints
    split: Split | None
    seen: int


def align(
    sources: Mapping[str, StrPath | Predictions],
    truth: Sequence[Path],
    options: CaseOptions,
    notes: Notes,
    progress: Progress = silent,
) -> Aligned:
    """``sources`` has each table under the name that messages call it by. The first sets the order of the classes."""
    reading = options.reading
    tables = {
        name: source if isinstance(source, Predictions) else read_predictions(source, reading.encodings)
        for name, source in sources.items()
    }
    if sum(map(len, tables.values())) < _MANY_ROWS:
        progress = silent
    progress(Step("Joining the tables", 1, 4))
    predicted = [name for table in tables.values() for name in table.classes]
    labels = read_truth(truth, reading, notes, predicted, [options.by] if isinstance(options.by, str) else options.by)
    progress(Step("Joining the tables", 2, 4))
    tables = _in_same_classes({name: table.mapped(reading.class_map) for name, table in tables.items()}, labels)
    first = next(iter(tables))
    classes = tables[first].classes
    malignant = malignant_classes(classes, options.malignant)
    split = _read_split(labels, options, notes)
    labels = split.labels if split else labels
    chosen = labels.take(split.rows(options.part or "test")) if split else labels
    training = labels.take(split.rows("train")) if split and len(split.rows("train")) else labels
    chosen, tables = _matched(chosen.in_classes(classes, first), tables, options.skip_bad, notes)
    progress(Step("Joining the tables", 3, 4))
    rows = _new_rows(chosen, tables, options.keep_seen or options.part in ("train", "val"), notes)
    scored = chosen.take(rows)
    if absent := [name for name, count in zip(classes, scored.counts(), strict=True) if not count]:
        notes.warn(f"No scored image is {listing(absent)}: its sensitivity is undefined, and means leave it out.")
    costs = load_costs(options.cost, classes, notes, options.rewards, reading.encodings)
    cases = []
    for name, whole in tables.items():
        table = without_truth(whole.take(rows), scored.targets, costs, name, notes)
        if strange := table.unfamiliar():
            model = _model(name, tables)
            notes.warn(f"{model} found {len(strange):,} of the scored images unfamiliar: {listing(strange, 3)}.")
        if table.floors:
            notes.remark(f"{name}: {floors_sentence(table.floors)}")
        table = with_decisions(table, costs, options.cost is not None or options.rewards is not None, name, notes)
        try:
            cases.append(make_cases(scored, table, costs))
        except DermtailError as error:
            raise DermtailError(f"{name}: {error}") from error
    progress(Step("Joining the tables", 4, 4))
    return Aligned(cases, malignant, training.counts_of(classes), split, len(chosen) - len(rows))


def _in_same_classes(tables: Mapping[str, Predictions], labels: Labels) -> dict[str, Predictions]:
    trimmed = {}
    for name, table in tables.items():
        bare = not (table.decisions or table.sets is not None)
        known = [*labels.classes, *set(table.diagnoses or ())]
        trimmed[name] = replace(table.without_unused(known), diagnoses=table.diagnoses) if bare else table
    first = next(iter(trimmed))
    classes = trimmed[first].classes
    for name, table in trimmed.items():
        found = [at for at in positions(classes, table.classes) if at is not None]
        if not len(found) == len(classes) == len(table.classes):
            raise DermtailError(
                f"{name} has the classes {listing(table.classes, 30)}, and {first} has {listing(classes, 30)}. "
                "Rename or merge classes with --map OLD=NEW until they are the same."
            )
        if table.classes != classes:
            sets = None if table.sets is None else table.sets[:, found]
            trimmed[name] = replace(table, classes=classes, probabilities=table.probabilities[:, found], sets=sets)
    return trimmed


def _read_split(labels: Labels, options: CaseOptions, notes: Notes) -> Split | None:
    path, part, encodings = options.split, options.part or "test", options.reading.encodings
    if path is None:
        if options.part is not None:
            raise DermtailError("--part needs the split that it is a part of. Give it with --split.")
        return None
    if part not in PARTS:
        raise DermtailError(f"There is no part '{part}'. {suggestion(part, PARTS)}")
    if options.skip_bad:
        labels = _listed(labels, IdIndex(read_parts(path, encodings)[0], path), "part", notes)
    split = Split(labels, parts_of(path, labels, notes, encodings))
    if not len(split.rows(part)):
        raise DermtailError(f"{path} puts no labelled image in the part '{part}'. Choose another with --part.")
    if leak := split.leak():
        notes.warn(leak)
    return split


def _matched(
    labels: Labels, tables: Mapping[str, Predictions], skip_bad: bool, notes: Notes
) -> tuple[Labels, dict[str, Predictions]]:
    """The labelled rows and each table's predictions for them, in one order."""
    indexes = {name: IdIndex(table.ids, name) for name, table in tables.items()}
    places = {name: f" in {name}" if len(tables) > 1 else "" for name in tables}
    if skip_bad:
        for name, index in indexes.items():
            labels = _listed(labels, index, f"prediction{places[name]}", notes)
    remedy = "Predict them too, or leave them out with --split and --part, or with --skip-bad."
    matched = {}
    for name, table in tables.items():
        found = indexes[name].locate(labels.ids, "prediction", remedy)
        if spare := len(table) - len(found):
            notes.remark(f"{spare:,} predictions{places[name]} are for none of the scored images, and are not scored.")
        matched[name] = replace(table.take(np.array(found)), ids=labels.ids)
    return labels, matched


def _listed(labels: Labels, index: IdIndex, what: str, notes: Notes) -> Labels:
    """The rows that the index has; all of them if it has none, so that the mismatch is reported as one."""
    found = np.array([index.find(image) is not None for image in labels.ids])
    if found.all() or not found.any():
        return labels
    absent = [labels.ids[row] for row in np.flatnonzero(~found).tolist()]
    notes.warn(f"{len(absent):,} labelled images have no {what}, and are not scored: {listing(absent, 20)}.")
    return labels.take(np.flatnonzero(found))


def _new_rows(labels: Labels, tables: Mapping[str, Predictions], keep_seen: bool, notes: Notes) -> Ints:
    """The rows that no model has seen or, with ``keep_seen``, all of them."""
    seen: Bools = np.zeros(len(labels), dtype=bool)
    for name, table in tables.items():
        if table.seen is None or not any(table.seen):
            continue
        own = np.array(table.seen) != ""
        text = f"{_model(name, tables)} has seen {own.sum():,} of the"
        if keep_seen:
            notes.warn(f"{text} scored images, which flatters the figures.")
            continue
        text += f" {len(labels):,} images"
        if by_id := table.seen.count("id"):
            text += f" ({by_id:,} by their id alone, which may be chance)"
        seen |= own
        if seen.all():
            raise DermtailError(f"{text}, so none is left to score. Give new images, or score these with --keep-seen.")
        notes.warn(
            f"{text}. They are left out{' for every model' if len(tables) > 1 else ''}; --keep-seen scores them."
        )
    if kin := np.isin(labels.groups[~seen], labels.groups[seen]).sum():
        notes.warn(f"{kin:,} scored images share their {labels.unit} with a seen one, which flatters the figures.")
    return np.flatnonzero(~seen)


def _model(name: str, tables: Mapping[str, Predictions]) -> str:
    return f"The model of {name}" if len(tables) > 1 else "The model"
