"""``dermtail compare``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import pandas as pd

from dermtail import notes
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.tables.frames import TableInput, TableInputs, as_tables
from dermtail.errors import DermtailError, listing
from dermtail.evaluation.differences import Differences, differences
from dermtail.evaluation.plain import side_by_side
from dermtail.evaluation.scores import Scores, score
from dermtail.files import StrPath
from dermtail.pipeline.alignment import CaseOptions, align
from dermtail.pipeline.evaluate import UNKNOWN_TRAINING, picture_files
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, silent
from dermtail.report import answers
from dermtail.report.content import ComparisonReport, Part
from dermtail.report.outputs import Outputs

Source: TypeAlias = TableInput | Predictions


@dataclass(frozen=True)
class Comparison:
    """Several models on the same cases.

    Attributes:
        models: Each model's `Scores`, by its name.
        differences: For each model but the first, its figures less the first's. They have the names that they have in
            `Scores`.
    """

    models: dict[str, Scores]
    differences: dict[str, Differences]

    def to_frame(self) -> pd.DataFrame:
        """Give each model's figures and then the differences, each with its `value`, `low` and `high`."""
        first = next(iter(self.models))
        return side_by_side({**self.models, **{f"{name} − {first}": each for name, each in self.differences.items()}})

    def __repr__(self) -> str:
        said = answers.of_comparison(self.models, self.differences)[: len(self.differences)]
        return f"<Comparison: {' '.join(said)}>"

    def _repr_html_(self) -> str:
        from dermtail.report import notebook  # Plotting takes a second to import.

        said = answers.of_comparison(self.models, self.differences)
        return notebook.html(*said, *notebook.side_by_side(self.models, self.differences))

    def to_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return {
            "models": {name: each.to_dict() for name, each in self.models.items()},
            "differences": {name: each.to_dict() for name, each in self.differences.items()},
        }


@notes.gathering()
def compare(
    predictions: Sequence[Source] | Mapping[str, Source],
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
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> Comparison:
    """Score two or more tables of predictions on the same cases, with paired differences from the first.

    An image that is left out for one model is left out for all. The intervals are not adjusted for multiple
    comparisons.

    Args:
        predictions: The tables. The models are named after their files, unless this is a dictionary by name.
        truth: One or more label tables, or a folder that holds one folder for each class.
        split: A table with the columns `image` and `split`. Only one of its sets is then scored. By default it is
            the truth's own column, if that marks a training set.
        part: That part: `"train"`, `"val"` or `"test"`, which is the default.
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
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        Each model's scores, and the differences.

    Raises:
        DermtailError: There are fewer than two tables, their ids or classes don't match, or an output's place is taken.

    Example:
        ```python
        local = dermtail.predict("local-model", "new-images")
        comparison = dermtail.compare({"old": "preds.csv", "new": local}, "new-labels.csv")
        print(comparison.differences["new"].balanced_accuracy)
        ```
    """
    outputs = Outputs.checked(report, figures, supplement)
    if isinstance(predictions, str | Path | Predictions | pd.DataFrame) or len(predictions) < 2:
        raise DermtailError("compare needs two or more tables of predictions. To score one, use evaluate.")
    sources = predictions if isinstance(predictions, Mapping) else _named(predictions)
    choice = CaseOptions(
        Reading(**options), split, part, cost, rewards, malignant, by, keep_seen, skip_bad, per, allow_leak, refer
    )
    aligned = align(sources, as_tables(truth, "labels"), choice, progress)
    cases = dict(zip(sources, aligned.cases, strict=True))
    bare = [name for name, each in cases.items() if not (each.predictions.decisions or each.predictions.diagnoses)]
    if 0 < len(bare) < len(cases):
        notes.warn(
            f"The likeliest class is scored for {listing(bare)}, while the other tables have decisions of their "
            "own. A difference may come from the way of deciding; AUROC does not depend on that.",
            public=True,
        )
    shared, (first, *others) = (aligned.training_counts, aligned.malignant), cases
    result = Comparison(
        {name: replace(score(cases[name], *shared, _of(name, progress)), seen=aligned.seen) for name in cases},
        {name: differences(cases[first], cases[name], *shared, _of(name, progress)) for name in others},
    )
    if outputs.wanted:
        from dermtail.report.comparison import comparison_page  # Plotting takes a second to import.
        from dermtail.report.paper import paper

        parts = {name: Part(aligned.title, UNKNOWN_TRAINING, cases[name], result.models[name]) for name in cases}
        files = picture_files(aligned, images)
        content = ComparisonReport(parts, result.differences, notes.current(), files, aligned.split)
        outputs.write(
            lambda: comparison_page(content), lambda: paper(parts, result.differences, aligned.flow), progress
        )
    return result


def _of(model: str, progress: Progress) -> Progress:
    return lambda step: progress(replace(step, task=f"{step.task} {model!r}"))


def _named(sources: Sequence[Source]) -> dict[str, Source]:
    """Each table under its file's name, with as many folders as it takes to tell the files apart."""
    paths = [
        _parts(Path(source)) if isinstance(source, str | Path) else (f"model {number}",)
        for number, source in enumerate(sources, 1)
    ]
    named: dict[str, Source] = {}
    for number, (path, source) in enumerate(zip(paths, sources, strict=True), 1):
        depth = 1
        while any(other != path and other[-depth:] == path[-depth:] for other in paths):
            depth += 1
        name = "/".join(path[-depth:])
        while name in named:
            name += f" ({number})"
        named[name] = source
    return named


def _parts(path: Path) -> tuple[str, ...]:
    return (*path.absolute().parent.parts, path.stem)
