"""``dermtail evaluate``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dermtail.data.arrays import Ints
from dermtail.data.dataset import files_of, read_truth
from dermtail.data.images import find_images
from dermtail.data.label_tables import Columns
from dermtail.data.labels import Labels
from dermtail.data.names import IdIndex, malignant_classes
from dermtail.data.predictions import Predictions, read_predictions
from dermtail.data.split import PARTS, Split, parts_of
from dermtail.errors import DermtailError, listing, suggestion
from dermtail.evaluation.cases import make_cases
from dermtail.evaluation.scores import Scores, score
from dermtail.files import StrPath, as_paths, check_out_file
from dermtail.fusion.costs import Costs, load_costs
from dermtail.notes import Notes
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
    report: StrPath | None = None,
    images: StrPath | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Scores:
    """Score any tool's predictions against label tables, or against a folder that holds one folder a class.

    With ``split``, only its ``part`` (by default ``test``) is scored. ``images`` supplies the report's pictures.
    ``malignant`` names the cancers, where they don't have ISIC's names.
    """
    notes = Notes()
    if report is not None:
        check_out_file(Path(report), "a dermtail report", is_report)
    source = "The table of predictions" if isinstance(predictions, Predictions) else str(predictions)
    table = predictions if isinstance(predictions, Predictions) else read_predictions(predictions)
    labels = read_truth(as_paths(truth), Columns(id_column, label_column, group_column), notes)
    if table.diagnoses and not table.decisions:
        notes.warn(f"The column 'diagnosis' of {source} is scored as the model's call. If it is the truth, remove it.")
    if not (table.decisions or table.diagnoses or table.sets is not None):
        table = table.without_unused(labels.classes)
    cancers = malignant_classes(table.classes, malignant)
    rows, training = _chosen_rows(labels, split, part, notes)
    scored = labels.take(rows).in_classes(table.classes, source)
    found = IdIndex(table.ids, source).locate(
        scored.ids, "prediction", "Predict them too, or leave them out with --split and --part."
    )
    if spare := len(table) - len(found):
        notes.remark(f"{spare:,} predictions have no label among the scored images, and are not scored.")
    if absent := [name for name, count in zip(scored.classes, scored.counts(), strict=True) if not count]:
        notes.warn(f"No scored image is {listing(absent)}: its sensitivity is undefined, and means leave it out.")
    costs, table = load_costs(cost, table.classes, notes, rewards), replace(table.take(np.array(found)), ids=scored.ids)
    cases = make_cases(scored, _decided(table, costs, cost is not None or rewards is not None, notes), costs)
    scores = score(cases, labels.take(training).counts_of(table.classes), cancers)
    if report is not None:
        files = files_of(scored.ids, find_images(Path(images), notes), Path(images)) if images else ()
        title = "Scored images" if split is None else f"The {part or 'test'} part"
        method = "The figures hold for new patients only if these images played no part in making the model."
        content = Report(f"Evaluation of {Path(source).name}", [Part(title, method, cases, scores)], notes, {})
        write_report(Path(report), replace(content, files=dict(zip(scored.ids, files, strict=False))))
    return scores


def _decided(table: Predictions, costs: Costs, chosen: bool, notes: Notes) -> Predictions:
    """The table, with decisions that the costs can price where it has none or no costs were chosen."""
    if table.decisions is None and costs.has_actions:
        notes.remark("The table has no decisions, so each image gets the action with the least expected cost.")
        expected = costs.expected(table.probabilities, np.ones(len(table.classes)))
        decisions = tuple(costs.choices[at] for at in expected.argmin(axis=1))
        return replace(table, decisions=decisions, diagnoses=tuple(table.classes[at] for at in table.calls()))
    if table.diagnoses and not chosen:
        notes.warn(
            "The decisions can be actions. Give their table with --cost or --rewards; only diagnoses are scored."
        )
        return replace(table, decisions=table.diagnoses)
    return table


def _chosen_rows(labels: Labels, split: StrPath | None, part: str | None, notes: Notes) -> tuple[Ints, Ints]:
    """The rows to score, and the rows whose class shares set the tiers."""
    everything = np.arange(len(labels))
    if split is None:
        if part is not None:
            raise DermtailError("--part needs the split that it is a part of. Give it with --split.")
        return everything, everything
    if (part := part or "test") not in PARTS:
        raise DermtailError(f"There is no part '{part}'. {suggestion(part, PARTS)}")
    parts = Split(labels, parts_of(split, labels, notes))
    if not len(parts.rows(part)):
        raise DermtailError(f"{split} puts no labelled image in the part '{part}'. Choose another with --part.")
    if leak := parts.leak():
        notes.warn(leak)
    return parts.rows(part), parts.rows("train") if len(parts.rows("train")) else everything
