"""When two spellings mean one class, one column or one image."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property, lru_cache
from itertools import islice

from dermtail.errors import DermtailError, listing

IMAGE_SUFFIXES = tuple(
    f".{name}"
    for name in "jpg jpeg jfif png bmp tif tiff webp heic heif hif avif dcm dicom".split()  # noqa: SIM905
)
MOST_CLASSES = 1000

_PADDING = re.compile(r"(?<!\d)0+(?=\d)")
_MOST_COMPARED = 20_000

# Where a desktop hides extensions, files often end up with two.
_EXTENSION = rf"\.(?i:{'|'.join(suffix[1:] for suffix in IMAGE_SUFFIXES)})"
_EXTENSIONS = re.compile(rf"{_EXTENSION}(?:{_EXTENSION})*$")  # A plain first character makes the search quick.


@lru_cache(4096)
def name_key(name: str) -> str:
    """Class names match whatever their case, spacing, Unicode form and final full stop."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def column_key(name: str) -> str:
    """Columns are known by letters and digits alone: ``Image ID`` is ``image_id``."""
    return "".join(filter(str.isalnum, name_key(name)))


def words_of(name: str) -> list[str]:
    """Lower-case words without accents, whether hyphens, underscores, digits or capitals parted them."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    return re.findall(
        "[a-z]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", re.sub("['’]", "", plain)).casefold().replace("æ", "ae")
    )


def as_names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def positions(wanted: Sequence[str], available: Sequence[str]) -> list[int | None]:
    """Where each wanted class stands among the available ones."""
    index = {name_key(name): at for at, name in enumerate(available)}
    return [index.get(name_key(name)) for name in wanted]


def among(classes: Sequence[str], names: Sequence[str]) -> list[bool]:
    """Whether each class is one of the named ones."""
    return [at is not None for at in positions(classes, names)]


def check_class_count(count: int, source: object) -> None:
    if count > MOST_CLASSES:
        raise DermtailError(
            f"{source}: {count:,} classes are more than the limit of {MOST_CLASSES:,}. "
            "Check that these are the classes, and merge some if they are."
        )


def id_key(image: str) -> tuple[str, ...]:
    """The parts of an image id, which may be a path and may have its extension."""
    if image.isascii() and "." not in image and "/" not in image and "\\" not in image:  # As most ids are.
        return (image.strip() or image,)
    parts = _EXTENSIONS.sub("", unicodedata.normalize("NFC", image)).replace("\\", "/").split("/")
    return tuple(name for part in parts if (name := part.strip()) not in ("", ".")) or (image,)


def id_keys(ids: Sequence[str]) -> list[tuple[str, ...]]:
    """``id_key`` of each id, with its extension where the list has the same name under another."""
    keys, first, torn = list(map(id_key, ids)), dict[tuple[str, ...], str](), set()
    for image, key in zip(ids, keys, strict=True):
        if "." in image and (extension := _extension(image)) and first.setdefault(key, extension) != extension:
            torn.add(key)
    return [(*key, _extension(image)) if key in torn else key for image, key in zip(ids, keys, strict=True)]


def _extension(image: str) -> str:
    return found[0].lower() if (found := _EXTENSIONS.search(image)) else ""


def mismatch(missing: Sequence[str], spare: Sequence[str]) -> str:
    """Sentences that set an id which found nothing beside the likest one that nothing asked for, if there is one."""
    if not (missing and spare):
        return ""
    wanted, names = id_key(missing[0])[-1], {id_key(each)[-1]: each for each in spare}
    if padded := [name for name in names if _PADDING.sub("", name) == _PADDING.sub("", wanted)]:
        cause = "Leading zeros were lost, as in a spreadsheet's column of numbers: make that column text."
        return f"'{missing[0]}' is not '{names[padded[0]]}', which is left over. {cause} "
    likest = get_close_matches(wanted, list(islice(names, _MOST_COMPARED)), n=1, cutoff=0)[0]
    return (
        f"{len(spare):,} others are left over: compare '{missing[0]}' with '{names[likest]}', and if those are one "
        "image, write the ids alike. "
    )


class IdIndex:
    """Finds images by id. ``a``, ``A.jpg`` and ``mel/a.jpg`` are one image, unless that leaves a choice."""

    def __init__(self, ids: Sequence[str], source: object) -> None:
        self._ids, self._source = ids, source
        exact = {image: at for at, image in enumerate(ids)}
        self._exact = exact if len(exact) == len(ids) else {}

    @cached_property
    def _keys(self) -> list[tuple[str, ...]]:
        """Needed only once an id is asked for in another spelling."""
        return [id_key(image) for image in self._ids]

    @cached_property
    def _by_stem(self) -> dict[str, list[int]]:
        by_stem: dict[str, list[int]] = defaultdict(list)
        for at, key in enumerate(self._keys):
            by_stem[key[-1].casefold()].append(at)
        return by_stem

    def matches(self, image: str) -> list[int]:
        """The positions that the id could mean."""
        if image in self._exact:
            return [self._exact[image]]
        key = id_key(image)
        near = self._by_stem.get(key[-1].casefold(), [])
        found = (
            [at for at in near if self._ids[at] == image]
            or [at for at in near if self._keys[at] == key]
            or [at for at in near if all(a == b for a, b in self._tails(key, at))]
            or [at for at in near if all(a.casefold() == b.casefold() for a, b in self._tails(key, at))]
        )
        if len(found) > 1 and (extension := _extension(image)):
            return [at for at in found if _extension(self._ids[at]) == extension] or found
        return found

    def find(self, image: str) -> int | None:
        if len(found := self.matches(image)) > 1:
            raise DermtailError(
                f"{self._source}: the id '{image}' could mean {listing(self._ids[at] for at in found)}. "
                "Write the id with its folder and extension, or remove the extra one."
            )
        return found[0] if found else None

    def locate(self, ids: Sequence[str], lacking: str, remedy: str, per: str = "image") -> list[int]:
        """The position of every id; an error that lists the ids which have none."""
        found = [self.find(image) for image in ids]
        if missing := [image for image, at in zip(ids, found, strict=True) if at is None]:
            raise DermtailError(
                f"{self._source} has no {lacking} for {len(missing):,} of {len(ids):,} {per}s: "
                f"{listing(missing)}. {mismatch(missing, self.unclaimed(found))}{remedy}"
            )
        owners: dict[int | None, str] = {}
        for image, at in zip(ids, found, strict=True):
            if owners.setdefault(at, image) != image:
                raise DermtailError(
                    f"{self._source} has one {lacking} for both '{owners[at]}' and '{image}'. "
                    "Write the ids alike everywhere, with their folders if their names are the same."
                )
        return [at for at in found if at is not None]

    def unclaimed(self, found: Sequence[int | None]) -> list[str]:
        claimed = set(found)
        return [image for at, image in enumerate(self._ids) if at not in claimed]

    def _tails(self, key: tuple[str, ...], at: int) -> Iterator[tuple[str, str]]:
        return zip(key[::-1], self._keys[at][::-1], strict=False)
