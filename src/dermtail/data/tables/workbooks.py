"""The first sheet of an ``.xlsx`` file, as rows of text."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

_MERGED = re.compile(rb"""mergeCell [^>]*ref=["']([A-Z]+)(\d+):\1(\d+)["']""")
_ZERO_PADDED = re.compile(r"0{2,}")
_MOST_DIGITS = 15  # A spreadsheet keeps no more, and turns the rest into zeros.


def count_rows(path: Path, most: int) -> int:
    """In its longest sheet, as far as past ``most``. The XML is only unpacked, which is far quicker than reading it."""
    longest = 0
    with ZipFile(path) as archive:
        for name in [each for each in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", each)]:
            rows = 0
            with archive.open(name) as sheet:
                for piece in _pieces(sheet):
                    if (rows := rows + piece.count(b"</row>") + piece.count(b":row>")) > most:
                        return rows
            longest = max(longest, rows)
    return longest


def sheet_rows(path: Path) -> list[tuple[str, ...]]:
    """Empty rows have no cells. Cells that are merged downward, such as one patient's, all hold the value."""
    import openpyxl  # Slow to import, and most tables are text.

    with path.open("rb") as stream:
        sheet = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets[0]
        sheet.reset_dimensions()  # What a sheet says of its size counts every cell that was ever formatted.
        rows = {number: cells for number, row in enumerate(sheet.iter_rows(), 1) if row and (cells := _texts(row))}
        with sheet._get_source() as source:  # Only the slow reader tells the merged cells.
            merged = [found for piece in _pieces(source) if b"mergeCell" in piece for found in _MERGED.findall(piece)]
    last, width = max(rows, default=0), max(map(len, rows.values()), default=0)
    padded = {number: cells + [""] * (width - len(cells)) for number, cells in rows.items()}
    for letters, top, bottom in merged:
        column = openpyxl.utils.column_index_from_string(letters.decode()) - 1
        if column < width and int(top) in padded:
            for number in range(int(top) + 1, min(int(bottom), last) + 1):
                padded.setdefault(number, [""] * width)[column] = padded[int(top)][column]
    return [tuple(padded.get(number, ())) for number in range(1, last + 1)]


def _texts(row: tuple[Any, ...]) -> list[str]:
    texts = ["" if cell.value is None else _text(cell) for cell in row]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _text(cell: Any) -> str:
    """A whole number keeps the leading zeros that the sheet shows."""
    value = cell.value
    if type(value) not in (int, float) or value != int(value):
        return str(value)
    digits = str(int(value))
    if len(digits.lstrip("-")) > _MOST_DIGITS:
        return f"{value:.{_MOST_DIGITS - 1}E}"
    return digits.zfill(len(cell.number_format)) if _ZERO_PADDED.fullmatch(cell.number_format) else digits


def _pieces(xml: IO[bytes]) -> Iterator[bytes]:
    """Each ends with a whole tag."""
    rest = b""
    while piece := xml.read(2**22):
        whole, end, rest = (rest + piece).rpartition(b">")
        yield whole + end
