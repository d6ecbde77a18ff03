"""``dermtail evaluate``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dermtail import notes
from dermtail.data.images.decoding import ImageInput
from dermtail.data.images.files import find_images
from dermtail.data.labelled_files import files_of, labelled_files
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.sources.file import is_sources_file
from dermtail.data.tables.frames import TableInput, TableInputs, as_table, as_tables
from dermtail.data.tables.table import read_table
from dermtail.errors import DermtailError, counted
from dermtail.evaluation.readers import score_readers
from dermtail.evaluation.sample import Sample
from dermtail.evaluation.scores import Scores, score
from dermtail.files import StrPath
from dermtail.pipeline.alignment import Aligned, CaseOptions, align
from dermtail.predictions.readers import read_readers
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, silent
from dermtail.report.content import Part, Report
from dermtail.report.outputs import Outputs

UNKNOWN_TRAINING = (
    "dermtail can't tell from a table how its model was made. The figures hold for new patients only if these "
    "cases, and their patients, played no part in training, tuning or choosing it."
)


@notes.gathering()
def evaluate(
    predictions: TableInput | Predictions,
    truth: TableInputs,
    *,
    split: TableInput | None = None,
    part: str | None = None,
    cost: TableInput | None = None,
    rewards: TableInput | None = None,
    malignant: str | Sequence[str] = (),
    refer: float | None = None,
    by: str | Sequence[str] = (),
    per: str = "image",
    allow_leak: bool = False,
    keep_seen: bool = False,
    skip_bad: bool = False,
    report: StrPath | None = None,
    images: StrPath | None = None,
    figures: StrPath | None = None,
    supplement: bool = False,
    readers: TableInput | None = None,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Scores:
    """Score any tool's predictions against the truth, with 95% intervals.

    Args:
        predictions: A table with image ids and a column of probabilities for each class, or the result of `predict`.
        truth: One or more label tables, or a folder that holds one folder for each class.
        split: A table with the columns `image` and `split`. Only one of its sets is then scored. By default it is
            the truth's own column, if that marks a training set.
        part: That set: `"train"`, `"val"` or `"test"`, which is the default.
        cost: What each mistake costs: `"balanced"` (the default), `"accuracy"`, `"csaf-a"`, `"csaf-b"`, or a table.
        rewards: In place of `cost`, a table in which higher is better.
        malignant: The classes that are cancers. By default the predictions, the truth's own column or the classes'
            names tell them, and missed cancers are not counted if any class is in doubt.
        refer: The share of all cancers that should be referred. The default is the model's own target, or 0.95. If it
            is given, a table with no column `refer` gets a threshold from the scored rows.
        by: Columns to break the scores down by, such as `"sex"`, `"age"`, `"site"` or `"skin-tone"`.
        per: With `"lesion"`, each lesion is scored once, by the mean of its images' probabilities.
        allow_leak: Accept a `split` that has a lesion or a patient in two sets.
        keep_seen: Also score the images that `predict` marked as seen in training, and the others of their lesions
            or patients. Every set of the truth's own split is then scored too.
        skip_bad: Leave out labelled images that have no prediction or no set, and list them.
        report: An HTML file to write the report to.
        images: The folder of images, for the report's pictures.
        figures: A folder that gets a paper's plots as PDF and SVG, its tables as CSV and LaTeX, and a draft of its
            methods.
        supplement: Add every plot and table of the report to that folder.
        readers: A table of people's decisions, with a column for each, or the columns `reader` and `decision`.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        Every figure, with its interval.

    Raises:
        DermtailError: A table is unusable, its ids or classes don't match the truth, or an output's place is taken.

    Example:
        ```python
        scores = dermtail.evaluate("preds.csv", "new-labels.csv", report="report.html")
        print(scores.balanced_accuracy, scores.malignant.missed)
        ```
    """
    outputs = Outputs.checked(report, figures, supplement)
    choice = CaseOptions(
        Reading(**options), split, part, cost, rewards, malignant, by, keep_seen, skip_bad, per, allow_leak, refer
    )
    source = str(predictions) if isinstance(predictions, str | Path) else "The table of predictions"
    aligned = align({source: predictions}, as_tables(truth, "labels"), choice, progress)
    (cases,) = aligned.cases
    scores = replace(score(cases, aligned.training_counts, aligned.malignant, progress), seen=aligned.seen)
    if readers is not None:
        if scores.triage is None:
            raise DermtailError("--readers needs cancers and benign classes. Name the cancers with --malignant.")
        table = read_table(as_table(readers, "readers"), choice.reading.encodings, typed=True)
        decisions = read_readers(table, cases.labels, scores.malignant.classes)
        scores = replace(scores, readers=score_readers(Sample.of(cases, aligned.malignant), decisions))
    if outputs.wanted:
        from dermtail.report.page import score_page  # Plotting takes a second to import.
        from dermtail.report.paper import paper

        files = picture_files(aligned, images)
        parts = [Part(aligned.title, UNKNOWN_TRAINING, cases, scores)]
        content = Report(f"Evaluation of {Path(source).name}", parts, notes.current(), files, split=aligned.split)
        outputs.write(lambda: score_page(content), lambda: paper({"": parts[0]}, {}, aligned.flow), progress)
    return scores


def picture_files(aligned: Aligned, images: StrPath | None) -> Mapping[str, ImageInput]:
    """A file for each scored row that has one."""
    if not images:
        return {}
    labels = aligned.cases[0].labels
    shown = {aligned.pictures.get(row, row): row for row in labels.ids}
    files: Mapping[str, ImageInput]
    if is_sources_file(Path(images)):
        with notes.gathering(quiet=True):
            every = labelled_files(Path(images), (), Reading(), "auto").files
        files = {image: every[image] for image in shown if image in every}
    else:
        files = files_of(list(shown), find_images(Path(images)), Path(images))
    if len(files) < len(labels):
        subject = counted(len(labels) - len(files), f"scored {labels.per} has", f"scored {labels.per}s have")
        notes.remark(f"{subject} no file to show.")
    return {shown[image]: file for image, file in files.items()}
