"""The one reader and writer of tables. Every cell is text until a caller asks for numbers."""

import csv
import io
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from dermtail import notes
from dermtail.checksums import Stored
from dermtail.data.arrays import Floats
from dermtail.data.names import IMAGE_SUFFIXES, among, column_key, id_keys, name_key
from dermtail.data.tables.encodings import UTF8, Encodings
from dermtail.data.tables.frames import NamedFrame, TableInput, TablePlace, as_table, cell_text, with_index
from dermtail.data.tables.workbooks import count_tags, sheet_rows
from dermtail.errors import DermtailError, listing
from dermtail.files import new_file

ID_COLUMNS = ("image", "image_id", "image_name", "isic_id", "img_id", "img", "filename", "file", "image_path", "path")

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MOST_ROWS = 5_000_000

_SAMPLE_ROWS = 50
_HEADINGS = set(map(column_key, (*ID_COLUMNS, "id", "lesion_id", "class")))
# A spreadsheet runs a cell that starts like this. One leading apostrophe disarms it, and reading takes that off again.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER_START = re.compile(r"[-+−]?[.,]?\d")
_AMOUNT = re.compile(r"(\W{1,3}|[A-Za-z]{1,3}\W{1,2}|[A-Z]{3})\d[\d.,' ]*\D{0,4}")  # $300, EUR 300, (300), ~300
# In the commoner languages of Excel, and in LibreOffice. A row of hashes is a cell that was too narrow.
_SPREADSHEET_ERROR = re.compile(r"#(N/[ADB]|NV|Н/Д|SAKNAS|YOK|[^\s#]+[!?]|##+|GETTING_DATA)|Err:\d{3}", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(total[es]?|totaal|sum|summ[ae]|gesamt|итого)( (images|lesions|cases|patients))? ?([:(=].*)?",
    re.IGNORECASE,
)
_ROUNDED = re.compile(r"\d([.,]\d+)?[Ee]\+\d+")

# Tuples of text, unlike lists, are not searched again at every garbage collection.
Row = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    """``cells`` holds stripped text, indexed by the row's number in the file, or its position in a data frame.

    Only a text file has a ``delimiter``.
    """

    path: TablePlace
    cells: pd.DataFrame
    delimiter: str = ","

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def matching(self, names: Iterable[str]) -> list[str]:
        """The columns that go by one of these names, in the order of the names."""
        return [column for name in names for column in self.columns if column_key(column) == column_key(name)]

    def column(self, name: str) -> str:
        if found := self.matching([name]):
            return found[0]
        raise DermtailError(f"{self.path} has no column '{name}'. Its columns are: {listing(self.columns, 30)}.")

    def id_column(self, name: str | None = None) -> str | None:
        """The column that names the images, if there is one."""
        return next(iter(self.matching([name] if name else (*ID_COLUMNS, "id"))), None)

    def key_column(self) -> str:
        """In a table with one row an image: the column that names the images, else the first."""
        return self.id_column() or self.columns[0]

    def number_columns(self) -> list[str]:
        """The columns with a number anywhere in them. The others are names or remarks."""
        return [name for name in self.columns if any(map(_NUMBER_START.match, np.asarray(self.cells[name])))]

    def by_class(self, classes: Sequence[str]) -> tuple[list[str], list[str]]:
        """In a table with one row a class: the rows' names, and the columns of numbers. The others are named."""
        named = {name: sum(among(classes, self.cells[name].tolist())) for name in self.columns}
        side = max(named, key=named.__getitem__)
        amounts = [name for name in self.columns if self.cells[name].map(_AMOUNT.fullmatch).notna().mean() >= 0.5]
        numbers = {*self.number_columns(), *amounts} - {side}
        if others := [name for name in self.columns if name not in numbers and name != side]:
            notes.warn(f"{self.path.name} has no numbers under {listing(others)}, so that is ignored.")
        return self.filled(side), [name for name in self.columns if name in numbers]

    def names(self, column: str) -> "pd.Series[str]":
        """A column of ids. Long ones that a spreadsheet took for numbers are refused: they may have run together."""
        cells = self.cells[column]
        if "+" in "".join(cells.tolist()) and len(rounded := cells[cells.map(_ROUNDED.fullmatch).notna()]):
            raise DermtailError(
                f"{self.path}, row {rounded.index[0]}: '{rounded.iloc[0]}' under '{column}' is an id that a "
                "spreadsheet has rounded, so different ones may now be equal. Take them from their source again, "
                "into a column of text."
            )
        return cells

    def filled(self, column: str) -> list[str]:
        """A column in which no cell may be empty."""
        if len(empty := self.cells.index[self.cells[column] == ""]):
            raise DermtailError(f"{self.path}, row {listing(empty)}: '{column}' is empty. Fill it in or drop the row.")
        return self.names(column).tolist()

    def unique_ids(self) -> list[str]:
        """The image ids of a table that has one row an image."""
        ids = self.filled(self.key_column())
        first: dict[tuple[str, ...], int] = {}
        for row, image, key in zip(self.cells.index.tolist(), ids, id_keys(ids), strict=True):
            if (earlier := first.setdefault(key, row)) != row:
                raise DermtailError(
                    f"{self.path}, rows {earlier} and {row}: both are '{image}'. Give each image one row."
                )
        return ids

    def numbers(self, columns: Sequence[str], may_be_thousands: bool = False) -> Floats:
        """Finite numbers, ``[row, column]``, written with a decimal point or a decimal comma.

        If they ``may_be_thousands``, ``6.705`` among whole numbers is refused.
        """
        cells = self.cells[list(columns)].to_numpy().ravel().tolist()

        def fault(at: int, text: str) -> DermtailError:
            row, column = divmod(at, len(columns))
            return DermtailError(f"{self.path}, row {self.cells.index[row]}, '{columns[column]}': '{cells[at]}' {text}")

        text = "".join(cells)
        for mark in ",." if self.delimiter == ";" or (may_be_thousands and any(map(str.isdigit, cells))) else ",":
            if mark in text and all(_MAYBE_THOUSANDS.fullmatch(cell) for cell in cells if mark in cell):
                at = next(at for at, cell in enumerate(cells) if mark in cell)
                raise fault(at, "could be thousands or a decimal. Write it as 1000, or as 1.0.")
        plain = [cell.replace("−", "-").replace(",", ".") for cell in cells] if "," in text or "−" in text else cells
        values = np.fromiter(map(_number, plain), float, len(plain))
        if not (finite := np.isfinite(values)).all():
            raise fault(int(finite.argmin()), "is not a number. Write a plain number there.")
        return values.reshape(-1, len(columns))


def read_table(
    given: TableInput, encodings: Encodings = UTF8, typed: bool = False, may_be_empty: bool = False
) -> Table:
    """Read the first sheet of an ``.xlsx`` file, or text divided by commas, semicolons or tabs.

    Titles above the header, empty rows and columns, and spaces around cells are ignored.
    """
    path = as_table(given, "this table")
    if isinstance(path, NamedFrame):
        return _cleaned(Table(path, _frame_cells(path, may_be_empty), ""), typed)
    if path.suffix.lower() in (".xls", ".xlsb", ".xlsm", ".ods", ".numbers"):
        raise DermtailError(f"{path} is a kind of workbook that dermtail can't read. Save it as .xlsx or as CSV.")
    encoding = encodings.of(path, typed)
    try:
        is_sheet = path.suffix.lower() == ".xlsx"
        if is_sheet and count_tags(path, rb"</(?:\w+:)?row>") > MOST_ROWS + 1:
            raise _too_long(path)
        rows, delimiter = (sheet_rows(path), "") if is_sheet else _text_rows(path, encoding)
    except UnicodeError as error:
        raise DermtailError(
            f"{path} is not {encoding.upper()} text. Save it as 'CSV UTF-8' or as .xlsx, or name its encoding, as in "
            f"--encoding {'' if typed and encoding == 'utf-8' else f'{path}='}cp1252."
        ) from error
    except OSError as error:
        raise DermtailError(f"Cannot read the table {path}: {error.strerror or error}. Check the path.") from error
    except (csv.Error, BadZipFile, KeyError, ValueError, SyntaxError, zlib.error) as error:
        raise DermtailError(f"{path} is not a readable table ({error}). Save it again as CSV or .xlsx.") from error
    filled = {number: cells for number, row in enumerate(rows, 1) if row and any(cells := _read_row(row))}
    return _cleaned(Table(path, _frame(path, filled, may_be_empty), delimiter), typed)


def stored_table(file: Stored) -> Table:
    """One that ``write_table`` wrote."""
    with io.TextIOWrapper(io.BytesIO(file.read_bytes()), "utf-8-sig", newline="") as lines:
        header, *rows = map(_read_row, map(tuple, csv.reader(lines)))
    return read_table(NamedFrame(str(file), pd.DataFrame(rows, columns=list(header), dtype=object)))


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file whose text cells stay text in a spreadsheet."""
    with new_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_disarmed, row) for row in chain([header], rows))


def _disarmed(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _number(cell: str) -> float:
    """NaN for anything but a plain number. Python alone would also take 1_000 and other scripts' digits."""
    try:
        return float(cell) if cell.isascii() and "_" not in cell else np.nan
    except ValueError:
        return np.nan


def _read_row(row: Row) -> Row:
    cells = tuple(map(str.strip, row))
    if "'" not in "".join(cells):
        return cells
    return tuple(cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell for cell in cells)


def _frame_cells(named: NamedFrame, may_be_empty: bool) -> pd.DataFrame:
    frame = with_index(named)
    if len(frame) > MOST_ROWS:
        raise _too_long(named)
    _check_headings(list(frame.columns), named)
    # Read as a file's cells are, so that a table which dermtail wrote and pandas read gives the same.
    cells = pd.DataFrame({name: _read_row(tuple(map(cell_text, frame[name].array))) for name in frame}, dtype=str)
    cells = cells[(cells != "").any(axis="columns")]
    if len(cells.columns) < 2 or (cells.empty and not may_be_empty):
        raise DermtailError(
            f"There is no table in {named}. It needs rows, and at least two columns, of which one or the index names "
            "the rows."
        )
    return cells


def _too_long(path: TablePlace) -> DermtailError:
    return DermtailError(f"{path} has more rows than the limit of {MOST_ROWS:,}. Divide it into several tables.")


def _cleaned(table: Table, typed: bool) -> Table:
    """Without rows of totals. In a ``typed`` table, a spreadsheet's error is no value, though it looks like a name."""
    cells = table.cells
    labelled = (row for name in table.columns[:3] for row, cell in cells[name].items() if _TOTAL.fullmatch(cell))
    for row in sorted(set(labelled)):  # type: ignore[type-var]
        if sum(not _NUMBER_START.match(cell) for cell in cells.loc[[row]].to_numpy()[0] if cell) == 1:
            notes.warn(f"{table.path.name}, row {row}: a row of totals is ignored.")
            cells = cells.drop(row)
    for name in table.columns if typed else ():
        if errors := [cell for cell in cells[name].unique().tolist() if _SPREADSHEET_ERROR.fullmatch(cell)]:
            rows = cells[name].isin(errors)
            notes.warn(
                f"{table.path.name}, row {listing(cells.index[rows], 5)}: '{name}' holds a spreadsheet's error "
                f"({listing(errors, 3)}), which counts as an empty cell."
            )
            cells = cells.assign(**{name: cells[name].mask(rows, "")})
    return replace(table, cells=cells)


def _text_rows(path: Path, encoding: str) -> tuple[list[Row], str]:
    text = path.read_text(encoding=encoding).removeprefix("\ufeff")
    if "\0" in text:  # Valid in UTF-8, but only UTF-16 and binary files hold it.
        raise UnicodeError
    if text.count("\n") > MOST_ROWS and sum(1 for line in io.StringIO(text) if line.strip(",;\t \n")) > MOST_ROWS + 1:
        raise _too_long(path)
    # An unclosed quote swallows the rest of the file, and with it the empty row that is added here.
    lines = [line + "\n" for line in (*text.split("\n"), "")]

    def fit(delimiter: str) -> int:
        sample = islice(csv.reader(lines, delimiter=delimiter), _SAMPLE_ROWS)
        return max(Counter(len(row) for row in sample if len(row) > 1).values(), default=0)

    delimiter = max("\t;,", key=fit)
    if '"' not in text:  # Splitting is twice as fast as the parser, which has nothing else to do without quotes.
        return [tuple(line.split(delimiter)) for line in lines], delimiter
    rows = list(map(tuple, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    if rows[-1]:
        raise DermtailError(f"{path}, row {len(rows)}: a quotation mark is never closed. Close it or remove it.")
    return rows, delimiter


def _frame(path: Path, rows: dict[int, Row], may_be_empty: bool) -> pd.DataFrame:
    widths = {number: sum(map(bool, row)) for number, row in islice(rows.items(), _SAMPLE_ROWS)}
    # The header may lack one cell, as the corner of a matrix does; a title lacks more, or stands alone.
    usual = max(Counter(widths.values()).items(), key=lambda item: item[::-1], default=(0, 0))[0]
    top = next((number for number, width in widths.items() if width >= max(2, usual - 1)), None)
    if top is None or (top == max(rows) and not may_be_empty):
        raise DermtailError(f"{path} holds no table. It needs a header row, rows below it, and at least two columns.")
    # A title of two cells can pass for a header, until a wider row below it names a well-known column.
    wider = (number for number, width in widths.items() if number > top and width > widths[top])
    top = next((number for number in (top, *wider) if _HEADINGS & set(map(column_key, rows[number]))), top)
    header = rows[top]
    body = {number: row for number, row in rows.items() if number > top and row != header}  # As in joined files.
    if not _HEADINGS & set(map(column_key, header)) and _is_like(header, next(iter(body.values()), ())):
        raise DermtailError(
            f"{path}, row {top} looks like data ({listing(header, 3)}), so the table has no header. "
            "Add a first row that names the columns, such as image and label."
        )
    uneven = {number: row for number, row in body.items() if len(row) != len(header)}
    for number, row in uneven.items():
        if any(row[len(header) :]):
            raise DermtailError(
                f"{path}, row {number}: more cells than the header in row {top} has. "
                "Put quotation marks around a cell that holds the separator, or add the heading that is missing."
            )
        body[number] = (row + ("",) * len(header))[: len(header)]
    frame = pd.DataFrame(list(body.values()), index=list(body), columns=range(len(header)), dtype=str)
    kept = [at for at, name in enumerate(header) if name or (frame[at] != "").any()]
    names = [header[at] or f"(column {at + 1})" for at in kept]
    _check_headings(names, f"{path} (row {top})")
    return frame[kept].set_axis(names, axis="columns")


def _is_like(first: Row, second: Row) -> bool:
    """Whether the first row names a file, or has an id that differs from the one below it only in its digits."""
    return any(
        cell.lower().endswith(IMAGE_SUFFIXES)
        or (re.search(r"\D\d" if at else r"\d", cell) and re.sub(r"\d+", "0", cell) == re.sub(r"\d+", "0", below))
        for at, (cell, below) in enumerate(zip(first, second, strict=False))
    )


def _check_headings(names: list[str], place: object) -> None:
    if twice := [key for key, count in Counter(map(name_key, names)).items() if count > 1]:
        raise DermtailError(f"More than one column of {place} is named '{twice[0]}'. Rename or remove one.")
