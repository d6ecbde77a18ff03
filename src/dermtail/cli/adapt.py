from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dermtail.cli import options
from dermtail.cli.console import print_json
from dermtail.cli.scoring_options import Malignant


def adapt(
    model: options.Model,
    images: Annotated[
        list[Path], Argument(help="The folder of local images; or the tables that the model predicts from.")
    ],
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write the new model and its report.")],
    labels: options.Labels = None,
    cost: options.OtherCost = None,
    rewards: options.Rewards = None,
    malignant: Malignant = None,
    refer: options.Refer = None,
    min_sensitivity: options.Floors = None,
    duplicates: options.Duplicates = None,
    skip_bad: options.SkipBad = False,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    precision: options.Precision = None,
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
    """Fit a model to your clinic, from a few hundred of its labelled images."""
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import note_malignant, print_answer, print_comparison_tables, say_written, show
    from dermtail.pipeline.adapt import adapt
    from dermtail.report.adaptation import ways
    from dermtail.report.answers import of_adaptation

    with progress_bars() as progress:
        result = adapt(
            model,
            images,
            labels or (),
            out=out,
            cost=cost,
            rewards=rewards,
            malignant=malignant or (),
            refer=refer,
            min_sensitivity=options.floors(min_sensitivity),
            duplicates=duplicates,
            skip_bad=skip_bad,
            overwrite=overwrite,
            device=device,
            precision=precision,
            progress=progress,
            **options.reading(id_column, label_column, group_column, encoding, class_map, drop, where),
        )
    if json:
        note_malignant(result.after)
        print_json(result.to_dict())
        return
    if verbose:
        print_comparison_tables({"Before": result.before, "After": result.after}, {"After": result.differences})
        show(ways(result.trials, result.way))
        print_answer([result.reason, result.outlook])
    print_answer(of_adaptation(result.before, result.after, result.differences, result.reason, result.outlook))
    say_written(result.model)
