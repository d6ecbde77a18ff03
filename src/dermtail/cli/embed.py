from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from dermtail.cli import options
from dermtail.cli.console import say
from dermtail.cli.predict import SOME_FAILED


def embed(
    model: Annotated[str, Argument(metavar="MODEL|BACKBONE", help="A model folder, or any backbone of a recipe.")],
    inputs: Annotated[list[Path], Argument(help="Images or folders.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the table, as .npz or .csv.")],
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="For a backbone: its size, layers, weights or the like; repeatable."),
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = None,
    ray: options.Ray = None,
) -> None:
    """Write each image's features, as a table that train, adapt and predict take in place of images."""
    from dermtail.cli.bars import progress_bars
    from dermtail.pipeline.embed import embed
    from dermtail.training.recipe import parse_override

    settings = dict(map(parse_override, overrides or ()))
    with progress_bars() as progress:
        result = embed(
            model, inputs, out=out, settings=settings, device=device, precision=precision, ray=ray, progress=progress
        )
    say(f"Wrote {out}. Images: {len(result):,}, of {result.values.shape[1]:,} numbers each.")
    if result.failures:
        raise Exit(SOME_FAILED)
