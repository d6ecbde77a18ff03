import gc
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from dermtail.cli import options
from dermtail.cli.console import say

SOME_FAILED = 3


def predict(
    model: options.Model,
    inputs: Annotated[
        list[Path], Argument(help="Images or folders; or tables, of embeddings or of members' predictions.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the table of predictions.")],
    cases: Annotated[
        list[Path] | None,
        Option(
            metavar="TABLE", help="Each image's lesion, modality and metadata, if the model takes them; repeatable."
        ),
    ] = None,
    cost: options.OtherCost = None,
    rewards: options.Rewards = None,
    prevalence: options.Prevalence = None,
    coverage: Annotated[
        float | None, Option(metavar="P", help="Add conformal sets that hold the true class this often.")
    ] = None,
    min_sensitivity: options.Floors = None,
    isic: Annotated[bool, Option("--isic", help="Write a submission for the ISIC challenge.")] = False,
    explain: Annotated[Path | None, Option(metavar="DIR", help="Write a heat map for each image here.")] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page with the pictures and heat maps, sorted by risk.")
    ] = None,
    similar: Annotated[int, Option(metavar="N", help="Show the N most alike labelled images in the report.")] = 0,
    class_map: options.ClassMap = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    precision: options.Precision = None,
    ray: options.Ray = None,
) -> None:
    """Write each image's or lesion's probabilities and decision. The exit status is 3 if some images can't be used."""
    gc.set_threshold(20_000)  # The imports make many objects, and no garbage.
    from dermtail.cli.bars import progress_bars
    from dermtail.pipeline.predict import predict
    from dermtail.predictions.summary import summary_of

    with progress_bars() as progress:
        predictions = predict(
            model,
            inputs,
            out=out,
            cases=cases or (),
            cost=cost,
            rewards=rewards,
            prevalence=prevalence,
            coverage=coverage,
            min_sensitivity=options.floors(min_sensitivity),
            isic=isic,
            explain=explain,
            report=report,
            similar=similar,
            class_map=options.renames(class_map),
            encoding=encoding or (),
            device=device,
            precision=precision,
            ray=ray,
            progress=progress,
        )
    text = f"Wrote {out}. {predictions.per.capitalize()}s: {len(predictions):,}."
    if predictions.failures:
        text += f" Unreadable: {len(predictions.failures):,}."
    if explain is not None:
        text += f" Heat maps: {explain}."
    if report is not None:
        text += f" Report: {report}."
    for line in (text, *summary_of(predictions)):
        say(line)
    if predictions.failures:
        raise Exit(SOME_FAILED)
