from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dermtail.cli import options
from dermtail.cli.console import print_json, say


def split(
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the table image,split.")],
    images: Annotated[
        Path | None, Argument(help="The folder of images. With --labels it is optional, and finds duplicates.")
    ] = None,
    labels: options.Labels = None,
    by: Annotated[str, Option(metavar="UNIT", help="What stays on one side: auto, patient, lesion or image.")] = "auto",
    seed: Annotated[int, Option(help="Another seed gives another split.")] = 0,
    shares: Annotated[tuple[float, float, float], Option(metavar="TRAIN VAL TEST", help="The size of each set.")] = (
        0.8,
        0.1,
        0.1,
    ),
    duplicates: options.Duplicates = None,
    skip_bad: options.SkipBad = False,
    id_column: options.IdColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    encoding: options.Encoding = None,
    class_map: options.ClassMap = None,
    drop: options.Drop = None,
    where: options.Where = None,
    json: options.Json = False,
) -> None:
    """Divide images into training, validation and test sets."""
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import print_table
    from dermtail.pipeline.split import split

    reading = options.reading(id_column, label_column, group_column, encoding, class_map, drop, where)
    with progress_bars() as progress:
        made = split(
            images,
            labels or (),
            out=out,
            by=by,
            seed=seed,
            shares=shares,
            duplicates=duplicates,
            skip_bad=skip_bad,
            progress=progress,
            **reading,
        ).to_dict()
    if json:
        print_json(made)
        return
    columns = {**made["parts"], "all": made["classes"]}
    rows = ([name, *(f"{counts[name]:,}" for counts in columns.values())] for name in made["classes"])
    print_table(["Class", *columns], rows)
    say(f"Wrote {out}: {made['n']:,} images, split by {'image' if by == 'image' else made['unit']}.")
