from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dermtail.cli import options, scoring_options
from dermtail.cli.console import print_json, say


def sources(
    sources: Annotated[Path, Argument(help="A SOURCES.toml that lists two or more data sets.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="A new folder, or that of a study to resume.")],
    split: Annotated[Path | None, Option(metavar="FILE", help="A table image,split. Default: a new split.")] = None,
    recipe: options.Recipe = None,
    overrides: options.Overrides = None,
    malignant: scoring_options.Malignant = None,
    duplicates: options.Duplicates = None,
    skip_bad: options.SkipBad = False,
    allow_leak: options.AllowLeak = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Discard the study in --out, and start again.")] = False,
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
    """Train on each source and on all together, and score every model on each source."""
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import print_answer, show
    from dermtail.report.source_study import answer, balanced_accuracy, gains
    from dermtail.studies.sources import study_sources
    from dermtail.training.recipe import parse_override

    with progress_bars() as progress:
        result = study_sources(
            sources,
            out=out,
            split=split,
            recipe=recipe,
            settings=dict(map(parse_override, overrides or ())),
            malignant=malignant or (),
            duplicates=duplicates,
            skip_bad=skip_bad,
            allow_leak=allow_leak,
            overwrite=overwrite,
            device=device,
            ray=ray,
            progress=progress,
            **options.reading(id_column, label_column, group_column, encoding, class_map, drop, where),
        )
    if json:
        print_json(result.to_dict())
        return
    print_answer(answer(result.entries, result.titles))
    for part, title in result.titles.items() if verbose else ():
        for table in (balanced_accuracy(result.entries, part), gains(result.entries, part)):
            say(f"{title}: {table.title.lower()}")
            show(table)
    say(f"Wrote {out}. The missed cancers and each class are in {result.report}")
