from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dermtail.cli import options
from dermtail.cli.console import print_json, say


def audit(
    images: Annotated[
        Path | None, Argument(help="The folder of images. Without it, only the tables are checked.")
    ] = None,
    labels: options.Labels = None,
    split: Annotated[Path | None, Option(metavar="FILE", help="A table image,split to check for leaks.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where to write the page of pictures and pairs.csv.")
    ] = None,
    backbone: Annotated[
        str, Option(metavar="NAME", help="A network that proposes further near-duplicates; none needs no download.")
    ] = "facebook/dinov2-small",
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    ray: options.Ray = None,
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
    """Find missing and unreadable images, copies, near-duplicates, conflicting labels and leaks."""
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import print_audit
    from dermtail.pipeline.audit import audit

    with progress_bars() as progress:
        result = audit(
            images,
            labels or (),
            split=split,
            out=out,
            backbone=backbone,
            overwrite=overwrite,
            device=device,
            ray=ray,
            progress=progress,
            **options.reading(id_column, label_column, group_column, encoding, class_map, drop, where),
        )
    if json:
        print_json(result.to_dict())
        return
    print_audit(result, images is not None, verbose)
    if out is None:
        say("--json lists everything. --out FOLDER writes a page of pictures, and the pairs for split and train.")
    else:
        say(f"Wrote {out / 'report.html'}. To use your verdicts in pairs.csv, give split or train --duplicates {out}")
