"""The options that say how to read a user's tables, which several commands share."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from dermtail.data.labels.class_map import ClassMap
from dermtail.data.labels.where import Where, parse_where
from dermtail.data.names import as_names
from dermtail.data.tables.encodings import parse_encodings
from dermtail.data.tables.frames import TableInput, TablePlace, as_table
from dermtail.data.tables.table import Table, read_table


class ReadingOptions(TypedDict, total=False):
    """The keywords that say how to read label tables. Every function with `**options` takes them.

    Attributes:
        id_column: The column of image ids. By default it is found by its name, as are the next two.
        label_column: The column of classes.
        group_column: The column of patients or lesions.
        encoding: The tables' text encoding, such as `"cp1252"`, or `"FILE=NAME"` for one table. The default is UTF-8.
        class_map: Classes to rename or merge, as in `{"AK": "AKIEC"}`. This is `--map`.
        drop: Classes whose images are left out.
        where: The rows to keep: `"COLUMN=VALUE"`, `"COLUMN!=VALUE"`, a list of those, or a dictionary of values by
            column.
    """

    id_column: str | None
    label_column: str | None
    group_column: str | None
    encoding: str | Sequence[str]
    class_map: Mapping[str, str] | None
    drop: str | Sequence[str]
    where: Where


class Reading:
    """``ReadingOptions``, checked. A column that is ``None`` is found by its name."""

    def __init__(
        self,
        *,
        id_column: str | None = None,
        label_column: str | None = None,
        group_column: str | None = None,
        encoding: str | Sequence[str] = (),
        class_map: Mapping[str, str] | None = None,
        drop: str | Sequence[str] = (),
        where: Where = (),
    ) -> None:
        self.id_column, self.label_column, self.group_column = id_column, label_column, group_column
        self.encodings = parse_encodings(encoding)
        self.class_map = ClassMap(class_map or {}, as_names(drop))
        self.where = parse_where(where)
        self._tables: dict[TablePlace, Table] = {}

    def tables(self, paths: Sequence[TableInput]) -> list[Table]:
        """Each label table is read once: it may come through a pipe."""
        places = [as_table(path, "labels") for path in paths]
        for path in places:
            if path not in self._tables:
                self._tables[path] = read_table(path, self.encodings, typed=True)
        return [self._tables[path] for path in places]
