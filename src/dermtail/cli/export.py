from pathlib import Path
from typing import Annotated

from typer import Option

from dermtail.cli import options
from dermtail.cli.console import say
from dermtail.files import in_units


def export(
    model: options.Model,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the ONNX file.")],
    cost: options.OtherCost = None,
    rewards: options.Rewards = None,
    prevalence: options.Prevalence = None,
    encoding: options.Encoding = None,
) -> None:
    """Write the whole model as one ONNX file."""
    from dermtail.cli.bars import progress_bars
    from dermtail.pipeline.export import export

    with progress_bars() as bars:
        export(
            model, out=out, cost=cost, rewards=rewards, prevalence=prevalence, encoding=encoding or (), progress=bars
        )
    say(f"Wrote {out} ({in_units(out.stat().st_size)}).")
