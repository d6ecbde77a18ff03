from pathlib import Path
from typing import Annotated

from typer import Option

from dermtail.cli.console import say


def demo(
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write the data and the model.")] = Path(
        "dermtail-demo"
    ),
) -> None:
    """Run the whole pipeline on synthetic lesions, with no download."""
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import print_scores
    from dermtail.pipeline.demo import demo

    with progress_bars() as progress:
        result = demo(out, progress=progress)
    print_scores({"Validation": result.val, "Test": result.test})
    say("These lesions are synthetic, so the figures say nothing about real skin.")
