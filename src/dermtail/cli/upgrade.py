from pathlib import Path
from typing import Annotated

from typer import Option

from dermtail.cli import options


def upgrade(
    model: options.Model,
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write the new model.")],
    overwrite: options.Overwrite = False,
) -> None:
    """Turn an earlier release's model into one that holds nothing of a patient."""
    from dermtail.cli.summaries import say_written
    from dermtail.pipeline.upgrade import upgrade

    say_written(upgrade(model, out=out, overwrite=overwrite))
