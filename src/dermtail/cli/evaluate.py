from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dermtail.cli import options
from dermtail.cli.console import print_json, say


def evaluate(
    predictions: Annotated[Path, Argument(help="A table of predictions, from dermtail or any other tool.")],
    truth: Annotated[list[Path], Option(metavar="TABLE", help="A label table (repeatable), or folders by class.")],
    split: Annotated[Path | None, Option(metavar="FILE", help="Score only one part of this split.")] = None,
    part: Annotated[str | None, Option(metavar="NAME", help="train, val or test. Default: test.")] = None,
    cost: options.Cost = None,
    rewards: options.Rewards = None,
    malignant: options.Malignant = "",
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report.")] = None,
    images: Annotated[Path | None, Option(metavar="FOLDER", help="The images, for the report's pictures.")] = None,
    id_column: options.IdColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    json: options.Json = False,
) -> None:
    """Score predictions against the truth, with intervals."""
    from dermtail.cli.summaries import print_scores
    from dermtail.pipeline.evaluate import evaluate

    scores = evaluate(
        predictions,
        truth,
        split=split,
        part=part,
        cost=cost,
        rewards=rewards,
        malignant=options.names(malignant),
        report=report,
        images=images,
        id_column=id_column,
        label_column=label_column,
        group_column=group_column,
    )
    if json:
        print_json(scores.to_dict())
        return
    print_scores({"Scored": scores})
    if report:
        say(f"Wrote {report}")
