"""The three studies of training methods, which share their options."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from dermtail.cli import options
from dermtail.cli.console import print_json, say
from dermtail.errors import DermtailError

HELP = {
    "long-tail": "Compare every long-tail method with Lf then Lc, as in the first paper's Table 2.",
    "ablation": "Take Lf then Lc apart: its first stage, Lc's extra term, and delta.",
    "leakage": "Measure what a split by image adds to the scores of a split by lesion.",
}


def method_study(
    context: Context,
    images: Annotated[Path, Argument(help="The folder of images, or a SOURCES.toml.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="A new folder, or that of a study to resume.")],
    labels: options.Labels = None,
    split: Annotated[
        Path | None, Option(metavar="FILE", help="A table image,split. Default: a new split. Not for leakage.")
    ] = None,
    recipe: options.Recipe = None,
    overrides: options.Overrides = None,
    seeds: Annotated[int, Option(help="How often each method is trained.")] = 10,
    methods: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="Default: all for long-tail, the recipe's for leakage. Not for ablation."),
    ] = None,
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
    kind = str(context.info_name)
    if kind == "leakage" and (split or allow_leak):
        raise DermtailError("The leakage study makes its own splits. Leave out --split and --allow-leak.")
    if kind == "ablation" and methods:
        raise DermtailError("The ablation has its own methods. Leave out --methods, or use `study long-tail`.")
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import print_answer, print_table
    from dermtail.report.method_study import COLUMNS, RULES, answer, gain, spread
    from dermtail.studies import long_tail
    from dermtail.training.recipe import parse_override

    given: dict[str, Any] = {"split": split, "allow_leak": allow_leak, "methods": ",".join(methods or ())}
    with progress_bars() as progress:
        result = getattr(long_tail, f"study_{kind.replace('-', '_')}")(
            images,
            labels or (),
            out=out,
            seeds=seeds,
            recipe=recipe,
            settings=dict(map(parse_override, overrides or ())),
            duplicates=duplicates,
            skip_bad=skip_bad,
            overwrite=overwrite,
            device=device,
            ray=ray,
            progress=progress,
            **{name: value for name, value in given.items() if value},
            **options.reading(id_column, label_column, group_column, encoding, class_map, drop, where),
        )
    if json:
        print_json(result.to_dict())
        return
    print_answer(answer(result.table))
    for rule, title in RULES.items() if verbose else ():
        rows = result.table[result.table.decision == rule].to_dict("records")
        say(title)
        print_table(
            ["Method", "Balanced accuracy", "Gain"],
            (
                [row["method"], spread(row, COLUMNS[-1]), f"{gain(row)} on {row['against']}" if row["against"] else ""]
                for row in rows
            ),
        )
    say(f"Wrote {out}. The tiers and the figures are in {result.report}")
