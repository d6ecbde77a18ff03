from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dermtail.cli import options
from dermtail.cli.console import say


def predict(
    model: Annotated[Path, Argument(help="A model folder.")],
    inputs: Annotated[list[Path], Argument(help="Images, or folders of them.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the table of predictions.")],
    isic: Annotated[bool, Option("--isic", help="Write a submission for the ISIC challenge.")] = False,
    device: options.Device = "auto",
    precision: Annotated[
        str | None, Option(metavar="NAME", help="auto (bfloat16 where it is fast) or float32. Default: as trained.")
    ] = None,
) -> None:
    """Write each image's probabilities and decision."""
    from dermtail.cli.bars import progress_bars
    from dermtail.pipeline.predict import predict

    with progress_bars() as progress:
        predictions = predict(model, inputs, out=out, isic=isic, device=device, precision=precision, progress=progress)
    say(f"Wrote {out}. Images: {len(predictions):,}.")
