"""Results as tables on the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table

from dermtail.auditing.findings import Audit
from dermtail.cli.console import out, printable, say
from dermtail.errors import listing
from dermtail.evaluation.actions import ActionScores
from dermtail.evaluation.intervals import FEW, Estimate
from dermtail.evaluation.scores import Scores
from dermtail.pipeline.scored_fusion import Result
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
    if binary := scores.binary:
        figures = {
            "Positive predictive value": binary.positive_predictive_value,
            "Negative predictive value": binary.negative_predictive_value,
            "Average precision": binary.average_precision,
            "Partial AUC above 80% sensitivity": binary.partial_auc,
        }
        print_table([f"Finding {binary.positive}", last], ([name, _shown(each)] for name, each in figures.items()))
    if scores.set_size:
        coverages = ([name, _shown(c.coverage)] for name, c in scores.per_class.items() if c.coverage)
        print_table(["Prediction sets", "Coverage"], [*coverages, ["Mean size", _shown(scores.set_size)]])
    if scores.actions:
        _print_actions(list(scores.per_class), scores.actions)
    say(f"95% intervals, resampled by {scores.unit}; † exact. Costs: {scores.cost}.")
    if scores.seen:
        say(f"Left out, because the model has seen them: {scores.seen:,} images.")


def print_subgroups(scores: Scores) -> None:
    for trait, levels in scores.subgroups.items():
        print_table(
            [trait, "Images", "Classes", "Balanced accuracy", "Accuracy"],
            (
                [
                    name + " *" * s.too_small,
                    f"{s.n:,}",
                    f"{len(s.per_class)}",
                    _shown(s.balanced_accuracy),
                    _shown(s.accuracy),
                ]
                for name, s in levels.items()
            ),
        )
    if any(each.too_small for levels in scores.subgroups.values() for each in levels.values()):
        say(f"* Too small to judge: fewer than {FEW} {scores.unit}s.")


def print_result(result: Result) -> None:
    print_table(["Member", "Weight"], ([name, f"{weight:.3f}"] for name, weight in result.weights.items()))
    say(result.reason)
    print_scores({"Held out": result.val, "Test": result.test})
    say(f"Wrote the model {result.model}. Its report is {result.report}")


def print_audit(audit: Audit, has_images: bool) -> None:
    if audit.classes:
        rows = ([c, f"{n:,}", f"{n / audit.n:.1%}", f"{audit.groups[c]:,}"] for c, n in audit.classes.items())
        print_table(["Class", "Images", "Share", "Groups" if audit.unit == "image" else f"{audit.unit.title()}s"], rows)
    print_table(["Finding", "Count"], ([name, f"{count:,}"] for name, count in audit.summary(has_images).items()))

    def torn(groups: Sequence[Mapping[str, str]]) -> list[str]:
        return [
            " = ".join(f"{image} ({value})" for value, image in {v: i for i, v in g.items()}.items()) for g in groups
        ]

    examples = {
        "Without a label": audit.unlabelled if audit.classes else [],
        "Without an image": audit.missing,
        "Unreadable": [f"{image} ({cause})" for image, cause in audit.unreadable.items()],
        "Copies": [" = ".join(images[:4]) for images in audit.copies],
        "Near-duplicates": [f"{pair.image_a} = {pair.image_b}" for pair in audit.near_duplicates],
        "Two labels": torn(audit.conflicts),
        "Across the split": torn(audit.crossing or ()),
    }
    for finding, items in examples.items():
        if items:
            say(f"{finding}: {listing(items, 3)}")


def print_members(recipe: Mapping[str, Any]) -> None:
    for number, (name, member) in enumerate(recipe["members"].items(), 1):
        size = f"{member['size']} pixels" if member["size"] else "its own size"
        kind = "frozen" if member["frozen"] else "fine-tuned"
        kind += f" in its top {member['top_blocks']} blocks" * bool(member["top_blocks"])
        say(f"{number}. {name}: {member['backbone']}, {size}, {kind}, up to {member['epochs']} epochs")


def _print_actions(classes: Sequence[str], actions: ActionScores) -> None:
    rows = ([name, *(f"{count:,}" for count in row)] for name, row in zip(classes, actions.counts, strict=True))
    print_table(["True, decided", *actions.choices], rows)
    if missed := actions.missed_cancers:
        rows = ([name, f"{each.missed:,} of {each.n:,}", _shown(each.share)] for name, each in missed.items())
        print_table(["Missed cancers", "Images", "Share"], rows)
    rows = ([name, figure(a.total_cost, cost=True), _shown(a.saving, cost=True)] for name, a in actions.always.items())
    print_table(["Always", "Total cost", "The model saves"], rows)


def _shown(estimate: Estimate, cost: bool = False) -> str:
    limits = interval(estimate, cost)
    return figure(estimate.value, cost) + f" ({limits})" * bool(limits)
