from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dermtail.cli.console import say
from dermtail.data.download.published import HOST


def download(
    name: Annotated[str, Argument(help="isic2018, isic2019 or milk10k.")],
    folder: Annotated[Path, Argument(help="A new folder, or that of an unfinished download.")],
    mirror: Annotated[
        str, Option(metavar="URL", help="A host with the same files, under 2018/, 2019/ and milk10k/.")
    ] = HOST,
) -> None:
    """Download a public training set. All are for non-commercial use only (CC BY-NC 4.0)."""
    from dermtail.cli.bars import progress_bars
    from dermtail.pipeline.download import download

    with progress_bars() as progress:
        download(name, folder, mirror=mirror, progress=progress)
    say(f"{folder} is ready. `dermtail train` takes it with no --labels.")
