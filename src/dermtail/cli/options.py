"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dermtail.errors import DermtailError

_COLUMNS = "Reading the tables"

Labels = Annotated[
    list[Path] | None,
    Option("--labels", metavar="TABLE", help="A label table; repeat to join several. Default: one folder a class."),
]
IdColumn = Annotated[str | None, Option(metavar="NAME", help="The column of image ids.", rich_help_panel=_COLUMNS)]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="The column of classes.", rich_help_panel=_COLUMNS)]
GroupColumn = Annotated[
    str | None, Option(metavar="NAME", help="The column of patients or lesions.", rich_help_panel=_COLUMNS)
]
Encoding = Annotated[
    list[str] | None,
    Option(
        metavar="NAME|FILE=NAME",
        help="The encoding of the label, cost and prevalence tables, or of any one table. Default: UTF-8.",
        rich_help_panel=_COLUMNS,
    ),
]
ClassMap = Annotated[
    list[str] | None,
    Option(
        "--map",
        metavar="OLD=NEW",
        help="Rename a class, or merge it into another; repeatable.",
        rich_help_panel=_COLUMNS,
    ),
]
Drop = Annotated[
    list[str] | None, Option(metavar="CLASS", help="Leave out a class's images; repeatable.", rich_help_panel=_COLUMNS)
]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN=VALUE", help="Keep only the rows that match; != negates; repeatable.", rich_help_panel=_COLUMNS
    ),
]
Duplicates = Annotated[
    Path | None,
    Option(
        metavar="FILE|FOLDER", help="An audit's pairs.csv, to add or overrule near-duplicates; none skips the search."
    ),
]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without missing or unreadable images, and list them.")]
AllowLeak = Annotated[bool, Option("--allow-leak", help="Accept a split with a lesion on two sides.")]
Recipe = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="A recipe's name, or a TOML file. Default: best on a GPU, else quick."),
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe; repeatable.")
]
Cost = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="cancer-first (the default), balanced, accuracy, macro-f1, csaf-a/b, or a table."),
]
Rewards = Annotated[Path | None, Option(metavar="FILE", help="In place of --cost: a table in which higher is better.")]
Refer = Annotated[
    float | None, Option(metavar="SENSITIVITY", help="The share of all cancers to be referred. Default: 0.95.")
]
Floors = Annotated[list[str] | None, Option(metavar="CLASS=P", help="Find at least this share of a class; repeatable.")]
Members = Annotated[list[Path], Argument(help="Tables of predictions, folders of them, or model folders.")]
MembersTruth = Annotated[list[Path] | None, Option(metavar="TABLE", help="The tables' labels; repeatable.")]
MembersSplit = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="The split that the members were trained on. Its val set fits the fusion, and its test set scores it.",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result in --out.")]
Model = Annotated[
    Path, Argument(help="A model folder, a name from `dermtail models`, or hf-hub:OWNER/NAME[@REVISION].")
]
OtherCost = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="Decide by other costs: cancer-first, balanced, accuracy, macro-f1 or a table."),
]
Prevalence = Annotated[
    Path | None,
    Option(metavar="FILE|SOURCE", help="The new images' prevalence: a table class,prevalence, or a source's name."),
]
Precision = Annotated[
    str | None,
    Option(metavar="NAME", help="auto (16 bits where that is fast), float32 or float16. Default: as trained."),
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread the work over a Ray cluster, such as 'auto'. Needs the extra 'cluster'."),
]
Verbose = Annotated[bool, Option("--verbose", help="Also print the tables behind the answer.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def renames(texts: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        if text.count("=") != 1:
            raise DermtailError(
                f"--map {text}: write it as OLD=NEW, such as AK=AKIEC, and repeat --map for each class."
            )
        old, new = (name.strip() for name in text.split("="))
        if any(old.casefold() == earlier.casefold() and new != found[earlier] for earlier in found):
            raise DermtailError(f"--map gives '{old}' two new names. Keep one.")
        found[old] = new
    return found


def floors(texts: list[str] | None) -> dict[str, float] | None:
    found = {}
    for text in texts or ():
        name, _, level = text.rpartition("=")
        try:
            found[name] = float(level)
        except ValueError as error:
            raise DermtailError(f"--min-sensitivity {text}: write it as CLASS=P, such as MEL=0.95.") from error
    return found or None


def reading(
    id_column: str | None,
    label_column: str | None,
    group_column: str | None,
    encoding: list[str] | None,
    class_map: list[str] | None,
    drop: list[str] | None,
    where: list[str] | None,
) -> dict[str, Any]:
    """The options for reading tables, as the library takes them."""
    columns = {"id_column": id_column, "label_column": label_column, "group_column": group_column}
    rows = {"class_map": renames(class_map), "drop": drop or (), "where": where or ()}
    return {**columns, "encoding": encoding or (), **rows}
