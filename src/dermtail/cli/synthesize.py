from pathlib import Path
from typing import Annotated

from typer import Option

from dermtail.cli.console import say


def synthesize(
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write the images and labels.")] = Path("synthetic"),
) -> None:
    """Draw synthetic lesions from two clinics, to practise on."""
    from dermtail.cli.bars import progress_bars
    from dermtail.pipeline.synthesize import synthesize

    with progress_bars() as progress:
        synthesize(out, progress=progress)
    say(f"Wrote {out}. Its lesions are synthetic, so figures from them say nothing about real skin.")
