"""``dermtail evaluate``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.data.dataset import files_of, read_truth
from dermtail.data.images.files import find_images
from dermtail.data.labels.labels import Labels
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.names import IdIndex, malignant_classes
from dermtail.data.split import PARTS, Split, parts_of, read_parts
from dermtail.errors import DermtailError, listing, suggestion
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.scores import Scores, score
from dermtail.files import StrPath, as_paths, check_out_file
from dermtail.fusion.costs import Costs, load_costs
from dermtail.fusion.decision import DecisionRule
from dermtail.notes import Notes
from dermtail.predictions.table import Predictions, read_predictions
from dermtail.report.content import Part, Report
from dermtail.report.page import is_report, write_report


def evaluate(
    predictions: StrPath | Predictions,
    truth: StrPath | Sequence[StrPath],
    *,
    split: StrPath | None = None,
    part: str | None = None,
    cost: StrPath | None = None,
    rewards: StrPath | None = None,
    malignant: Sequence[str] = (),
    by: str | Sequence[str] = (),
    keep_seen: bool = False,
    skip_bad: bool = False,
    report: StrPath | None = None,
    images: StrPath | None = None,
    **options: Unpack[ReadingOptions],
) -> Scores:
    """Score any tool's predictions against label tables, or against a folder that holds one folder a class.

    With ``split``, only its ``part`` (by default ``test``) is scored. ``images`` supplies the report's pictures.
    ``malignant`` names the cancers, where they don't have ISIC's names. ``by`` names the columns to break the
    results down by. Images that ``predict`` marked as seen are left out, unless ``keep_seen``. ``skip_bad``
    also leaves out the labelled images that have no part or no prediction.
    """
    notes, reading = Notes(), Reading(**options)
    if report is not None:
        check_out_file(Path(report), "a dermtail report", is_report)
    source = "The table of predictions" if isinstance(predictions, Predictions) else str(predictions)
    table = predictions if isinstance(predictions, Predictions) else read_predictions(predictions, reading.encodings)
    labels = read_truth(as_paths(truth), reading, notes, table.classes, [by] if isinstance(by, str) else by)
    table = table.mapped(reading.class_map)
    if table.diagnoses and not table.decisions:
        notes.warn(f"The column 'diagnosis' of {source} is scored as the model's call. If it is the truth, remove it.")
    if not (table.decisions or table.diagnoses or table.sets is not None):
        table = table.without_unused(labels.classes)
    cancers = malignant_classes(table.classes, malignant)
    if skip_bad and split is not None:
        labels = _listed(labels, IdIndex(read_parts(split, reading.encodings)[0], split), "part", notes)
    rows, training = _chosen_rows(labels, split, part, reading, notes)
    chosen = labels.take(rows).in_classes(table.classes, source)
    if skip_bad:
        chosen = _listed(chosen, IdIndex(table.ids, source), "prediction", notes)
    found = IdIndex(table.ids, source).locate(
        chosen.ids, "prediction", "Predict them too, or leave them out with --split and --part, or with --skip-bad."
    )
    if spare := len(table) - len(found):
        notes.remark(f"{spare:,} predictions have no label among the scored images, and are not scored.")
    table = replace(table.take(np.array(found)), ids=chosen.ids)
    rows = _new_rows(chosen, table.seen, keep_seen or part in ("train", "val"), notes)
    scored, table = chosen.take(rows), table.take(rows)
    if strange := table.unfamiliar():
        notes.warn(f"The model found {len(strange):,} of the scored images unfamiliar: {listing(strange, 3)}.")
    if absent := [name for name, count in zip(scored.classes, scored.counts(), strict=True) if not count]:
        notes.warn(f"No scored image is {listing(absent)}: its sensitivity is undefined, and means leave it out.")
    costs = load_costs(cost, table.classes, notes, rewards, reading.encodings)
    cases = make_cases(scored, _decided(table, costs, cost is not None or rewards is not None, notes), costs)
    scores = replace(
        score(cases, labels.take(training).counts_of(table.classes), cancers), seen=len(chosen) - len(rows)
    )
    if report is not None:
        files = files_of(scored.ids, find_images(Path(images), notes), Path(images)) if images else {}
        if images and len(files) < len(scored):
            notes.remark(f"{len(scored) - len(files):,} scored images have no file to show.")
        title = "Scored images" if split is None else f"The {part or 'test'} part"
        method = "The figures hold for new patients only if these images played no part in making the model."
        content = Report(f"Evaluation of {Path(source).name}", [Part(title, method, cases, scores)], notes, files)
        write_report(Path(report), content)
    return scores


def _listed(labels: Labels, index: IdIndex, what: str, notes: Notes) -> Labels:
    """The rows that the index has; all of them if it has none, so that the mismatch is reported as one."""
    found = np.array([index.find(image) is not None for image in labels.ids])
    if found.all() or not found.any():
        return labels
    absent = [labels.ids[row] for row in np.flatnonzero(~found).tolist()]
    notes.warn(f"{len(absent):,} labelled images have no {what}, and are not scored: {listing(absent, 20)}.")
    return labels.take(np.flatnonzero(found))


def _new_rows(labels: Labels, marks: tuple[str, ...] | None, keep_seen: bool, notes: Notes) -> Ints:
    """The rows that are not marked as seen by the model or, with ``keep_seen``, all of them."""
    seen = np.array(marks or [""] * len(labels)) != ""
    if not seen.any():
        return np.arange(len(labels))
    if keep_seen:
        notes.warn(f"The model has seen {seen.sum():,} of the scored images, which flatters the figures.")
        return np.arange(len(labels))
    by_id = (marks or ()).count("id")
    text = f"The model has seen {seen.sum():,} of the {len(labels):,} images"
    text += f" ({by_id:,} by their id alone, which may be chance)" * bool(by_id)
    if seen.all():
        raise DermtailError(f"{text}, so none is left to score. Give new images, or score these with --keep-seen.")
    notes.warn(f"{text}. They are left out; --keep-seen scores them.")
    if kin := np.isin(labels.groups[~seen], labels.groups[seen]).sum():
        notes.warn(f"{kin:,} scored images share their {labels.unit} with a seen one, which flatters the figures.")
    return np.flatnonzero(~seen)


def _decided(table: Predictions, costs: Costs, chosen: bool, notes: Notes) -> Predictions:
    """The table, with decisions that the costs can price where it has none or no costs were chosen."""
    if table.decisions is None and costs.has_actions:
        notes.remark("The table has no decisions, so each image gets the action with the least expected cost.")
        rule = DecisionRule(costs, calibrated_for=np.ones(len(table.classes)))  # Only balanced costs read the mix.
        decisions = tuple(costs.choices[at] for at in rule.choose(table.probabilities))
        return replace(table, decisions=decisions, diagnoses=tuple(table.classes[at] for at in table.calls()))
    if table.diagnoses and not chosen:
        notes.warn(
            "The decisions can be actions. Give their table with --cost or --rewards; only diagnoses are scored."
        )
        return replace(table, decisions=table.diagnoses)
    return table


def _chosen_rows(
    labels: Labels, split: StrPath | None, part: str | None, reading: Reading, notes: Notes
) -> tuple[Ints, Ints]:
    """The rows to score, and the rows whose class shares set the tiers."""
    everything = np.arange(len(labels))
    if split is None:
        if part is not None:
            raise DermtailError("--part needs the split that it is a part of. Give it with --split.")
        return everything, everything
    if (part := part or "test") not in PARTS:
        raise DermtailError(f"There is no part '{part}'. {suggestion(part, PARTS)}")
    parts = Split(labels, parts_of(split, labels, notes, reading.encodings))
    if not len(parts.rows(part)):
        raise DermtailError(f"{split} puts no labelled image in the part '{part}'. Choose another with --part.")
    if leak := parts.leak():
        notes.warn(leak)
    return parts.rows(part), parts.rows("train") if len(parts.rows("train")) else everything
