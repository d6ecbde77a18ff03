from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dermtail.cli import options
from dermtail.cli.console import say


def choose(
    model: options.Model,
    inputs: Annotated[list[Path], Argument(help="The unlabelled images or folders, as for predict.")],
    count: Annotated[int, Option(metavar="N", help="How many lesions to draw.")],
    out: Annotated[Path, Option(metavar="SHEET", help="A new CSV file or, with the pictures, an .xlsx file.")],
    cases: Annotated[
        list[Path] | None, Option(metavar="TABLE", help="Each image's lesion, patient and metadata; repeatable.")
    ] = None,
    labels: Annotated[
        list[Path] | None, Option(metavar="TABLE", help="An earlier round's sheet, to leave out; repeatable.")
    ] = None,
    seed: Annotated[int, Option(help="Another seed gives another draw.")] = 0,
    device: options.Device = "auto",
    precision: options.Precision = None,
    id_column: options.IdColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    encoding: options.Encoding = None,
    where: options.Where = None,
) -> None:
    """Draw the lesions to label, whole patients together, and write a sheet to fill in."""
    from dermtail.cli.bars import progress_bars
    from dermtail.pipeline.choose import choose

    with progress_bars() as progress:
        sheet = choose(
            model,
            inputs,
            count=count,
            out=out,
            cases=cases or (),
            labels=labels or (),
            seed=seed,
            device=device,
            precision=precision,
            progress=progress,
            **options.reading(id_column, label_column, group_column, encoding, None, None, where),
        )
    say(f"Wrote {out}: {sheet.lesions:,} of {sheet.candidates:,} lesions, in {len(sheet.rows):,} images.")
    say(f"They are drawn at random, each with a chance of {sheet.chance:.1%}, so they show the clinic's prevalence.")
    say("Next, fill in 'label' in every row, and give every round's sheet to `dermtail adapt --labels`.")
