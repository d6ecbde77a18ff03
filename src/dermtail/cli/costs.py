from pathlib import Path
from typing import Annotated

from typer import Option

from dermtail.cli.console import say


def costs(
    severity: Annotated[str, Option(metavar="CLASS,CLASS,...", help="The classes, from gravest to mildest.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the table.")],
    matrix: Annotated[str, Option(metavar="a|b", help="CS-AF's matrix A, or its opposite, B.")] = "a",
) -> None:
    """Make a cost table from an order of severity, by CS-AF's rule."""
    from dermtail.cli.summaries import print_table
    from dermtail.pipeline.costs import costs

    table = costs(severity, out=out, matrix=matrix)
    print_table(["True, decided", *table.columns], (list(map(str, row)) for row in table.itertuples()))
    say(f"Wrote {out}. It is a starting point to edit, not clinical advice.")
