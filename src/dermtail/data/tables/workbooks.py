"""The first sheet of an ``.xlsx`` file, as rows of text."""

import re
from pathlib import Path
from typing import Any
from zipfile import ZipFile

_ZERO_PADDED = re.compile(r"0{2,}")
_MOST_DIGITS = 15  # A spreadsheet keeps no more, and turns the rest into zeros.


def count_tags(path: Path, pattern: bytes) -> int:
    """In the sheet that has most. The XML is only unpacked, which is far quicker than parsing it."""
    with ZipFile(path) as archive:
        sheets = (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/"))
        return max((sum(1 for _ in re.finditer(pattern, xml)) for xml in sheets), default=0)


def sheet_rows(path: Path) -> list[tuple[str, ...]]:
    """Empty rows have no cells. Cells that are merged downward, such as one patient's, all hold the value."""
    import openpyxl  # Slow to import, and most tables are text.

    with path.open("rb") as stream:
        sheet = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets[0]
        sheet.reset_dimensions()  # What a sheet says of its size counts every cell that was ever formatted.
        rows = {number: cells for number, row in enumerate(sheet.iter_rows(), 1) if row and (cells := _texts(row))}
        # Only the slower reader tells the merged cells.
        merged = openpyxl.load_workbook(stream).worksheets[0].merged_cells if count_tags(path, b"mergeCell ") else ()
    last, width = max(rows, default=0), max(map(len, rows.values()), default=0)
    padded = {number: cells + [""] * (width - len(cells)) for number, cells in rows.items()}
    for left, top, right, bottom in (block.bounds for block in merged):
        if left == right <= width and top in padded:
            for number in range(top + 1, min(bottom, last) + 1):
                padded.setdefault(number, [""] * width)[left - 1] = padded[top][left - 1]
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
