"""Results as tables on the terminal."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.table import Column, Table

from dermtail.cli.console import out, printable, say
from dermtail.evaluation.intervals import Estimate
from dermtail.evaluation.scores import Scores
from dermtail.report.wording import figure, interval


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (
        Column(printable(name), justify="right" if at else "left", overflow="fold") for at, name in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    out.print(table)


def print_scores(parts: Mapping[str, Scores | None]) -> None:
    """The headline figures of each part, then the last part by class."""
    scored = {name: scores for name, scores in parts.items() if scores}
    last, scores = list(scored.items())[-1]
    headlines = {
        "Balanced accuracy": [_shown(each.balanced_accuracy) for each in scored.values()],
        "Accuracy": [_shown(each.accuracy) for each in scored.values()],
        "AUROC": [_shown(each.auroc) for each in scored.values()],
        "Total cost": [_shown(each.total_cost, cost=True) for each in scored.values()],
    }
    header = ["", *(f"{name}, {each.n:,} images" for name, each in scored.items())]
    print_table(header, ([name, *cells] for name, cells in headlines.items()))
    print_table(
        [last, "Images", "Sensitivity", "Specificity"],
        ([name, f"{c.n:,}", _shown(c.sensitivity), _shown(c.specificity)] for name, c in scores.per_class.items()),
    )
    say(f"95% intervals, resampled by {scores.unit}; † exact. Costs: {scores.cost}.")


def _shown(estimate: Estimate, cost: bool = False) -> str:
    limits = interval(estimate, cost)
    return figure(estimate.value, cost) + f" ({limits})" * bool(limits)
