"""``dermtail study fusion``: the second paper's experiment, on any pool."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.data.arrays import Floats, Ints
from dermtail.data.labels.options import Reading, ReadingOptions
from dermtail.data.tables.frames import TableInput, TableInputs, TablePlace, as_tables, frame_html
from dermtail.data.tables.table import write_table
from dermtail.errors import DermtailError, counted, listing
from dermtail.evaluation.cases import Cases
from dermtail.evaluation.metrics import ratio
from dermtail.evaluation.scores import compare
from dermtail.files import StrPath, check_out_folder, new_folder
from dermtail.fusion.costs import align_costs
from dermtail.fusion.severity import papers_order, read_order, severity_costs
from dermtail.pipeline.members import MembersOrModels, load_members, read_table_stack, read_truth_for
from dermtail.predictions.members import MemberInputs, as_members, find_tables, tables_of
from dermtail.predictions.stack import Stack
from dermtail.predictions.table import Predictions
from dermtail.progress import Progress, Step, silent
from dermtail.report.fusion_study import StudyTables, write_study
from dermtail.studies.sweep import Sweep, draw_subsets, even_out

_EVEN_SIZES = (200, 500)


@dataclass(frozen=True)
class FusionStudy(StudyTables):
    """The result of the study of fusion rules.

    Attributes:
        sweep: Accuracy and costs for each size and rule, as means and deviations over the draws.
        classes: The same for each class's sensitivity and specificity.
        pool: Each rule on all the members, with intervals.
        members: Each member alone, with intervals.
        report: The HTML report.
    """

    report: Path

    def to_frame(self) -> pd.DataFrame:
        """Give a copy of `pool`."""
        return self.pool.copy()

    def __repr__(self) -> str:
        return f"<FusionStudy: {self.report}>"

    def _repr_html_(self) -> str:
        return frame_html(self.pool, f"The report is {self.report}")


@notes.gathering()
def study_fusion(
    members: MembersOrModels,
    truth: TableInputs = (),
    *,
    out: StrPath,
    test: MemberInputs = (),
    split: TableInput | None = None,
    severity: str | Sequence[str] | None = None,
    step: int = 8,
    draws: int = 100,
    seed: int = 0,
    balance: bool = False,
    auto: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[ReadingOptions],
) -> FusionStudy:
    """Compare the fusion rules on random subsets of the members, as the CS-AF paper does.

    Args:
        members: Tables of predictions, folders of them, a dictionary of data frames by name, or model folders.
        truth: The label tables of the members' tables. Model folders need none.
        out: The folder for the tables and the report.
        test: The members' tables of the test rows, unless those come from model folders or from `split`.
        split: The split that the members were trained on. Its validation set fits the fusion, and its test set scores
            it.
        severity: The classes from the gravest to the mildest, for the paper's matrices. ISIC's classes need none.
        step: The subsets have this many members, twice as many, and so on.
        draws: The number of random subsets of each size.
        seed: Another seed gives other subsets.
        balance: Even out the classes, as the paper does.
        auto: Run the rule `auto` on every subset, and not only on all the members. This is slow.
        overwrite: Replace an earlier result in `out`. Files that dermtail did not write are never replaced.
        progress: Called with each `Step` of the work. By default nothing is shown; `progress_bars` draws bars.
        **options: How to read the tables: `id_column`, `label_column`, `group_column`, `encoding`, `class_map`, `drop`
            and `where`. See `ReadingOptions`.

    Returns:
        Each rule's accuracy and costs.

    Raises:
        DermtailError: There are no test rows, the members don't match, the classes need a `severity`, or `out` is
            taken.
    """
    check_out_folder(out := Path(out), overwrite)
    if step < 1 or draws < 1 or seed < 0:
        raise DermtailError("--step and --draws must be at least 1, and --seed at least 0. Correct them.")
    reading, truths = Reading(**options), as_tables(truth, "labels")
    pool = load_members(members, truths, split, reading)
    if as_members(test) and (split is not None or pool.stored):
        raise DermtailError("A split or a model folder has its own test set. Leave out --test.")
    held_out = pool.held_out
    tested = _test_tables(as_members(test), truths, reading, held_out) if as_members(test) else pool.test
    if tested is None:
        raise DermtailError("The study needs test rows. Give their tables with --test, or a --split with a test set.")
    if balance:
        rng = np.random.default_rng(seed)
        held_out, tested = (
            even_out(each, size, rng) for each, size in zip((held_out, tested), _EVEN_SIZES, strict=True)
        )
        notes.remark("Each class is cut down or repeated to {} validation and {} test rows.".format(*_EVEN_SIZES))
    classes = held_out.labels.classes
    order = read_order(severity) if severity else papers_order(classes)
    costs = {m: align_costs(f"matrix {m}", order, order, severity_costs(len(order), m.lower()), classes) for m in "AB"}
    sweep = Sweep(held_out, tested, costs)
    tables = _run(sweep, draw_subsets(len(held_out.members), step, draws, seed), auto, progress)
    with new_folder(out, overwrite) as draft:
        for name, frame in vars(tables).items():
            write_table(draft / f"{name}.csv", list(frame.columns), frame.itertuples(index=False))
        write_study(draft / "report.html", tables, tested.labels, costs)
    return FusionStudy(**vars(tables), report=out / "report.html")


def _test_tables(paths: list[TablePlace], truths: list[TablePlace], reading: Reading, held_out: Stack) -> Stack:
    files = dict(zip(held_out.members, tables_of(held_out.members, find_tables(paths, truths)), strict=True))
    labels = read_truth_for(files, truths, reading).in_classes(held_out.labels.classes, "The validation tables")
    stack = read_table_stack(files, labels, reading)
    if stack.labels.classes != labels.classes:
        raise DermtailError(f"The test tables have the classes {listing(stack.labels.classes)}. Use the same in all.")
    fitted = set(held_out.labels.ids)
    new = ~np.isin(stack.labels.groups, labels.groups[[image in fitted for image in labels.ids]])
    if not new.any():
        raise DermtailError(f"Every {labels.unit} in the test tables also fits the rules. Give other images as --test.")
    if not new.all():
        subject = counted(int((~new).sum()), "test image is left out: its", "test images are left out: their")
        notes.warn(f"{subject} {labels.unit} also fits the rules.")
    return stack.take(np.flatnonzero(new))


def _run(sweep: Sweep, subsets: dict[int, Ints], auto: bool, progress: Progress) -> StudyTables:
    labels, overall, by_class = sweep.test.labels, [], []
    done, total = 0, sum(map(len, subsets.values()))
    for size, drawn in subsets.items():
        decisions, picked = sweep.decisions(drawn), []
        for at, subset in enumerate(drawn if auto or size == max(subsets) else ()):
            progress(Step("Sweeping", done + at, total))
            picked.append(sweep.auto_decisions(subset))
        decisions |= {name: np.stack([each[name] for each in picked]) for name in (picked[0] if picked else ())}
        for name, each in decisions.items():
            confusions, key = sweep.confusions(each), {"members": size, "rule": name}
            found, predicted = confusions.diagonal(axis1=1, axis2=2), confusions.sum(axis=1)
            figures = {"accuracy": found.sum(axis=1) / len(labels)}
            figures |= {f"cost_{m.lower()}": (confusions * c.values).sum(axis=(1, 2)) for m, c in sweep.costs.items()}
            overall.append(key | {"draws": len(drawn)} | _over_draws(figures))
            sensitivity = ratio(found, labels.counts())
            specificity = 1 - ratio(predicted - found, len(labels) - labels.counts())
            by_class += [
                key | {"class": c} | _over_draws({"sensitivity": sensitivity[:, at], "specificity": specificity[:, at]})
                for at, c in enumerate(labels.classes)
            ]
        progress(Step("Sweeping", done := done + len(drawn), total))
    own = dict(zip(sweep.test.members, sweep.test.probabilities.argmax(axis=2).T, strict=True))
    whole = {name: each[0] for name, each in decisions.items()}
    return StudyTables(
        pd.DataFrame(overall), pd.DataFrame(by_class), _scored(sweep, whole, "rule"), _scored(sweep, own, "member")
    )


def _over_draws(figures: dict[str, Floats]) -> dict[str, float]:
    return {name + end: float(f(x)) for name, x in figures.items() for end, f in (("", np.mean), ("_sd", np.std))}


def _scored(sweep: Sweep, decisions: dict[str, Ints], what: str) -> pd.DataFrame:
    """Each set of decisions, with 95% intervals that count lesions."""
    labels = sweep.test.labels
    blank = Predictions(labels.ids, labels.classes, np.zeros((len(labels), len(labels.classes))))
    a, b = (
        compare({name: Cases(labels, blank, costs, each, each) for name, each in decisions.items()})
        for costs in sweep.costs.values()
    )
    rows = []
    for name, each in decisions.items():
        row: dict[str, object] = {what: name, "correct": int(np.count_nonzero(each == labels.targets))}
        for figure, e in (
            ("accuracy", a[name].accuracy),
            ("cost_a", a[name].total_cost),
            ("cost_b", b[name].total_cost),
        ):
            row |= {figure: e.value, f"{figure}_low": e.low, f"{figure}_high": e.high}
        rows.append(row)
    return pd.DataFrame(rows)
