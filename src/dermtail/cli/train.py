import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dermtail.cli import options, scoring_options
from dermtail.cli.console import print_json
from dermtail.errors import DermtailError
from dermtail.notes import log


def train(
    images: Annotated[Path, Argument(help="The folder of images, a SOURCES.toml, or a table of embeddings.")],
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Where to write the model and its report.")] = None,
    labels: options.Labels = None,
    per: Annotated[
        str, Option(metavar="image|lesion", help="What one row is, in training, calibration, prediction and scoring.")
    ] = "image",
    modality: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that gives each image's kind, such as dermoscopic.")
    ] = None,
    metadata: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="An input beside the images: age, sex, site or any; repeatable."),
    ] = None,
    split: Annotated[Path | None, Option(metavar="FILE", help="A table image,split. Default: a new split.")] = None,
    hold_out: Annotated[
        list[str] | None, Option(metavar="SOURCE", help="Test on this whole source, and train on the rest; repeatable.")
    ] = None,
    recipe: options.Recipe = None,
    teacher: Annotated[
        Path | None, Option(metavar="MODEL", help="Distil this model, which was trained on the same data.")
    ] = None,
    overrides: options.Overrides = None,
    cost: options.Cost = None,
    rewards: options.Rewards = None,
    malignant: scoring_options.Malignant = None,
    refer: options.Refer = None,
    min_sensitivity: options.Floors = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the input, list the members with their memory, and stop.")
    ] = False,
    duplicates: options.Duplicates = None,
    skip_bad: options.SkipBad = False,
    allow_leak: options.AllowLeak = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an earlier model, and unfinished members with other settings.")
    ] = False,
    device: options.Device = "auto",
    ray: options.Ray = None,
    member: Annotated[
        str | None, Option(metavar="K|NAME", help="Train only this member, counted from 1, as a job of an array.")
    ] = None,
    title: Annotated[str | None, Option(metavar="TEXT", help="The report's title.")] = None,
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
    """Train networks, fuse and calibrate them, and write a model with its report."""
    if out is None and not dry_run:
        raise DermtailError("--out is missing. Give a new folder for the model.")
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import print_members, print_result
    from dermtail.pipeline.plan import plan
    from dermtail.pipeline.train import train
    from dermtail.training.distributed import is_secondary_rank
    from dermtail.training.recipe import parse_override

    request: dict[str, Any] = {
        "per": per,
        "modality": modality,
        "metadata": metadata or (),
        "split": split,
        "hold_out": hold_out or (),
        "recipe": recipe,
        "teacher": teacher,
        "settings": dict(map(parse_override, overrides or ())),
        "cost": cost,
        "rewards": rewards,
        "malignant": malignant or (),
        "refer": refer,
        "min_sensitivity": options.floors(min_sensitivity),
        "duplicates": duplicates,
        "skip_bad": skip_bad,
        **options.reading(id_column, label_column, group_column, encoding, class_map, drop, where),
        "allow_leak": allow_leak,
        "device": device,
        "ray": ray,
    }
    if dry_run or out is None:
        with progress_bars() as progress:
            planned = plan(images, labels or (), progress=progress, **request)
        if json:
            print_json(planned.to_dict())
        else:
            print_members(planned)
        return
    request |= {"out": out, "overwrite": overwrite, "title": title, "member": member}
    if is_secondary_rank():
        log.setLevel(logging.ERROR)
        train(images, labels or (), **request)
        return
    with progress_bars() as progress:
        result = train(images, labels or (), progress=progress, **request)
    if json:
        print_json(result.to_dict() if result else {"val": None, "test": None})
    elif result:
        print_result(result, verbose)
