from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from dermtail.cli import options
from dermtail.cli.console import say
from dermtail.cli.method_studies import HELP, method_study
from dermtail.cli.source_study import sources

study = Typer(no_args_is_help=True, help="Run the papers' experiments, or compare data sets.")
for name, text in HELP.items():
    study.command(name, help=text)(method_study)
study.command()(sources)


@study.command()
def fusion(
    members: options.Members,
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write the tables and the page.")],
    truth: options.MembersTruth = None,
    test: Annotated[
        list[Path] | None, Option(metavar="TABLES", help="The members' tables for the test rows, or a folder of them.")
    ] = None,
    split: options.MembersSplit = None,
    severity: Annotated[
        str | None, Option(metavar="CLASS,CLASS,...", help="Gravest first; needed unless the classes are ISIC's.")
    ] = None,
    step: Annotated[int, Option(help="Subsets have this many members, twice as many, and so on.")] = 8,
    draws: Annotated[int, Option(help="Random subsets of each size.")] = 100,
    seed: Annotated[int, Option(help="Another seed gives other subsets.")] = 0,
    balance: Annotated[bool, Option("--balance", help="Even out the classes, as the paper does.")] = False,
    auto: Annotated[bool, Option("--auto", help="Run the rule auto on every subset, which is slow.")] = False,
    overwrite: options.Overwrite = False,
    id_column: options.IdColumn = None,
    label_column: options.LabelColumn = None,
    group_column: options.GroupColumn = None,
    encoding: options.Encoding = None,
    class_map: options.ClassMap = None,
    drop: options.Drop = None,
    where: options.Where = None,
) -> None:
    """Compare the fusion rules on random subsets of members, as the CS-AF paper does."""
    from dermtail.cli.bars import progress_bars
    from dermtail.cli.summaries import print_answer, print_table
    from dermtail.report.fusion_study import answer
    from dermtail.studies.fusion import study_fusion

    with progress_bars() as progress:
        result = study_fusion(
            members,
            truth or (),
            out=out,
            test=test or (),
            split=split,
            severity=severity,
            step=step,
            draws=draws,
            seed=seed,
            balance=balance,
            auto=auto,
            overwrite=overwrite,
            progress=progress,
            **options.reading(id_column, label_column, group_column, encoding, class_map, drop, where),
        )
    rows = result.pool.to_dict("records")
    print_table(
        ["All members", "Correct", "Accuracy", "Cost under A", "Cost under B"],
        (
            [r["rule"], f"{r['correct']:,}", f"{r['accuracy']:.3f}", f"{r['cost_a']:,.0f}", f"{r['cost_b']:,.0f}"]
            for r in rows
        ),
    )
    print_answer(answer(result.pool))
    say(f"Wrote {out}. The intervals and plots are in {result.report}")
