"""Options of the commands that score predictions."""

from pathlib import Path
from typing import Annotated

from typer import Option

Truth = Annotated[list[Path], Option(metavar="TABLE", help="A label table (repeatable), or folders by class.")]
Split = Annotated[Path | None, Option(metavar="FILE", help="Score only one set of this split.")]
Part = Annotated[str | None, Option(metavar="NAME", help="train, val or test. Default: test.")]
Malignant = Annotated[
    list[str] | None,
    Option(metavar="CLASS,...", help="All the cancers among the classes; repeatable. Default: by the tables or names."),
]
By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Break down by sex, age, site, skin-tone or any column; repeatable."),
]
Per = Annotated[
    str, Option(metavar="image|lesion", help="With lesion, average each lesion's images and score it once.")
]
KeepSeen = Annotated[bool, Option("--keep-seen", help="Also score the images that a model has seen.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without the images that have no prediction, and list them.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report.")]
Images = Annotated[Path | None, Option(metavar="FOLDER", help="The images, for the report's pictures.")]
Figures = Annotated[
    Path | None, Option(metavar="FOLDER", help="Also write a paper's figures and tables, and a draft of its methods.")
]
Supplement = Annotated[bool, Option("--supplement", help="Add every plot and table of the report to --figures.")]
Readers = Annotated[
    Path | None, Option(metavar="TABLE", help="For evaluate: people's decisions, to set beside the model's.")
]
Cost = Annotated[
    str | None, Option(metavar="NAME|FILE", help="balanced (the default), accuracy, csaf-a/b, or a table.")
]
