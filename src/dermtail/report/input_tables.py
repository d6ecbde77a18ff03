"""The tables of what each input adds, and of calibration and coverage without it."""

from collections.abc import Sequence

from dermtail.data.cases.schema import METADATA
from dermtail.evaluation.input_scores import InputScores
from dermtail.report.tables import Rows, Table, cell, table


def gains(scores: Sequence[InputScores], per: str, part: str) -> Table:
    rows: Rows = []
    for each in scores:
        if gain := each.gain:
            figures = (gain.balanced_accuracy, gain.macro_f1, gain.auroc, gain.brier)
            rows.append([_within(each, _names(each)), gain.n, *(cell(figure, signed=True) for figure in figures)])
    header = ["Adding", f"{per.capitalize()}s", "Balanced accuracy", "Macro F1", "AUROC", "Brier score"]
    return table(f"input-gains-{part}", "What each input adds", header, rows)


def calibration(scores: Sequence[InputScores], per: str, part: str) -> Table:
    rows: Rows = [
        [_pattern(each), each.n, each.balanced_accuracy, each.macro_f1, each.calibration_slope, each.calibration_error]
        for each in scores
    ]
    header = [
        "Inputs",
        f"{per.capitalize()}s",
        "Balanced accuracy",
        "Macro F1",
        "Calibration slope",
        "Calibration error",
    ]
    return table(f"input-calibration-{part}", "Scores for each pattern of inputs", header, rows)


def coverage(scores: Sequence[InputScores], part: str) -> Table:
    rows: Rows = [
        [_pattern(each), each.coverage, each.least_covered, each.least_coverage, each.set_size] for each in scores
    ]
    header = ["Inputs", "Coverage", "Least covered class", "Its coverage", "Set size"]
    return table(f"input-coverage-{part}", "Coverage for each pattern of inputs", header, rows)


def _names(scores: InputScores) -> str:
    return " and ".join("all metadata" if name == METADATA else name for name in scores.lacks)


def _pattern(scores: InputScores) -> str:
    if not scores.lacks:
        return _within(scores, "All")
    return _within(scores, f"Without {_names(scores)}" if scores.withheld else f"Came without {_names(scores)}")


def _within(scores: InputScores, text: str) -> str:
    return f"{text} ({scores.modality})" if scores.modality else text
