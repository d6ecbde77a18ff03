"""The tables that show each source."""

from collections.abc import Mapping

from dermtail.data.split import PARTS, Split
from dermtail.evaluation.source_scores import SourceScores
from dermtail.report.tables import Cell, Rows, Table, table
from dermtail.report.wording import percent, plural

BySource = Mapping[str, SourceScores]


def classes(split: Split) -> Table:
    """Each class's cases in each source, with its share there."""
    counts = {name: split.labels.take(rows).counts() for name, rows in split.labels.by_source().items()}
    rows: Rows = [
        [name, *(_count(int(own[at]), int(own.sum())) for own in counts.values())]
        for at, name in enumerate(split.labels.classes)
    ]
    return table("source-classes", "Classes by source", ["Class", *counts], rows)


def parts(split: Split) -> Table:
    sources = split.labels.by_source()
    rows: Rows = [[name, *(len(split.take(own).rows(part)) for part in PARTS)] for name, own in sources.items()]
    return table("source-parts", "Sets by source", ["Source", "Training", "Validation", "Test"], rows)


def overall(sources: BySource, part: str) -> Table:
    rows: Rows = []
    for name, each in sources.items():
        scores, cancers = each.scores, each.scores.malignant
        missed = f"{cancers.missed:,} of {cancers.n:,}" if cancers.n else None
        rows.append([name, scores.n, missed, scores.balanced_accuracy, scores.auroc])
    per = next(iter(sources.values())).scores.per
    header = ["Source", plural(per), "Missed cancers", "Balanced accuracy", "AUROC"]
    return table(f"sources-{part}", "Scores by source", header, rows)


def sensitivity(sources: BySource, part: str) -> Table:
    rows: Rows = []
    for name in next(iter(sources.values())).scores.per_class:
        scored = [each.scores.per_class[name] for each in sources.values()]
        rows.append([name, *(each.sensitivity if each.n else "no case" for each in scored)])
    return table(f"source-sensitivity-{part}", "Sensitivity by source", ["Class", *sources], rows)


def calibration(sources: BySource, part: str) -> Table:
    rows: Rows = []
    for name, each in sources.items():
        for mix, own in (("the model's", each.scores), ("its own", each.own_mix)):
            if own is not None:
                rows.append([name, mix, own.calibration_slope, own.calibration_error, own.brier])
    header = ["Source", "Prevalence", "Calibration slope", "Calibration error", "Brier score"]
    return table(f"source-calibration-{part}", "Calibration by source", header, rows)


def _count(n: int, total: int) -> Cell:
    return Cell(n, f"{n:,}", remark=percent(n / total, 2) if n else "never recorded")
