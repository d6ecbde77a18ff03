"""The tables of what each input adds, and of calibration and coverage without it."""

from collections.abc import Sequence

from dermtail.data.cases.schema import METADATA
from dermtail.evaluation.input_scores import InputScores
from dermtail.report.tables import Rows, Table, figure_of, figure_table, table


def gains(scores: Sequence[InputScores], per: str, part: str) -> Table:
    rows: Rows = []
    for each in scores:
        if gain := each.gain:
            figures = ("balanced_accuracy", "macro_f1", "auroc", "brier")
            rows.append(
                [_within(each, _names(each)), gain.n, *(figure_of(gain, name, signed=True) for name in figures)]
            )
    header = ["Adding", f"{per.capitalize()}s", "Balanced accuracy", "Macro F1", "AUROC", "Brier score"]
    return table(f"input-gains-{part}", "What each input adds", header, rows)


def calibration(scores: Sequence[InputScores], per: str, part: str) -> Table:
    columns = {f"{per.capitalize()}s": "n", "Balanced accuracy": "balanced_accuracy", "Macro F1": "macro_f1"}
    columns |= {"Calibration slope": "calibration_slope", "Calibration error": "calibration_error"}
    rows = [(_pattern(each), each) for each in scores]
    return figure_table(f"input-calibration-{part}", "Scores for each pattern of inputs", "Inputs", rows, columns)


def coverage(scores: Sequence[InputScores], part: str) -> Table:
    columns = {"Coverage": "coverage", "Least covered class": "least_covered", "Its coverage": "least_coverage"}
    rows, title = [(_pattern(each), each) for each in scores], "Coverage for each pattern of inputs"
    return figure_table(f"input-coverage-{part}", title, "Inputs", rows, columns | {"Set size": "set_size"})


def _names(scores: InputScores) -> str:
    return " and ".join("all metadata" if name == METADATA else name for name in scores.lacks)


def _pattern(scores: InputScores) -> str:
    if not scores.lacks:
        return _within(scores, "All")
    return _within(scores, f"Without {_names(scores)}" if scores.withheld else f"Came without {_names(scores)}")


def _within(scores: InputScores, text: str) -> str:
    return f"{text} ({scores.modality})" if scores.modality else text
