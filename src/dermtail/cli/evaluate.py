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
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Break down by sex, age, site, skin-tone or any column; repeatable."),
    ] = None,
    keep_seen: Annotated[bool, Option("--keep-seen", help="Also score the images that the model has seen.")] = False,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Go on without the images that have no prediction, and list them.")
    ] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report.")] = None,
    images: Annotated[Path | None, Option(metavar="FOLDER", help="The images, for the report's pictures.")] = None,
    id_column: options.IdColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    encoding: options.Encoding = None,
    class_map: options.ClassMap = None,
    drop: options.Drop = None,
    json: options.Json = False,
) -> None:
    """Score predictions against the truth, with intervals."""
    from dermtail.cli.summaries import print_scores, print_subgroups
    from dermtail.pipeline.evaluate import evaluate

    scores = evaluate(
        predictions,
        truth,
        split=split,
        part=part,
        cost=cost,
        rewards=rewards,
        malignant=options.names(malignant),
        by=by or (),
        keep_seen=keep_seen,
        skip_bad=skip_bad,
        report=report,
        images=images,
        **options.reading(id_column, label_column, group_column, encoding, class_map, drop),
    )
    if json:
        print_json(scores.to_dict())
        return
    print_scores({"Scored": scores})
    if by:
        print_subgroups(scores)
    if report:
        say(f"Wrote {report}")
