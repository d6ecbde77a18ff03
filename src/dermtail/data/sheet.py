"""A label table for somebody to fill in, as CSV or as a workbook with the pictures and a list of the classes."""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dermtail.data.images.decoding import ImageInput, load_image
from dermtail.data.tables.table import write_table
from dermtail.errors import DermtailError
from dermtail.files import new_file

LABEL = "label"

_PIXELS = 200


def write_sheet(path: Path, frame: pd.DataFrame, pictures: Sequence[ImageInput], classes: Sequence[str]) -> None:
    """``pictures`` has one for each row, or none."""
    if path.suffix.lower() != ".xlsx":
        write_table(path, list(frame.columns), frame.itertuples(index=False))
        return
    import openpyxl  # Slow to import, and most tables are text.
    from openpyxl.drawing.image import Image
    from openpyxl.utils import get_column_letter
    from openpyxl.utils.exceptions import IllegalCharacterError
    from openpyxl.worksheet.datavalidation import DataValidation

    book = openpyxl.Workbook()
    sheet, names = book.worksheets[0], book.create_sheet("classes")
    sheet.title, sheet.freeze_panes = "labels", "A2"
    for own, rows in (
        (sheet, [list(frame.columns), *frame.to_numpy().tolist()]),
        (names, [[name] for name in classes]),
    ):
        for number, row in enumerate(rows, 1):
            for at, text in enumerate(row, 1):
                try:
                    cell = own.cell(number, at, text or None)
                except IllegalCharacterError as error:
                    raise DermtailError(f"A workbook can't hold {text!r}. Write the sheet as CSV.") from error
                cell.data_type, cell.number_format = "s" if text else "n", "@"  # Never a formula, nor a number.
    # A diagnosis that the model lacks can be typed.
    choices = DataValidation("list", f"classes!$A$1:$A${len(classes)}", allow_blank=True, showErrorMessage=False)
    label, last = (get_column_letter(at + 1) for at in (list(frame.columns).index(LABEL), len(frame.columns)))
    choices.add(f"{label}2:{label}{len(frame) + 1}")
    sheet.add_data_validation(choices)
    for at in range(len(frame.columns) + 1):
        sheet.column_dimensions[get_column_letter(at + 1)].width = 22 if at < len(frame.columns) else _PIXELS / 7
    for number, content in enumerate(pictures, 2):
        picture, stream = load_image(content, _PIXELS).copy(), io.BytesIO()
        picture.thumbnail((_PIXELS, _PIXELS))
        picture.info.clear()
        picture.save(stream, "JPEG", quality=90)
        sheet.add_image(Image(stream), f"{last}{number}")
        sheet.row_dimensions[number].height = 0.75 * picture.height + 4
    with new_file(path) as draft:
        book.save(draft)
