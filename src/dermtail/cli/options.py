"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
Cost = Annotated[str, Option(metavar="NAME|FILE", help="balanced, accuracy, or a table of costs.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
