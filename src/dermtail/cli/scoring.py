"""``evaluate`` and ``compare``, which take the same options."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import dermtail
from dermtail.cli import options, scoring_options
from dermtail.cli.console import print_json, say
from dermtail.errors import DermtailError


def _command(name: str, summary: str, argument: Any) -> Callable[..., None]:
    def command(
        predictions: argument,
        truth: scoring_options.Truth,
        split: scoring_options.Split = None,
        part: scoring_options.Part = None,
        cost: scoring_options.Cost = None,
        rewards: options.Rewards = None,
        malignant: scoring_options.Malignant = None,
        refer: options.Refer = None,
        by: scoring_options.By = None,
        per: scoring_options.Per = "image",
        allow_leak: options.AllowLeak = False,
        keep_seen: scoring_options.KeepSeen = False,
        skip_bad: scoring_options.SkipBad = False,
        report: scoring_options.Report = None,
        images: scoring_options.Images = None,
        figures: scoring_options.Figures = None,
        supplement: scoring_options.Supplement = False,
        readers: scoring_options.Readers = None,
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
        if readers and name == "compare":
            raise DermtailError("Readers are set beside one model at a time. Give --readers to `dermtail evaluate`.")
        from dermtail.cli import summaries
        from dermtail.cli.bars import progress_bars

        with progress_bars() as progress:
            result = getattr(dermtail, name)(
                predictions,
                truth,
                split=split,
                part=part,
                cost=cost,
                rewards=rewards,
                malignant=malignant or (),
                refer=refer,
                by=by or (),
                per=per,
                allow_leak=allow_leak,
                keep_seen=keep_seen,
                skip_bad=skip_bad,
                report=report,
                images=images,
                figures=figures,
                supplement=supplement,
                **({"readers": readers} if readers else {}),
                progress=progress,
                **options.reading(id_column, label_column, group_column, encoding, class_map, drop, where),
            )
        scores = result if name == "evaluate" else next(iter(result.models.values()))
        if json:
            summaries.note_malignant(scores)
            print_json(result.to_dict())
            return
        if name == "evaluate":
            summaries.print_scores({"Scored": scores}, verbose, with_subgroups=bool(by))
        else:
            summaries.print_comparison(result.models, result.differences, verbose, with_subgroups=bool(by))
        if written := [str(path) for path in (report, figures) if path]:
            say(f"Wrote {' and '.join(written)}")
        elif not verbose:
            say("--verbose prints the tables, and --report FILE.html writes them with their plots.")

    command.__name__, command.__doc__ = name, summary
    return command


evaluate = _command(
    "evaluate",
    "Score predictions against the truth, with intervals.",
    Annotated[Path, Argument(help="A table of predictions, from dermtail or any other tool.")],
)
compare = _command(
    "compare",
    "Compare models on the same images, with paired differences and their intervals.",
    Annotated[list[Path], Argument(help="Two or more tables of predictions; the first is the reference.")],
)
