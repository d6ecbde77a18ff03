from pathlib import Path
from typing import Annotated

from typer import Option

from dermtail.cli import options
from dermtail.cli.console import print_json
from dermtail.cli.scoring_options import Malignant


def fuse(
    members: options.Members,
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write the model and its report.")],
    truth: options.MembersTruth = None,
    split: options.MembersSplit = None,
    cost: options.Cost = None,
    rewards: options.Rewards = None,
    malignant: Malignant = None,
    refer: options.Refer = None,
    min_sensitivity: options.Floors = None,
    rule: Annotated[str, Option(metavar="NAME", help="auto, cs-af, af, average or vote.")] = "auto",
    overwrite: options.Overwrite = False,
    id_column: options.IdColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    encoding: options.Encoding = None,
    class_map: options.ClassMap = None,
    drop: options.Drop = None,
    where: options.Where = None,
    verbose: options.Verbose = False,
    json: options.Json = False,
) -> None:
    """Fuse any tool's predictions, or dermtail's models, into one calibrated model."""
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import print_result
    from dermtail.pipeline.fuse import fuse

    with progress_bars() as progress:
        result = fuse(
            members,
            truth or (),
            out=out,
            split=split,
            cost=cost,
            rewards=rewards,
            malignant=malignant or (),
            refer=refer,
            min_sensitivity=options.floors(min_sensitivity),
            rule=rule,
            overwrite=overwrite,
            progress=progress,
            **options.reading(id_column, label_column, group_column, encoding, class_map, drop, where),
        )
    if json:
        print_json(result.to_dict())
    else:
        print_result(result, verbose)
