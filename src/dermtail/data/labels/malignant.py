"""Which classes are cancers: the ones that the user names, or else the ones whose names say so.

Actinic keratosis and keratoacanthoma count, since ISIC's and MILK10k's classes join them with carcinomas.
"""

import re
from collections.abc import Mapping, Sequence

from dermtail import notes
from dermtail.data.names import as_names, name_key, words_of
from dermtail.errors import DermtailError, listing

# These count only as a whole name: within a longer one, "mm" is a length.
_SHORT_CODES = frozenset({"mm", "lm", "nm", "mis", "mal", "ka", "ks", "mf", "bd", "bow"})
_CODES = (
    "mel|lmm|ssm|alm|[insm]?bcc|[ci]?scc|sccis|sccka|ak|ack|akiec|iec|nmsc|mcc|dfsp|ctcl|mal ?oth(?:er)?|malig|cbc|cec"
    "|afx|empd|mets"
)
_STEMS = (
    "melanom|[ck]ar[cz]inom|sar[ck]om|l[yi](?:mph|nf)om|leu[ck]a?emi|malign|cancer|krebs|metasta|basaliom|spinaliom"
    "|bowen|merkel|kaposi|paget|sezary|queyrat|keratoa[ck]anthom|m[yi][ck]os[ie]s? ?fungoid|rodent ?ulcer"
    "|(?:actinic|aktinische|solar) ?(?:keratos|cheilitis)|(?:k|qu|c)eratos[ie]s? ?actini|atypical ?fibroxanthom"
    "|plasmacytoid ?dendritic"
)
_PHRASES = (
    "(?:basal|squamous) ?cell ?(?:ca|epitheliomas?)|(?:basal|squamous) ca|epithelioma (?:baso|spino)[a-z]*"
    "|(?:mm|ca) in ?situ|(?:invasive|in ?situ|nodular|acral|amelanotic|spreading|desmoplastic) mm|mm invasive"
    "|(?:non|not) ?benign"
)
_CANCER = rf"(?:\b(?:{_CODES})s?\b|\b(?:{_PHRASES})\b|(?:{_STEMS})[a-z]*|^(?:basal|squamous) ?cell$)"
_QUALIFIER = (
    "a|any|for|evidence|signs?|features?|suspicious|suspicion|suggestive|of"
    "|skin|cutaneous|malignant|basal|squamous|merkel|kaposis?|cell|lentigo"
)
_DENIED = rf"(?:(?:{_QUALIFIER}) ?)*(?:{_CANCER}|(?:{_CODES})\b)"
_NOT_CANCER = re.compile(
    "|".join(
        [
            rf"\b(?:non|not|no|neither|nao|nicht|kein|without|except|other than|negative|pseudo) ?"
            rf"{_DENIED}(?: n?or {_DENIED})*",
            rf"(?:(?:{_QUALIFIER}) )*{_CANCER} (?:negative|neg|free|absent|like|mimic[a-z]*|simula[a-z]*)\b",
            r"^benign (?!looking|appearing|.*\bmalignant\b).*",
            r"poro[kqc]e[a-z]*|lymphomatoid|bowenoid papulosis|pagetoid(?! reticulos)|\bmel (?:na?ev|nv\b)",
            r"kaposiform|kaposis? varicelliform",
            r"malignant atrophic papulosis|metastatic (?:crohn|calci)",
        ]
    )
)
_BENIGN = re.compile(
    r"\b(?:nv|nev|bkl|df|vasc|sk|sek|lplk|ben|inf|normal|healthy|warts?|cysts?|scars?|skin tags?|lichen|acne)\b"
    r"|benign|na?ev(?:us|i|o)\b|(?:seborr|lichenoid|poro)[a-z]*|lentig|fibrom|angiom|angiokeratom|lipom|papillom"
    r"|vascular lesion|granulom|verruca|dermatitis|eczema|psoriasis|inflammatory"
    r"|^(?:non|not|no) ?(?:malignan|cancer|neoplas)[a-z]*$"
)


def malignancy(name: str) -> bool | None:
    """True for a skin cancer's name, false for a benign diagnosis's, and ``None`` for a name that doesn't say."""
    if is_malignant_name(name):
        return True
    return False if _BENIGN.search(_words(name)) else None


def is_malignant_name(name: str) -> bool:
    """Whether a name or code is a skin cancer's. ``non-melanoma`` is not, but ``non-melanoma skin cancer`` is."""
    if re.sub(r"^\d+[_.-] ?", "", name_key(name)) in _SHORT_CODES:
        return True
    return re.search(_CANCER, _NOT_CANCER.sub(" ", _words(name))) is not None


def is_melanoma_name(name: str) -> bool:
    pattern = r"melanom|lentigo maligna|\b(?:mel|mm|lmm?|ssm|alm|nm|mis)\b"
    return is_malignant_name(name) and re.search(pattern, _NOT_CANCER.sub(" ", _words(name))) is not None


def malignant_classes(classes: Sequence[str], named: str | Sequence[str] = ()) -> tuple[str, ...]:
    """The malignant ones of ``classes``, in their order: those ``named`` or, with none, those with a cancer's name.

    Each text of ``named`` is one class, or several joined by commas or semicolons. A class's own need no quoting.
    """
    texts = as_names(named)
    texts = [text for text in texts if _pieces(text)]
    if not texts:
        return tuple(filter(is_malignant_name, classes))
    known = {_pieces(name): name for name in classes}
    listed = [part for text in texts for part in ([text] if text in classes else text.split(";"))]
    readings = [_as_classes(_pieces(text), known) for text in listed]
    if None in readings:
        # A list that was split at every comma may have cut a name in two.
        readings = [_as_classes(_pieces(",".join(texts)), known)]
    if None in readings:
        raise DermtailError(f"The malignant classes are given as {listing(texts)}. Choose from {_names(classes)}.")
    chosen = {name for reading in readings for name in reading or ()}
    return tuple(name for name in classes if name in chosen)


def known_cancers(
    classes: Sequence[str], named: str | Sequence[str] = (), stated: Sequence[Mapping[str, bool | None]] = ()
) -> tuple[str, ...]:
    """The cancers that are ``named``; else by what tables have ``stated`` of each class, or else by its name.

    There are none if any class is in doubt, since a count of missed cancers would take it for benign.
    """
    if any(map(_pieces, as_names(named))):
        return malignant_classes(classes, named)
    said: dict[str, bool | None] = {}
    for name, value in (item for table in stated for item in table.items()):
        said[name_key(name)] = value if said.get(name_key(name), value) == value else None
    kinds = {name: said.get(name_key(name), malignancy(name)) for name in classes}
    if not (unknown := [name for name, kind in kinds.items() if kind is None]):
        return tuple(name for name, kind in kinds.items() if kind)
    if said or any(kinds.values()):
        notes.warn(
            f"Neither the names nor the tables settle which of these classes are cancers: {_names(unknown)}. So missed "
            "cancers are not counted. Name all the cancers with --malignant.",
            public=True,
        )
    return ()


def malignant_sentence(classes: Sequence[str], malignant: Sequence[str]) -> str:
    """What every output that depends on the list says of it. No class is left unnamed."""
    benign = [name for name in classes if name not in malignant]
    if not malignant and all(malignancy(name) is False for name in classes):
        return f"No class is taken as malignant ({_names(benign)}); name any cancers with --malignant."
    if not malignant:
        return f"Missed cancers are not counted until --malignant names the cancers among {_names(classes)}."
    if not benign:
        return f"Every class is taken as malignant ({_names(malignant)}); change this with --malignant."
    return f"Taken as malignant: {_names(malignant)}. Not malignant: {_names(benign)}. Change this with --malignant."


def _words(name: str) -> str:
    """A length such as ``6 mm`` is left out, and a slash reads as ``or``."""
    return " ".join(words_of(re.sub(r"\d ?mm\b", " ", name).replace("/", " or ")))


def _pieces(text: str) -> tuple[str, ...]:
    return tuple(key for piece in re.split("[,;]", text) if (key := name_key(piece)))


def _as_classes(pieces: tuple[str, ...], known: dict[tuple[str, ...], str]) -> list[str] | None:
    """The classes that use up all the pieces, the longest names first; ``None`` if there are none."""
    from_here: dict[int, list[str]] = {len(pieces): []}
    for start in reversed(range(len(pieces))):
        ends = [end for end in from_here if pieces[start:end] in known]
        if ends:
            from_here[start] = [known[pieces[start : max(ends)]], *from_here[max(ends)]]
    return from_here.get(0)


def _names(classes: Sequence[str]) -> str:
    return ("; " if any("," in name for name in classes) else ", ").join(classes)
