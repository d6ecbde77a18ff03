from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dermtail.cli import options
from dermtail.cli.console import print_json, say


def train(
    images: Annotated[Path, Argument(help="The folder of images.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write the model and its report.")],
    labels: options.Labels = None,
    split: Annotated[Path | None, Option(metavar="FILE", help="A table image,split. Default: a new split.")] = None,
    recipe: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="A recipe's name, or a TOML file. Default: standard on a GPU, else quick."),
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe; repeatable.")
    ] = None,
    cost: options.Cost = "balanced",
    allow_leak: Annotated[bool, Option("--allow-leak", help="Accept a split with a lesion on two sides.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier model in --out.")] = False,
    device: options.Device = "auto",
    title: Annotated[str | None, Option(metavar="TEXT", help="The report's title.")] = None,
    id_column: options.IdColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    json: options.Json = False,
) -> None:
    """Train networks, fuse and calibrate them, and write a model with its report."""
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import print_scores
    from dermtail.pipeline.train import train
    from dermtail.training.recipe import parse_override

    with progress_bars() as progress:
        result = train(
            images,
            labels or (),
            out=out,
            split=split,
            recipe=recipe,
            settings=dict(map(parse_override, overrides or ())),
            cost=cost,
            id_column=id_column,
            label_column=label_column,
            group_column=group_column,
            allow_leak=allow_leak,
            overwrite=overwrite,
            device=device,
            title=title,
            progress=progress,
        )
    if json:
        print_json(result.to_dict())
        return
    print_scores({"Held out": result.val, "Test": result.test})
    say(f"Wrote the model {out}. Its report is {result.report}")
