"""What tables say of each image apart from its label: its lesion, its modality and its metadata."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dermtail import notes
from dermtail.data.cases.lesion_ids import LesionIds, doubtful_id, is_number
from dermtail.data.cases.schema import IMAGE, UNSTATED, CaseColumns, CaseSchema
from dermtail.data.images.decoding import ImageInput
from dermtail.data.labels.groups import may_name_groups
from dermtail.data.labels.joining import GROUP_COLUMNS, NO_VALUE, Key, KeyedTable, all_columns, line_up
from dermtail.data.labels.metadata import SUBGROUP_COLUMNS, kind_of, same_scale
from dermtail.data.names import IdIndex, column_key, name_key
from dermtail.data.tables.table import Table
from dermtail.errors import DermtailError, counted, listing

_MODALITY_COLUMNS = ("image_type", "modality", "image_modality")


@dataclass(frozen=True)
class ImageRow:
    """``case`` is the lesion's id, or the image's own. ``metadata`` has every value that the image's rows give.

    ``fault`` says why the image can't be used.
    """

    image: str
    case: str
    modality: str = IMAGE
    metadata: Mapping[str, Sequence[object]] = field(default_factory=dict)
    fault: str | None = None
    content: ImageInput | None = None


@dataclass(frozen=True)
class Descriptions:
    """``columns`` has the column that was found for each name of metadata. ``imageless`` cases list no image.

    With ``ids_by_patient``, a lesion is named ``patient/lesion``. With no ``rows``, each image is a case of its own.
    """

    rows: Sequence[ImageRow] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    imageless: Sequence[str] = ()
    ids_by_patient: bool = False

    def in_modalities(self, schema: CaseSchema) -> "Descriptions":
        """The rows under a model's names for the modalities. Any other modality is a fault."""
        names = {written: schema.modality(written) for written in {row.modality for row in self.rows}}

        def renamed(row: ImageRow) -> ImageRow:
            if row.modality == UNSTATED and not row.fault and len(schema.modalities) > 1:
                return row
            if name := schema.modalities[0] if row.modality == UNSTATED else names[row.modality]:
                return replace(row, modality=name)
            fault = f"its modality '{row.modality}' is none of the model's: {listing(schema.modalities)}"
            return replace(row, fault=row.fault or fault)

        return replace(self, rows=list(map(renamed, self.rows)))

    def unstated(self) -> "Descriptions":
        return replace(self, rows=[replace(row, modality=UNSTATED) for row in self.rows])

    def of(self, images: Sequence[str]) -> list[ImageRow]:
        """What is said of each of these labelled images, none of which may have a fault."""
        if not self.rows:
            return [ImageRow(image, image) for image in images]
        found = IdIndex([row.image for row in self.rows], "The tables").locate(images, "row", "Add them.")
        rows = [replace(self.rows[at], image=image) for at, image in zip(found, images, strict=True)]
        if faults := [f"{row.image} ({row.fault})" for row in rows if row.fault]:
            raise DermtailError(
                f"{counted(len(faults), 'image', 'images')} can't be placed: {listing(faults, 5)}. "
                "Correct their rows; `train --skip-bad` goes on without them."
            )
        return rows


def read_descriptions(tables: Sequence[Table], asked: CaseColumns, lenient: bool = False) -> Descriptions:
    """Join the tables on their images.

    ``lenient`` is for a trained model: a column of metadata may be absent, and keeps the model's name.
    """
    id_column = asked.id_column if any(table.id_column(asked.id_column) for table in tables) else None
    of_images = [_with_images(table, id_column) for table in tables]
    with notes.gathering(quiet=True):
        joined = line_up(of_images, id_column, asked.group_column)
    images = {key: image for keyed in joined[::-1] for key, image in zip(keyed.keys, keyed.ids, strict=True)}
    lesion_names = _lesion_columns(joined, asked) if asked.per == "lesion" else ()
    patient_names = list(GROUP_COLUMNS["patient"])
    if asked.group_column and asked.group_column not in lesion_names:
        patient_names.insert(0, asked.group_column)
    lesions = _cells(joined, lesion_names)
    patients = _cells(joined, patient_names) if lesions else {}
    pairs = {key: (values[0], patients.get(key, [""])[0]) for key, values in lesions.items()}
    ids = LesionIds(pairs.values(), asked.ids_by_patient)
    _refuse_merged_lesions(joined, pairs)
    modalities = _cells(joined, [_modality_column(joined, asked.modality)] if asked.modality else ())
    columns = _metadata_columns(joined, asked.metadata, lenient)
    metadata = {name if lenient else column: _cells(joined, [column], keep=True) for name, column in columns.items()}
    rows = []
    for key in dict.fromkeys(key for keyed in joined for key in keyed.keys):
        fault, values = None, {name: cells.get(key, []) for name, cells in metadata.items()}
        if len(lesions.get(key, [])) > 1:
            fault, values = f"it is listed under two lesions: {listing(lesions[key])}", {name: [] for name in values}
        elif len(modalities.get(key, [])) > 1:
            fault = f"it is listed under two modalities: {listing(modalities[key])}"
        elif asked.modality and key not in modalities:
            fault = f"its '{asked.modality}' is empty"
        case = ids.of_image(images[key], *pairs.get(key, ("", "")))
        rows.append(ImageRow(images[key], case, modalities.get(key, [IMAGE])[0], values, fault))
    named = (pair for table in tables for pair in _lesions_in(table, lesion_names, patient_names))
    return Descriptions(rows, columns, ids.without_images(named), ids.by_patient)


def remark_on_modalities(tables: Sequence[Table], asked: CaseColumns) -> None:
    """Say so if a table shows several kinds of image, which no option tells apart."""
    for table in tables:
        for column in table.matching(_MODALITY_COLUMNS):
            kinds = {column_key(cell): cell for cell in table.cells[column].unique() if name_key(cell) not in NO_VALUE}
            if len(kinds) > 1:
                options = f"--modality {column}" if asked.per == "lesion" else f"--per lesion --modality {column}"
                notes.remark(
                    f"The column '{column}' shows {len(kinds)} modalities ({listing(sorted(kinds.values()), 4)}), and "
                    f"their images are treated alike. Training with {options} gives each its own members, and fuses "
                    f"them; --where {column}=VALUE keeps one."
                )


def _with_images(table: Table, id_column: str | None) -> Table:
    """A lesion that lacks one kind of image may keep that row, with no id in it."""
    column = table.id_column(id_column) or table.id_column()
    if column is None:
        return table
    if len(empty := table.cells.index[table.cells[column] == ""]):
        notes.remark(f"{table.path}, row {listing(empty, 5)}: no image is named, so nothing in that row is used.")
    return replace(table, cells=table.cells.drop(empty))


def _refuse_merged_lesions(joined: Sequence[KeyedTable], pairs: Mapping[Key, tuple[str, str]]) -> None:
    """A mere number may be a placeholder, or start again with each patient whom no column names."""
    if doubt := doubtful_id(list(pairs.values())):
        raise DermtailError(
            f"{doubt} If that means an unknown lesion, empty its cells. If lesions are numbered within patients, "
            "add a column patient_id. If it is one lesion, give it a longer id, such as lesion-0001."
        )
    numbered = {key: lesion for key, (lesion, patient) in pairs.items() if is_number(lesion) and not patient}
    for column in (
        name for keyed in joined for name in keyed.table.columns if may_name_groups(name) and name != keyed.column
    ):
        found = {(numbered[key], cells[0]) for key, cells in _cells(joined, [column]).items() if key in numbered}
        if len(found) > 2 * len({lesion for lesion, _ in found}):
            raise DermtailError(
                f"The lesions' numbers recur under several values of '{column}'. If that names the patients, rename it "
                "patient_id. If it does not, give the lesions longer ids, such as lesion-0001."
            )


def _lesions_in(table: Table, lesion_names: Sequence[str], patient_names: Sequence[str]) -> list[tuple[str, str]]:
    """The lesion and the patient of each row that names a lesion."""
    if not (lesion_columns := table.matching(lesion_names)):
        return []
    patients = [""] * len(table.cells)
    if patient_columns := table.matching(patient_names):
        patients = ["" if name_key(cell) in NO_VALUE else cell for cell in table.cells[patient_columns[0]]]
    pairs = dict.fromkeys(zip(table.cells[lesion_columns[0]].tolist(), patients, strict=True))
    return [(lesion, patient) for lesion, patient in pairs if name_key(lesion) not in NO_VALUE]


def _cells(joined: Sequence[KeyedTable], names: Sequence[str], keep: bool = False) -> dict[Key, list[str]]:
    """Each image's different values in these columns. Unless ``keep``, ``NA`` and the like are no values."""
    found: dict[Key, dict[str, str]] = defaultdict(dict)
    for keyed in joined:
        for column in keyed.table.matching(names)[:1]:
            for key, cell in zip(keyed.keys, keyed.table.cells[column].tolist(), strict=True):
                if keep or name_key(cell) not in NO_VALUE:
                    found[key].setdefault(name_key(cell), cell)
    return {key: list(values.values()) for key, values in found.items()}


def _has(joined: Sequence[KeyedTable], names: Sequence[str]) -> list[str]:
    return [column for name in names for keyed in joined for column in keyed.table.matching([name])]


def _lesion_columns(joined: Sequence[KeyedTable], asked: CaseColumns) -> Sequence[str]:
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


def _metadata_columns(joined: Sequence[KeyedTable], names: Sequence[str], lenient: bool) -> dict[str, str]:
    columns: dict[str, str] = {}
    for name in names:
        found = _has(joined, [name]) or _has(joined, _other_names(name, names, lenient))
        if len({column_key(column) for column in found}) > 1:
            raise DermtailError(f"The metadata '{name}' could be the columns {listing(found)}. Name or keep only one.")
        if found and found[0] not in columns.values():
            columns[name] = found[0]
            if lenient and column_key(found[0]) != column_key(name):
                notes.remark(f"The column '{found[0]}' is taken for the model's '{name}'.", public=True)
        elif lenient:
            other_scales = _has(joined, SUBGROUP_COLUMNS["skin tone"]) if kind_of(name) == "skin tone" else []
            hint = f" '{other_scales[0]}' is another scale, and is not used." if other_scales else ""
            notes.warn(f"No table has the column '{name}', so every case lacks it.{hint}", public=True)
        elif not found:
            raise DermtailError(f"--metadata {name}: no table has such a column. Choose from: {all_columns(joined)}.")
    return columns


def _other_names(name: str, asked: Sequence[str], trained: bool) -> Sequence[str]:
    """The columns that may stand for a name. Once a model is ``trained``, none that is another field's own."""
    kind = kind_of(name)
    others: Sequence[str] = SUBGROUP_COLUMNS.get(kind, ())
    # MILK10k's scale runs from dark to light, and Fitzpatrick's from light to dark.
    if kind == "skin tone" and (trained or column_key(name) != column_key(kind)):
        others = same_scale(name)
    return [each for each in others if not trained or column_key(each) not in map(column_key, asked)]
