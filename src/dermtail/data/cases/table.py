"""What tables say of each image apart from its label: its lesion, its modality and its metadata."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dermtail.data.cases.coding import kind_of, level
from dermtail.data.cases.schema import CaseColumns
from dermtail.data.labels.joining import GROUP_COLUMNS, NO_VALUE, Key, KeyedTable, all_columns, line_up
from dermtail.data.labels.metadata import SUBGROUP_COLUMNS
from dermtail.data.names import column_key, name_key
from dermtail.data.tables.encodings import Encodings
from dermtail.data.tables.table import Table, read_table
from dermtail.errors import DermtailError, listing
from dermtail.files import StrPath
from dermtail.notes import Notes

_MODALITY_COLUMNS = ("image_type", "modality", "image_modality")
# MILK10k's skin_tone_class runs from dark to light, and Fitzpatrick's types from light to dark. Only one scale's own
# names stand for each other.
_FITZPATRICK = ("fitzpatrick", "fitzpatrick_skin_type", "fitspatrick")


@dataclass(frozen=True)
class ImageRow:
    """``case`` is the lesion's id, or the image's own. ``metadata`` has every value that the image's rows give.

    ``fault`` says why the image can't be placed.
    """

    image: str
    case: str
    modality: str
    metadata: Mapping[str, Sequence[str]]
    fault: str | None = None


@dataclass(frozen=True)
class CaseTable:
    """``columns`` has the column that was found for each name of metadata. ``imageless`` lesions list no image."""

    rows: list[ImageRow]
    columns: Mapping[str, str]
    imageless: list[str]


def read_case_table(
    paths: Sequence[StrPath], asked: CaseColumns, encodings: Encodings, notes: Notes, lenient: bool = False
) -> CaseTable:
    """Join the tables on their images. With ``lenient``, a column of metadata may be absent."""
    tables = [read_table(path, encodings, typed=True) for path in paths]
    id_column = asked.id_column if any(table.id_column(asked.id_column) for table in tables) else None
    joined = line_up([_with_images(table, id_column) for table in tables], id_column, asked.group_column, Notes(True))
    images = {key: image for keyed in joined[::-1] for key, image in zip(keyed.keys, keyed.ids, strict=True)}
    lesion_names = _lesion_columns(joined, asked, notes) if asked.per == "lesion" else ()
    lesions = _cells(joined, lesion_names)
    patient_names = [asked.group_column] if asked.group_column not in (None, *lesion_names) else []
    patients = _cells(joined, [*filter(None, patient_names), *GROUP_COLUMNS["patient"]] if lesions else ())
    modalities = _cells(joined, [_modality_column(joined, asked.modality)] if asked.modality else ())
    columns = _metadata_columns(joined, asked.metadata, lenient, notes)
    metadata = {name: _cells(joined, [column], keep=True) for name, column in columns.items()}
    cases, rows = _case_ids(lesions, patients), []
    for key in dict.fromkeys(key for keyed in joined for key in keyed.keys):
        fault = None
        for what, values in (("lesions", lesions.get(key, [])), ("modalities", modalities.get(key, []))):
            if len(values) > 1:
                fault = f"it is listed under two {what}: {listing(values)}"
        if asked.modality and key not in modalities:
            fault = f"its '{asked.modality}' is empty"
        values_by_name = {name: cells.get(key, []) for name, cells in metadata.items()}
        modality = modalities[key][0] if key in modalities else ""
        rows.append(ImageRow(images[key], cases.get(key, images[key]), modality, values_by_name, fault))
    listed = {name_key(values[0]) for values in lesions.values()}
    named = (cell for table in tables for column in table.matching(lesion_names)[:1] for cell in table.cells[column])
    imageless = [
        cell for cell in dict.fromkeys(named) if name_key(cell) not in listed and name_key(cell) not in NO_VALUE
    ]
    return CaseTable(rows, columns, imageless)


def remark_on_modalities(paths: Sequence[Path], asked: CaseColumns, encodings: Encodings, notes: Notes) -> None:
    """Say so if a table shows several kinds of image, which no option tells apart."""
    for table in (read_table(path, encodings, typed=True) for path in paths):
        for column in table.matching(_MODALITY_COLUMNS):
            kinds = {column_key(cell): cell for cell in table.cells[column].unique() if name_key(cell) not in NO_VALUE}
            if len(kinds) > 1:
                options = f"--modality {column}" if asked.per == "lesion" else f"--per lesion --modality {column}"
                notes.remark(
                    f"The column '{column}' shows {len(kinds)} modalities ({listing(sorted(kinds.values()), 4)}), and "
                    f"their images are treated alike. {options} gives each its own members, and fuses them."
                )


def metadata_of(cases: Mapping[str, Sequence[ImageRow]], table: CaseTable, notes: Notes) -> list[dict[str, str]]:
    """One value of each field for each case. Rows that disagree leave it missing."""
    found: list[dict[str, str]] = [{} for _ in cases]
    for name, column in table.columns.items():
        kind, torn = kind_of(column), []
        for values, (case, rows) in zip(found, cases.items(), strict=True):
            cells = {level(cell, kind): cell for row in rows for cell in row.metadata[name]}
            cells.pop("", None)
            if len(cells) > 1:
                torn.append(case)
            elif cells:
                values[name] = next(iter(cells.values()))
        if torn:
            notes.warn(f"The rows of {listing(torn, 5)} disagree on '{name}', which counts as missing there.")
    return found


def _with_images(table: Table, id_column: str | None) -> Table:
    """A lesion that lacks one kind of image may keep that row, with no id in it."""
    column = table.id_column(id_column) or table.id_column()
    return table if column is None else replace(table, cells=table.cells[table.cells[column] != ""])


def _cells(joined: Sequence[KeyedTable], names: Sequence[str], keep: bool = False) -> dict[Key, list[str]]:
    """Each image's different values in these columns. Unless ``keep``, ``NA`` and the like are no values."""
    found: dict[Key, dict[str, str]] = defaultdict(dict)
    for keyed in joined:
        for column in keyed.table.matching(names)[:1]:
            for key, cell in zip(keyed.keys, keyed.table.cells[column].tolist(), strict=True):
                if keep or name_key(cell) not in NO_VALUE:
                    found[key].setdefault(name_key(cell), cell)
    return {key: list(values.values()) for key, values in found.items()}


def _case_ids(lesions: Mapping[Key, list[str]], patients: Mapping[Key, list[str]]) -> dict[Key, str]:
    """A lesion's id or, where several patients have a lesion of that id, ``patient/lesion``."""
    owners: dict[str, set[str]] = defaultdict(set)
    for key in lesions.keys() & patients.keys():
        owners[name_key(lesions[key][0])].add(name_key(patients[key][0]))
    spellings: dict[str, str] = {}
    ids = {}
    for key, (lesion, *_) in lesions.items():
        if len(owners[name_key(lesion)]) < 2:
            ids[key] = spellings.setdefault(name_key(lesion), lesion)
        elif key in patients:
            both = f"{patients[key][0]}/{lesion}"
            ids[key] = spellings.setdefault(name_key(both), both)
    return ids


def _has(joined: Sequence[KeyedTable], names: Sequence[str]) -> list[str]:
    return [column for name in names for keyed in joined for column in keyed.table.matching([name])]


def _lesion_columns(joined: Sequence[KeyedTable], asked: CaseColumns, notes: Notes) -> Sequence[str]:
    if _has(joined, GROUP_COLUMNS["lesion"]):
        return GROUP_COLUMNS["lesion"]
    if asked.group_column and "patient" not in asked.group_column.lower() and _has(joined, [asked.group_column]):
        notes.remark(f"The column '{asked.group_column}' is taken to name the lesions.")
        return [asked.group_column]
    raise DermtailError(
        f"A row is to be a lesion, and no table has a column lesion_id. The columns are: {all_columns(joined)}. "
        "Add one, or rename the column that names the lesions."
    )


def _modality_column(joined: Sequence[KeyedTable], name: str) -> str:
    if not _has(joined, [name]):
        raise DermtailError(f"No table has the column '{name}' of modalities. The columns are: {all_columns(joined)}.")
    return name


def _metadata_columns(
    joined: Sequence[KeyedTable], names: Sequence[str], lenient: bool, notes: Notes
) -> dict[str, str]:
    columns: dict[str, str] = {}
    for name in names:
        kind = kind_of(name)
        others = SUBGROUP_COLUMNS.get(kind, ())
        if kind == "skin tone" and (lenient or column_key(name) != column_key(kind)):
            others = _FITZPATRICK if column_key(name) in map(column_key, _FITZPATRICK) else ()
        found = _has(joined, [name]) or _has(joined, others)
        if len({column_key(column) for column in found}) > 1:
            raise DermtailError(f"The metadata '{name}' could be the columns {listing(found)}. Name or keep only one.")
        if found and found[0] not in columns.values():
            columns[name] = found[0]
        elif not found and not lenient:
            raise DermtailError(f"--metadata {name}: no table has such a column. Choose from: {all_columns(joined)}.")
        elif not found:
            other_scales = _has(joined, SUBGROUP_COLUMNS[kind]) if kind == "skin tone" else []
            hint = f" '{other_scales[0]}' is another scale, and is not used." if other_scales else ""
            notes.warn(f"No table has the column '{name}', so every case lacks it.{hint}")
    return columns
