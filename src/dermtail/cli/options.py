"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_COLUMNS = "When the columns can't be told by their names"

Labels = Annotated[
    list[Path] | None,
    Option("--labels", metavar="TABLE", help="A label table; repeat to join several. Default: one folder a class."),
]
IdColumn = Annotated[str | None, Option(metavar="NAME", help="The column of image ids.", rich_help_panel=_COLUMNS)]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="The column of classes.", rich_help_panel=_COLUMNS)]
GroupColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of patients or lesions.", rich_help_panel=_COLUMNS)
]
Cost = Annotated[
    str | None, Option(metavar="NAME|FILE", help="balanced (the default), accuracy, csaf-a, csaf-b, or a table.")
]
Rewards = Annotated[Path | None, Option(metavar="FILE", help="In place of --cost: a table in which higher is better.")]
Members = Annotated[list[Path], Argument(help="Tables of predictions, folders of them, or model folders.")]
MembersTruth = Annotated[list[Path] | None, Option(metavar="TABLE", help="The tables' labels; repeatable.")]
MembersSplit = Annotated[
    Path | None, Option(metavar="FILE", help="The split that the tables' members trained on: val fits, test scores.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result in --out.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Malignant = Annotated[str, Option(metavar="CLASS,...", help="The cancers, if they don't have ISIC's names.")]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
