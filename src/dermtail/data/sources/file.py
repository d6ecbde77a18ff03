"""Reading ``SOURCES.toml``. docs/guides/sources.md describes its keys."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dermtail import notes
from dermtail.data.labels.options import Reading
from dermtail.data.labels.where import Condition
from dermtail.data.names import among, column_key, name_key, positions
from dermtail.data.tables.frames import TablePlace
from dermtail.errors import DermtailError, listing, suggestion

SOURCE = "source"
"""What ``--where`` and ``--by`` call the source, as if it were a column."""

_COLUMNS = ("id_column", "label_column", "group_column")
_TEXTS = ("name", "images", *_COLUMNS, "encoding", "modality", "same_patients_as")
KEYS = (*_TEXTS, "labels", "where", "map", "drop", "own_ids")

_NAME = re.compile(r"\w([\w .+&'’()-]{0,58}[\w+)])?")
_OPTION = re.compile(r"--(labels|(?:id|label|group)-column|encoding|where|map|drop)\b")
_BACKSLASHES = "Write paths with / between their folders, or in 'single quotes'."


@dataclass(frozen=True)
class Source:
    """One data set. With no ``tables``, ``images`` is a download or holds one folder a class.

    ``modality`` is the kind of all its images. With ``own_ids``, its patient and lesion ids mean other people
    than any other source's, except the one that ``same_patients_as`` names.
    """

    file: Path
    name: str
    images: Path
    tables: tuple[Path, ...]
    reading: Reading
    modality: str | None = None
    same_patients_as: str | None = None
    own_ids: bool = False

    def qualified(self, own_id: str) -> str:
        """The id of an image or a lesion, among those of all the sources."""
        return f"{self.name}/{own_id}"

    @contextmanager
    def named(self) -> Iterator[None]:
        """Any note or error from work on this source gets its name."""
        with notes.about(self.name), _located(self.file, f"the source '{self.name}'"):
            yield


def is_sources_file(path: Path) -> bool:
    return path.suffix.lower() == ".toml" and not path.is_dir()


def read_sources(file: Path, tables: Sequence[TablePlace], shared: Reading) -> list[Source]:
    """The sources by name. The command's own columns and encoding are defaults, and its conditions hold for each."""
    if tables:
        raise DermtailError(f"{file} names each source's label tables. Give no others beside it.")
    sources = []
    for number, block in enumerate(_blocks(file), 1):
        with _located(file, f"block {number}"):
            sources.append(_source(file, _checked(block), shared))
    names = [source.name for source in sources]
    for source in sources:
        if [name_key(name) for name in names].count(name_key(source.name)) > 1:
            raise DermtailError(f"{file}: several sources are named '{source.name}'. Give each its own name.")
        if source.same_patients_as and positions([source.same_patients_as], names) == [None]:
            raise DermtailError(
                f"{file}: 'same_patients_as' names '{source.same_patients_as}', which is no source. "
                f"Choose from: {listing(names, 30)}."
            )
    return sorted(_chosen(file, sources, shared.where), key=lambda source: source.qualified(""))


def _chosen(file: Path, sources: Sequence[Source], conditions: Sequence[Condition]) -> list[Source]:
    """A condition on ``source`` that names sources picks among them. The others are for each source's tables."""
    names = [source.name for source in sources]
    picking = [each for each in conditions if column_key(each.column) == SOURCE and all(among(each.values, names))]
    chosen = [source for source in sources if all(each.holds(source.name) for each in picking)]
    if not chosen:
        raise DermtailError(f"--where leaves none of the sources in {file}. Leave out a condition.")
    for source in chosen:
        source.reading.where += tuple(each for each in conditions if each not in picking)
    return chosen


@contextmanager
def _located(file: Path, place: str) -> Iterator[None]:
    try:
        yield
    except DermtailError as error:
        option = _OPTION.search(str(error))
        hint = f" In this file, {option[0]} is the key '{option[1].replace('-', '_')}'." if option else ""
        raise DermtailError(f"{file}, {place}: {error}{hint}") from error


def _blocks(file: Path) -> list[dict[str, Any]]:
    """From ``[[sources]]`` blocks, or from ``[sources.NAME]`` tables."""
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DermtailError(f"Cannot read {file}: {error.strerror or error}. Check the path.") from error
    except UnicodeError as error:
        raise DermtailError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        remedy = _BACKSLASHES if re.search(r"\\|hex", str(error)) else 'Write each line as key = "text".'
        raise DermtailError(f"{file} is not a TOML file: {error}. {remedy}") from error
    form = "Start each data set with the line [[sources]], and give its name and images below that."
    blocks = []
    for key, value in document.items():
        if column_key(key) not in ("source", "sources"):
            raise DermtailError(f"{file}: '{key}' stands outside the sources' blocks. {form}")
        if isinstance(value, dict) and all(isinstance(block, dict) for block in value.values()):
            blocks += [{"name": name, **block} for name, block in value.items()]
        elif isinstance(value, list) and all(isinstance(block, dict) for block in value):
            blocks += value
        else:
            raise DermtailError(f"{file}: '{key}' is no list of blocks. {form}")
    if not blocks:
        raise DermtailError(f"{file} lists no source. {form}")
    return blocks


def _checked(written: Mapping[str, Any]) -> dict[str, Any]:
    """The block under its keys' own spellings."""
    spellings = {column_key(key): key for key in KEYS} | {"classmap": "map"}
    block: dict[str, Any] = {}
    for typed, value in written.items():
        if (key := spellings.get(column_key(typed))) is None:
            raise DermtailError(f"'{typed}' is not a key of a source. {suggestion(typed, KEYS)}")
        if key in block:
            raise DermtailError(f"'{key}' is given twice. Keep one.")
        block[key] = _text(key, value) if key in _TEXTS else value
    for key in ("name", "images"):
        if key not in block:
            raise DermtailError(f"The key '{key}' is missing. Every source needs a name and a folder of images.")
    if not isinstance(block.get("own_ids", False), bool):
        raise DermtailError("'own_ids' is true or false, with no quotation marks.")
    block["name"] = unicodedata.normalize("NFC", block["name"])
    if not _NAME.fullmatch("".join(char for char in block["name"] if unicodedata.category(char)[0] != "M")):
        raise DermtailError(f"'{block['name']}' can't name a source. Use up to 60 letters, digits, spaces and hyphens.")
    return block


def _source(file: Path, block: Mapping[str, Any], shared: Reading) -> Source:
    columns = {key: block.get(key, getattr(shared, key)) for key in _COLUMNS}
    reading = Reading(
        **columns,
        encoding=block.get("encoding", shared.encodings.typed),
        class_map=_renames(block.get("map", {})),
        drop=_texts("drop", block.get("drop", [])),
        where=_where(block.get("where", [])),
    )
    reading.encodings = replace(reading.encodings, files={**shared.encodings.files, **reading.encodings.files})
    images = _path(file, block["images"])
    tables = tuple(_path(file, text) for text in _texts("labels", block.get("labels", [])))
    optional = {key: block[key] for key in ("modality", "same_patients_as", "own_ids") if key in block}
    return Source(file, block["name"], images, tables, reading, **optional)


def _path(file: Path, text: str) -> Path:
    """Relative to the file, so that a folder can move with it."""
    if re.search(r"[\x00-\x1f]", text):  # As in "data\new", where TOML reads a line break.
        raise DermtailError(f"The path {text!r} holds a control character. {_BACKSLASHES}")
    path = Path(text.replace("\\", "/"))
    return file.parent / (path.expanduser() if path.parts[:1] == ("~",) else path)


def _text(key: str, value: object) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise DermtailError(f"'{key}' has the value {value!r}. Give a text in quotation marks.")
    return str(value).strip(" \xa0")


def _texts(key: str, value: object) -> list[str]:
    return [_text(key, each) for each in (value if isinstance(value, list) else [value])]


def _where(value: object) -> Sequence[str] | Mapping[str, object]:
    if not isinstance(value, dict):
        return _texts("where", value)
    if odd := [column for column, given in value.items() if isinstance(given, dict) or column.strip().endswith("!")]:
        raise DermtailError(
            f"'where' is unclear about '{odd[0]}'. Write it as where = [\"COLUMN=VALUE\", \"COLUMN!=VALUE\"]."
        )
    return value


def _renames(value: object) -> dict[str, str]:
    if isinstance(value, dict):
        pairs = [[old.strip(), _text("map", new)] for old, new in value.items()]
    else:
        pairs = [[name.strip() for name in text.split("=")] for text in _texts("map", value)]
    if any(len(pair) != 2 for pair in pairs):
        raise DermtailError("'map' needs a name on each side. Write it as map = { OLD = \"NEW\" }.")
    new_names: dict[str, str] = {}
    for old, new in pairs:
        if name_key(new_names.setdefault(name_key(old), new)) != name_key(new):
            raise DermtailError(f"'map' gives '{old}' two new names. Keep one.")
    return {pair[0]: pair[1] for pair in pairs}
